package ordering

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestOrdering(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "TopK", Name: "ties by position", Opset: 9, Attrs: graph.Attrs{"k": int64(2)},
			In: optest.Values{optest.Floats(1, 3, 3)}, Want: optest.Values{optest.Floats(3, 3), optest.Ints(1, 2)}},
		{Op: "TopK", Name: "smallest down columns", Attrs: graph.Attrs{"axis": int64(0), "largest": int64(0)},
			In: optest.Values{optest.Shaped(optest.Floats(3, 0, 1, 2), 2, 2), optest.Ints(1)}, Want: optest.Values{optest.Shaped(optest.Floats(1, 0), 1, 2), optest.Shaped(optest.Ints(1, 0), 1, 2)}},
		{Op: "TopK", Name: "NaN is greatest",
			In: optest.Values{optest.Floats(1, float32(math.NaN())), optest.Ints(1)}, Want: optest.Values{optest.Floats(float32(math.NaN())), optest.Ints(1)}},
		{Op: "TopK", Name: "large integers",
			In: optest.Values{optest.Ints(math.MaxInt64-1, math.MaxInt64), optest.Ints(1)}, Want: optest.Values{optest.Ints(math.MaxInt64), optest.Ints(1)}},
		{Op: "TopK", Name: "none",
			In: optest.Values{optest.Iota(2), optest.Ints(0)}, Want: optest.Values{optest.Floats(), optest.Ints()}},
		{Op: "TopK", Name: "too many",
			In: optest.Values{optest.Iota(2), optest.Ints(3)}, Err: "k is 3"},
		{Op: "Unique", Name: "strings as they come", Attrs: graph.Attrs{"sorted": int64(0)},
			In: optest.Values{optest.Of([]string{"b", "a", "b"})}, Want: optest.Values{optest.Of([]string{"b", "a"}), optest.Ints(0, 1), optest.Ints(0, 1, 0), optest.Ints(2, 1)}},
		{Op: "Unique", Name: "nothing",
			In: optest.Values{optest.Iota(0, 2)}, Want: optest.Values{optest.Floats(), optest.Ints(), optest.Ints(), optest.Ints()}},
		{Op: "CumSum", Name: "exclusive backwards", Attrs: graph.Attrs{"exclusive": int64(1), "reverse": int64(1)},
			In: optest.Values{optest.Ints(1, 1, 1<<60), tensor.Scalar[int64](-1)}, Want: optest.Values{optest.Ints(1<<60+1, 1<<60, 0)}},
		{Op: "CumSum", Name: "nothing",
			In: optest.Values{optest.Iota(2, 0), tensor.Scalar[int64](0)}, Want: optest.Values{optest.Iota(2, 0)}},
		{Op: "CumSum", Name: "wrong axis",
			In: optest.Values{optest.Iota(2), tensor.Scalar[int64](1)}, Err: "out of range"},
		{Op: "CumProd", Name: "down columns",
			In: optest.Values{optest.Shaped(optest.Floats(1, 2, 3, 4), 2, 2), tensor.Scalar[int64](0)}, Want: optest.Values{optest.Shaped(optest.Floats(1, 2, 3, 8), 2, 2)}},
	}...)
}

func TestLogCumSumExp(t *testing.T) {
	const op = "LogCumSumExp"
	f, inf, nan := optest.Floats, float32(math.Inf(1)), float32(math.NaN())
	optest.Run(t, []optest.Case{
		{Op: op, In: optest.Values{f(-inf, -inf, 1000, 1000, inf, inf, nan, 1)}, Want: optest.Values{f(-inf, -inf, 1000, 1000+math.Ln2, inf, inf, nan, nan)}},
		{Op: op, Name: "down columns", In: optest.Values{optest.Of([]float32{0, 5, 0, -inf}, 2, 2)}, Want: optest.Values{optest.Of([]float32{0, 5, math.Ln2, 5}, 2, 2)}},
		{Op: op, In: optest.Values{optest.Iota()}, Err: "out of range for rank 0"},
	}...)
}
