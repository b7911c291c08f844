package onnx

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all" // so that attributes reach every operator
)

var small = limit.Limits{Memory: 32 << 20, Nodes: 10_000}

func FuzzRead(f *testing.F) {
	f.Add(modelFile(f, header+`graph {
		inputs {name: "x" type {tensor {data_type: 1 shape {dims {name: "n"}}}}} outputs {name: "y"}
		initializers {name: "w" data_type: 22 dims: 3 raw: "ab"}
		sparse_initializers {dims: 2 values {name: "s" data_type: 1 dims: 1 floats: 1} indices {data_type: 7 dims: 1 int64_data: 1}}
		nodes {op_type: "F" inputs: "x" outputs: "y" attributes {name: "g" graph {outputs {name: "w"}}}}
	} functions {name: "F" inputs: "a" outputs: "b" nodes {op_type: "G" inputs: "a" outputs: "b" attributes {name: "h" reference: "g"}}}`))
	for _, path := range ops.Must(filepath.Glob("../../testdata/traps/*/model.onnx")) {
		if data := ops.Must(os.ReadFile(path)); len(data) < 1<<10 {
			f.Add(data)
		}
	}
	f.Add(modelFile(f, header+`graph {initializers {name: "w" data_type: 1 dims: 2 external: true
		external_data {key: "location" value: "w"} external_data {key: "offset" value: "4"} external_data {key: "length" value: "8"}}}`))
	files := fstest.MapFS{"w": {Data: make([]byte, 64)}}
	f.Fuzz(func(t *testing.T, data []byte) {
		if model, err := Read(data, Options{Files: files, Limits: &small, Notes: &Notes{}}); err == nil {
			if err := model.Graph.Verify(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

// FuzzLift holds the decoder that takes weights out of a file to the protobuf library.
func FuzzLift(f *testing.F) {
	f.Add(modelFile(f, header+`graph {initializers {name: "a" raw: "ab"} nodes {op_type: "A"}}`))
	f.Add(modelFile(f, header+`graph {initializers {name: "a"} initializers {name: "b" raw: "`+strings.Repeat("x", windowSize)+`"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := Options{}.decodeLifted(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return // the library decides
		}
		if want, err := (Options{}).unmarshalModel(data); err != nil || !proto.Equal(got, want) {
			t.Fatalf("the library decodes the file otherwise, with error %v", err)
		}
	})
}

func FuzzReadValue(f *testing.F) {
	const list = `{name: "x" data_type: 1 dims: 2 floats: [1, 2]}`
	f.Add(encode(f, &onnxpb.Tensor{}, `name: "x" data_type: 22 dims: 3 raw: "ab"`), uint8(graph.TensorKind))
	f.Add(encode(f, &onnxpb.Sequence{}, `name: "x" tensors `+list), uint8(graph.SequenceKind))
	f.Add(encode(f, &onnxpb.Sequence{}, `sequences {tensors `+list+`}`), uint8(graph.OptionalKind))
	f.Add(encode(f, &onnxpb.Sequence{}, `sparse_tensors {dims: 9 values `+list+` indices {data_type: 7 dims: 2 int64_data: [1, 4]}}`), uint8(graph.SequenceKind))
	f.Add(encode(f, &onnxpb.Map{}, `key_type: 7 keys: 1 values {tensors {data_type: 8 strings: "a"}}`), uint8(graph.MapKind))
	f.Fuzz(func(t *testing.T, data []byte, kind uint8) {
		declared := graph.Type{Kind: graph.Kind(kind)}
		if _, v, err := ReadValue(data, declared); err == nil && !graph.TypeOf(v).Present() {
			t.Fatal("there is neither a value nor an error")
		}
		ReadNamedValue(data, map[string]graph.Type{"x": declared})
	})
}
