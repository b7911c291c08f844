package spatial

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	two := ops.Range{Min: 2, Max: 2}
	ops.Register(
		ops.Def{Name: "GridSample", Since: 16, Inputs: two, Build: func(a *ops.Attrs) graph.Op {
			// Opset 20 dropped the "bi" from the names of the modes.
			mode := a.Choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic")
			return &GridSample{sampler{
				mode:         strings.TrimPrefix(mode, "bi"),
				padding:      a.Choice("padding_mode", "zeros", "border", "reflection"),
				alignCorners: a.Bool("align_corners", false),
			}}
		}},
		ops.Def{Name: "AffineGrid", Since: 20, Inputs: two, Build: func(a *ops.Attrs) graph.Op {
			return &AffineGrid{alignCorners: a.Bool("align_corners", false)}
		}},
	)
}

var errNoImage = errors.New("the input must have rank 3 or more")

// GridSample interpolates each image at the points of its grid.
type GridSample struct{ sampler }

// Infer implements graph.Op.
func (op *GridSample) Infer(in []graph.Type) ([]graph.Type, error) {
	x, axes := in[0], in[0].Rank()-2
	if axes < 1 {
		return nil, errNoImage
	}
	var c opkit.OperandCheck
	if c.Keep(ops.SameFloat(in[1])); op.mode != "nearest" {
		c.Keep(opkit.SameNumeric(x))
	}
	points := c.Dims("grid", in[1], x.Rank())[1 : 1+axes]
	c.Shape("grid", in[1], slices.Concat(x.Shape[:1], points, graph.KnownShape(axes))...)
	return c.Types(graph.TensorOf(x.DType, slices.Concat(x.Shape[:2], points)))
}

// Form returns the mode, without any "bi", the padding mode, and align_corners.
func (op *GridSample) Form() (mode, padding string, alignCorners bool) {
	return op.mode, op.padding, op.alignCorners
}

// locate turns a grid's entry, from -1 to 1 with the last axis first, into pixel coordinates.
func (op *GridSample) locate(point, entry []float64, image []int, dtype tensor.DType) {
	round := func(x float64) float64 { return x }
	if dtype != tensor.Float64 && op.mode == "nearest" {
		// Grids that aim between two pixels rely on float32 to land exactly there.
		round = func(x float64) float64 { return float64(float32(x)) }
	}
	for axis, size := range image {
		if x := round(entry[len(image)-1-axis] + 1); op.alignCorners {
			point[axis] = round(x / 2 * float64(size-1))
		} else {
			point[axis] = (round(x*float64(size)) - 1) / 2
		}
	}
}

// Eval implements ops.Kernel.
func (op *GridSample) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	image, channels, points := in[0].Shape()[2:], in[0].Dim(1), ops.Product(out[0].Shape()[2:])
	var write func(to, plane int, taps []tap)
	if op.mode == "nearest" {
		move := elementMover(out[0], in[0])
		write = func(to, plane int, taps []tap) {
			for _, t := range taps {
				move(to, plane+t.pixel)
			}
		}
	} else {
		x, y := ops.Floats(in[0]), make([]float64, out[0].Len())
		write = func(to, plane int, taps []tap) { y[to] = interpolate(x[plane:], taps) }
		defer ops.Store(out[0], y)
	}
	grid, point, pixels := ops.Floats(in[1]), make([]float64, len(image)), ops.Product(image)
	var taps []tap
	for i := range in[0].Dim(0) * points {
		op.locate(point, grid[i*len(image):], image, in[1].DType())
		taps = op.taps(taps, image, point)
		for c := range channels {
			plane := i/points*channels + c
			write(plane*points+i%points, plane*pixels, taps)
		}
	}
	return nil
}

// elementMover returns a function that copies one element between tensors of any one type.
func elementMover(dst, src *tensor.Tensor) func(to, from int) {
	size := src.DType().Size()
	if size == 0 {
		y, x := ops.Must(tensor.Data[string](dst)), ops.Must(tensor.Data[string](src))
		return func(to, from int) { y[to] = x[from] }
	}
	y, x := ops.Must(dst.Bytes()), ops.Must(src.Bytes())
	return func(to, from int) { copy(y[to*size:], x[from*size:][:size]) }
}

// AffineGrid makes the grid of an affine map for GridSample.
type AffineGrid struct{ alignCorners bool }

// ValueInputs implements ops.ValueReader.
func (*AffineGrid) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (*AffineGrid) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0]))
	rank, known := c.Dims("size", in[1], 1)[0].Int()
	if !known {
		return c.Types(graph.Unranked(in[0].DType))
	}
	if rank != 4 && rank != 5 {
		return nil, fmt.Errorf("size has %d values, want 4 or 5", rank)
	}
	size := c.Sizes("size", in[1], rank)
	c.Shape("theta", in[0], size[0], graph.Known(rank-2), graph.Known(rank-1))
	return c.Types(graph.TensorOf(in[0].DType, slices.Concat(size[:1], size[2:], graph.KnownShape(rank-2))))
}

// Coordinate returns where a pixel lies on an axis, from -1 to 1.
func (op *AffineGrid) Coordinate(pixel, size int) float64 {
	if op.alignCorners { // a lone pixel lies at 1, as in ONNX Runtime
		return 1 - 2*float64(size-1-pixel)/float64(max(size-1, 1))
	}
	return float64(2*pixel+1)/float64(size) - 1
}

// Eval implements ops.Kernel.
func (op *AffineGrid) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	axes := in[0].Dim(1)
	shape := out[0].Shape()[:1+axes]
	theta, y, point := ops.Floats(in[0]), make([]float64, out[0].Len()), slices.Repeat([]float64{1}, axes+1)
	for i, at := range ops.Positions(shape) {
		for axis, size := range shape[1:] {
			point[axes-1-axis] = op.Coordinate(at[1+axis], size)
		}
		linalg.MultiplyAdd(env, y[i*axes:], theta[at[0]*axes*(axes+1):], point, axes, 1, axes+1)
	}
	ops.Store(out[0], y)
	return nil
}
