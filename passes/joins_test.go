package passes_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/tensor"
)

func (m model) concat(axis int, parts ...value) value {
	return m.Op("Concat", graph.Attrs{"axis": axis}, parts...)
}

func TestConcatsReadWholes(t *testing.T) {
	halves := func(m model, axis int) []value {
		return m.multi("Split", graph.Attrs{"axis": axis, "num_outputs": 2}, 2, m.x(-1, 4, 4))
	}
	runExamples(t, passes.With(), []example{
		{name: "a Split", want: "Concat Split", exact: true, build: func(m model) []value {
			h := halves(m, -1)
			y := m.concat(2, h[1], h[0], h[1])
			t.Cleanup(func() {
				if n := m.Graph.Outputs[0].Value.Producer; len(n.Inputs) != 2 {
					t.Errorf("the Concat has %d operands", len(n.Inputs))
				}
			})
			return one(y)
		}},
		{name: "a Split along another axis", want: "Concat Split", exact: true, build: func(m model) []value {
			h := halves(m, 1)
			return one(m.concat(2, h[0], h[1], h[0]))
		}},
		{name: "earlier Concats", want: "Concat Concat Concat Concat Split", exact: true, build: func(m model) []value {
			h := halves(m, 1)
			t.Cleanup(func() {
				if outputs := m.Graph.Outputs; outputs[2].Value.Producer.Inputs[0] != outputs[1].Value {
					t.Errorf("the third Concat does not read the second:\n%s", m.Graph)
				}
			})
			return []value{m.concat(1, h[1], h[1]), m.concat(1, h[1], h[1], h[0]), m.concat(1, h[1], h[1], h[0], h[0]), m.concat(2, h[1], h[1], h[0])}
		}},
	})
}

func TestRotationsAreRecognised(t *testing.T) {
	rotary := func(secondFrom, secondTo, width int64) func(model) []value {
		return func(m model) []value {
			x := m.x(-1, 3, 8)
			part := func(from, to int64) value { return m.op("Slice", x, m.Ints(from), m.Ints(to), m.Ints(-1)) }
			swapped := m.concat(-1, m.op("Neg", part(secondFrom, secondTo)), part(0, 4))
			return one(m.op("Add", m.op("Mul", x, m.w(3, int(width))), m.op("Mul", swapped, m.w(3, int(width)))))
		}
	}
	const plain = "Concat Fused Neg Slice Slice"
	runExamples(t, passes.With(lower.Rotations(acceptAll)), []example{
		{name: "halves", want: "Mul Rotation", build: rotary(4, 99, 8)},
		{name: "from the end", want: "Mul Rotation", build: rotary(-4, 8, 8)},
		{name: "other columns", want: plain, build: rotary(3, 7, 8), refusal: "does not swap"},
		{name: "one angle", want: plain, build: rotary(4, 8, 1), refusal: "does not swap"},
	})
}

func TestAMaskForEachWindowIsFused(t *testing.T) {
	windowed := func(mask ...int) func(model) []value {
		return func(m model) []value {
			x := m.op("Reshape", m.x(-1, 3, 2, 5, 4), m.Ints(-1, 2, 5, 4))
			scores := m.op("Add", m.op("MatMul", x, m.transpose(x, 0, 1, 3, 2)), m.w(1, 2, 5, 5))
			masked := m.op("Add", m.op("Reshape", scores, m.Ints(-1, 3, 2, 5, 5)), m.w(mask...))
			return one(m.op("MatMul", m.op("Softmax", m.op("Reshape", masked, m.Ints(-1, 2, 5, 5))), x))
		}
	}
	runExamples(t, passes.With(), []example{
		{name: "by window", want: "Add Concat Div FusedAttention Gather Reshape Shape Tile", build: windowed(1, 3, 1, 5, 5), dynamic: []int{2, 1, 0}},
		{name: "by image", want: "Add Add MatMul MatMul Reshape Reshape Reshape Softmax Transpose", build: windowed(2, 3, 1, 5, 5), dynamic: []int{2}, refusal: "each window"},
	})
}

func (m model) levels(dtype tensor.DType, dims ...int) value {
	return m.Const(m.random.Uniform(dtype, 0, 100, dims...))
}

func TestIntegerProjectionsAreMerged(t *testing.T) {
	projected := func(types ...tensor.DType) func(model) []value {
		return func(m model) []value {
			q := m.multi("DynamicQuantizeLinear", nil, 3, m.x(2, -1, 8))
			var heads []value
			for i, dtype := range types {
				columns := []int{8}[:i%2]
				sums := m.cast(m.op("MatMulInteger", q[0], m.levels(dtype, 8, 8), q[2], m.levels(dtype, columns...)), tensor.Float32)
				scale := m.Const(m.random.Uniform(tensor.Float32, 0.002, 0.004, columns...))
				y := m.op("Add", m.op("Mul", sums, m.op("Mul", q[1], scale)), m.w(8))
				heads = append(heads, m.transpose(m.op("Reshape", y, m.Ints(0, 0, 2, 4)), 0, 2, 1, 3))
			}
			return one(m.op("MatMul", m.op("Softmax", m.op("MatMul", heads[0], m.transpose(heads[1], 0, 1, 3, 2))), heads[2]))
		}
	}
	const once = "DynamicQuantizeLinear FusedAttention IntegerMatMul+ "
	runExamples(t, allPasses(), []example{
		{name: "of one type", want: once + "Reshape", build: projected(tensor.Int8, tensor.Int8, tensor.Int8)},
		{name: "of two", want: once + "IntegerMatMul+ Reshape Reshape", build: projected(tensor.Uint8, tensor.Int8, tensor.Int8)},
	})
}

func TestProductsOfQuantisedActivationsUseIntegers(t *testing.T) {
	product := func(softmax bool) func(model) []value {
		return func(m model) []value {
			onGrid := func(v value, scale float64) value {
				grid := []value{m.number(scale), m.Const(ops.Make(tensor.Int8, []int64{-20}))}
				return m.op("DequantizeLinear", append(one(m.op("QuantizeLinear", append(one(v), grid...)...)), grid...)...)
			}
			x := m.x(2, 3, -1)
			if softmax {
				x = m.op("Softmax", x)
			}
			return one(m.op("MatMul", onGrid(x, 1.0/128), onGrid(m.Input("v", tensor.Float32, 2, -1, 4), 1.0/32)))
		}
	}
	runExamples(t, passes.With(passes.QDQ()), []example{
		{name: "probabilities", want: "IntegerMatMul QuantizeLinear QuantizeLinear Softmax", build: product(true)},
		{name: "any depth", want: "DequantizeLinear DequantizeLinear MatMul QuantizeLinear QuantizeLinear", build: product(false), refusal: "int32"},
	})
}
