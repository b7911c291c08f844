package passes_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/quant" // registers DequantizeLinear
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/tensor"
)

// blocked returns weights of 40 by 70, in blocks along an axis.
func (m model) blocked(dtype tensor.DType, axis, block int, zeroPoints bool) value {
	numbers := func(shape ...int) value {
		values := make([]int64, ops.Product(shape))
		for i := range values {
			values[i] = int64(m.random.IntN(256))
		}
		return m.Const(ops.Make(dtype, values, shape...))
	}
	blocks := []int{40, 70}
	blocks[axis] = (blocks[axis] + block - 1) / block
	inputs := []value{numbers(40, 70), m.Const(m.random.Uniform(tensor.Float32, -0.01, 0.01, blocks...))}
	if zeroPoints {
		inputs = append(inputs, numbers(blocks...))
	}
	return m.Op("DequantizeLinear", graph.Attrs{"axis": int64(axis), "block_size": int64(block)}, inputs...)
}

func TestBlockWeights(t *testing.T) {
	examples := []example{
		{name: "blocks along rows", want: "DequantizeLinear MatMul", refusal: "along its columns", build: func(m model) []value {
			return one(m.op("MatMul", m.x(3, 40), m.blocked(tensor.Int4, 1, 16, false)))
		}},
		{name: "an odd block", want: "DequantizeLinear MatMul", refusal: "power of two", build: func(m model) []value {
			return one(m.op("MatMul", m.x(3, 40), m.blocked(tensor.Int4, 0, 20, false)))
		}},
		{name: "other readers", want: "DequantizeLinear MatMulNBits MatMulNBits Neg", build: func(m model) []value {
			x, weights := m.x(40), m.blocked(tensor.Uint4, 0, 32, true)
			return []value{m.op("MatMul", x, weights), m.op("MatMul", m.op("Neg", x), weights), weights}
		}},
	}
	for _, dtype := range []tensor.DType{tensor.Int2, tensor.Uint2, tensor.Int4, tensor.Uint4, tensor.Int8, tensor.Uint8} {
		for _, zeroPoints := range []bool{false, true} {
			examples = append(examples, example{name: dtype.String(), want: "MatMulNBits", build: func(m model) []value {
				return one(m.op("MatMul", m.x(2, -1, 40), m.blocked(dtype, 0, 16, zeroPoints)))
			}})
		}
	}
	runExamples(t, passes.With(lower.BlockWeights), examples)
}
