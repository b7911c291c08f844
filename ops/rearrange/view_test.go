package rearrange_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
)

func TestViews(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "Transpose", Name: "tracked",
			In: optest.Values{optest.Shaped(optest.Ints(1, 2, 3, 4), 2, 2)}, Want: optest.Values{optest.Shaped(optest.Ints(1, 3, 2, 4), 2, 2)}},
		{Op: "Transpose", Name: "repeated", Attrs: graph.Attrs{"perm": []int64{0, 0}},
			In: optest.Values{optest.Iota(2, 2)}, Err: "not a permutation"},
		{Op: "Transpose", Name: "wrong rank", Attrs: graph.Attrs{"perm": []int64{0}},
			In: optest.Values{optest.Iota(2, 2)}, Err: "does not suit"},
		{Op: "Expand", Name: "both ways",
			In: optest.Values{optest.Iota(2, 1), optest.Ints(1, 2)}, Want: optest.Values{optest.Shaped(optest.Floats(0, 0, 1, 1), 2, 2)}},
		{Op: "Expand", Name: "to nothing",
			In: optest.Values{optest.Iota(1), optest.Ints(0)}, Want: optest.Values{optest.Iota(0)}},
		{Op: "Expand", Name: "negative",
			In: optest.Values{optest.Iota(2), optest.Ints(-1)}, Err: "negative"},
		{Op: "Split", Name: "attribute", Opset: 11, Attrs: graph.Attrs{"split": []int64{1, 0, 2}},
			In: optest.Values{optest.Ints(7, 8, 9)}, Want: optest.Values{optest.Ints(7), optest.Ints(), optest.Ints(8, 9)}},
		{Op: "Split", Name: "uneven", Attrs: graph.Attrs{"num_outputs": int64(2)},
			In: optest.Values{optest.Of([]string{"a", "b", "c"})}, Want: optest.Values{optest.Of([]string{"a", "b"}), optest.Of([]string{"c"})}},
		{Op: "Split", Name: "not divisible", Opset: 13,
			In: optest.Values{optest.Iota(3)}, Err: "equal parts", Outputs: 2},
		{Op: "Split", Name: "too many parts", Attrs: graph.Attrs{"num_outputs": int64(4)},
			In: optest.Values{optest.Iota(5)}, Err: "equal parts", Outputs: 4},
		{Op: "Split", Name: "wrong sum",
			In: optest.Values{optest.Iota(3), optest.Ints(1, 1)}, Err: "do not split", Outputs: 2},
		{Op: "Slice", Name: "attributes", Opset: 9, Attrs: graph.Attrs{"starts": []int64{-2}, "ends": []int64{9}, "axes": []int64{1}},
			In: optest.Values{optest.Iota(2, 3)}, Want: optest.Values{optest.Shaped(optest.Floats(1, 2, 4, 5), 2, 2)}},
		{Op: "Slice", Name: "reversed",
			In: optest.Values{optest.Ints(1, 2, 3), optest.Ints(math.MaxInt64), optest.Ints(math.MinInt64), nil, optest.Ints(-1)}, Want: optest.Values{optest.Ints(3, 2, 1)}},
		{Op: "Slice", Name: "backwards from below the start",
			In: optest.Values{optest.Iota(3), optest.Ints(-9), optest.Ints(math.MinInt64), nil, optest.Ints(-1)}, Want: optest.Values{optest.Floats(0)}},
		{Op: "Slice", Name: "backwards to the largest end",
			In: optest.Values{optest.Iota(3), optest.Ints(-1), optest.Ints(math.MaxInt64), nil, optest.Ints(-1)}, Want: optest.Values{optest.Floats()}},
		{Op: "Slice", Name: "smallest step",
			In: optest.Values{optest.Iota(2, 2), optest.Ints(1), optest.Ints(math.MinInt64), optest.Ints(0), optest.Ints(math.MinInt64)}, Want: optest.Values{optest.Shaped(optest.Floats(2, 3), 1, 2)}},
		{Op: "Slice", Name: "backwards over nothing",
			In: optest.Values{optest.Iota(0), optest.Ints(-1), optest.Ints(math.MinInt64), nil, optest.Ints(-1)}, Want: optest.Values{optest.Floats()}},
		{Op: "Slice", Name: "zero step",
			In: optest.Values{optest.Iota(3), optest.Ints(0), optest.Ints(1), nil, optest.Ints(0)}, Err: "step on axis 0 is zero"},
		{Op: "Slice", Name: "lengths",
			In: optest.Values{optest.Iota(3), optest.Ints(0), optest.Ints(1, 2)}, Err: "differ in length"},
	}...)
}

func TestFormsOfOpset1(t *testing.T) {
	x, f := optest.Iota(1, 2), optest.Floats
	optest.Run(t, []optest.Case{
		{Op: "Pad", Opset: 1, Attrs: graph.Attrs{"paddings": []int64{0, 1, 0, 0}}, In: optest.Values{x}, Want: optest.Values{optest.Of([]float32{0, 0, 1}, 1, 3)}},
		{Op: "Split", Opset: 1, In: optest.Values{optest.Iota(3), f(1, 2)}, Want: optest.Values{f(0), f(1, 2)}},
		{Op: "Split", Opset: 1, Name: "equal parts", In: optest.Values{optest.Iota(2)}, Want: optest.Values{f(0), f(1)}},
		{Op: "Tile", Opset: 1, In: optest.Values{x, f(2), f(1)}, Want: optest.Values{optest.Of([]float32{0, 1, 0, 1}, 1, 4)}},
		{Op: "Tile", Opset: 1, In: optest.Values{x, f(-2), f(1)}, Err: "negative"},
		{Op: "Tile", Opset: 1, In: optest.Values{x, f(2), f(2)}, Err: "axis 2 is out of range"},
	}...)
}
