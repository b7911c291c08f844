package rearrange_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestPadAndTrilu(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "Pad", Name: "attributes", Opset: 2, Attrs: graph.Attrs{"pads": []int64{1, -1}, "value": float32(7)},
			In: optest.Values{optest.Iota(3)}, Want: optest.Values{optest.Floats(7, 0, 1)}},
		{Op: "Pad", Name: "strings",
			In: optest.Values{optest.Of([]string{"a"}), optest.Ints(0, 1)}, Want: optest.Values{optest.Of([]string{"a", ""})}},
		{Op: "Pad", Name: "an empty fill",
			In: optest.Values{optest.Floats(1), optest.Ints(1, 0), optest.Floats()}, Want: optest.Values{optest.Floats(0, 1)}},
		{Op: "Pad", Name: "one axis",
			In: optest.Values{optest.Iota(1, 2), optest.Ints(0, 1), tensor.Scalar[float32](9), optest.Ints(-1)}, Want: optest.Values{optest.Shaped(optest.Floats(0, 1, 9), 1, 3)}},
		{Op: "Pad", Name: "cropped past the end",
			In: optest.Values{optest.Iota(2), optest.Ints(-3, 2), tensor.Scalar[float32](9)}, Want: optest.Values{optest.Floats(9)}},
		{Op: "Pad", Name: "reflects again and again", Attrs: graph.Attrs{"mode": "reflect"},
			In: optest.Values{optest.Iota(3), optest.Ints(5, 0)}, Want: optest.Values{optest.Floats(1, 0, 1, 2, 1, 0, 1, 2)}},
		{Op: "Pad", Name: "crops before it wraps", Attrs: graph.Attrs{"mode": "wrap"},
			In: optest.Values{optest.Iota(5), optest.Ints(-2, 2)}, Want: optest.Values{optest.Floats(2, 3, 4, 2, 3)}},
		{Op: "Pad", Name: "rank 0",
			In: optest.Values{tensor.Scalar[float32](2), optest.Ints()}, Want: optest.Values{tensor.Scalar[float32](2)}},
		{Op: "Pad", Name: "no edge", Attrs: graph.Attrs{"mode": "edge"},
			In: optest.Values{optest.Iota(0), optest.Ints(1, 0)}, Err: "no element to repeat"},
		{Op: "Pad", Name: "below zero",
			In: optest.Values{optest.Iota(2), optest.Ints(-2, -1)}, Err: "negative"},
		{Op: "Pad", Name: "count",
			In: optest.Values{optest.Iota(2, 2), optest.Ints(1, 1)}, Err: "2 pads for 2 axes"},
		{Op: "Trilu", Name: "largest k", Attrs: graph.Attrs{"upper": int64(0)},
			In: optest.Values{optest.Iota(2, 2), tensor.Scalar[int64](math.MaxInt64)}, Want: optest.Values{optest.Iota(2, 2)}},
		{Op: "Trilu", Name: "smallest k", Attrs: graph.Attrs{"upper": int64(0)},
			In: optest.Values{optest.Iota(2, 2), tensor.Scalar[int64](math.MinInt64)}, Want: optest.Values{optest.Shaped(optest.Floats(0, 0, 0, 0), 2, 2)}},
		{Op: "Trilu", Name: "a list",
			In: optest.Values{optest.Iota(2)}, Err: "two axes"},
	}...)
}
