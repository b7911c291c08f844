package onnxgo

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/owulveryck/onnx-go"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	kilnonnx "github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

var folders = flag.String("folders", "../../testdata", "where to find ONNX test folders, such as the zoo's")

// With the opset hidden, a model that the decoder reads must give the right results or say what it needs.
func TestFolders(t *testing.T) {
	cases, err := suite.Find(*folders)
	if err != nil || len(cases) == 0 {
		t.Fatalf("found %d test folders: %v", len(cases), err)
	}
	for _, c := range cases {
		t.Run(c.Name(), func(t *testing.T) {
			data := ops.Must(os.ReadFile(c.Model()))
			p := program{T: t, backend: NewGraph()}
			defer p.backend.Close()
			p.model = onnx.NewModel(p.backend)
			if err := unmarshal(p.model, data); err != nil {
				if strings.HasPrefix(err.Error(), "onnxgo") {
					t.Fatal(err)
				}
				t.Skipf("the decoder refuses it: %.100v", err)
			}
			if file := (&onnxpb.Model{}); proto.Unmarshal(data, file) == nil && len(file.Functions) > 0 {
				t.Skip("the decoder drops its functions")
			}
			inputs := ops.Must(engine.ReadFile(c.Model(), engine.Config{})).Graph.Inputs
			for _, dataSet := range ops.Must(c.DataSets()) {
				given := ops.Must(suite.ReadInputs(dataSet, inputs))
				for _, input := range inputs {
					value := cmp.Or[tensor.Value](given[input.Value.Name], input.Default)
					p.must(p.named(input.Value.Name).SetTensor(ops.Must(denseOf(value))))
				}
				err := p.backend.Run()
				if err != nil && strings.Contains(err.Error(), "call SetOpset") {
					t.Log(err)
					p.backend.SetOpset(opsetOf(t, data))
					err = p.backend.Run()
				}
				p.must(err)
				for i, got := range p.outputs() {
					want := readTensor(t, filepath.Join(dataSet, fmt.Sprintf("output_%d.pb", i)))
					p.must(compare.Values(ops.Must(viewOf(got)), want, compare.Tolerance{Relative: 1e-3, Absolute: 1e-5}))
				}
			}
		})
	}
}

// unmarshal turns the decoder's panics, as on a dimension of -1, into errors.
func unmarshal(model *onnx.Model, data []byte) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return model.UnmarshalBinary(data)
}

func readTensor(t *testing.T, path string) tensor.Value {
	_, value, err := kilnonnx.ReadValue(ops.Must(os.ReadFile(path)), graph.Unranked(tensor.Float32))
	if err != nil {
		t.Fatal(err)
	}
	return value
}
