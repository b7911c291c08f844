package onnx

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestValuesSurviveEncoding(t *testing.T) {
	words := ops.Must(tensor.FromSlice([]string{"a", "é"}, 2))
	numbers := ops.Make(tensor.Float32, []float64{1.5, -2}, 2)
	values := []tensor.Value{
		words, tensor.Scalar(true), ops.Make(tensor.Float32, []float64{}, 0, 3),
		tensor.Sequence{numbers, numbers}, tensor.Sequence{}, tensor.Optional{}, tensor.Optional{Value: tensor.Sequence{words}},
		tensor.Map{Keys: words, Values: numbers},
		tensor.Sequence{tensor.Map{Keys: ops.Make(tensor.Int64, []int64{7, 3}, 2), Values: numbers}},
	}
	for dtype := range tensor.DType(64) {
		if dtype.IsInteger() || dtype.IsFloat() {
			values = append(values, ops.Must(ops.Make(tensor.Float32, []float64{1, -2, 0, -1, 1}, 5).Convert(dtype)))
		}
	}
	for _, want := range values {
		name, got, err := ReadValue(ops.Must(EncodeValue("v", want)), graph.TypeOf(want))
		if err != nil || name != "v" {
			t.Fatalf("%v: got %q, %v", want, name, err)
		}
		wantValue(t, got, want)
	}
}

func written(t *testing.T, g *graph.Graph, opts WriteOptions) (*graph.Graph, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.onnx")
	ops.Must(WriteFile(path, &graph.Model{Graph: g, IRVersion: 3, Opsets: map[string]int{"": 21}}, opts))
	return ops.Must(Read(ops.Must(os.ReadFile(path)), Options{Files: os.DirFS(filepath.Dir(path))})).Graph, path
}

func TestOutputsKeepTheirNames(t *testing.T) {
	b := ops.NewBuilder()
	x := b.Input("x", tensor.Float32, 2)
	y, z := b.Op("Relu", nil, x), b.Op("Neg", nil, x)
	z.Name = "y1" // taken by another value's output
	g := ops.Must(b.Finish(y, y, x, b.Ints(1)))
	g.AddOutput("x", x)
	g.AddOutput("y0", y)
	got, _ := written(t, g, WriteOptions{})
	wantNodes(t, got, "Relu_1: %y0 = Relu(%x)", "Neg_2: %y1_2 = Neg(%x)", "y1/Identity: %y1 = Identity(%y0)",
		"y2/Identity: %y2 = Identity(%x)", "y3/Identity: %y3 = Identity(%const_3)")
	if len(got.Outputs) != 6 || got.Outputs[4].Value != got.Inputs[0].Value || got.Outputs[5].Name != "y0" {
		t.Errorf("got %s", got)
	}
}

func TestExternalDataHoldsEachWeightOnce(t *testing.T) {
	b := ops.NewBuilder()
	first, second := sample.New(1).Tensor(tensor.Float32, 300), sample.New(2).Tensor(tensor.Float32, 300)
	weights := []*tensor.Tensor{first, second, ops.Must(first.Clone()), tensor.Scalar[float32](1)}
	got, path := written(t, ops.Must(b.Finish(b.Op("Sum", nil, ops.Must(each(weights, func(w *tensor.Tensor) (*graph.Value, error) {
		return b.Const(w), nil
	}))...))), WriteOptions{External: true})
	for i, want := range weights {
		wantValue(t, got.Nodes[0].Inputs[i].Const(), want)
	}
	if model, data := ops.Must(os.Stat(path)).Size(), ops.Must(os.Stat(path+".data")).Size(); model > 1000 || data != 4096+1200 {
		t.Errorf("the files have %d and %d bytes", model, data)
	}
}
