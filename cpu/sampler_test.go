package cpu_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// coordinates are whole multiples of a step or anything, and sometimes far away or NaN.
func (c *nodeCase) coordinates(low, high, step float64, wild bool, shape ...int) *tensor.Tensor {
	values := ops.Floats(c.Uniform(tensor.Float32, low, high, shape...))
	for i, snaps := 0, c.Chance(2); snaps && i < len(values); i++ {
		values[i] = math.Round(values[i]/step) * step
	}
	for wild && len(values) > 0 && c.Chance(2) {
		values[c.IntN(len(values))] = sample.Pick(c.Source, math.NaN(), math.Inf(1), math.Inf(-1), 1e9, -7.3)
	}
	return ops.Make(tensor.Float32, values, shape...)
}

func (c *nodeCase) channels() int { return sample.Pick(c.Source, 1, 3, 8, c.Between(9, 130)) }

func TestGridSampleMatchesTheReference(t *testing.T) {
	checkSeeds(t, 120, rounded, func(c *nodeCase) []*graph.Value {
		axes, images := sample.Pick(c.Source, 1, 2, 2, 2, 3), c.Between(1, 2)
		grid := c.coordinates(-1.3, 1.3, 0.125, true, append(append([]int{images}, c.Shape(axes, []int{1: 150, 12, 5}[axes])...), axes)...)
		attrs := graph.Attrs{
			"mode": sample.Pick(c.Source, "linear", "linear", "nearest", "cubic"), "align_corners": c.flag(),
			"padding_mode": sample.Pick(c.Source, "zeros", "border", "reflection"),
		}
		return c.node("GridSample", attrs, 1, c.floats(append([]int{images, c.channels()}, c.Shape(axes, 8)...)...), c.feed(grid))
	})
}

func TestAffineGridMatchesTheReference(t *testing.T) {
	checkSeeds(t, 20, rounded, func(c *nodeCase) []*graph.Value {
		axes, size := c.Between(2, 3), ops.Ints(c.Integers(tensor.Int64, 1, 6, 5))
		return c.node("AffineGrid", graph.Attrs{"align_corners": c.flag()}, 1, c.floats(int(size[0]), axes, axes+1), c.Ints(size[:2+axes]...))
	})
}

func TestRegionsMatchTheReference(t *testing.T) {
	agreeOnSeeds(t, 150, rounded, func(c *nodeCase) []*graph.Value {
		side, count, bins := sample.Pick(c.Source, 3, 12, 12, 50), c.Between(0, 5), ops.Ints(c.Integers(tensor.Int64, 1, sample.Pick(c.Source, 2, 9), 2))
		x := c.floats(2, min(c.channels(), 500/side), c.Between(side/2, side), c.Between(0, side))
		rois, images := c.coordinates(-3, float64(side+3), 0.5, c.Chance(8), count, 5), c.Integers(tensor.Int64, 0, sample.Pick(c.Source, 1, 1, 1, 1, 2), count)
		attrs := graph.Attrs{"spatial_scale": sample.Pick[float32](c.Source, 1, 1, 0.7)}
		if c.Chance(3) {
			attrs["pooled_shape"] = bins
			ops.Must0(ops.Must(rois.Slice(1, 0, 1)).CopyFrom(ops.Must(images.Reshape(count, 1))))
			return c.node("MaxRoiPool", attrs, 1, x, c.feed(rois))
		}
		attrs["output_height"], attrs["output_width"], attrs["sampling_ratio"] = bins[0], bins[1], int64(c.Between(0, 3))
		attrs["mode"], attrs["coordinate_transformation_mode"] = sample.Pick(c.Source, "avg", "avg", "max"), sample.Pick(c.Source, "half_pixel", "output_half_pixel")
		return c.node("RoiAlign", attrs, 1, x, c.feed(ops.Must(ops.Must(rois.Slice(1, 1, 5)).Clone())), c.feed(images))
	})
}

func TestSuppressionMatchesTheReference(t *testing.T) {
	checkSeeds(t, 100, exact, func(c *nodeCase) []*graph.Value {
		images, count := c.Between(1, 2), c.Between(0, sample.Pick(c.Source, 8, 200))
		in := []*graph.Value{
			c.feed(c.coordinates(0, 8, 1, true, images, count, 4)), c.feed(c.tied(tensor.Float32, images, c.Between(0, 3), count)),
			c.Ints(int64(sample.Pick(c.Source, -1, 3, 1000, 1000))), c.feed(tensor.Scalar(sample.Pick[float32](c.Source, 0, 0.25, 0.5, 0.5, 1))), c.feed(tensor.Scalar[float32](0)),
		}
		return c.node("NonMaxSuppression", graph.Attrs{"center_point_box": c.flag()}, 1, in[:sample.Pick(c.Source, 2, 3, 4, 4, 5, 5)]...)
	})
}

func TestResizeOfEveryTypeMatchesTheReference(t *testing.T) {
	checkSeeds(t, 120, rounded, func(c *nodeCase) []*graph.Value {
		shape := []int{1, c.Between(1, 3), c.Between(1, 40), c.Between(1, 40)}
		sizes := []int64{1, int64(shape[1]), 0, 0}
		for axis := 2; axis < 4; axis++ {
			sizes[axis] = int64(max(1, sample.Pick(c.Source, 2*shape[axis], 3*shape[axis], shape[axis]/2, c.Between(1, 60))))
		}
		attrs, roi := graph.Attrs{"mode": sample.Pick(c.Source, "nearest", "linear", "cubic"), "antialias": c.flag()}, (*graph.Value)(nil)
		if c.Chance(4) {
			attrs["coordinate_transformation_mode"], attrs["extrapolation_value"] = "tf_crop_and_resize", float32(7)
			roi = c.Const(ops.Make(tensor.Float32, []float64{0, 0, -0.2, 0.1, 1, 1, 0.9, 1.3}, 8))
		}
		x := c.Tensor(sample.Pick(c.Source, tensor.Float32, tensor.Float32, tensor.Float64), shape...)
		if c.Chance(2) {
			x = c.Integers(sample.Pick(c.Source, tensor.Uint8, tensor.Uint8, tensor.Int8, tensor.Int32), -128, 255, shape...)
		}
		return c.node("Resize", attrs, 1, c.feed(x), roi, nil, c.Ints(sizes...))
	})
}
