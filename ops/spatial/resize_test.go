package spatial_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	_ "github.com/kiln/kiln/ops/all"
)

func TestResize(t *testing.T) {
	f, nan := optest.Floats, float32(math.NaN())
	nearest := func(coordinates, rounding string) graph.Attrs {
		return graph.Attrs{"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
	}
	linear := graph.Attrs{"mode": "linear"}
	optest.Run(t, []optest.Case{
		{Op: "Upsample", Name: "opset 7", Opset: 7, Attrs: graph.Attrs{"mode": "linear", "scales": []float32{2}},
			In: optest.Values{f(0, 4)}, Want: optest.Values{f(0, 2, 4, 4)}},
		{Op: "Resize", Name: "opset 10 rounds up to shrink", Opset: 10, In: optest.Values{optest.Iota(4), f(0.6)}, Want: optest.Values{f(0, 2)}},
		{Op: "Resize", Name: "empty operands are absent", Opset: 11, In: optest.Values{optest.Of([]string{"a", "b"}), f(), f(), optest.Ints(4)},
			Want: optest.Values{optest.Of([]string{"a", "a", "b", "b"})}},
		{Op: "Resize", Name: "an inexact scale", Attrs: nearest("asymmetric", "floor"),
			In: optest.Values{optest.Iota(10), nil, f(0.6)}, Want: optest.Values{f(0, 1, 3, 5, 6, 8)}},
		{Op: "Resize", Name: "symmetric lands on a pixel", Attrs: nearest("half_pixel_symmetric", "ceil"),
			In: optest.Values{optest.Iota(3), nil, f(1.5)}, Want: optest.Values{f(0, 1, 2, 2)}},
		{Op: "Resize", Name: "crop at the same size", Attrs: graph.Attrs{"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": float32(9)},
			In: optest.Values{optest.Iota(3), f(0.25, 1.25), nil, optest.Ints(3)}, Want: optest.Values{f(0.5, 1.5, 9)}},
		{Op: "Resize", Name: "NaN without weight stays put", Attrs: graph.Attrs{"mode": "linear", "coordinate_transformation_mode": "align_corners"},
			In: optest.Values{f(1, nan), nil, nil, optest.Ints(3)}, Want: optest.Values{f(1, nan, nan)}},
		{Op: "Resize", Name: "corners align at a fractional length", Attrs: graph.Attrs{"mode": "linear", "coordinate_transformation_mode": "align_corners"},
			In: optest.Values{optest.Iota(5), nil, f(0.7)}, Want: optest.Values{f(0, 2, 4)}},
		{Op: "Resize", Name: "corners align when the length stays", Attrs: nearest("align_corners", "floor"),
			In: optest.Values{optest.Iota(3), nil, f(1.3)}, Want: optest.Values{f(0, 1, 2)}},
		{Op: "Resize", Name: "a crop ends at its end at a fractional length", Attrs: graph.Attrs{"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"},
			In: optest.Values{optest.Iota(5), f(0.25, 0.75), f(0.7)}, Want: optest.Values{f(1, 2, 3)}},
		{Op: "Resize", Name: "integers round", Attrs: linear, In: optest.Values{optest.Of([]uint8{0, 255}), nil, f(2)},
			Want: optest.Values{optest.Of([]uint8{0, 64, 191, 255})}},
		{Op: "Resize", Name: "to nothing", Attrs: linear, In: optest.Values{f(1), nil, nil, optest.Ints(0)}, Want: optest.Values{optest.Iota(0)}},
		{Op: "Resize", In: optest.Values{f(1), nil, f(1), optest.Ints(1)}, Err: "either scales or sizes"},
		{Op: "Resize", In: optest.Values{f(1), nil, f(nan)}, Err: "out of range"},
		{Op: "Resize", In: optest.Values{f(1), nil, f(1, 1)}, Err: "scales has 2 values"},
		{Op: "Resize", In: optest.Values{optest.Iota(0), nil, nil, optest.Ints(2)}, Err: "cannot resize axis 0"},
	}...)
}
