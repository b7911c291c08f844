package ops_test

import (
	"errors"
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func trackedInput(b *ops.Builder, elements ...graph.Dim) *graph.Value {
	t := graph.TensorOf(tensor.Int64, graph.KnownShape(len(elements)))
	t.Tracked = elements
	return b.Graph.AddInput("shape", t)
}

func TestShapeArithmeticIsTracked(t *testing.T) {
	b, batch := ops.NewBuilder(), graph.Named("n")
	shape := trackedInput(b, batch, graph.Known(-1), graph.Known(6))
	expanded := b.Op("Where", nil, b.Op("Equal", nil, shape, b.Ints(-1)), b.Ints(1), shape)
	narrow := b.Op("Cast", graph.Attrs{"to": int64(tensor.Int32)}, expanded)
	for want, v := range map[string]*graph.Value{
		"[n,1,6]":       narrow,
		"[6*n]":         b.Op("ReduceProd", nil, expanded),
		"[2*n,-2,12]":   b.Op("Div", nil, b.Op("Mul", nil, shape, b.Ints(4)), b.Ints(2)),
		"[?,0,1]":       b.Op("Equal", nil, shape, b.Ints(6)),
		"[-1*n+1,2,-5]": b.Op("Neg", nil, b.Op("Sub", nil, shape, b.Ints(1))),
		"[]":            b.Op("Cast", graph.Attrs{"to": int64(tensor.Float32)}, shape),
	} {
		if got := graph.Shape(v.Type.Tracked).String(); got != want {
			t.Errorf("%s: got %s, want %s", v.Producer.OpType, got, want)
		}
	}
}

// Whatever inference claims from a symbol must hold for each value that the symbol can take.
func TestTrackedValuesAgreeWithKernels(t *testing.T) {
	cast := func(to tensor.DType) graph.Attrs { return graph.Attrs{"to": int64(to)} }
	claims := 0
	for seed := range uint64(300) {
		s, b := sample.New(seed), ops.NewBuilder()
		values := []*graph.Value{trackedInput(b, graph.Named("n"), graph.Named("m")), b.Ints(int64(s.Between(-3, 3))), b.Ints(0, math.MinInt64)}
		for range 6 {
			x, y := sample.Pick(s, values...), sample.Pick(s, values...)
			switch op := sample.Pick(s, "Add", "Sub", "Mul", "Mod", "Min", "Max", "Less", "Equal", "GreaterOrEqual", "Abs", "Cast"); op {
			case "Less", "Equal", "GreaterOrEqual":
				x = b.Op("Where", nil, b.Op("Not", nil, b.Op(op, nil, x, y)), x, sample.Pick(s, values...))
			case "Cast":
				x = b.Op(op, cast(tensor.Int64), b.Op(op, cast(tensor.Bool), x))
			case "Abs":
				x = b.Op(op, nil, x)
			default:
				x = b.Op(op, nil, x, y)
			}
			values = append(values, x)
		}
		g := ops.Must(b.Finish(values[3:]...))
		for n := range int64(4) {
			results, err := optest.Interpret(g, optest.Ints(n, 2-n/2))
			if err != nil && !errors.Is(err, region.ErrDivisionByZero) {
				t.Fatal(err)
			}
			for i, got := range results {
				if claimed := values[3+i].Type; !optest.Admits(claimed, got) {
					t.Fatalf("seed %d, n=%d: output %d is not %v in\n%s", seed, n, i, claimed.Tracked, g)
				} else if _, known := claimed.Ints(); known {
					claims++
				}
			}
		}
	}
	if claims < 1000 {
		t.Errorf("only %d values were known", claims)
	}
}
