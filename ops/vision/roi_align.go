package vision

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "RoiAlign", Since: 10, Inputs: ops.Range{Min: 3, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
		op := &RoiAlign{
			height: a.Int("output_height", 1), width: a.Int("output_width", 1), samples: a.Int("sampling_ratio", 0),
			scale: a.Float("spatial_scale", 1), TakeMax: a.Choice("mode", "avg", "max") == "max",
			halfPixel: a.Opset >= 16 && a.Choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel",
		}
		if op.height < 1 || op.width < 1 || op.samples < 0 {
			a.Failf("output_height and output_width must be positive, and sampling_ratio not negative")
		}
		return op
	}})
}

// MaxSamples bounds the work on each side of a bin, which the data decides.
const MaxSamples = 1 << 16

// RoiAlign divides each region [x1, y1, x2, y2] into bins, and pools a grid of bilinear samples in each.
type RoiAlign struct {
	height, width int
	samples       int // along each side of a bin; 0 for about one to a pixel
	scale         float64
	TakeMax       bool
	halfPixel     bool
}

// Form returns sampling_ratio, spatial_scale, and whether the coordinates are half_pixel.
func (op *RoiAlign) Form() (samples int, scale float64, halfPixel bool) {
	return op.samples, op.scale, op.halfPixel
}

// Infer implements graph.Op.
func (op *RoiAlign) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[:2]...))
	c.Integer("batch_indices", in[2])
	x, count := c.Dims("X", in[0], 4), c.Dims("rois", in[1], 2)[0]
	c.Shape("rois", in[1], count, graph.Known(4))
	c.Shape("batch_indices", in[2], count)
	shape := graph.Shape{count, x[1], graph.Known(op.height), graph.Known(op.width)}
	c.Keep(opkit.CheckExtent(shape))
	return c.Types(graph.TensorOf(in[0].DType, shape))
}

// tap is a pixel along one axis, with its weight in one sample.
type tap struct {
	pixel  int
	weight float64
}

// side is one axis of a bin: two taps for each of its samples that is inside the image.
type side struct {
	taps    []tap
	samples int
}

// Bins is how a region is cut along one axis.
type Bins struct {
	Start, Width float64
	Samples      int // in each bin
}

// Sample returns the coordinate of a sample, and whether it counts as inside an axis of some pixels.
func (b Bins) Sample(bin, i, size int) (at float64, inside bool) {
	at = b.Start + b.Width*(float64(bin)+(float64(i)+0.5)/float64(b.Samples))
	return at, size > 0 && at >= -1 && at <= float64(size)
}

// Bins cuts a side of a region. The size is found in float32, as in ONNX Runtime, because its
// rounding decides the number of samples.
func (op *RoiAlign) Bins(from, to float64, bins int) (Bins, error) {
	start, end := float32(from*op.scale), float32(to*op.scale)
	if op.halfPixel {
		start, end = start-0.5, end-0.5
	}
	extent := end - start
	if !op.halfPixel {
		extent = max(extent, 1)
	}
	width := float64(extent / float32(bins))
	samples := cmp.Or(float64(op.samples), max(math.Ceil(width), 0))
	if valid := samples <= MaxSamples; !valid {
		return Bins{}, fmt.Errorf("it would need %v samples along each bin", samples)
	}
	return Bins{float64(start), width, int(samples)}, nil
}

// sides lays out the bins along an axis.
func (op *RoiAlign) sides(env *ops.Env, from, to float64, bins, size int) ([]side, error) {
	cut, err := op.Bins(from, to, bins)
	if err != nil {
		return nil, err
	}
	env.Need(64, bins, cut.Samples+1)
	sides := make([]side, bins)
	for bin := range sides {
		s := &sides[bin]
		s.samples = cut.Samples
		for i := range s.samples {
			if at, inside := cut.Sample(bin, i, size); inside {
				pixel, fraction := math.Modf(min(max(at, 0), float64(size-1)))
				s.taps = append(s.taps, tap{int(pixel), 1 - fraction}, tap{min(int(pixel)+1, size-1), fraction})
			}
		}
	}
	return sides, nil
}

// pool counts a sample outside the image as 0. The maximum is over weighted pixels, not whole
// samples, as ONNX's conformance case has it.
func (op *RoiAlign) pool(plane []float64, width int, rows, columns side) float64 {
	samples, sum, top := rows.samples*columns.samples, 0.0, 0.0
	if samples == 0 {
		return 0
	}
	if len(rows.taps)*len(columns.taps) == 4*samples {
		top = math.Inf(-1)
	}
	for _, row := range rows.taps {
		for _, column := range columns.taps {
			term := row.weight * column.weight * plane[row.pixel*width+column.pixel]
			if sum += term; op.TakeMax {
				top = max(top, term)
			}
		}
	}
	if op.TakeMax {
		return top
	}
	return sum / float64(samples)
}

// Eval implements ops.Kernel.
func (op *RoiAlign) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	channels, height, width := in[0].Dim(1), in[0].Dim(2), in[0].Dim(3)
	x, rois, y := ops.Floats(in[0]), ops.Floats(in[1]), make([]float64, 0, out[0].Len())
	for i, picture := range ops.Ints(in[2]) {
		if picture < 0 || picture >= int64(in[0].Dim(0)) {
			return fmt.Errorf("region %d names image %d of %d", i, picture, in[0].Dim(0))
		}
		rows, rowErr := op.sides(env, rois[4*i+1], rois[4*i+3], op.height, height)
		columns, columnErr := op.sides(env, rois[4*i], rois[4*i+2], op.width, width)
		if err := cmp.Or(rowErr, columnErr); err != nil {
			return fmt.Errorf("region %d: %w", i, err)
		}
		for channel := range channels {
			env.Poll()
			plane := x[(int(picture)*channels+channel)*height*width:]
			for bin := range op.height * op.width {
				y = append(y, op.pool(plane, width, rows[bin/op.width], columns[bin%op.width]))
			}
		}
	}
	ops.Store(out[0], y)
	return nil
}
