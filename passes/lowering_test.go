package passes_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func TestChannelsLast(t *testing.T) {
	// between puts nodes between two convolutions of a model whose input and output have channels last.
	between := func(opset int, nodes func(m model, x value) value) func(model) []value {
		return func(m model) []value {
			m.Opset = opset
			y := nodes(m, m.conv(m.transpose(m.x(-1, 3, 5, 4), 0, 3, 1, 2)))
			return one(m.transpose(m.conv(y), 0, 2, 3, 1))
		}
	}
	runExamples(t, []rewrite.Pass{lower.ChannelsLast(acceptAll)}, []example{
		{name: "classifier", want: "Add Conv Conv GlobalAveragePool MaxPool Relu Reshape Transpose", build: func(m model) []value {
			x := m.x(-1, 4, 3, 5)
			y := m.op("Relu", m.op("Add", m.conv(m.conv(x)), x))
			y = m.Op("MaxPool", graph.Attrs{"kernel_shape": []int64{2, 2}}, y)
			return one(m.op("Flatten", m.op("GlobalAveragePool", y)))
		}},
		{name: "broadcast operands", want: "Add Conv Conv Mul Transpose Unsqueeze", build: between(20, func(m model, x value) value {
			return m.op("Add", m.op("Mul", x, m.w(5)), m.x(4, 1, 1))
		})},
		{name: "split and concat", want: "Concat Conv Conv Split", build: between(11, func(m model, x value) value {
			parts := m.multi("Split", graph.Attrs{"axis": int64(-3), "split": []int64{1, 3}}, 2, x)
			return m.Op("Concat", graph.Attrs{"axis": int64(1)}, parts[1], parts[0])
		})},
		{name: "attribute forms", want: "Conv Conv Pad ReduceMax Slice Upsample", build: between(7, func(m model, x value) value {
			x = m.Op("Pad", graph.Attrs{"pads": []int64{0, 1, 2, 0, 0, 0, 0, 3}}, x)
			x = m.Op("Slice", graph.Attrs{"starts": []int64{0, 1}, "ends": []int64{9, 9}}, x)
			x = m.Op("Upsample", graph.Attrs{"scales": []float32{1, 1, 2, 3}}, x)
			return m.Op("ReduceMax", graph.Attrs{"axes": []int64{2}}, x)
		})},
		{name: "resize to a computed size", want: "Conv Conv Gather Gather Mul Resize Shape", build: between(13, func(m model, x value) value {
			return m.op("Resize", x, nil, nil, m.op("Mul", m.op("Shape", x), m.Ints(1, 1, 2, 3)))
		})},
		{name: "shuffle", want: "Concat Conv Conv Conv Reshape Reshape Transpose", build: between(13, func(m model, x value) value {
			x = m.Op("Concat", graph.Attrs{"axis": int64(1)}, x, x)
			x = m.op("Reshape", m.transpose(m.op("Reshape", x, m.Ints(0, 2, 4, 3, 5)), 0, 2, 1, 3, 4), m.Ints(0, 8, 3, 5))
			return m.op("Conv", x, m.w(4, 8, 1, 1))
		})},
		{name: "a Softmax keeps its layout", want: "Conv Conv Softmax Transpose Transpose",
			build: between(13, func(m model, x value) value { return m.op("Softmax", x) })},
		{name: "Flatten of an image", want: "Conv Flatten Transpose Transpose",
			build: func(m model) []value { return one(m.op("Flatten", m.conv(m.x(1, 4, 2, 2)))) }},
		{name: "indices", want: "MaxPool", refusal: "indices", build: func(m model) []value {
			return m.multi("MaxPool", graph.Attrs{"kernel_shape": []int64{2}}, 2, m.x(1, 2, 3))
		}},
	})
}

func TestEpilogues(t *testing.T) {
	runExamples(t, allPasses(), []example{
		{name: "bias, GELU and residual", want: "MatMul+", build: func(m model) []value {
			x := m.x(-1, 4)
			return one(m.op("Add", x, m.op("Gelu", m.op("Add", m.w(4), m.op("MatMul", x, m.w(4, 4))))))
		}},
		{name: "two convolutions", want: "Conv Conv+ Transpose Transpose", build: func(m model) []value {
			x := m.x(-1, 4, 2, 3)
			return one(m.op("Relu", m.op("Add", m.conv(x), m.conv(x))))
		}},
		{name: "another type", want: "Gemm+",
			build: func(m model) []value { return one(m.cast(m.op("Gemm", m.x(2, 4), m.w(4, 3)), tensor.Float64)) }},
		{name: "may enlarge", want: "Add MatMul", refusal: "enlarge",
			build: func(m model) []value { return one(m.op("Add", m.op("MatMul", m.x(-1, 4), m.w(4, 4)), m.x(-1, 4))) }},
		{name: "second reader", want: "MatMul Relu Softmax", refusal: "read elsewhere", build: func(m model) []value {
			y := m.op("MatMul", m.x(2, 4), m.w(4, 4))
			return []value{m.op("Relu", y), m.op("Softmax", y)}
		}},
	})
}

func TestLoweringAsksTheDevice(t *testing.T) {
	never := func(*graph.Node) bool { return false }
	runExamples(t, []rewrite.Pass{lower.ChannelsLast(never), lower.Epilogues(never)}, []example{
		{name: "declined", want: "Conv Relu", refusal: "no kernel",
			build: func(m model) []value { return one(m.op("Relu", m.conv(m.x(1, 4, 2, 2)))) }},
	})
}
