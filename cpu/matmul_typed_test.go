package cpu

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// typed is an input of any type, or if it may be, a constant.
func (c *matrixCase) typed(dtype tensor.DType, constant bool, shape ...int) *graph.Value {
	x := ops.Make(dtype, c.ints(ops.Product(shape), -9, 9), shape...)
	if constant && c.coin() {
		return c.Const(x)
	}
	return c.feed(x)
}

func TestTypedProductsMatchTheReference(t *testing.T) {
	checkMatrixKernel(t, "gemm-typed", 200, func(c *matrixCase) *graph.Value {
		dtype := []tensor.DType{tensor.Float64, tensor.Float64, tensor.Int32, tensor.Int64, tensor.Uint32, tensor.Uint64}[c.IntN(6)]
		m, n, k := c.size(15), c.size(80), c.size(20)
		if c.IntN(20) == 0 {
			m, n, k = 110, 70, 70
		}
		a, b, transposed := []int{m, k}, []int{k, n}, c.ints(2, 0, 1)
		if batch := []int{c.size(3), c.size(3)}; c.coin() {
			return c.plain("MatMul", nil, 1, c.typed(dtype, false, append(c.within(batch), a...)...), c.typed(dtype, true, append(c.within(batch), b...)...))
		}
		for i, shape := range [][]int{a, b} {
			if transposed[i] == 1 {
				slices.Reverse(shape)
			}
		}
		scales := []float32{1, 1, 0, -2}
		attrs := graph.Attrs{"transA": transposed[0], "transB": transposed[1], "alpha": scales[c.IntN(4)], "beta": scales[c.IntN(4)]}
		inputs := []*graph.Value{c.typed(dtype, false, a...), c.typed(dtype, true, b...)}
		if c.coin() {
			inputs = append(inputs, c.typed(dtype, true, c.within([]int{m, n})...))
		}
		return c.plain("Gemm", attrs, 1, inputs...)
	})
}

func (c *matrixCase) float() tensor.DType {
	return []tensor.DType{tensor.Float32, tensor.Float64}[c.IntN(2)]
}

func TestDistancesMatchTheReference(t *testing.T) {
	checkMatrixKernel(t, "distances", 60, func(c *matrixCase) *graph.Value {
		dtype, width := c.float(), c.size(20)
		attrs := graph.Attrs{"metric": []string{"euclidean", "sqeuclidean"}[c.IntN(2)]}
		return c.plain("CDist", attrs, 1, c.typed(dtype, false, c.size(15), width), c.typed(dtype, true, c.size(80), width))
	})
}

func TestDetMatchesTheReference(t *testing.T) {
	checkMatrixKernel(t, "det", 30, func(c *matrixCase) *graph.Value {
		side := c.size(20)
		return c.plain("Det", nil, 1, c.typed(c.float(), false, c.size(5), side, side))
	})
}
