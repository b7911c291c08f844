package devicetest

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// window is a kernel's shape and attributes, with an image that it fits in.
type window struct {
	attrs         graph.Attrs
	kernel, image []int
}

// window draws one or two spatial axes. A pad is always less than the kernel, so every position sees the image.
func (d *draw) window(side int, dilate bool, sizes ...int) window {
	axes := pick(d, 1, 2, 2, 2)
	w := window{kernel: slices.Repeat([]int{pick(d, sizes...)}, axes), image: make([]int, axes)}
	strides, dilations, pads := slices.Repeat([]int{pick(d, 1, 1, 2)}, axes), slices.Repeat([]int{1}, axes), make([]int, 2*axes)
	irregular := d.Chance(3)
	for i := range axes {
		pads[i], pads[axes+i] = (w.kernel[i]-1)/2, (w.kernel[i]-1)/2
		if irregular {
			w.kernel[i], strides[i] = pick(d, sizes...), d.Between(1, 3)
			pads[i], pads[axes+i] = d.IntN(w.kernel[i]), d.IntN(w.kernel[i])
		}
		if dilate && d.Chance(5) {
			dilations[i] = d.Between(2, 3)
		}
		w.image[i] = max((w.kernel[i]-1)*dilations[i]+1, d.Between(1, side*(7-3*axes)))
	}
	w.attrs = graph.Attrs{"kernel_shape": list(w.kernel), "strides": list(strides), "dilations": list(dilations)}
	if d.Chance(8) && slices.Max(dilations) == 1 {
		w.attrs["auto_pad"] = pick(d, "SAME_UPPER", "SAME_LOWER", "VALID")
	} else {
		w.attrs["pads"] = list(pads)
	}
	return w
}

// convolution draws the groups, the channels in each, and a window that keeps the reference kernel quick.
func (d *draw) convolution() (groups, in, out int, w window) {
	switch inTurn(d, "pointwise", "dense", "depthwise", "grouped", "wide", "stem") {
	case "pointwise":
		return 1, d.width(130), d.width(130), d.window(9, false, 1)
	case "dense":
		return 1, d.width(24), d.width(40), d.window(12, true, 2, 3, 3, 5)
	case "depthwise":
		return max(d.width(130), 1), 1, pick(d, 1, 1, 1, 2), d.window(15, true, 3, 3, 5, 7)
	case "grouped":
		return d.Between(2, 4), d.width(12), d.width(20), d.window(9, true, 1, 3)
	case "wide":
		return 1, d.width(70), d.width(70), d.window(13, false, 3)
	default:
		return 1, d.Between(1, 4), d.width(64), d.window(20, false, 3, 4, 7)
	}
}

func (d *draw) image(channels int, w window) *graph.Value {
	return d.input(d.float, append([]int{d.size(2), channels}, w.image...)...)
}

func (d *draw) bias(channels int) *graph.Value {
	return d.maybe(func() *graph.Value { return d.weight(-1, 1, channels) })
}

func conv(d *draw) *graph.Value {
	groups, in, out, w := d.convolution()
	w.attrs["group"] = int64(groups)
	weights := d.filter(in*ops.Product(w.kernel), append([]int{groups * out, in}, w.kernel...)...)
	return d.op("Conv", w.attrs, d.image(groups*in, w), weights, d.bias(groups*out))
}

// squareConv is the 3x3 layer that has methods of its own. A tenth of its weights are zeros.
func squareConv(d *draw) *graph.Value {
	in, out := pick(d, 32, 48), pick(d, 32, 80)
	weights := ops.Floats(d.Uniform(d.float, -0.1, 0.1, out, in, 3, 3))
	for range len(weights) / 10 {
		weights[d.IntN(len(weights))] = 0
	}
	x := d.input(d.float, d.Between(1, 2), in, d.Between(7, 10), d.Between(8, 14))
	d.accuracy = summed
	return d.op("Conv", graph.Attrs{"pads": list(d.several(4, 0, 2))}, x, d.b.Const(ops.Make(d.float, weights, out, in, 3, 3)), d.bias(out))
}

func convTranspose(d *draw) *graph.Value {
	groups, in, out, w := d.convolution()
	w.attrs["group"] = int64(groups)
	var extra []int64
	for _, stride := range w.attrs["strides"].([]int64) {
		extra = append(extra, d.Int64N(stride))
	}
	if w.attrs["auto_pad"] == nil {
		w.attrs["output_padding"] = extra
	}
	weights := d.filter(in*ops.Product(w.kernel), append([]int{groups * in, out}, w.kernel...)...)
	return d.op("ConvTranspose", w.attrs, d.image(groups*in, w), weights, d.bias(groups*out))
}

// features is an image that, half of the time, a depthwise convolution has doubled. That is exact,
// and puts the image in the layout that the device prefers.
func (d *draw) features(w window) *graph.Value {
	channels := d.width(70)
	x := d.image(channels, w)
	if channels <= 1 || d.Chance(2) { // with one channel the Conv is dense, and tf32 would round its operand
		return x
	}
	twos := ops.Must(tensor.New(d.float, append([]int{channels, 1}, slices.Repeat([]int{1}, len(w.image))...)...))
	ops.Must0(twos.Fill(2))
	return d.op("Conv", graph.Attrs{"group": int64(channels)}, x, d.b.Const(twos))
}

func pool(d *draw) *graph.Value {
	opType := inTurn(d, "MaxPool", "AveragePool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
	w := d.window(14, true, 1, 2, 3, 3, 5)
	if w.attrs["auto_pad"] == nil {
		w.attrs["ceil_mode"] = d.flag()
	}
	switch opType {
	case "AveragePool":
		w.attrs["count_include_pad"], d.accuracy = d.flag(), rounded
	case "GlobalAveragePool":
		w.attrs, d.accuracy = nil, rounded
	case "GlobalMaxPool":
		w.attrs = nil
	}
	return d.op(opType, w.attrs, d.features(w))
}

func resize(d *draw) *graph.Value {
	w, mode := d.window(9, false, 1), inTurn(d, "nearest", "linear", "nearest", "linear", "cubic")
	attrs := graph.Attrs{"mode": mode, "coordinate_transformation_mode": pick(d, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")}
	if mode == "nearest" {
		attrs["nearest_mode"] = pick(d, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
	} else {
		attrs["antialias"], d.accuracy = pick[int64](d, 0, 0, 0, 1), summed
	}
	x := d.features(w)
	if shape := shapeOf(x); ops.Product(shape) > 0 && d.Chance(2) {
		return d.op("Resize", attrs, x, nil, nil, d.ints(slices.Concat(shape[:2], d.several(len(w.image), 1, 20))...))
	}
	scales := []float64{1, 1}
	for _, n := range w.image {
		scales = append(scales, pick(d, 2, 2, 3, 1.5, max(0.5, 1.25/float64(n))))
	}
	return d.op("Resize", attrs, x, nil, d.b.Const(ops.Make(tensor.Float32, scales, len(scales))))
}
