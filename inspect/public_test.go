package inspect_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestOptimizeThenVerify(t *testing.T) {
	small := filepath.Join(t.TempDir(), "small.onnx")
	ops.Must0(inspect.Optimize("../models/digits.onnx", small, map[string]int{"batch": 3}))
	g, inputs := ops.Must(engine.ReadFile(small, engine.Config{})).Graph, kiln.Values{}
	if !g.Outputs[0].Declared.Shape[0].Is(3) {
		t.Errorf("the output is %s", g.Outputs[0].Declared)
	}
	if err := inspect.Verify(t.Context(), small, inputs); err == nil || errors.Is(err, inspect.ErrMismatch) {
		t.Errorf("a missing input gives %v", err)
	}
	inputs["pixels"] = sample.New(1).Tensor(tensor.Float32, 3, 1, 8, 8)
	if err := inspect.Verify(t.Context(), small, inputs); err != nil {
		t.Error(err)
	}
}

func TestVerifyReportsAMismatch(t *testing.T) {
	x, y := &graph.Value{Name: "x"}, &graph.Value{Name: "y"}
	path := filepath.Join(t.TempDir(), "model.onnx")
	ops.Must(onnx.WriteFile(path, &graph.Model{Opsets: map[string]int{"my": 1}, Graph: &graph.Graph{
		Inputs:  []graph.Input{{Value: x, Declared: graph.TensorOf(tensor.Int64, nil)}},
		Nodes:   []*graph.Node{{Domain: "my", OpType: "Count", Inputs: []*graph.Value{x}, Outputs: []*graph.Value{y}}},
		Outputs: []graph.Output{{Name: "y", Value: y}},
	}}, onnx.WriteOptions{}))
	var calls int64
	counter := kiln.WithOperator(kiln.Operator{
		Domain: "my", Name: "Count",
		Run: func(context.Context, map[string]any, []tensor.Value) ([]tensor.Value, error) {
			calls++
			return []tensor.Value{tensor.Scalar(calls)}, nil
		},
	})
	err := inspect.Verify(t.Context(), path, kiln.Values{"x": tensor.Scalar[int64](0)}, counter)
	if !errors.Is(err, inspect.ErrMismatch) || !strings.Contains(err.Error(), "got 2, want 1") {
		t.Errorf("got %v", err)
	}
}
