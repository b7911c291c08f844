package linalg_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestMatrixProducts(t *testing.T) {
	const big = 1<<53 + 1
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	matrix := func(rows int, values ...float32) *tensor.Tensor { return optest.Of(values, rows, len(values)/rows) }
	optest.Run(t, []optest.Case{
		{Op: "MatMul", Name: "two vectors", In: optest.Values{optest.Floats(1, 2), optest.Floats(3, 4)},
			Want: optest.Values{tensor.Scalar[float32](11)}},
		{Op: "MatMul", Name: "batches broadcast", In: optest.Values{optest.Iota(2, 1, 1, 2), optest.Iota(2, 2, 1)},
			Want: optest.Values{optest.Of([]float32{1, 3, 3, 13}, 2, 2, 1, 1)}},
		{Op: "MatMul", Name: "nothing to sum", In: optest.Values{optest.Iota(2, 0), optest.Iota(0, 1)},
			Want: optest.Values{matrix(2, 0, 0)}},
		{Op: "MatMul", Name: "zero times infinity", In: optest.Values{matrix(1, 0), matrix(1, inf)}, Want: optest.Values{matrix(1, nan)}},
		{Op: "MatMul", Name: "large integers", In: optest.Values{optest.Ints(big), optest.Ints(3)},
			Want: optest.Values{tensor.Scalar[int64](3 * big)}},
		{Op: "MatMul", In: optest.Values{optest.Iota(2, 3), optest.Iota(2, 3)}, Err: "inner dimensions 3 and 2"},
		{Op: "MatMul", In: optest.Values{optest.Iota(), optest.Iota(1)}, Err: "rank 1 or more"},
		{Op: "Gemm", Name: "opset 6", Opset: 6, Attrs: graph.Attrs{"broadcast": int64(1), "transA": int64(1), "alpha": float32(2)},
			In: optest.Values{matrix(2, 1, 2), optest.Iota(2, 2), optest.Floats(10, 20)}, Want: optest.Values{matrix(1, 18, 34)}},
		{Op: "Gemm", Name: "beta 0 skips C", Attrs: graph.Attrs{"beta": float32(0)},
			In: optest.Values{matrix(1, 2), matrix(1, 3), optest.Floats(nan)}, Want: optest.Values{matrix(1, 6)}},
		{Op: "Gemm", In: optest.Values{matrix(1, 2), matrix(1, 3), optest.Iota(2, 1)}, Err: "does not broadcast"},
	}...)
}

func TestGemmOfAnyRank(t *testing.T) {
	w, transposed := optest.Of([]float32{1, 10}, 2, 1), graph.Attrs{"transA": int64(1)}
	optest.Run(t, []optest.Case{
		{Op: "Gemm", Name: "vector", Attrs: transposed, In: optest.Values{optest.Floats(1, 2), w, optest.Floats(100)}, Want: optest.Values{optest.Floats(121)}},
		{Op: "Gemm", Name: "stack", In: optest.Values{optest.Iota(2, 1, 2), w, optest.Iota(2, 1, 1)}, Want: optest.Values{optest.Of([]float32{10, 33}, 2, 1, 1)}},
		{Op: "Gemm", Name: "transposed stack", Attrs: transposed, In: optest.Values{optest.Iota(2, 2, 2), w}, Want: optest.Values{optest.Of([]float32{20, 31, 64, 75}, 2, 2, 1)}},
		{Op: "Gemm", Opset: 28, In: optest.Values{optest.Iota(2, 1, 2), w}, Err: "must have rank 2"},
		{Op: "Gemm", In: optest.Values{optest.Iota(), w}, Err: "rank 1 or more"},
	}...)
}
