package quant

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func signed(values ...int8) *tensor.Tensor { return optest.Of(values) }

func unsigned(values ...uint8) *tensor.Tensor { return optest.Of(values) }

func TestQuantizeAndDequantize(t *testing.T) {
	one, blocks := tensor.Scalar(float32(1)), graph.Attrs{"axis": int64(0), "block_size": int64(2)}
	as := func(dtype tensor.DType, values ...float64) *tensor.Tensor {
		return ops.Make(dtype, values, len(values))
	}
	e4m3 := graph.Attrs{"output_dtype": int64(tensor.Float8E4M3FN)}
	optest.Run(t, []optest.Case{
		{Op: "QuantizeLinear", Name: "rounds before the zero point", Opset: 10,
			In: optest.Values{optest.Floats(0.5, 1.5, 1e20, float32(math.NaN())), one, tensor.Scalar(int8(1))}, Want: optest.Values{signed(1, 3, 127, -128)}},
		{Op: "QuantizeLinear", Name: "rank 0", In: optest.Values{one, one}, Want: optest.Values{tensor.Scalar(uint8(1))}},
		{Op: "QuantizeLinear", Name: "two bits", In: optest.Values{optest.Floats(-9, 9), one, as(tensor.Int2, 0)}, Want: optest.Values{as(tensor.Int2, -2, 1)}},
		{Op: "QuantizeLinear", Name: "saturates", Attrs: e4m3, In: optest.Values{optest.Floats(0.5, 1e4), one}, Want: optest.Values{as(tensor.Float8E4M3FN, 0.5, 448)}},
		{Op: "QuantizeLinear", Name: "divides in the scale's type", In: optest.Values{optest.Floats(2.5001), as(tensor.Float16, 1)}, Want: optest.Values{unsigned(2)}},
		{Op: "QuantizeLinear", Name: "or in its own", Attrs: graph.Attrs{"precision": int64(tensor.Float32)},
			In: optest.Values{optest.Floats(2.5001), as(tensor.Float16, 1)}, Want: optest.Values{unsigned(3)}},
		{Op: "QuantizeLinear", Attrs: e4m3, In: optest.Values{one, one, signed(0)}, Err: "but the zero point is not"},
		{Op: "QuantizeLinear", Opset: 10, In: optest.Values{optest.Iota(1, 2), optest.Floats(1, 0.5)}, Want: optest.Values{ops.Make(tensor.Uint8, []int64{0, 2}, 1, 2)}},
		{Op: "QuantizeLinear", In: optest.Values{optest.Iota(2, 3), optest.Floats(1, 2)}, Err: "want [3]"},
		{Op: "QuantizeLinear", In: optest.Values{optest.Iota(2, 2), optest.Floats(1, 2), signed(0)}, Err: "the zero point has shape"},
		{Op: "DequantizeLinear", Name: "a short last block", Attrs: blocks,
			In:   optest.Values{optest.Shaped(signed(1, 2, 3, 4, 5, 6), 3, 2), optest.Of([]float32{1, 10, 100, 1000}, 2, 2), optest.Shaped(signed(0, 1, 2, 3), 2, 2)},
			Want: optest.Values{optest.Of([]float32{1, 10, 3, 30, 300, 3000}, 3, 2)}},
		{Op: "DequantizeLinear", Name: "zero size", Attrs: blocks, In: optest.Values{signed(), optest.Floats()}, Want: optest.Values{optest.Floats()}},
		{Op: "DequantizeLinear", Attrs: blocks, In: optest.Values{signed(1, 2), optest.Floats(1, 2)}, Err: "want [1]"},
		{Op: "DynamicQuantizeLinear", Name: "all zero", In: optest.Values{optest.Floats(0, 0)}, Want: optest.Values{unsigned(0, 0), one, tensor.Scalar(uint8(0))}},
		{Op: "DynamicQuantizeLinear", In: optest.Values{optest.Floats(-5, 250)}, Want: optest.Values{unsigned(0, 255), one, tensor.Scalar(uint8(5))}},
	}...)
}

func TestProducts(t *testing.T) {
	square, one, zero := optest.Shaped(signed(1, 2, 3, 4), 2, 2), tensor.Scalar(float32(1)), tensor.Scalar(int8(0))
	const depth = 40001 // the sum is odd, and overflows int32
	full := unsigned(slices.Repeat([]uint8{255}, depth)...)
	image, filters := optest.Shaped(signed(3, 5), 1, 1, 2), optest.Shaped(signed(1, 2, 3, 4), 2, 1, 2)
	optest.Run(t, []optest.Case{
		{Op: "MatMulInteger", Name: "zero points by row and column", In: optest.Values{square, square, signed(1, 2), signed(0, 2)},
			Want: optest.Values{optest.Of([]int32{3, 2, 7, 4}, 2, 2)}},
		{Op: "MatMulInteger", Name: "exact, and wraps", In: optest.Values{full, full}, Want: optest.Values{tensor.Scalar(int32(255*255*depth - 1<<32))}},
		{Op: "MatMulInteger", In: optest.Values{square, square, optest.Shaped(signed(1, 2), 1, 2)}, Err: "does not broadcast"},
		{Op: "MatMulInteger", In: optest.Values{square, square, unsigned(1)}, Err: "different types"},
		{Op: "QLinearMatMul", Name: "a matrix times a vector", In: optest.Values{square, optest.Floats(0.5, 100), zero, signed(1, 2), one, zero, one, tensor.Scalar(int8(1))},
			Want: optest.Values{signed(3, 127)}},
		{Op: "ConvInteger", Name: "pads with the zero point", Attrs: graph.Attrs{"pads": []int64{1, 0}}, In: optest.Values{image, filters, signed(1), signed(0, 2)},
			Want: optest.Values{optest.Of([]int32{4, 10, 4, 10}, 1, 2, 2)}},
		{Op: "QLinearConv", In: optest.Values{image, one, zero, filters, optest.Floats(1, 0.5), signed(0, 0), one, zero, optest.Of([]int32{1, 3})},
			Want: optest.Values{optest.Shaped(signed(14, 16), 1, 2, 1)}},
		{Op: "QLinearConv", In: optest.Values{image, one, zero, filters, optest.Floats(1, 1, 1), zero, one, zero}, Err: "does not broadcast"},
	}...)
}

func TestSixBitFloats(t *testing.T) {
	levels, scale := ops.Make(tensor.Float6E3M2, []float64{0.0625, 10, -28}, 3), tensor.Scalar[float32](2)
	optest.Run(t, []optest.Case{
		{Op: "QuantizeLinear", Attrs: graph.Attrs{"output_dtype": int64(tensor.Float6E3M2), "saturate": int64(0)},
			In: optest.Values{optest.Floats(0.1, 21, -1000), scale}, Want: optest.Values{levels}},
		{Op: "DequantizeLinear", In: optest.Values{levels, scale}, Want: optest.Values{optest.Floats(0.125, 20, -56)}},
	}...)
}
