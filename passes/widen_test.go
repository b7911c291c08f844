package passes_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// widened checks a graph against its results before the passes, and returns it converted.
func widened(t *testing.T, m model, outputs []value, tol compare.Tolerance, passes ...rewrite.Pass) *graph.Graph {
	t.Helper()
	c := graphgen.Case{Graph: ops.Must(m.Finish(outputs...)), Inputs: m.dataSets(nil)}
	if _, err := checkCase(c, passes, rewrite.Options{}, tol); err != nil {
		t.Fatalf("%v\n%s", err, c.Graph)
	}
	return c.Graph
}

func TestWidenLeavesTablesAndCachesNarrow(t *testing.T) {
	for dtype, tol := range map[tensor.DType]float64{tensor.Float16: 5e-3, tensor.BFloat16: 4e-2} {
		m := newModel()
		weights := func(shape ...int) value { return m.Const(m.random.Uniform(dtype, -0.3, 0.3, shape...)) }
		x := m.op("Gather", weights(2, 3, 8), m.cast(m.Input("ids", tensor.Bool, 1), tensor.Int64))
		present := m.Op("Concat", graph.Attrs{"axis": int64(1)}, m.Input("past", dtype, 1, 4, 8), m.op("MatMul", x, weights(8, 8)))
		scores := m.op("MatMul", m.op("Relu", m.op("MatMul", x, weights(8, 8))), m.transpose(present, 0, 2, 1))
		y := m.op("MatMul", m.cast(m.op("Softmax", m.cast(scores, tensor.Float32)), dtype), present)
		g := widened(t, m, []value{y, present}, compare.Tolerance{Relative: tol, Absolute: tol}, passes.With(lower.Widen)...)
		if !slices.ContainsFunc(g.Nodes, func(n *graph.Node) bool { return n.OpType == "FusedAttention" }) {
			t.Errorf("the attention was not recognised:\n%s", g)
		}
		for _, n := range g.Nodes {
			switch n.OpType {
			case "Gather", "Concat", "MatMul", "FusedAttention":
				if query.IsNarrow(n.Inputs[0]) != (n.OpType == "Gather" || n.OpType == "Concat") {
					t.Errorf("%s reads %s:\n%s", n.OpType, n.Inputs[0].Type, g)
				}
			}
		}
	}
}

func TestWidenRoundsWhereTheModelCanTell(t *testing.T) {
	m := newModel()
	halves := func(values ...float64) value { return m.Const(ops.Make(tensor.Float16, values, len(values))) }
	// Unrounded, these sums are just below 3, just above it, and beyond float16.
	sum := m.op("Add", halves(3, 3, 60000), halves(-1e-4, 1e-4, 60000))
	narrowed := m.cast(m.Const(ops.Make(tensor.Float32, []float64{2049, 1e5, 1e-9}, 3)), tensor.Float16)
	widened(t, m, []value{
		sum, m.op("Floor", sum), m.op("Equal", sum, halves(3)), m.op("IsInf", sum), m.cast(sum, tensor.Int32),
		m.op("ArgMax", m.op("Slice", sum, m.Ints(0), m.Ints(2))),
		m.op("OneHot", m.op("Slice", sum, m.Ints(0), m.Ints(2)), m.Ints(4), halves(0, 1)),
		m.cast(narrowed, tensor.Float32), m.op("Sub", narrowed, halves(2048, 60000, 0)),
		m.op("Mul", m.op("Clip", halves(math.Inf(1)), halves(0)), halves(0)),
	}, compare.Tolerance{}, lower.Widen)
}

func TestWidenConvertsStoredWeightsOnce(t *testing.T) {
	m := newModel()
	y := m.op("MatMul", m.x(2, 4), m.cast(m.Const(m.random.Tensor(tensor.Float16, 4, 3)), tensor.Float32))
	if g := widened(t, m, one(y), compare.Tolerance{}, passes.With(lower.Widen)...); operators(g) != "MatMul" {
		t.Errorf("want one product:\n%s", g)
	}
}

func TestWidenGathersBeforeItCasts(t *testing.T) {
	m := newModel()
	table := m.cast(m.Const(m.random.Tensor(tensor.BFloat16, 2, 3)), tensor.Float32)
	g := widened(t, m, one(m.op("Gather", table, m.cast(m.Input("ids", tensor.Bool, 5), tensor.Int64))), compare.Tolerance{}, lower.Widen)
	if g.Outputs[0].Value.Producer.OpType != "Cast" || operators(g) != "Cast Cast Gather" {
		t.Errorf("want the Cast last:\n%s", g)
	}
}

func TestWidenReachesIntoBranches(t *testing.T) {
	m := newModel()
	x := m.op("Exp", m.Input("x", tensor.Float16, 3))
	branch := func(opType string) *graph.Graph {
		b := ops.NewBuilder()
		b.Graph.AddOutput("y", b.Op(opType, nil, x, x))
		return b.Graph
	}
	y := m.Op("If", graph.Attrs{"then_branch": branch("Add"), "else_branch": branch("Mul")}, m.Input("c", tensor.Bool))
	g := widened(t, m, one(y), compare.Tolerance{Relative: 2e-3}, lower.Widen)
	if got := operators(g); got != "Add Cast Cast Cast Exp If Mul" {
		t.Errorf("want a Cast on the way in, and one out of each branch:\n%s", g)
	}
}

func TestToFloat32IsExact(t *testing.T) {
	patterns := make([]uint16, 1<<16)
	for i := range patterns {
		patterns[i] = uint16(i)
	}
	bits := ops.Must(ops.Must(tensor.FromSlice(patterns, len(patterns))).Bytes())
	for _, dtype := range []tensor.DType{tensor.Float16, tensor.BFloat16} {
		narrow := ops.Must(tensor.FromBytes(dtype, bits, len(patterns)))
		if err := compare.Values(lower.ToFloat32(narrow), ops.Must(narrow.Convert(tensor.Float32)), compare.Tolerance{}); err != nil {
			t.Errorf("%s: %v", dtype, err)
		}
	}
}
