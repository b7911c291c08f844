package passes_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func TestDropout(t *testing.T) {
	drop := func(m model, x, training value) []value {
		return m.multi("Dropout", nil, 2, x, m.number(0.5), training)
	}
	runExamples(t, passes.With(), []example{
		{name: "static mask", exact: true, build: func(m model) []value { return drop(m, m.x(2, 3), nil) }},
		{name: "dynamic mask", exact: true, want: "ConstantOfShape Shape", dynamic: []int{2, 0},
			build: func(m model) []value { return drop(m, m.x(-1, 3), nil) }},
		{name: "old mask", exact: true, build: func(m model) []value {
			m.Opset = 7
			return m.multi("Dropout", nil, 2, m.x(3))
		}},
		{name: "computed mode", exact: true, build: func(m model) []value {
			return drop(m, m.x(9), m.op("Not", m.Const(tensor.Scalar(true))))
		}},
		{name: "training on a constant", exact: true, want: "Dropout", refusal: "training_mode",
			build: func(m model) []value { return drop(m, m.w(50), m.Const(tensor.Scalar(true))) }},
		{name: "mode is an input", exact: true, want: "Dropout",
			build: func(m model) []value { return drop(m, m.w(50), m.Input("mode", tensor.Bool)) }},
	})
}

func TestIdentities(t *testing.T) {
	slice := func(m model, start, end, step int64) []value {
		return one(m.op("Slice", m.x(4), m.Ints(start), m.Ints(end), m.Ints(0), m.Ints(step)))
	}
	runExamples(t, []rewrite.Pass{passes.Identities}, []example{
		{name: "a chain of them", exact: true, build: func(m model) []value {
			x := m.transpose(m.cast(m.op("Identity", m.x(-1, 3)), tensor.Float32), 0, 1)
			x = m.op("Pad", m.op("Expand", x, m.Ints(1, 3)), m.Ints(0, 0, 0, 0))
			return one(m.op("Mul", m.number(1), m.op("Reshape", x, m.Ints(0, 3))))
		}},
		{name: "whole slice", build: func(m model) []value { return slice(m, 0, math.MaxInt64, 1) }},
		{name: "reversal", want: "Slice", build: func(m model) []value { return slice(m, -1, math.MinInt64, -1) }},
		{name: "square transpose", want: "Transpose", build: func(m model) []value { return one(m.op("Transpose", m.x(3, 3))) }},
		{name: "shifting pad", want: "Pad", build: func(m model) []value { return one(m.op("Pad", m.x(3), m.Ints(1, -1))) }},
		{name: "1 of a higher rank", want: "Mul", build: func(m model) []value { return one(m.op("Mul", m.x(3), m.number(1, 1, 1))) }},
		{name: "1 over x", want: "Div", build: func(m model) []value { return one(m.op("Div", m.number(1), m.x(3))) }},
		{name: "plus 0", want: "Add", build: func(m model) []value { return one(m.op("Add", m.x(3), m.number(0))) }},
		{name: "expand to another input", want: "Expand Shape",
			build: func(m model) []value { return one(m.op("Expand", m.x(-1), m.op("Shape", m.x(-1)))) }},
	})
}

func (m model) branch(build func() value) *graph.Graph {
	outer, sub := m.Graph, &graph.Graph{}
	m.Graph = sub
	sub.AddOutput("y", build())
	m.Graph = outer
	return sub
}

func (m model) choose(condition value, yes, no func() value) value {
	return m.Op("If", graph.Attrs{"then_branch": m.branch(yes), "else_branch": m.branch(no)}, condition)
}

func TestConstantFolding(t *testing.T) {
	runExamples(t, []rewrite.Pass{passes.CastLike, passes.ConstantFolding}, []example{
		{name: "weights", exact: true, build: func(m model) []value {
			return one(m.op("Sqrt", m.op("Transpose", m.op("Reshape", m.w(6), m.Ints(2, 3)))))
		}},
		{name: "a known dimension of a dynamic shape", build: func(m model) []value { return one(m.dim(m.x(-1, 5), 1)) }},
		{name: "CastLike", build: func(m model) []value { return one(m.op("CastLike", m.Ints(1, 2), m.x(-1))) }},
		{name: "default", want: "Neg", build: func(m model) []value {
			x := m.x(2)
			m.Graph.Inputs[0].Default = m.w(2).Const()
			return one(m.op("Neg", x))
		}},
		{name: "random", want: "RandomUniformLike", refusal: "random",
			build: func(m model) []value { return one(m.op("RandomUniformLike", m.w(3))) }},
		{name: "float16 weights", want: "Cast", refusal: "widen", build: func(m model) []value {
			return one(m.cast(m.op("Transpose", m.Const(m.random.Tensor(tensor.Float16, 2, 3))), tensor.Float32))
		}},
		{name: "int8 weights", want: "Cast", refusal: "widen",
			build: func(m model) []value { return one(m.cast(m.Const(m.random.Tensor(tensor.Int8, 4)), tensor.Float32)) }},
		{name: "nested constant Ifs", want: "Neg Relu", build: func(m model) []value {
			x := m.x(-1, 2)
			isTwo := m.op("Equal", m.dim(x, 1), m.Ints(2))
			other := func() value { return m.op("Abs", x) }
			return one(m.choose(isTwo, func() value {
				y := m.op("Neg", x)
				return m.choose(m.op("Not", isTwo), other, func() value { return m.op("Relu", y) })
			}, other))
		}},
		{name: "inside branches", want: "If", dynamic: []int{1, 1, 1, 1}, build: func(m model) []value {
			folds := func() value { return m.op("Neg", m.w(2)) }
			return one(m.choose(m.Input("c", tensor.Bool), folds, folds))
		}},
	})
}

func TestFoldingLeavesWhatIsHugeOrFails(t *testing.T) {
	m := newModel()
	g, err := m.Finish(m.op("Expand", m.number(1), m.Ints(1<<20, 1<<18)), m.op("Gather", m.w(100), m.op("Abs", m.cast(m.number(200), tensor.Int64))))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := rewrite.Run(g, passes.With(), rewrite.Options{}); err != nil || operators(g) != "Expand Gather" {
		t.Errorf("error %v, graph %s", err, g)
	}
}

func TestReshapes(t *testing.T) {
	withZero := []int{3, 1, 0}
	runExamples(t, passes.With(), []example{
		{name: "copied dimensions", want: "Reshape", dynamic: withZero, build: func(m model) []value {
			x := m.x(-1, -1, 8)
			return one(m.reshape(x, m.dim(x, 0), m.dim(x, 1), m.Ints(2, 4)))
		}},
		{name: "one other dimension", want: "Reshape", dynamic: withZero, build: func(m model) []value {
			x := m.x(-1, -1, 8)
			return one(m.reshape(x, m.op("Mul", m.dim(x, 0), m.dim(x, 1)), m.Ints(8)))
		}},
		{name: "no -1 beside what may be 0", want: "Concat Gather Gather Mul Reshape Shape", dynamic: withZero, refusal: "does not follow",
			build: func(m model) []value {
				x := m.x(-1, -1, 8)
				return one(m.reshape(x, m.dim(x, 0), m.op("Mul", m.dim(x, 1), m.Ints(8))))
			}},
		{name: "another input's dimensions", want: "Reshape Shape",
			build: func(m model) []value { return one(m.op("Reshape", m.x(-1, -1), m.op("Shape", m.x(-1, -1)))) }},
		{name: "chain", want: "Reshape", dynamic: withZero, build: func(m model) []value {
			return one(m.op("Flatten", m.op("Unsqueeze", m.op("Reshape", m.x(-1, 2, 6), m.Ints(0, 3, 4)), m.Ints(1))))
		}},
		{name: "there and back", dynamic: withZero, build: func(m model) []value {
			return one(m.op("Squeeze", m.op("Unsqueeze", m.x(-1, -1), m.Ints(0)), m.Ints(0)))
		}},
		{name: "transposes", want: "Transpose",
			build: func(m model) []value { return one(m.transpose(m.transpose(m.x(3, 3, 3), 1, 0, 2), 0, 2, 1)) }},
		{name: "linear layer on flattened rows", want: "Add MatMul", build: func(m model) []value {
			return one(m.flattenedLinear(m.x(2, -1, 4)))
		}},
		{name: "and with no batch and no rows, which gives another shape", want: "Gemm Reshape Reshape Shape", build: func(m model) []value {
			return one(m.flattenedLinear(m.x(-1, -1, 4)))
		}},
	})
}

func TestCommonSubexpressions(t *testing.T) {
	runExamples(t, []rewrite.Pass{passes.DeadCode, passes.CommonSubexpressions}, []example{
		{name: "twins", want: "Add Neg", build: func(m model) []value {
			x := m.x(3)
			m.op("Exp", m.op("Abs", x))
			return []value{m.op("Neg", m.op("Add", x, m.number(2))), m.op("Neg", m.op("Add", x, m.number(2)))}
		}},
		{name: "constants that only look alike", want: "Div Div Div", build: func(m model) []value {
			x := m.x(3)
			return []value{m.op("Div", x, m.number(0)), m.op("Div", x, m.number(math.Copysign(0, -1))), m.op("Div", x, m.number(0, 1, 1))}
		}},
		{name: "opsets", want: "Softmax Softmax", build: func(m model) []value {
			x := m.x(2, 2, 2)
			y := m.op("Softmax", x)
			m.Opset = 11
			return []value{y, m.op("Softmax", x)}
		}},
		{name: "random", want: "RandomNormalLike RandomNormalLike", refusal: "random", build: func(m model) []value {
			x := m.x(3)
			return []value{m.op("RandomNormalLike", x), m.op("RandomNormalLike", x)}
		}},
		{name: "shapes", want: "Shape Shape", build: func(m model) []value {
			x := m.x(-1)
			return []value{m.op("Shape", x), m.op("Shape", m.op("Exp", x)), m.op("Shape", m.x(-1))}
		}},
	})
}

func TestArithmeticOnShapesStillWraps(t *testing.T) {
	narrowed := func(factor int64) func(model) []value {
		return func(m model) []value {
			scaled := m.op("Mul", m.op("Shape", m.x(-1)), m.Ints(factor))
			return []value{scaled, m.cast(m.cast(scaled, tensor.Int32), tensor.Int64)}
		}
	}
	runExamples(t, passes.With(), []example{
		{name: "a large multiple in int32", want: "Cast Cast Mul Shape", exact: true, build: narrowed(1e9)},
		{name: "any integer in int32", want: "Cast Cast Mul Shape", exact: true, build: narrowed(1<<40 + 1)},
		{name: "a small multiple fits", want: "Mul Shape", exact: true, build: narrowed(768)},
		{name: "the sign of a product in int64", want: "Less Mul Mul Mul Shape", exact: true, build: func(m model) []value {
			product := m.op("Shape", m.x(-1))
			for _, factor := range []int64{1 << 30, 1 << 30, 4} {
				product = m.op("Mul", product, m.Ints(factor))
			}
			return one(m.op("Less", product, m.Ints(0)))
		}},
	})
}
