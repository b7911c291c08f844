package spatial

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "MaxRoiPool", Since: 1, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
		op := &MaxRoiPool{bins: opkit.BoundedInts(a, "pooled_shape", 1), scale: a.Float("spatial_scale", 1)}
		if len(op.bins) != 2 {
			a.Failf("pooled_shape must be a height and a width")
		}
		return op
	}})
}

// MaxRoiPool divides each region [image, x1, y1, x2, y2] into bins, and takes the maximum of each.
type MaxRoiPool struct {
	bins  []int
	scale float64
}

// Infer implements graph.Op.
func (op *MaxRoiPool) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	x, count := c.Dims("X", in[0], 4), c.Dims("rois", in[1], 2)[0]
	c.Shape("rois", in[1], count, graph.Known(5))
	return c.Types(graph.TensorOf(in[0].DType, append(graph.Shape{count, x[1]}, graph.KnownShape(op.bins...)...)))
}

// Span returns the pixels of one bin along an axis. It rounds in float32, as ONNX Runtime does.
func (op *MaxRoiPool) Span(low, high float64, bin, bins, size int) (first, end int) {
	low, high = math.Round(float64(float32(low*op.scale))), math.Round(float64(float32(high*op.scale)))
	width := float32(max(high-low+1, 1)) / float32(bins)
	from, to := low+math.Floor(float64(float32(bin)*width)), low+math.Ceil(float64(float32(bin+1)*width))
	if math.IsNaN(from + to) {
		return 0, 0
	}
	return int(min(max(from, 0), float64(size))), int(min(max(to, 0), float64(size)))
}

// Eval implements ops.Kernel.
func (op *MaxRoiPool) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	channels, height, width := in[0].Dim(1), in[0].Dim(2), in[0].Dim(3)
	x, rois, y := ops.Floats(in[0]), ops.Floats(in[1]), make([]float64, out[0].Len())
	for i, at := range ops.Positions(out[0].Shape()) {
		env.Poll()
		roi := rois[at[0]*5:]
		if inBatch := roi[0] >= 0 && roi[0] < float64(in[0].Dim(0)); !inBatch {
			return fmt.Errorf("region %d names image %v of %d", at[0], roi[0], in[0].Dim(0))
		}
		top, bottom := op.Span(roi[2], roi[4], at[2], op.bins[0], height)
		left, right := op.Span(roi[1], roi[3], at[3], op.bins[1], width)
		if top >= bottom || left >= right {
			continue
		}
		y[i] = math.Inf(-1)
		for row := top; row < bottom; row++ {
			y[i] = max(y[i], slices.Max(x[((int(roi[0])*channels+at[1])*height+row)*width:][left:right]))
		}
	}
	ops.Store(out[0], y)
	return nil
}
