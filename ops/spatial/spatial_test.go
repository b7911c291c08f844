package spatial

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func line(values ...float32) *tensor.Tensor { return optest.Of(values, 1, 1, len(values)) }

func TestSampling(t *testing.T) {
	grid := func(values ...float32) *tensor.Tensor { return optest.Of(values, 1, len(values), 1) }
	x, nan := line(2, 4), float32(math.NaN())
	optest.Run(t, []optest.Case{
		{Op: "GridSample", In: optest.Values{x, grid(-1, 0, 1e30, nan)}, Want: optest.Values{line(1, 3, 0, nan)}},
		{Op: "GridSample", Name: "reflection", Attrs: graph.Attrs{"padding_mode": "reflection"}, In: optest.Values{x, grid(-2, 2.5)}, Want: optest.Values{line(3, 2)}},
		{Op: "GridSample", Name: "reflection about centres", Attrs: graph.Attrs{"padding_mode": "reflection", "align_corners": int64(1)},
			In: optest.Values{x, grid(-2, 5)}, Want: optest.Values{line(3, 4)}},
		{Op: "GridSample", Name: "nearest is exact", Attrs: graph.Attrs{"mode": "nearest"},
			In: optest.Values{optest.Of([]int64{1<<53 + 1, 7}, 1, 1, 2), grid(0, 3)}, Want: optest.Values{optest.Of([]int64{1<<53 + 1, 0}, 1, 1, 2)}},
		{Op: "GridSample", In: optest.Values{x, optest.Iota(1, 1, 2)}, Err: "grid has shape"},
		{Op: "AffineGrid", In: optest.Values{optest.Of([]float32{2, 0, 1, 0, 1, 5}, 1, 2, 3), optest.Ints(1, 1, 1, 2)},
			Want: optest.Values{optest.Of([]float32{0, 5, 2, 5}, 1, 1, 2, 2)}},
		{Op: "AffineGrid", In: optest.Values{optest.Iota(1, 2, 3), optest.Ints(1, 1, 1, 1, 1)}, Err: "theta has shape"},
		{Op: "DeformConv", In: optest.Values{x, line(10), line(0.5, 0.5), optest.Floats(1), line(1, 2)}, Want: optest.Values{line(31, 41)}},
		{Op: "DeformConv", In: optest.Values{x, line(10), line(0)}, Err: "offset has shape"},
		{Op: "CausalConvWithState", Name: "an input shorter than the state", In: optest.Values{line(3), line(100, 10, 1), nil, line(1, 2)},
			Want: optest.Values{line(123), line(2, 3)}},
	}...)
}

func TestFoldingAndUnpooling(t *testing.T) {
	indices := func(values ...int64) *tensor.Tensor { return optest.Of(values, 1, 1, len(values)) }
	halving := graph.Attrs{"kernel_shape": []int64{2}, "strides": []int64{2}}
	pooled, wider := optest.Of([]float32{7, 8}, 1, 2, 1), optest.Ints(1, 2, 3)
	bins := graph.Attrs{"pooled_shape": []int64{1, 2}}
	optest.Run(t, []optest.Case{
		{Op: "Col2Im", Attrs: graph.Attrs{"dilations": []int64{2}, "pads": []int64{0, 1}},
			In: optest.Values{optest.Of([]float32{1, 2, 3, 10, 20, 30}, 1, 2, 3), optest.Ints(4), optest.Ints(2)}, Want: optest.Values{line(1, 2, 13, 20)}},
		{Op: "Col2Im", In: optest.Values{line(1), optest.Ints(4), optest.Ints(1)}, Err: "want [1,1,4]"},
		{Op: "Col2Im", In: optest.Values{line(1), optest.Ints(4), optest.Ints(0)}, Err: "not a multiple of 0"},
		{Op: "MaxUnpool", Name: "indices count in output_shape", Attrs: halving, In: optest.Values{pooled, optest.Shaped(indices(1, 3), 1, 2, 1), wider},
			Want: optest.Values{optest.Of([]float32{0, 7, 0, 8, 0, 0}, 1, 2, 3)}},
		{Op: "MaxUnpool", Name: "indices count in the natural shape", Attrs: halving, In: optest.Values{pooled, optest.Shaped(indices(1, 2), 1, 2, 1), wider},
			Want: optest.Values{optest.Of([]float32{0, 7, 0, 8, 0, 0}, 1, 2, 3)}},
		{Op: "MaxUnpool", Attrs: halving, In: optest.Values{line(1), indices(2)}, Err: "index 2 is out of range"},
		{Op: "MaxRoiPool", Name: "a bin outside is zero", Attrs: bins, In: optest.Values{optest.Iota(1, 1, 2, 3), optest.Of([]float32{0, 1, 0, 4, 0}, 1, 5)},
			Want: optest.Values{optest.Of([]float32{2, 0}, 1, 1, 1, 2)}},
		{Op: "MaxRoiPool", Attrs: bins, In: optest.Values{optest.Iota(1, 1, 2, 3), optest.Of([]float32{1, 0, 0, 0, 0}, 1, 5)}, Err: "names image 1 of 1"},
	}...)
}

func TestDilatedCausalConv(t *testing.T) {
	const op = "CausalConvWithState"
	by := func(n int64) graph.Attrs { return graph.Attrs{"dilation": n} }
	optest.Run(t, []optest.Case{
		{Op: op, Attrs: by(2), In: optest.Values{line(1, 2, 3), line(10, 1)}, Want: optest.Values{line(1, 2, 13), line(2, 3)}},
		{Op: op, Name: "shorter than its state", Attrs: by(2), In: optest.Values{line(3), line(10, 1), nil, line(1, 2)}, Want: optest.Values{line(13), line(2, 3)}},
		{Op: op, Attrs: by(0), In: optest.Values{line(1), line(1)}, Err: "dilation is 0"},
		{Op: op, Attrs: by(1 << 62), In: optest.Values{line(1), line(1, 1, 1, 1, 1)}, Err: "elements"},
	}...)
}
