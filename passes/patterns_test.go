package passes_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func TestFoldingIntoConvolution(t *testing.T) {
	padded := func(mode string, fill float64, pads ...int64) func(model) []value {
		return func(m model) []value {
			return one(m.conv(m.Op("Pad", graph.Attrs{"mode": mode}, m.x(1, 4, 3, 3), m.Ints(pads...), m.number(fill))))
		}
	}
	runExamples(t, []rewrite.Pass{passes.Padding, passes.BatchNorm}, []example{
		{name: "batch norm, scale and shift", want: "Conv", build: func(m model) []value {
			return one(m.op("Add", m.w(1, 4, 1, 1), m.op("Mul", m.batchNorm(m.conv(m.x(-1, 4, 2, 2))), m.w(4, 1, 1))))
		}},
		{name: "grouped and transposed", want: "ConvTranspose", build: func(m model) []value {
			return one(m.batchNorm(m.Op("ConvTranspose", graph.Attrs{"group": int64(2)}, m.x(1, 6, 3), m.w(6, 2, 2))))
		}},
		{name: "shared weights", want: "Conv Conv", build: func(m model) []value {
			x, w := m.x(1, 4, 2), m.w(4, 4, 1)
			return []value{m.batchNorm(m.op("Conv", x, w)), m.op("Conv", x, w)}
		}},
		{name: "second reader", want: "Add Conv Mul", refusal: "read elsewhere", build: func(m model) []value {
			y := m.conv(m.x(1, 4, 2, 2))
			return []value{y, m.batchNorm(y)}
		}},
		{name: "not a channel bias", want: "Add Conv",
			build: func(m model) []value { return one(m.op("Add", m.conv(m.x(1, 4, 4, 4)), m.w(4))) }},
		{name: "large mean", want: "Add Add Mul Sub", build: func(m model) []value {
			mean := m.number(1e5, 1)
			return one(m.op("BatchNormalization", m.op("Add", m.x(50, 1), mean), m.w(1), m.w(1), mean, m.w(1)))
		}},
		{name: "training", want: "BatchNormalization", refusal: "training", build: func(m model) []value {
			return m.multi("BatchNormalization", graph.Attrs{"training_mode": int64(1)}, 3, m.x(2, 4), m.w(4), m.w(4), m.w(4), m.w(4))[:1]
		}},
		{name: "zero pad", want: "Conv", build: padded("constant", 0, 0, 0, 1, 2, 0, 0, 0, 1)},
		{name: "pad with ones", want: "Conv Pad", refusal: "zeros", build: padded("constant", 1, 0, 0, 1, 1, 0, 0, 1, 1)},
		{name: "reflection", want: "Conv Pad", refusal: "zeros", build: padded("reflect", 0, 0, 0, 1, 1, 0, 0, 1, 1)},
		{name: "crop", want: "Conv Pad", refusal: "widen", build: padded("constant", 0, 0, 0, -1, 1, 0, 0, 1, 1)},
	})
}

func TestNormalization(t *testing.T) {
	normalize := func(m model, x value, axis int64, centre bool) value {
		if centre {
			x = m.op("Sub", x, m.op("ReduceMean", x, m.Ints(axis)))
		}
		variance := m.op("ReduceMean", m.op("Pow", x, m.number(2)), m.Ints(axis))
		return m.op("Div", x, m.op("Sqrt", m.op("Add", variance, m.number(0.01))))
	}
	runExamples(t, []rewrite.Pass{passes.Normalization}, []example{
		{name: "layer norm of rank 1", want: "LayerNormalization",
			build: func(m model) []value {
				return one(m.op("Add", m.op("Mul", m.x(5), normalize(m, m.x(5), 0, true)), m.w(5)))
			}},
		{name: "RMS norm", want: "RMSNormalization",
			build: func(m model) []value { return one(m.op("Mul", normalize(m, m.x(-1, 5), -1, false), m.w(5))) }},
		{name: "scale by row", want: "LayerNormalization Mul",
			build: func(m model) []value { return one(m.op("Mul", normalize(m, m.x(5, 5), 1, true), m.w(5, 1))) }},
		{name: "middle axis", want: "Add Div Pow ReduceMean ReduceMean Sqrt Sub", refusal: "last axes",
			build: func(m model) []value { return one(normalize(m, m.x(3, 3, 3), 1, true)) }},
		{name: "deviation is an output", want: "Add Div Pow ReduceMean Sqrt", refusal: "read elsewhere", build: func(m model) []value {
			y := normalize(m, m.x(2, 3), 1, false)
			return []value{y, y.Producer.Inputs[1]}
		}},
	})
}

// layer is a transformer layer's attention, with hooks for its variations.
type layer struct {
	rows          func(m model, x value) value // whose dimensions the Reshapes take
	keys, weights func(m model, v value) value
	heads         int64
}

func (l layer) build(m model) []value {
	x := m.x(-1, -1, 8)
	rows := x
	if l.rows != nil {
		rows = l.rows(m, x)
	}
	linear := func(v value) value { return m.op("Add", m.w(8), m.op("MatMul", v, m.w(8, 8))) }
	split := func() value { return m.reshape(linear(x), m.dim(rows, 0), m.dim(rows, 1), m.Ints(l.heads, 4)) }
	scores := m.op("MatMul", m.op("Mul", m.transpose(split(), 0, 2, 1, 3), m.number(0.1)), l.keys(m, split()))
	y := m.transpose(m.op("MatMul", l.weights(m, scores), m.transpose(split(), 0, 2, 1, 3)), 0, 2, 1, 3)
	return one(m.op("Add", linear(m.reshape(y, m.dim(rows, 0), m.dim(rows, 1), m.Ints(-1))), x))
}

func TestAttention(t *testing.T) {
	direct := func(m model, k value) value { return m.transpose(k, 0, 2, 3, 1) }
	flattened := func(m model, k value) value {
		k = m.transpose(k, 0, 2, 1, 3)
		flat := m.transpose(m.reshape(k, m.Ints(-1), m.dim(k, 2), m.dim(k, 3)), 0, 2, 1)
		return m.op("Mul", m.reshape(flat, m.dim(k, 0), m.dim(k, 1), m.dim(k, 3), m.dim(k, 2)), m.number(0.5))
	}
	plain := func(m model, scores value) value { return m.op("Softmax", m.op("Div", scores, m.number(2))) }
	guarded := func(m model, scores value) value {
		mask := m.op("Where", m.Input("mask", tensor.Bool, -1, 1, 1, -1), m.number(0), m.number(math.Inf(-1)))
		p := m.op("Softmax", m.op("Add", scores, mask))
		return m.op("Where", m.op("IsNaN", p), m.number(0, 1), p)
	}
	zeroMask := func(m model, scores value) value {
		return m.op("Softmax", m.op("Add", scores, m.op("Expand", m.number(0), m.dim(m.Graph.Inputs[0].Value, 1))))
	}
	threeAxes := func(opset int) func(m model) []value {
		return func(m model) []value {
			m.Opset = opset
			scores := m.op("MatMul", m.x(2, 3, 4), m.transpose(m.x(2, 3, 4), 0, 2, 1))
			return one(m.op("MatMul", m.op("Softmax", scores), m.x(2, 3, 5)))
		}
	}
	joint := func(batch, length int64) func(m model) []value {
		return func(m model) []value {
			parts := m.multi("Split", graph.Attrs{"axis": int64(2), "num_outputs": int64(3)}, 3, m.x(2, 3, 24))
			heads := func(i int, perm ...int64) value {
				return m.transpose(m.op("Reshape", parts[i], m.Ints(batch, length, 2, 4)), perm...)
			}
			return one(m.op("MatMul", m.op("Softmax", m.op("MatMul", heads(2, 0, 2, 1, 3), heads(0, 0, 2, 3, 1))), heads(1, 0, 2, 1, 3)))
		}
	}
	const whole = "FusedAttention MatMul+ MatMul+ Reshape Reshape"
	runExamples(t, allPasses(), []example{
		{name: "eager", want: whole, build: layer{keys: direct, weights: plain, heads: 2}.build},
		{name: "masked rows", want: whole + " Where", dynamic: []int{3, 2, 1, 1, 1}, build: layer{keys: flattened, weights: guarded, heads: -1}.build},
		{name: "mask of zeros", want: whole, build: layer{keys: direct, weights: zeroMask, heads: 2}.build},
		{name: "rows of another input", want: "Concat Concat Fused FusedAttention Gather Gather MatMul MatMul+ Reshape Reshape Shape",
			build: layer{keys: flattened, weights: plain, heads: -1, rows: func(m model, _ value) value { return m.x(-1, -1) }}.build},
		{name: "zeros that enlarge the batch", want: "FusedAttention", build: func(m model) []value {
			scores := m.op("Add", m.op("MatMul", m.x(1, 2, 3, 4), m.x(1, 2, 4, 3)), m.op("Expand", m.number(0), m.Ints(5, 1, 1, 1)))
			return one(m.op("MatMul", m.op("Softmax", scores), m.x(1, 2, 3, 4)))
		}},
		{name: "heads joined into other rows", want: "Concat Gather Gather MatMul Reshape Shape", dynamic: []int{4}, build: func(m model) []value {
			rows := m.x(-1, -1)
			return one(m.op("MatMul", m.reshape(m.x(2, 8, 2, 3), m.dim(rows, 0), m.dim(rows, 1), m.Ints(-1)), m.w(6, 5)))
		}},
		{name: "joint projection", want: "FusedAttention Reshape", build: joint(2, 3)},
		{name: "joint projection with other rows", want: "FusedAttention Reshape Reshape Reshape Split", build: joint(3, 2)},
		{name: "rank 3", want: "FusedAttention Squeeze Unsqueeze Unsqueeze Unsqueeze", build: threeAxes(13)},
		{name: "old Softmax flattens", want: "MatMul MatMul Softmax Transpose", refusal: "last axis", build: threeAxes(11)},
		{name: "weights are an output", want: "MatMul MatMul Softmax", refusal: "read elsewhere", build: func(m model) []value {
			p := m.op("Softmax", m.op("MatMul", m.x(1, 2, 3, 4), m.x(1, 2, 4, 3)))
			return []value{p, m.op("MatMul", p, m.x(1, 2, 3, 4))}
		}},
	})
}
