package graphgen

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/tensor"
)

// QuantizedForm is one of the ways in which quantisers write a model.
type QuantizedForm string

// The forms.
const (
	Dynamic QuantizedForm = "dynamic" // DynamicQuantizeLinear, integer sums, and floats between layers
	QLinear QuantizedForm = "qlinear"
	QDQ     QuantizedForm = "qdq"
)

// Quantized returns a small network on images or on rows, and its inputs. In the QDQ form the scales
// are powers of two, so that float32 sums are exact and every rewrite must keep every bit.
func Quantized(form QuantizedForm, seed uint64) (*graph.Graph, []tensor.Value) {
	q := &quantizer{Rand: rand.New(rand.NewPCG(seed, 8)), b: ops.NewBuilder(), form: form}
	shape := anyOf(q, []int{1 + q.IntN(2), q.width(), 3 + q.IntN(6), 3 + q.IntN(6)}, []int{2, q.width(), 3 + q.IntN(9)}, []int{1 + q.IntN(20), q.width()})
	q.images = len(shape) == 4 || len(shape) == 3 && q.coin()
	y := q.operand(q.floats(shape, 1), false)
	for range 1 + q.IntN(3) {
		y = q.layer(y)
	}
	return ops.Must(q.b.Finish(append(q.extras, y)...)), q.inputs
}

type quantizer struct {
	*rand.Rand
	b      *ops.Builder
	form   QuantizedForm
	images bool
	inputs []tensor.Value
	extras []*graph.Value // outputs besides the last, which keep rules from removing them
}

func anyOf[T any](q *quantizer, choices ...T) T { return choices[q.IntN(len(choices))] }

func (q *quantizer) coin() bool             { return q.IntN(2) == 0 }
func (q *quantizer) width() int             { return anyOf(q, 1, 3, 4, 16, 18, 36) }
func (q *quantizer) byteType() tensor.DType { return anyOf(q, tensor.Int8, tensor.Uint8) }

func (q *quantizer) filled(dtype tensor.DType, shape []int, value func() float64) *tensor.Tensor {
	values := make([]float64, ops.Product(shape))
	for i := range values {
		values[i] = value()
	}
	return ops.Make(dtype, values, shape...)
}

// floats are multiples of a small power of two.
func (q *quantizer) floats(shape []int, size float64) *tensor.Tensor {
	return q.filled(tensor.Float32, shape, func() float64 { return size * math.Round(64*q.NormFloat64()) / 64 })
}

// bytes lie within a distance of the middle of their type.
func (q *quantizer) bytes(dtype tensor.DType, shape []int, spread int) *tensor.Tensor {
	middle := quant.NoClamp.Within(dtype).Low + 128
	return q.filled(dtype, shape, func() float64 { return float64(middle - spread + q.IntN(2*spread)) })
}

func (q *quantizer) scales(shape []int, around float64) *tensor.Tensor {
	return q.filled(tensor.Float32, shape, func() float64 {
		if q.form == QDQ {
			return around * anyOf(q, 0.5, 1, 2)
		}
		return around * (0.5 + q.Float64())
	})
}

// operand makes a tensor a constant, or else an input.
func (q *quantizer) operand(t *tensor.Tensor, constant bool) *graph.Value {
	if constant {
		return q.b.Const(t)
	}
	q.inputs = append(q.inputs, t)
	return q.b.Input("x"+string(rune('a'+len(q.inputs))), t.DType(), t.Shape()...)
}

// weight is an operand that is a constant, but for a few outside the QDQ form.
func (q *quantizer) weight(t *tensor.Tensor) *graph.Value {
	return q.operand(t, q.form == QDQ || q.IntN(6) > 0)
}

// grid returns a scale and a zero point.
func (q *quantizer) grid() []*graph.Value {
	return []*graph.Value{q.b.Const(q.scales(nil, 0x1p-5)), q.b.Const(q.bytes(q.byteType(), nil, 40))}
}

func (q *quantizer) convert(kind string, x *graph.Value, grid []*graph.Value) *graph.Value {
	return q.b.Op(kind, nil, x, grid[0], grid[1])
}

func (q *quantizer) snap(x *graph.Value, grid []*graph.Value) *graph.Value {
	if q.IntN(10) == 0 {
		q.extras = append(q.extras, x)
	}
	return q.convert("DequantizeLinear", q.convert("QuantizeLinear", x, grid), grid)
}

func (q *quantizer) clamp(x *graph.Value) *graph.Value {
	bound := func() *graph.Value { return q.b.Const(q.floats(nil, 2)) }
	switch q.IntN(4) {
	case 0:
		return q.b.Op("Relu", nil, x)
	case 1:
		return q.b.Op("Clip", nil, x, bound(), bound())
	default:
		return x
	}
}

func dimsOf(v *graph.Value) []int {
	dims, _ := v.Type.Shape.Ints()
	return dims
}

// quantizedLayer is a product's weights, each with its scale and zero point.
type quantizedLayer struct {
	attrs          graph.Attrs
	w, scale, zero *graph.Value
	cols           int
	perColumn      []int // the shape in which a value for each column broadcasts
}

func (q *quantizer) newLayer(x *graph.Value) quantizedLayer {
	in, l := dimsOf(x), quantizedLayer{cols: q.width()}
	shape := []int{in[len(in)-1], l.cols}
	if l.perColumn = []int{l.cols}; q.images {
		groups, axes := anyOf(q, 1, 1, in[1], 2-in[1]%2), len(in)-2
		if l.cols *= groups; groups > 2 {
			l.cols = groups
		}
		each := func(n int) []int64 { return slices.Repeat([]int64{int64(n)}, axes) }
		size := anyOf(q, 1, 3)
		l.attrs = graph.Attrs{"group": int64(groups), "strides": each(anyOf(q, 1, 1, 2)), "pads": slices.Repeat(each(size/2), 2)}
		shape = append([]int{l.cols, in[1] / groups}, slices.Repeat([]int{size}, axes)...)
		l.perColumn = append([]int{l.cols}, slices.Repeat([]int{1}, axes)...)
	} else if len(in) == 3 && q.form != QDQ && q.IntN(3) == 0 {
		shape = append([]int{in[0]}, shape...)
	}
	dtype, list := q.byteType(), anyOf(q, nil, []int{l.cols})
	l.w, l.scale, l.zero = q.weight(q.bytes(dtype, shape, 128)), q.weight(q.scales(list, 0x1p-9)), q.weight(q.bytes(dtype, list, 3))
	return l
}

func (q *quantizer) kind(conv, matMul string) string {
	if q.images {
		return conv
	}
	return matMul
}

func (q *quantizer) sums(cols int) *graph.Value {
	return q.weight(q.filled(tensor.Int32, []int{cols}, func() float64 { return float64(q.IntN(8000) - 4000) }))
}

func (q *quantizer) layer(x *graph.Value) *graph.Value {
	l := q.newLayer(x)
	switch q.form {
	case Dynamic:
		return q.dynamicLayer(x, l)
	case QLinear:
		from, to := q.grid(), q.grid()
		in := []*graph.Value{q.convert("QuantizeLinear", x, from), from[0], from[1], l.w, l.scale, l.zero, to[0], to[1]}
		if q.images && q.coin() {
			in = append(in, q.sums(l.cols))
		}
		return q.convert("DequantizeLinear", q.b.Op(q.kind("QLinearConv", "QLinearMatMul"), l.attrs, in...), to)
	default:
		return q.afterProduct(q.clamp(q.qdqProduct(x, l)))
	}
}

func (q *quantizer) dynamicLayer(x *graph.Value, l quantizedLayer) *graph.Value {
	b := q.b
	a := b.Add(&graph.Node{OpType: "DynamicQuantizeLinear", Inputs: []*graph.Value{x}}, 3)
	y := b.Op(q.kind("ConvInteger", "MatMulInteger"), l.attrs, a[0], l.w, a[2], anyOf(q, nil, l.zero))
	if q.IntN(4) == 0 {
		y = b.Op("Add", nil, y, b.Const(q.filled(tensor.Int32, l.perColumn, func() float64 { return float64(q.IntN(999)) })))
	}
	if q.IntN(8) == 0 {
		q.extras = append(q.extras, y)
	}
	scale := b.Const(q.scales(anyOf(q, nil, l.perColumn, l.perColumn, dimsOf(y)[1:]), 0x1p-9))
	y = b.Op("Mul", nil, b.Op("Cast", graph.Attrs{"to": int64(1)}, y), b.Op("Mul", nil, a[1], scale))
	for _, shape := range [][]int{l.perColumn, dimsOf(y)} {
		if q.coin() {
			y = b.Op("Add", nil, q.weight(q.floats(shape, 1)), y)
		}
	}
	return q.clamp(y)
}

func (q *quantizer) qdqProduct(x *graph.Value, l quantizedLayer) *graph.Value {
	b, from, axis, kind := q.b, q.grid(), int64(0), "Conv"
	if !q.images {
		if axis, kind = 1, "MatMul"; x.Type.Rank() == 2 && q.coin() {
			kind = "Gemm"
		}
		if q.coin() {
			axis, l.w = 0, b.Const(ops.Transposed(l.w.Const(), []int{1, 0}))
		}
	}
	if dims := dimsOf(l.w); dims[0] == dims[1] && q.IntN(3) == 0 {
		axis = 1 - axis // the scale changes within each sum
	}
	in := []*graph.Value{q.snap(x, from), b.Op("DequantizeLinear", graph.Attrs{"axis": axis}, l.w, l.scale, l.zero)}
	if transposed := !q.images && dimsOf(l.w)[0] == l.cols && dimsOf(l.w)[1] == dimsOf(x)[x.Type.Rank()-1]; transposed && kind == "Gemm" {
		l.attrs = graph.Attrs{"transB": int64(1)}
	} else if transposed {
		in[1] = b.Op("Transpose", graph.Attrs{"perm": []int64{1, 0}}, in[1])
	}
	switch choice := q.IntN(5); {
	case kind == "MatMul" || choice == 0:
	case choice == 1:
		in = append(in, b.Const(q.floats([]int{l.cols}, 1)))
	default:
		scale := b.Op("Mul", nil, from[0], l.scale)
		if choice == 2 {
			scale = b.Const(q.scales(nil, 0x1p-12))
		}
		in = append(in, b.Op("DequantizeLinear", graph.Attrs{"axis": int64(0)}, q.sums(l.cols), scale))
	}
	return b.Op(kind, l.attrs, in...)
}

// afterProduct quantises a result, and may go on with another operator in the QDQ form.
func (q *quantizer) afterProduct(y *graph.Value) *graph.Value {
	b, grid := q.b, q.grid()
	if q.IntN(5) == 0 {
		return y
	}
	y, next := q.snap(y, grid), anyOf(q, grid, grid, q.grid())
	switch dims := dimsOf(y); q.IntN(5) {
	case 0, 1:
		other := q.snap(q.operand(q.floats(anyOf(q, dims, dims, dims[1:]), 1), false), q.grid())
		y = q.clamp(b.Op("Add", nil, y, other))
	case 2:
		y = b.Op("Concat", graph.Attrs{"axis": int64(0)}, y, y)
	case 3:
		if each := slices.Repeat([]int64{1}, len(dims)-2); q.images {
			y = b.Op("MaxPool", graph.Attrs{"kernel_shape": slices.Repeat([]int64{3}, len(each)), "pads": slices.Repeat(each, 2)}, y)
		}
	default:
		table := q.convert("DequantizeLinear", b.Const(q.bytes(grid[1].Type.DType, dims, 128)), grid)
		q.extras = append(q.extras, b.Op("Gather", nil, table, q.operand(ops.Make(tensor.Int64, []int64{0, -1}, 2), false)))
	}
	return q.snap(y, next)
}
