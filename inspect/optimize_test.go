package inspect

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
)

var graphs = flag.Int("graphs", 150, "how many random graphs to check")

func TestRandomGraphsKeepTheirResults(t *testing.T) {
	path, removed := filepath.Join(t.TempDir(), "model.onnx"), 0
	for seed := range uint64(*graphs) {
		c := graphgen.Generate(seed)
		if slices.ContainsFunc(c.Graph.Nodes, ops.IsRandom) {
			continue // a node's random numbers follow from its position in the file
		}
		env := ops.Env{Context: t.Context()}
		want := ops.Must(c.Expected(env))
		ops.Must(onnx.WriteFile(path, &graph.Model{Graph: c.Graph, IRVersion: 10, Opsets: map[string]int{"": c.Graph.Nodes[0].Opset}}, onnx.WriteOptions{}))
		result, err := OptimizeWith(path, path, OptimizeOptions{ExternalData: seed%4 == 0})
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		removed += result.NodesBefore - result.NodesAfter
		c.Graph = ops.Must(engine.ReadFile(path, engine.Config{})).Graph
		got, err := c.Expected(env)
		for set := 0; err == nil && set < len(want); set++ {
			err = compare.Lists(got[set], want[set], graphgen.Tolerance)
		}
		for n := range c.Graph.AllNodes() {
			if n.Domain != "" {
				t.Errorf("seed %d: %s is not standard", seed, n.Kind())
			}
		}
		if err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
	if removed < *graphs {
		t.Errorf("only %d nodes were removed", removed)
	}
}

func TestTrapsStillPass(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "model.onnx")
	for _, trap := range ops.Must(suite.Find("../testdata/traps")) {
		err := trap.Run(t.Context(), func(path string) (*engine.Engine, error) {
			if _, err := OptimizeWith(path, saved, OptimizeOptions{}); err != nil {
				return nil, err
			}
			return engine.Load(saved, engine.Config{})
		}, compare.Tolerance{Relative: 1e-3, Absolute: 1e-5})
		if err != nil {
			t.Errorf("%s: %v", trap.Name(), err)
		}
	}
}

func parse(text string) *onnxpb.Model {
	file := &onnxpb.Model{}
	ops.Must0(prototext.Unmarshal([]byte(text), file))
	return file
}

// optimized returns the bytes that File makes of a model, and their graph.
func optimized(t *testing.T, file *onnxpb.Model, opts OptimizeOptions) ([]byte, *graph.Graph) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.onnx")
	ops.Must0(os.WriteFile(path, ops.Must(proto.Marshal(file)), 0o600))
	result, err := OptimizeWith(path, path, opts)
	if err != nil {
		t.Fatal(err)
	}
	g := ops.Must(engine.ReadFile(path, engine.Config{})).Graph
	if nodes := len(slices.Collect(g.AllNodes())); result.NodesAfter != nodes {
		t.Errorf("reported %d nodes of %d", result.NodesAfter, nodes)
	}
	return ops.Must(os.ReadFile(path)), g
}

func wantNodes(t *testing.T, g *graph.Graph, want string) {
	t.Helper()
	var got []string
	for n := range g.AllNodes() {
		got = append(got, n.OpType)
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

const (
	rows  = `type {tensor {data_type: 1 shape {dims {name: "batch"} dims {size: 4}}}}`
	ports = `inputs {name: "x" ` + rows + `} outputs {name: "y" ` + rows + `}`
)

func TestKeepsNamesAndMetadata(t *testing.T) {
	file := parse(`ir_version: 10 opsets {version: 17} producer_name: "maker" producer_version: "1.2" domain: "org.example"
		version: 7 doc: "about" properties {key: "labels" value: "a,b"}
		graph {name: "main" ` + ports + `
			nodes {name: "drop" op_type: "Dropout" inputs: "x" outputs: "kept"}
			nodes {name: "activation" op_type: "Relu" inputs: "kept" outputs: "y"}}`)
	note := func(m proto.Message, field protowire.Number, text string) {
		m.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, field, protowire.BytesType), text))
	}
	g := file.Graph
	note(g, 10, "the graph's doc")
	note(g.Nodes[1], 6, "the node's doc")
	note(g.Inputs[0], 3, "the input's doc")
	note(g.Inputs[0].Type, 6, "IMAGE")
	note(g.Outputs[0].Type.Tensor.Shape.Dims[0], 3, "DATA_BATCH")
	data, _ := optimized(t, file, OptimizeOptions{})
	g.Nodes, file.Opsets[0].Domain = g.Nodes[1:], new("")
	g.Nodes[0].Inputs[0] = "x"
	got := &onnxpb.Model{}
	if ops.Must0(proto.Unmarshal(data, got)); !proto.Equal(got, file) {
		t.Errorf("got\n%v\nwant\n%v", got, file)
	}
}

func TestMakesOnlyWhatTheOpsetHas(t *testing.T) {
	file := parse(`ir_version: 8 opsets {version: 16} graph {` + ports + `
		initializers {name: "epsilon" data_type: 1 floats: 1e-5}
		nodes {op_type: "ReduceMean" inputs: "x" outputs: "mean" attributes {name: "axes" ints: -1}}
		nodes {op_type: "Sub" inputs: ["x", "mean"] outputs: "centred"}
		nodes {op_type: "Mul" inputs: ["centred", "centred"] outputs: "square"}
		nodes {op_type: "ReduceMean" inputs: "square" outputs: "variance" attributes {name: "axes" ints: -1}}
		nodes {op_type: "Add" inputs: ["variance", "epsilon"] outputs: "sum"}
		nodes {op_type: "Sqrt" inputs: "sum" outputs: "root"}
		nodes {op_type: "Div" inputs: ["centred", "root"] outputs: "y"}}`)
	_, g := optimized(t, file, OptimizeOptions{})
	wantNodes(t, g, "ReduceMean Sub Mul ReduceMean Add Sqrt Div")
	file.Opsets[0].Version = new(int64(17))
	_, g = optimized(t, file, OptimizeOptions{})
	wantNodes(t, g, "LayerNormalization")
}

func TestFixedDimensionsFoldShapes(t *testing.T) {
	file := parse(`ir_version: 8 opsets {version: 17} graph {` + ports + `
		nodes {op_type: "Shape" inputs: "x" outputs: "shape"}
		nodes {op_type: "ConstantOfShape" inputs: "shape" outputs: "zeros"}
		nodes {op_type: "Max" inputs: ["x", "zeros"] outputs: "y"}}`)
	_, g := optimized(t, file, OptimizeOptions{})
	wantNodes(t, g, "Shape ConstantOfShape Max")
	_, g = optimized(t, file, OptimizeOptions{Dims: map[string]int{"batch": 2}})
	wantNodes(t, g, "Max")
	if got := g.Inputs[0].Declared.String() + g.Outputs[0].Declared.String(); got != "float32[2,4]float32[2,4]" {
		t.Errorf("the ports are %s", got)
	}
}

func TestLeavesUnknownOperators(t *testing.T) {
	_, g := optimized(t, parse(`ir_version: 8 opsets {version: 17} opsets {domain: "my" version: 3} graph {`+ports+`
		nodes {op_type: "Identity" inputs: "x" outputs: "same"}
		nodes {op_type: "Own" domain: "my" inputs: ["same", ""] outputs: "y" attributes {name: "mode" text: "fast"}}}`), OptimizeOptions{})
	wantNodes(t, g, "Own")
	if n := g.Nodes[0]; n.Opset != 3 || len(n.Inputs) != 2 || n.Attrs["mode"] != "fast" {
		t.Errorf("got %s at opset %d", n, n.Opset)
	}
}

func TestAFailureLeavesTheFilesWhole(t *testing.T) {
	folder := t.TempDir()
	target, blocked := filepath.Join(folder, "a.onnx"), filepath.Join(folder, "b.onnx")
	old := []string{target, blocked + ".data"}
	for _, path := range old {
		ops.Must0(os.WriteFile(path, []byte("old"), 0o600))
	}
	ops.Must0(os.Mkdir(target+".data", 0o750))
	ops.Must0(os.Mkdir(blocked, 0o750))
	for _, bad := range []struct {
		from, to string
		opts     OptimizeOptions
		want     string
	}{
		{digitsPath, target, OptimizeOptions{ExternalData: true}, "a.onnx.data: it is a folder"},
		{digitsPath, blocked, OptimizeOptions{ExternalData: true}, "b.onnx: it is a folder"},
		{digitsPath, filepath.Join(folder, "missing", "c.onnx"), OptimizeOptions{}, "c.onnx: "},
		{digitsPath, target, OptimizeOptions{Dims: map[string]int{"bacth": 1}}, `no input has a dimension "bacth": the dynamic ones are ["batch"]`},
		{digitsPath, target, OptimizeOptions{Skip: []string{"attention"}}, `no pass "attention"`},
		{target, target, OptimizeOptions{}, "not an ONNX model"},
	} {
		if _, err := OptimizeWith(bad.from, bad.to, bad.opts); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("got %v, want %q", err, bad.want)
		}
	}
	for _, path := range old {
		if !bytes.Equal(ops.Must(os.ReadFile(path)), []byte("old")) {
			t.Errorf("%s changed", path)
		}
	}
	if entries := ops.Must(os.ReadDir(folder)); len(entries) != 4 {
		t.Errorf("the folder holds %v", entries)
	}
}
