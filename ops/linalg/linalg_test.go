package linalg

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestEinsum(t *testing.T) {
	const big = 1<<53 + 1
	einsum := func(equation string, want tensor.Value, in ...tensor.Value) optest.Case {
		return optest.Case{Op: "Einsum", Name: equation, Attrs: graph.Attrs{"equation": equation}, In: in, Want: optest.Values{want}}
	}
	refused := func(equation, why string, in ...tensor.Value) optest.Case {
		return optest.Case{Op: "Einsum", Name: equation, Attrs: graph.Attrs{"equation": equation}, In: in, Err: why}
	}
	square, f := optest.Iota(2, 2), optest.Floats
	optest.Run(t,
		einsum("ii", tensor.Scalar[float32](3), square),
		einsum("aB", optest.Of([]float32{0, 2, 1, 3}, 2, 2), square),
		einsum("i, ij, j ->", tensor.Scalar[float32](74), f(1, 2), square, f(1, 10)),
		einsum("...i,...i", optest.Of([]float32{1, 3, 3, 13}, 2, 2), optest.Iota(2, 1, 2), square),
		einsum("i,i->i", f(2, 4), f(2), f(1, 2)),
		einsum("ij->i", f(0, 0), optest.Iota(2, 0)),
		einsum(",i", optest.Ints(3*big), tensor.Scalar[int64](3), optest.Ints(big)),
		refused("ii", "differs in size", optest.Iota(1, 2)),
		refused("i", "an axis for each index", square),
		refused("...ijk", "an axis for each index", square),
		refused("i->j", "in no operand", f(1)),
		refused("i..", "must be letters", f(1)),
		refused("i,j", "2 terms for 1", f(1)),
	)
}

func TestDet(t *testing.T) {
	optest.Run(t,
		optest.Case{Op: "Det", Name: "swapped and singular", In: optest.Values{optest.Of([]float32{0, 1, 2, 3, 1, 2, 2, 4}, 2, 2, 2)}, Want: optest.Values{optest.Floats(-2, 0)}},
		optest.Case{Op: "Det", Name: "empty", In: optest.Values{optest.Iota(0, 0)}, Want: optest.Values{tensor.Scalar[float32](1)}},
		optest.Case{Op: "Det", In: optest.Values{optest.Iota(2, 3)}, Err: "square"},
	)
}

func TestGroupedMatMul(t *testing.T) {
	const op = "GroupedMatMul"
	x, w, picks := optest.Of([]float32{1, 10}, 1, 2), optest.Iota(2, 2, 2), optest.Of([]int32{1, 0}, 1, 2)
	optest.Run(t, []optest.Case{
		{Op: op, In: optest.Values{x, w, picks, optest.Iota(2, 2)}, Want: optest.Values{optest.Of([]float32{66, 78, 20, 32}, 1, 2, 2)}},
		{Op: op, Attrs: graph.Attrs{"transB": int64(1)}, In: optest.Values{x, w, picks}, Want: optest.Values{optest.Of([]float32{54, 76, 10, 32}, 1, 2, 2)}},
		{Op: op, In: optest.Values{x, w, optest.Of([]int64{}, 1, 0)}, Want: optest.Values{optest.Iota(1, 0, 2)}},
		{Op: op, In: optest.Values{x, w, optest.Of([]int64{-1}, 1, 1)}, Err: "group index -1 is out of range"},
		{Op: op, In: optest.Values{optest.Iota(1, 3), w, picks}, Err: "input has shape"},
	}...)
}
