package ops_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

// dimList returns a dimension of x as a list of one, the way exporters get it.
func dimList(b *ops.Builder, x *graph.Value, axis int) *graph.Value {
	size := b.Op("Gather", nil, b.Op("Shape", nil, x), b.Const(tensor.Scalar(int64(axis))))
	return b.Op("Unsqueeze", nil, size, b.Ints(0))
}

func joinLists(b *ops.Builder, lists ...*graph.Value) *graph.Value {
	return b.Op("Concat", graph.Attrs{"axis": int64(0)}, lists...)
}

func TestExportedShapeArithmeticStaysSymbolic(t *testing.T) {
	b := ops.NewBuilder()
	x := b.Graph.AddInput("x", graph.TensorOf(tensor.Float32, graph.Shape{graph.Named("batch"), graph.Named("seq"), graph.Known(6)}))
	batch, seq := dimList(b, x, 0), dimList(b, x, 1)
	both, zero := joinLists(b, batch, seq), b.Const(tensor.Scalar[int64](0))
	positions := b.Op("Slice", nil, b.Const(optest.Iota(1, 512)), b.Ints(0), seq, b.Ints(1))
	for _, c := range []struct {
		value *graph.Value
		want  string
	}{
		{b.Op("Reshape", nil, x, joinLists(b, both, b.Ints(-1, 3))), "[batch,seq,2,3]"},
		{b.Op("Reshape", nil, x, b.Ints(-1, 6)), "[batch*seq,6]"},
		{b.Op("Reshape", nil, b.Const(optest.Iota(6)), joinLists(b, seq, b.Ints(1))), "[or(seq,6),1]"},
		{positions, "[1,min(seq,512)]"},
		{b.Op("Expand", nil, positions, both), "[batch,seq]"},
		{b.Op("Slice", nil, x, b.Ints(0), b.Ints(math.MaxInt64), b.Ints(1)), "[batch,seq,6]"},
		{b.Op("ConstantOfShape", nil, b.Op("Slice", nil, b.Op("Shape", nil, x), b.Ints(1), b.Ints(3))), "[seq,6]"},
		{b.Op("Range", nil, zero, b.Op("Squeeze", nil, seq), b.Const(tensor.Scalar[int64](1))), "[seq]"},
		{b.Op("Tile", nil, b.Const(optest.Iota(1, 2)), both), "[batch,2*seq]"},
	} {
		if got := c.value.Type.Shape.String(); got != c.want {
			t.Errorf("%s has shape %s, want %s", c.value.Name, got, c.want)
		}
	}
}

// randomShapeUser applies to x an operator whose shape operands come from the dimensions of y.
func randomShapeUser(s sample.Source, b *ops.Builder, x, y *graph.Value) *graph.Value {
	number := func() *graph.Value {
		dim := dimList(b, sample.Pick(s, x, y), s.IntN(2))
		switch s.IntN(5) {
		case 0:
			return b.Ints(sample.Pick[int64](s, -2, -1, 0, 1, 2, math.MaxInt64, math.MinInt64))
		case 1:
			return b.Op(sample.Pick(s, "Add", "Sub", "Mul"), nil, dim, sample.Pick(s, b.Ints(1), dimList(b, y, 0)))
		default:
			return dim
		}
	}
	pair := func() *graph.Value { return joinLists(b, number(), number()) }
	switch s.IntN(6) {
	case 0, 1:
		return b.Op("Slice", nil, x, sample.Pick(s, b.Ints(0), number()), number(), b.Ints(s.Int64N(2)), b.Ints(sample.Pick[int64](s, 1, 1, 2, -1)))
	case 2:
		return b.Op("Reshape", graph.Attrs{"allowzero": s.Int64N(2)}, x, sample.Pick(s, pair(), joinLists(b, number(), b.Ints(-1))))
	case 3:
		return b.Op("Expand", nil, x, pair())
	case 4:
		steps := b.Op("Range", nil, number(), number(), b.Ints(sample.Pick[int64](s, 1, 2, -2)))
		return b.Op("Cast", graph.Attrs{"to": int64(tensor.Float32)}, b.Op("Unsqueeze", nil, steps, b.Ints(0)))
	default:
		return b.Op("Add", nil, x, y)
	}
}

func TestDimensionsCalledEqualAreEqualOnEveryRun(t *testing.T) {
	checked := 0
	for seed := range uint64(1500) {
		s, b := sample.New(seed), ops.NewBuilder()
		values := []*graph.Value{b.Input("x", tensor.Float32, -1, sample.Pick(s, -1, 2))}
		for len(values) < 4 {
			if v := randomShapeUser(s, b, sample.Pick(s, values...), sample.Pick(s, values...)); v.Type.Rank() == 2 {
				values = append(values, v)
			}
		}
		g, err := b.Finish(values...)
		for i := 0; err == nil && i < 8; i++ {
			columns, fixed := values[0].Type.Shape[1].Int()
			if !fixed {
				columns = s.IntN(4)
			}
			results, invalid := optest.Interpret(g, optest.Iota(i%4, columns))
			if invalid != nil {
				continue
			}
			checked++
			var claimed, actual graph.Shape
			for k, v := range values {
				claimed, actual = append(claimed, v.Type.Shape...), append(actual, graph.TypeOf(results[k]).Shape...)
			}
			for k, d := range claimed {
				if first := slices.IndexFunc(claimed, d.Equal); d.Differs(actual[k]) || actual[first].Differs(actual[k]) {
					t.Fatalf("seed %d: inferred %s, but a run gave %s", seed, claimed, actual)
				}
			}
		}
	}
	if checked < 1000 {
		t.Errorf("only %d runs were valid", checked)
	}
}
