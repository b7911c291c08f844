package spatial_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

// signal returns one channel of one-dimensional data.
func signal(values ...float32) *tensor.Tensor { return optest.Of(values, 1, 1, len(values)) }

func TestConvolutions(t *testing.T) {
	x, pair := signal(1, 2, 3), signal(1, 10)
	optest.Run(t, []optest.Case{
		{Op: "Conv", Name: "upper", Attrs: graph.Attrs{"auto_pad": "SAME_UPPER"}, In: optest.Values{x, pair}, Want: optest.Values{signal(21, 32, 3)}},
		{Op: "Conv", Name: "with the pads that it implies", Attrs: graph.Attrs{"auto_pad": "SAME_UPPER", "pads": []int64{0, 1}},
			In: optest.Values{x, pair}, Want: optest.Values{signal(21, 32, 3)}},
		{Op: "Conv", Name: "with other pads", Attrs: graph.Attrs{"auto_pad": "SAME_UPPER", "pads": []int64{1, 0}}, In: optest.Values{x, pair}, Err: "contradict"},
		{Op: "ConvTranspose", Name: "with other pads", Attrs: graph.Attrs{"auto_pad": "SAME_UPPER", "pads": []int64{1, 1}}, In: optest.Values{x, pair}, Err: "contradict"},
		{Op: "Conv", Name: "lower and dilated", Attrs: graph.Attrs{"auto_pad": "SAME_LOWER", "dilations": []int64{3}},
			In: optest.Values{x, pair}, Want: optest.Values{signal(20, 30, 1)}},
		{Op: "Conv", Name: "no channels", In: optest.Values{optest.Iota(1, 0, 2), optest.Iota(1, 0, 1), optest.Floats(5)}, Want: optest.Values{signal(5, 5)}},
		{Op: "Conv", Name: "no batch", In: optest.Values{optest.Iota(0, 1, 3), pair}, Want: optest.Values{optest.Iota(0, 1, 2)}},
		{Op: "Conv", In: optest.Values{signal(1), x}, Err: "a window of 3 does not fit"},
		{Op: "Conv", In: optest.Values{optest.Iota(1, 2, 3), pair}, Err: "has 2 channels"},
		{Op: "Conv", In: optest.Values{x, pair, optest.Floats(1, 2)}, Err: "bias"},
		{Op: "Conv", Attrs: graph.Attrs{"strides": []int64{0}}, In: optest.Values{x, pair}, Err: "strides"},
		{Op: "Conv", Attrs: graph.Attrs{"pads": []int64{1}}, In: optest.Values{x, pair}, Err: "pads has 1 values"},
		{Op: "Conv", Attrs: graph.Attrs{"kernel_shape": []int64{3}}, In: optest.Values{x, pair}, Err: "not the filter's"},
		{Op: "ConvTranspose", Name: "stride beyond the kernel", Attrs: graph.Attrs{"auto_pad": "SAME_LOWER", "strides": []int64{3}},
			In: optest.Values{signal(1, 2), pair}, Want: optest.Values{signal(1, 10, 0, 2, 20, 0)}},
		{Op: "ConvTranspose", Name: "output_shape crops the start", Attrs: graph.Attrs{"output_shape": []int64{1, 1, 3}},
			In: optest.Values{x, pair}, Want: optest.Values{signal(12, 23, 30)}},
		{Op: "ConvTranspose", Attrs: graph.Attrs{"output_padding": []int64{1}}, In: optest.Values{x, pair}, Err: "less than the stride"},
	}...)
}

func TestPools(t *testing.T) {
	nan := float32(math.NaN())
	optest.Run(t, []optest.Case{
		{Op: "MaxPool", Name: "padding never wins and ties go first", Attrs: graph.Attrs{"kernel_shape": []int64{2}, "pads": []int64{1, 0}},
			In: optest.Values{signal(-2, -2, nan)}, Want: optest.Values{signal(-2, -2, nan), optest.Of([]int64{0, 0, 2}, 1, 1, 3)}},
		{Op: "MaxPool", Name: "column-major indices", Attrs: graph.Attrs{"kernel_shape": []int64{2, 3}, "storage_order": int64(1)},
			In:   optest.Values{optest.Of([]int8{0, 9, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0}, 1, 2, 2, 3)},
			Want: optest.Values{optest.Of([]int8{9, 8}, 1, 2, 1, 1), optest.Of([]int64{2, 7}, 1, 2, 1, 1)}},
		{Op: "AveragePool", Name: "overhang is not padding", In: optest.Values{signal(3, 6, 2, 4)}, Want: optest.Values{signal(3, 4, 2)},
			Attrs: graph.Attrs{"kernel_shape": []int64{3}, "strides": []int64{2}, "pads": []int64{1, 1}, "ceil_mode": int64(1), "count_include_pad": int64(1)}},
		{Op: "GlobalLpPool", Name: "float p", Opset: 1, Attrs: graph.Attrs{"p": float32(0.5)}, In: optest.Values{signal(-4, 9)}, Want: optest.Values{signal(25)}},
		{Op: "GlobalAveragePool", Name: "empty image", In: optest.Values{optest.Iota(1, 1, 0)}, Want: optest.Values{signal(0)}},
		{Op: "MaxPool", Attrs: graph.Attrs{"kernel_shape": []int64{1, 1}}, In: optest.Values{signal(1)}, Err: "does not suit 1 spatial axes"},
		{Op: "MaxPool", Attrs: graph.Attrs{"kernel_shape": []int64{1 << 20, 1 << 20}}, In: optest.Values{signal(1)}, Err: "too many taps"},
	}...)
}

func TestPaddedConvKeepsSymbolicSize(t *testing.T) {
	b := ops.NewBuilder()
	x := b.Input("x", tensor.Float32, -1, 1, -1)
	y := b.Op("Conv", graph.Attrs{"pads": []int64{1, 1}}, x, b.Const(signal(1, 2, 3)))
	if !y.Type.Shape.Equal(x.Type.Shape) {
		t.Errorf("got %s, want %s", y.Type, x.Type)
	}
}

func TestRunsListEachTapInsideTheImageOnce(t *testing.T) {
	s := sample.New(1)
	for range 300 {
		g := make(spatial.Geometry, s.Between(1, 3))
		var kernel, windows []int
		for i := range g {
			g[i] = spatial.WindowAxis{In: s.Between(0, 4), Out: s.Between(0, 4), Kernel: s.Between(1, 3),
				Stride: s.Between(1, 3), Dilation: s.Between(1, 2), PadBegin: s.Between(0, 3)}
			kernel, windows = append(kernel, g[i].Kernel), append(windows, g[i].Out)
		}
		var got, want [][3]int
		for tap, k := range ops.Positions(kernel) {
			for window, w := range ops.Positions(windows) {
				pixel, inside := 0, true
				for i, a := range g {
					at := w[i]*a.Stride + k[i]*a.Dilation - a.PadBegin
					pixel, inside = pixel*a.In+at, inside && at >= 0 && at < a.In
				}
				if inside {
					want = append(want, [3]int{tap, window, pixel})
				}
			}
		}
		for _, run := range g.Runs(nil) {
			for i := range run.Count {
				got = append(got, [3]int{run.Tap, run.Window + i, run.Pixel + i*run.Step})
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v: got %v, want %v", g, got, want)
		}
	}
}
