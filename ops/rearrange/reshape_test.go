package rearrange_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestReshaping(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "Identity", Name: "sequence",
			In: optest.Values{tensor.Sequence{optest.Floats(1)}}, Want: optest.Values{tensor.Sequence{optest.Floats(1)}}},
		{Op: "Reshape", Name: "copy and rest",
			In: optest.Values{optest.Iota(2, 3, 2), optest.Ints(0, -1)}, Want: optest.Values{optest.Iota(2, 6)}},
		{Op: "Reshape", Name: "attribute", Opset: 4, Attrs: graph.Attrs{"shape": []int64{3, 2}},
			In: optest.Values{optest.Iota(6)}, Want: optest.Values{optest.Iota(3, 2)}},
		{Op: "Reshape", Name: "to rank 0",
			In: optest.Values{optest.Iota(1, 1), optest.Ints()}, Want: optest.Values{tensor.Scalar[float32](0)}},
		{Op: "Reshape", Name: "real zero", Attrs: graph.Attrs{"allowzero": int64(1)},
			In: optest.Values{optest.Iota(0, 3), optest.Ints(3, 0)}, Want: optest.Values{optest.Iota(3, 0)}},
		{Op: "Reshape", Name: "remainder",
			In: optest.Values{optest.Iota(5), optest.Ints(2, -1)}, Err: "has 5 elements"},
		{Op: "Reshape", Name: "two rests",
			In: optest.Values{optest.Iota(4), optest.Ints(-1, -1)}, Err: "only one"},
		{Op: "Reshape", Name: "ambiguous",
			In: optest.Values{optest.Iota(0, 3), optest.Ints(0, -1)}, Err: "ambiguous"},
		{Op: "Reshape", Name: "nothing to copy",
			In: optest.Values{optest.Iota(4), optest.Ints(4, 0)}, Err: "no dimension to copy"},
		{Op: "Reshape", Name: "overflow to zero",
			In: optest.Values{optest.Iota(0), optest.Ints(1<<32, 1<<32)}, Err: "too many"},
		{Op: "Flatten", Name: "at the rank", Attrs: graph.Attrs{"axis": int64(2)},
			In: optest.Values{optest.Iota(2, 3)}, Want: optest.Values{optest.Iota(6, 1)}},
		{Op: "Flatten", Name: "rank 0", Attrs: graph.Attrs{"axis": int64(0)},
			In: optest.Values{tensor.Scalar[float32](0)}, Want: optest.Values{optest.Iota(1, 1)}},
		{Op: "Squeeze", Name: "all", Opset: 11,
			In: optest.Values{optest.Iota(1, 2, 1)}, Want: optest.Values{optest.Iota(2)}},
		{Op: "Squeeze", Name: "from the end",
			In: optest.Values{optest.Iota(1, 2, 1), optest.Ints(-1)}, Want: optest.Values{optest.Iota(1, 2)}},
		{Op: "Squeeze", Name: "not 1",
			In: optest.Values{optest.Iota(1, 2), optest.Ints(1)}, Err: "cannot squeeze"},
		{Op: "Unsqueeze", Name: "unsorted", Opset: 11, Attrs: graph.Attrs{"axes": []int64{-1, 0}},
			In: optest.Values{optest.Iota(2)}, Want: optest.Values{optest.Iota(1, 2, 1)}},
		{Op: "Unsqueeze", Name: "repeated",
			In: optest.Values{optest.Iota(2), optest.Ints(0, -3)}, Err: "twice"},
	}...)
}
