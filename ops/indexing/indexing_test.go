package indexing

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestIndexing(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "Scatter", Name: "from the end", Opset: 9,
			In: optest.Values{optest.Of([]string{"a", "b"}), optest.Ints(-1), optest.Of([]string{"c"})}, Want: optest.Values{optest.Of([]string{"a", "c"})}},
		{Op: "ScatterElements", Name: "large sums", Attrs: graph.Attrs{"reduction": "add"},
			In: optest.Values{optest.Ints(1<<60, 0), optest.Ints(0, 0), optest.Ints(1, 2)}, Want: optest.Values{optest.Ints(1<<60+3, 0)}},
		{Op: "ScatterElements", Name: "unsigned maximum", Attrs: graph.Attrs{"reduction": "max"},
			In: optest.Values{optest.Of([]uint64{1 << 63}), optest.Ints(0), optest.Of([]uint64{1})}, Want: optest.Values{optest.Of([]uint64{1 << 63})}},
		{Op: "ScatterElements", Name: "a later reduction", Opset: 16, Attrs: graph.Attrs{"reduction": "max"},
			In: optest.Values{optest.Floats(1), optest.Ints(0), optest.Floats(2)}, Want: optest.Values{optest.Floats(2)}},
		{Op: "ScatterElements", Name: "out of range",
			In: optest.Values{optest.Floats(1), optest.Ints(1), optest.Floats(1)}, Err: "index 1"},
		{Op: "ScatterND", Name: "complex product", Attrs: graph.Attrs{"reduction": "mul"},
			In: optest.Values{optest.Of([]complex64{2i}), optest.Shaped(optest.Ints(0), 1, 1), optest.Of([]complex64{1i})}, Want: optest.Values{optest.Of([]complex64{-2})}},
		{Op: "ScatterND", Name: "no updates",
			In: optest.Values{optest.Iota(2, 2), optest.Shaped(optest.Ints(), 0, 1), optest.Iota(0, 2)}, Want: optest.Values{optest.Iota(2, 2)}},
		{Op: "ScatterND", Name: "wrong updates",
			In: optest.Values{optest.Iota(2, 2), optest.Shaped(optest.Ints(0), 1, 1), optest.Iota(1, 3)}, Err: "must have shape [1,2]"},
		{Op: "TensorScatter", Name: "wraps", Attrs: graph.Attrs{"axis": int64(1), "mode": "circular"},
			In: optest.Values{optest.Iota(1, 3), optest.Shaped(optest.Floats(8, 9), 1, 2), optest.Ints(5)}, Want: optest.Values{optest.Shaped(optest.Floats(9, 1, 8), 1, 3)}},
		{Op: "TensorScatter", Name: "overruns", Attrs: graph.Attrs{"axis": int64(1)},
			In: optest.Values{optest.Iota(1, 3), optest.Iota(1, 2), optest.Ints(2)}, Err: "do not fit"},
		{Op: "OneHot", Name: "from the end",
			In: optest.Values{optest.Ints(-1, 5), tensor.Scalar[float32](2), optest.Of([]string{"off", "on"})}, Want: optest.Values{optest.Shaped(optest.Of([]string{"off", "on", "off", "off"}), 2, 2)}},
		{Op: "OneHot", Name: "negative is off", Opset: 9,
			In: optest.Values{tensor.Scalar[int64](-1), tensor.Scalar[int64](2), optest.Floats(0, 1)}, Want: optest.Values{optest.Floats(0, 0)}},
		{Op: "OneHot", Name: "negative depth",
			In: optest.Values{tensor.Scalar[int64](0), tensor.Scalar[int64](-2), optest.Floats(0, 1)}, Err: "negative"},
		{Op: "EyeLike", Name: "below the diagonal", Attrs: graph.Attrs{"k": int64(-1), "dtype": int64(7)},
			In: optest.Values{optest.Iota(3, 2)}, Want: optest.Values{optest.Shaped(optest.Ints(0, 0, 1, 0, 0, 1), 3, 2)}},
		{Op: "EyeLike", Name: "nothing",
			In: optest.Values{optest.Iota(0, 2)}, Want: optest.Values{optest.Iota(0, 2)}},
		{Op: "NonZero", Name: "rank 0",
			In: optest.Values{tensor.Scalar[float32](3)}, Want: optest.Values{optest.Shaped(optest.Ints(), 0, 1)}},
		{Op: "NonZero", Name: "strings",
			In: optest.Values{optest.Of([]string{"", "a"})}, Want: optest.Values{optest.Shaped(optest.Ints(1), 1, 1)}},
		{Op: "Compress", Name: "a short condition",
			In: optest.Values{optest.Iota(2, 2), optest.Of([]bool{false, true})}, Want: optest.Values{optest.Floats(1)}},
		{Op: "Compress", Name: "a long condition", Attrs: graph.Attrs{"axis": int64(0)},
			In: optest.Values{optest.Iota(1), optest.Of([]bool{false, true})}, Err: "index 1"},
	}...)
}

func TestScatterMean(t *testing.T) {
	const top = 1<<63 - 1
	mean, n, one := graph.Attrs{"reduction": "mean"}, optest.Ints, func(v ...tensor.Value) optest.Values { return v }
	optest.Run(t, []optest.Case{
		{Op: "ScatterElements", Attrs: mean, In: one(optest.Floats(1, 2, 3), n(0, 0, -1), optest.Floats(2, 6, 4)), Want: one(optest.Floats(3, 2, 3.5))},
		{Op: "ScatterElements", Name: "rounds down without overflow", Attrs: mean, In: one(n(-1, top, 4, -4), n(0, 1, 2, 3), n(-2, top-1, -1, 1)), Want: one(n(-2, top-1, 1, -2))},
		{Op: "ScatterElements", Name: "large floats", Attrs: mean, In: one(optest.Of([]float64{1e308}), n(0), optest.Of([]float64{1e308})), Want: one(optest.Of([]float64{1e308}))},
		{Op: "ScatterND", Attrs: mean, In: one(optest.Iota(2, 2), optest.Of([]int32{1, 1}, 2, 1), optest.Of([]float32{3, 4, 4, 8}, 2, 2)), Want: one(optest.Of([]float32{0, 1, 3, 5}, 2, 2))},
		{Op: "ScatterElements", Attrs: mean, In: one(optest.Of([]bool{true}), n(0), optest.Of([]bool{true})), Err: "does not apply to bool"},
		{Op: "ScatterElements", Opset: 28, Attrs: mean, In: one(n(1), n(0), n(1)), Err: `"reduction" is "mean"`},
	}...)
}
