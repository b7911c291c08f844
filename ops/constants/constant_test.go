package constants_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestConstantsAndShapes(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "Constant", Name: "one integer", Attrs: graph.Attrs{"value_int": int64(7)},
			In: optest.Values{}, Want: optest.Values{tensor.Scalar[int64](7)}},
		{Op: "Constant", Name: "strings", Attrs: graph.Attrs{"value_strings": []string{"a", "b"}},
			In: optest.Values{}, Want: optest.Values{optest.Of([]string{"a", "b"})}},
		{Op: "Constant", Name: "no integers", Attrs: graph.Attrs{"value_ints": []int64{}},
			In: optest.Values{}, Want: optest.Values{optest.Ints()}},
		{Op: "Constant", Name: "two values", Attrs: graph.Attrs{"value_int": int64(1), "value_ints": []int64{1}},
			In: optest.Values{}, Err: "exactly one"},
		{Op: "Constant", Name: "a later form", Opset: 11, Attrs: graph.Attrs{"value_int": int64(1)},
			In: optest.Values{}, Err: "exactly one"},
		{Op: "ConstantOfShape", Name: "rank 0",
			In: optest.Values{optest.Ints()}, Want: optest.Values{tensor.Scalar[float32](0)}},
		{Op: "ConstantOfShape", Name: "tracked", Attrs: graph.Attrs{"value": optest.Ints(3)},
			In: optest.Values{optest.Ints(2)}, Want: optest.Values{optest.Ints(3, 3)}},
		{Op: "ConstantOfShape", Name: "negative",
			In: optest.Values{optest.Ints(-1)}, Err: "negative"},
		{Op: "ConstantOfShape", Name: "overflow",
			In: optest.Values{optest.Ints(1<<32, 1<<32)}, Err: "too many"},
		{Op: "Range", Name: "across all of int64",
			In: optest.Values{tensor.Scalar[int64](math.MinInt64), tensor.Scalar[int64](math.MaxInt64), tensor.Scalar[int64](math.MaxInt64)}, Want: optest.Values{optest.Ints(math.MinInt64, -1, math.MaxInt64-1)}},
		{Op: "Range", Name: "backwards",
			In: optest.Values{tensor.Scalar[int64](5), tensor.Scalar[int64](0), tensor.Scalar[int64](-2)}, Want: optest.Values{optest.Ints(5, 3, 1)}},
		{Op: "Range", Name: "empty",
			In: optest.Values{tensor.Scalar[float32](1), tensor.Scalar[float32](0), tensor.Scalar[float32](1)}, Want: optest.Values{optest.Floats()}},
		{Op: "Range", Name: "zero delta",
			In: optest.Values{tensor.Scalar[int64](0), tensor.Scalar[int64](1), tensor.Scalar[int64](0)}, Err: "delta is zero"},
		{Op: "Range", Name: "endless",
			In: optest.Values{tensor.Scalar[int64](math.MinInt64), tensor.Scalar[int64](math.MaxInt64), tensor.Scalar[int64](1)}, Err: "too many"},
		{Op: "Shape", Name: "clamped", Attrs: graph.Attrs{"start": int64(-9), "end": int64(-1)},
			In: optest.Values{optest.Iota(2, 0, 4)}, Want: optest.Values{optest.Ints(2, 0)}},
		{Op: "Shape", Name: "crossed", Attrs: graph.Attrs{"start": int64(2), "end": int64(1)},
			In: optest.Values{optest.Iota(2, 3)}, Want: optest.Values{optest.Ints()}},
		{Op: "Size", Name: "rank 0",
			In: optest.Values{tensor.Scalar[float32](1)}, Want: optest.Values{tensor.Scalar[int64](1)}},
	}...)
}
