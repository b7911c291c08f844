package spatial

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Conv", Since: 1, Inputs: ops.Range{Min: 2, Max: 3}, Build: func(a *ops.Attrs) graph.Op { return BuildConv(a) }},
		ops.Def{Name: "ConvTranspose", Since: 1, Inputs: ops.Range{Min: 2, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
			conv := BuildConv(a)
			return &ConvTranspose{
				Window: conv.Window, Group: conv.Group,
				OutputPadding: opkit.BoundedInts(a, "output_padding", 0), OutputSize: opkit.BoundedInts(a, "output_shape", 0),
			}
		}},
	)
}

// Conv convolves X [N,C,...] with filters W [M,C/Group,...] and adds an optional bias [M].
type Conv struct {
	Window
	Group int
}

// BuildConv reads the attributes of a Conv.
func BuildConv(a *ops.Attrs) *Conv {
	op := &Conv{Window: BuildWindow(a, false), Group: a.Int("group", 1)}
	if op.Group < 1 {
		a.Failf("group is %d, want 1 or more", op.Group)
	}
	return op
}

// Geometry resolves the windows for the shapes of X and W, channels first, that Infer accepted.
func (op *Conv) Geometry(x, w []int) Geometry { return op.Slide(x[2:], w[2:]) }

// filterKernel checks what both convolutions ask of X and W, and returns the kernel's shape.
func (w *Window) filterKernel(in []graph.Type, group int) (graph.Shape, error) {
	if err := ops.SameFloat(in...); err != nil {
		return nil, err
	}
	if in[0].Rank() < 3 || in[1].Rank() != in[0].Rank() {
		return nil, errors.New("the input and the filter must have the same rank, 3 or more")
	}
	if n, known := in[1].Shape[0].Int(); known && n%group != 0 {
		return nil, fmt.Errorf("the filter's first dimension, %d, does not divide into %d groups", n, group)
	}
	kernel := in[1].Shape[2:]
	if kernel.Size().Is(0) {
		return nil, errors.New("the filter has no taps")
	}
	if len(w.Kernel) > 0 {
		if kernel = graph.KnownShape(w.Kernel...); kernel.Differs(in[1].Shape[2:]) {
			return nil, fmt.Errorf("kernel_shape %s is not the filter's", kernel)
		}
	}
	return kernel, w.Check(len(kernel))
}

// convolved checks the channels and the bias, and returns the type of a convolution's result.
func convolved(in []graph.Type, inChannels, outChannels graph.Dim, image graph.Shape) ([]graph.Type, error) {
	if in[0].Shape[1].Differs(inChannels) {
		return nil, fmt.Errorf("the input has %s channels, but the filter takes %s", in[0].Shape[1], inChannels)
	}
	if in[2].Present() && in[2].Shape.Differs(graph.Shape{outChannels}) {
		return nil, fmt.Errorf("the bias must have shape [%s]", outChannels)
	}
	return ops.Types(graph.TensorOf(in[0].DType, append(graph.Shape{in[0].Shape[0], outChannels}, image...)))
}

// Infer implements graph.Op.
func (op *Conv) Infer(in []graph.Type) ([]graph.Type, error) {
	kernel, err := op.filterKernel(in, op.Group)
	if err != nil {
		return nil, err
	}
	image, err := op.OutputShape(in[0].Shape[2:], kernel)
	if err != nil {
		return nil, err
	}
	return convolved(in, in[1].Shape[1].Times(op.Group), in[1].Shape[0], image)
}

// BiasPlanes returns the elements of a result [N,M,...] that holds only its optional bias.
func BiasPlanes(bias *tensor.Tensor, shape []int) []float64 {
	y := make([]float64, ops.Product(shape))
	if values := ops.Floats(bias); values != nil {
		plane := ops.Product(shape[2:])
		for i := range y {
			y[i] = values[i/plane%len(values)]
		}
	}
	return y
}

// Eval implements Kernel.
func (op *Conv) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	g := op.Geometry(in[0].Shape(), in[1].Shape())
	pixels, windows, taps := g.Sizes()
	x, w, y, runs := ops.Floats(in[0]), ops.Floats(in[1]), BiasPlanes(in[2], out[0].Shape()), g.Runs(env)
	filters, depth := in[1].Dim(0), in[1].Dim(1)
	for plane := range in[0].Dim(0) * filters {
		result, filter, group := y[plane*windows:], plane%filters, plane/(filters/op.Group)
		for c := range depth {
			image, weights := x[(group*depth+c)*pixels:], w[(filter*depth+c)*taps:]
			for _, run := range runs {
				env.Poll()
				weight, from, to := weights[run.Tap], image[run.Pixel:], result[run.Window:][:run.Count]
				for i := range to {
					to[i] += weight * from[i*run.Step]
				}
			}
		}
	}
	ops.Store(out[0], y)
	return nil
}

// ConvTranspose spreads X [N,C,...] through filters W [C,M/Group,...] and adds an optional bias [M].
type ConvTranspose struct {
	Window
	Group         int
	OutputPadding []int
	OutputSize    []int // output_shape: if given it decides the padding, and may begin with N and M
}

// fullSize is the size of spatial axis i of the result before padding is taken off.
func (op *ConvTranspose) fullSize(i int, size, kernel graph.Dim) graph.Dim {
	a := op.axis(i, 0)
	return size.Plus(-1).Times(a.Stride).Add(kernel.Plus(-1).Times(a.Dilation)).Plus(1 + opkit.EntryOr(op.OutputPadding, i, 0))
}

func (op *ConvTranspose) outputSize(i int, image, kernel graph.Shape) graph.Dim {
	switch a := op.axis(i, 0); {
	case len(op.OutputSize) > 0:
		return graph.Known(op.OutputSize[len(op.OutputSize)-len(image)+i])
	case op.AutoPad != ExplicitPads:
		return image[i].Times(a.Stride)
	default:
		return op.fullSize(i, image[i], kernel[i]).Plus(-a.PadBegin - a.PadEnd)
	}
}

// Geometry resolves the windows for the shapes of X and W, channels first, that Infer accepted.
func (op *ConvTranspose) Geometry(x, w []int) Geometry {
	image, kernel := graph.KnownShape(x[2:]...), graph.KnownShape(w[2:]...)
	g := make(Geometry, len(image))
	for i := range g {
		a := op.axis(i, w[2+i])
		a.In = x[2+i]
		a.Out, _ = op.outputSize(i, image, kernel).Int()
		if len(op.OutputSize) > 0 || op.AutoPad != ExplicitPads {
			full, _ := op.fullSize(i, image[i], kernel[i]).Int()
			a.PadBegin = op.splitPadding(full - a.Out)
		}
		a.PadEnd = (a.In-1)*a.Stride + a.Extent() - a.PadBegin - a.Out
		g[i] = a
	}
	return g
}

// Infer implements graph.Op.
func (op *ConvTranspose) Infer(in []graph.Type) ([]graph.Type, error) {
	kernel, err := op.filterKernel(in, op.Group)
	if err != nil {
		return nil, err
	}
	if err := checkEntries("output_padding", op.OutputPadding, len(kernel)); err != nil {
		return nil, err
	}
	if err := checkEntries("output_shape", op.OutputSize, len(kernel)); err != nil && len(op.OutputSize) != in[0].Rank() {
		return nil, err
	}
	image := make(graph.Shape, len(kernel))
	for i := range image {
		if a := op.axis(i, 0); opkit.EntryOr(op.OutputPadding, i, 0) >= max(a.Stride, a.Dilation) {
			return nil, fmt.Errorf("output_padding %v must be less than the stride or the dilation", op.OutputPadding)
		}
		if reach := in[0].Shape[2+i:3+i].Span()*float64(opkit.EntryOr(op.Strides, i, 1)) + kernel[i:i+1].Span()*float64(opkit.EntryOr(op.Dilations, i, 1)); reach > 1<<62 {
			return nil, fmt.Errorf("axis %d of the result would have too many elements", i+2)
		}
		if taps, known := kernel[i].Int(); known {
			if err := op.checkRedundantPads(i, op.axis(i, taps)); err != nil {
				return nil, err
			}
		}
		image[i] = op.outputSize(i, in[0].Shape[2:], kernel)
	}
	return convolved(in, in[1].Shape[0], in[1].Shape[1].Times(op.Group), image)
}

// Eval implements Kernel.
func (op *ConvTranspose) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	g := op.Geometry(in[0].Shape(), in[1].Shape())
	for i, a := range g {
		g[i].In, g[i].Out = a.Out, a.In
	}
	pixels, windows, taps := g.Sizes()
	x, w, y, runs := ops.Floats(in[0]), ops.Floats(in[1]), BiasPlanes(in[2], out[0].Shape()), g.Runs(env)
	channels, depth := in[1].Dim(0), in[1].Dim(1)
	for plane := range in[0].Dim(0) * channels {
		source, channel, group := x[plane*windows:], plane%channels, plane/(channels/op.Group)
		for m := range depth {
			image, weights := y[(group*depth+m)*pixels:], w[(channel*depth+m)*taps:]
			for _, run := range runs {
				env.Poll()
				weight, to := weights[run.Tap], image[run.Pixel:]
				for i, v := range source[run.Window:][:run.Count] {
					to[i*run.Step] += weight * v
				}
			}
		}
	}
	ops.Store(out[0], y)
	return nil
}

// TableBytes implements ops.Tabulator, for where each pixel starts.
func (*Conv) TableBytes(in, out []graph.Type) (bytes float64) {
	return ops.OffsetBytes * out[0].Shape.Span() / in[1].Shape[:min(1, in[1].Rank())].Span()
}

// MultiplyAdds implements ops.Multiplier.
func (*Conv) MultiplyAdds(in, out []graph.Type) float64 {
	return opkit.Count(out[0].Shape) * opkit.Count(in[1].Shape[1:])
}

// Factors implements ops.HalfProduct.
func (*Conv) Factors() int { return 3 }

// TakesEpilogue implements ops.EpilogueTaker.
func (*Conv) TakesEpilogue() {}

// Layout implements ops.LayoutUser.
func (*Conv) Layout([]graph.Type) ops.Layout { return ops.ChannelsLast }

// KeepsRowsApart implements ops.RowKeeper.
func (*Conv) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }

// TableBytes implements ops.Tabulator.
func (*ConvTranspose) TableBytes(in, out []graph.Type) (bytes float64) {
	return new(Conv).TableBytes(in, out)
}

// MultiplyAdds implements ops.Multiplier.
func (*ConvTranspose) MultiplyAdds(in, _ []graph.Type) float64 {
	return opkit.Count(in[0].Shape) * opkit.Count(in[1].Shape[1:])
}

// Factors implements ops.HalfProduct.
func (*ConvTranspose) Factors() int { return 3 }

// TakesEpilogue implements ops.EpilogueTaker.
func (*ConvTranspose) TakesEpilogue() {}

// Layout implements ops.LayoutUser.
func (*ConvTranspose) Layout([]graph.Type) ops.Layout { return ops.ChannelsLast }

// KeepsRowsApart implements ops.RowKeeper.
func (*ConvTranspose) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }
