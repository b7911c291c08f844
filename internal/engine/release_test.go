package engine

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestAPackedWeightStaysForItsOtherReaders(t *testing.T) {
	for name, other := range map[string]func(b *ops.Builder, x, w *graph.Value) *graph.Value{
		"product": func(b *ops.Builder, x, w *graph.Value) *graph.Value {
			return b.Op("Gemm", graph.Attrs{"transB": int64(1)}, x, w)
		},
		"elementwise": func(b *ops.Builder, x, w *graph.Value) *graph.Value { return b.Op("Add", nil, x, w) },
		"output":      func(_ *ops.Builder, _, w *graph.Value) *graph.Value { return w },
	} {
		build := func() *graph.Graph {
			b := ops.NewBuilder()
			x, w := b.Input("x", tensor.Float32, 1, 40), b.Const(sample.New(1).Tensor(tensor.Float32, 40, 40))
			return ops.Must(b.Finish(b.Op("MatMul", nil, x, w), other(b, x, w)))
		}
		x, got := sample.New(2).Tensor(tensor.Float32, 1, 40), map[string]tensor.Value{}
		want := ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, build(), []tensor.Value{x}))
		e := ops.Must(Prepare(&graph.Model{Graph: build()}, Config{}))
		ops.Must0(e.Run(t.Context(), map[string]tensor.Value{"x": x}, got, RunOptions{}))
		if err := compare.Lists([]tensor.Value{got["y0"], got["y1"]}, want, compare.Tolerance{Relative: 1e-4, Absolute: 1e-4}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestACompiledGraphSaysThatItsWeightsAreReleased(t *testing.T) {
	b, s := ops.NewBuilder(), sample.New(1)
	packed, plain := b.Const(s.Tensor(tensor.Float32, 40, 40)), b.Const(s.Tensor(tensor.Float32, 2, 40))
	given := packed.Const()
	g := ops.Must(b.Finish(b.Op("Add", nil, b.Op("MatMul", nil, b.Input("x", tensor.Float32, 2, 40), packed), plain)))
	defer ops.Must(Prepare(&graph.Model{Graph: g}, Config{})).Close()
	for _, v := range []*graph.Value{packed, plain} {
		if !v.Const().IsReleased() {
			t.Errorf("%s is %v", v.Type, v.Const())
		}
	}
	if _, err := Prepare(&graph.Model{Graph: g}, Config{}); err == nil || !strings.Contains(err.Error(), "has been compiled") {
		t.Errorf("compiling it again gave %v", err)
	}
	if _, err := given.Bytes(); err != nil {
		t.Errorf("the caller's own tensor changed: %v", err)
	}
}
