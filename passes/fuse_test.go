package passes_test

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func TestElementwiseFusion(t *testing.T) {
	runExamples(t, passes.With(), []example{
		{name: "twelve operators around a Dropout", want: "Fused", exact: true, dynamic: []int{3, 0}, build: func(m model) []value {
			x, y := m.x(-1, 5), m.x(-1, 5)
			for _, unary := range []string{"Relu", "Tanh", "Dropout", "Sigmoid", "Neg", "Exp"} {
				x = m.op("Mul", m.op(unary, x), y)
			}
			return one(m.op("Abs", x))
		}},
		{name: "casts, comparisons and Where", want: "Fused", exact: true, build: func(m model) []value {
			x := m.x(2, 5)
			return one(m.op("Where", m.op("Less", x, m.x(5)), m.cast(m.cast(x, tensor.Int32), tensor.Float32), m.number(7)))
		}},
		{name: "several outputs", want: "Fused", exact: true, build: func(m model) []value {
			x := m.op("Add", m.x(-1), m.x(-1))
			return []value{m.op("Neg", m.op("Relu", x)), x, m.op("Tanh", x)}
		}},
		{name: "a reader in between", want: "Fused Softmax", build: func(m model) []value {
			x := m.op("Neg", m.x(3))
			return []value{m.op("Softmax", x), m.op("Relu", x)}
		}},
		{name: "outputs that may differ in shape", want: "Add Neg", refusal: "another shape", build: func(m model) []value {
			x := m.op("Neg", m.x(-1))
			return []value{x, m.op("Add", x, m.x(-1))}
		}},
		{name: "no cycle", want: "Add Neg Softmax", refusal: "needed before", build: func(m model) []value {
			x := m.op("Neg", m.x(3))
			return one(m.op("Add", x, m.op("Softmax", x)))
		}},
		{name: "no cycle through a capture", want: "Add If Neg", build: func(m model) []value {
			x := m.op("Neg", m.x(3))
			captured := func() value { return x }
			return one(m.op("Add", x, m.choose(m.Input("c", tensor.Bool), captured, captured)))
		}},
		{name: "a constant that adds axes", want: "Fused",
			build: func(m model) []value { return one(m.op("Relu", m.op("Add", m.x(3), m.number(2, 1, 1, 1)))) }},
		{name: "costly on a small operand", want: "Exp Mul", refusal: "computed again",
			build: func(m model) []value { return one(m.op("Mul", m.x(-1, 9), m.op("Exp", m.x(9)))) }},
		{name: "cheap on a small operand", want: "Fused",
			build: func(m model) []value { return one(m.op("Mul", m.x(-1, 9), m.op("Neg", m.x(9)))) }},
		{name: "shape arithmetic", want: "Add Mul Shape",
			build: func(m model) []value {
				return one(m.op("Add", m.op("Mul", m.op("Shape", m.x(-1)), m.Ints(2)), m.Ints(1)))
			}},
		{name: "too many operands", want: "Fused Fused", refusal: "too large", build: func(m model) []value {
			x := m.x(3)
			for range 20 {
				x = m.op("Add", x, m.x(3))
			}
			return one(x)
		}},
	})
}

func TestFusedProgramHoldsItsConstants(t *testing.T) {
	m := newModel()
	g := ops.Must(m.Finish(m.op("Add", m.op("Pow", m.x(3), m.Const(tensor.Scalar(int64(3)))), m.number(0.5, 1))))
	ops.Must(rewrite.Run(g, passes.With(), rewrite.Options{}))
	if got, want := ops.ProgramOf(g.Nodes[0]).String(), "y0 = add(mul(mul(x0, x0), x0), 0.5)"; got != want || len(g.Nodes[0].Inputs) != 1 {
		t.Errorf("got %s, want the program %s", g, want)
	}
}

// Shapes of graph on which a careless pass takes quadratic time.
var largeGraphs = map[string]func(m model, nodes int) []value{
	"chain": func(m model, nodes int) []value {
		x := m.x(-1, 4)
		for range nodes {
			x = m.op("Tanh", x)
		}
		return one(x)
	},
	"fan": func(m model, nodes int) (outputs []value) {
		x := m.op("Neg", m.x(-1, 4))
		for i := range nodes {
			outputs = append(outputs, m.op("Add", x, m.number(float64(i))))
		}
		return outputs
	},
	"views": func(m model, nodes int) []value {
		x := m.x(2, 3)
		for range nodes / 4 {
			x = m.op("Reshape", m.op("Identity", m.op("Unsqueeze", m.op("Transpose", x), m.Ints(0))), m.Ints(2, 3))
		}
		return one(x)
	},
	"residuals": func(m model, nodes int) []value {
		x, w := m.x(-1, 4, 2, 2), m.w(4, 4, 1, 1)
		for range nodes / 4 {
			x = m.op("Relu", m.op("Add", x, m.batchNorm(m.op("Conv", x, w))))
		}
		return one(x)
	},
}

func BenchmarkLargeGraphs(b *testing.B) {
	for name, build := range largeGraphs {
		for size, nodes := range map[string]int{"10k": 10_000, "100k": 100_000} {
			b.Run(name+"/"+size, func(b *testing.B) {
				for range b.N {
					b.StopTimer()
					m := newModel()
					g := ops.Must(m.Finish(build(m, nodes)...))
					b.StartTimer()
					ops.Must(rewrite.Run(g, allPasses(), rewrite.Options{}))
				}
			})
		}
	}
}

func TestACustomOperatorIsNotTakenForItsNamesake(t *testing.T) {
	runExamples(t, allPasses(), []example{{name: "Identity", want: "Identity", build: func(m model) []value {
		negation := m.op("Neg", m.w(2)).Producer.Op
		return m.Add(&graph.Node{OpType: "Identity", Op: negation, Custom: true, Inputs: one(m.w(2))}, 1)
	}}})
}

func TestUnsupportedNodesStay(t *testing.T) {
	m := newModel()
	y := &graph.Value{Name: "y", Type: graph.Type{Kind: graph.Opaque}}
	m.Graph.Add(&graph.Node{Name: "odd", OpType: "Odd", Inputs: one(m.op("Identity", m.w(2))), Outputs: one(y)})
	g := ops.Must(m.Finish(m.op("Relu", m.op("Neg", y))))
	_, err := rewrite.Run(g, allPasses(), rewrite.Options{Verify: true})
	if got := strings.Fields(operators(g)); err != nil || len(got) != 3 || got[1] != "Odd" {
		t.Errorf("error %v, graph %s", err, g)
	}
}
