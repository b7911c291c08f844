package kernels

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.RegisterLowered(registry, checkConv, func(s *session, n *graph.Node, op *spatial.Conv) (*device.Kernel, error) {
		return s.compileConvolution(n, op.Group, false, op.Geometry)
	})
	device.RegisterLowered(registry, checkConvTranspose, func(s *session, n *graph.Node, op *spatial.ConvTranspose) (*device.Kernel, error) {
		return s.compileConvolution(n, op.Group, true, op.Geometry)
	})
}

func checkConv(_ *session, n *graph.Node, _ *spatial.Conv) error {
	return cmp.Or(needFloats(n.Inputs[0]), checkImage(n, 3))
}

func checkConvTranspose(_ *session, n *graph.Node, _ *spatial.ConvTranspose) error {
	return cmp.Or(needFloats(n.Inputs[0]), checkImage(n, 2))
}

func checkImage(n *graph.Node, mostAxes int) error {
	if x := n.Inputs[0].Type; !x.Ranked || x.Rank() < 3 || x.Rank() > 2+mostAxes {
		return device.Refuse("the kernel takes 1 to %d spatial axes", mostAxes)
	}
	if !compound.AsLowered(n).ChannelsLast {
		return device.Refuse("the kernel takes channels last")
	}
	return nil
}

// filterShape describes the weights of a convolution.
type filterShape struct {
	groups, filters, depth int // the last two in each group
	rows, columns          int
	transposed             bool
}

func newFilterShape(shape []int, groups int, transposed bool) filterShape {
	if len(shape) == 5 { // as stackFrames leaves it
		shape = []int{shape[0], shape[1] * shape[2], shape[3], shape[4]}
	}
	f := filterShape{groups, shape[0] / groups, shape[1], ops.Product(shape[2 : len(shape)-1]), shape[len(shape)-1], transposed}
	if transposed {
		f.filters, f.depth = f.depth, f.filters
	}
	return f
}

// isNarrow reports whether a tile of a matrix product would be mostly empty.
func (f filterShape) isNarrow() bool {
	return f.depth == 0 || f.groups > 1 && min(f.depth, f.filters) < 8
}

// layoutOf returns the layout that the kernel for a filter reads.
func (s *session) layoutOf(f filterShape, dtype tensor.DType) filterLayout {
	taps := f.rows * f.columns
	group, filter, channel := f.filters*f.depth*taps, f.depth*taps, taps
	if f.transposed {
		filter, channel = taps, f.filters*taps
	}
	if f.isNarrow() {
		return filterLayout{shape: []int{taps, f.depth, f.groups, f.filters}, strides: []int{1, channel, group, filter}, run: f.groups * f.filters}
	}
	return filterLayout{
		shape: []int{f.groups, f.filters, f.rows, f.columns, f.depth}, strides: []int{group, filter, f.columns, 1, channel},
		run: wholeVectors(f.columns*f.depth, dtype), tf32: dtype == tensor.Float32 && s.useTF32(),
	}
}

// wholeVectors rounds a number of elements up to a multiple of 16 bytes.
func wholeVectors(n int, dtype tensor.DType) int {
	width := 16 / dtype.Size()
	return ceilDiv(n, width) * width
}

// convolution is one of known shapes, channels last: out = finish(x * w, operands...).
type convolution struct {
	batch                  int
	axes                   [2]spatial.WindowAxis
	groups, filters, depth int // the last two in each group
	transposed             bool
	// stack makes a convolution of matrices with one group into a batch of products, each with
	// an x and a w of its own. Their results follow one another.
	stack []nest.Axis

	x, w, out *device.Buffer
	packed    bool            // w is a constant from packFilter
	finish    *region.Program // nil for none
	operands  []*device.Buffer
}

// plainAxis is an axis on which each output reads the input in the same place.
func plainAxis(n int) spatial.WindowAxis {
	return spatial.WindowAxis{In: n, Out: n, Kernel: 1, Stride: 1, Dilation: 1}
}

// matrixConvolution sees the rows of a matrix as pixels.
func matrixConvolution(x *device.Buffer, rows, depth int) *convolution {
	return &convolution{batch: rows, axes: [2]spatial.WindowAxis{plainAxis(1), plainAxis(1)}, groups: 1, depth: depth, x: x}
}

func (s *session) compileConvolution(n *graph.Node, groups int, transposed bool, geometry func(x, w []int) spatial.Geometry) (*device.Kernel, error) {
	lowered, dtype := compound.AsLowered(n), n.Inputs[0].Type.DType
	finish, firstOperand := lowered.Epilogue, lowered.BaseInputs
	if n.Inputs[2] != nil {
		finish, firstOperand = device.FoldBias(dtype, 1, 1, finish), 2
	}
	kernel := &device.Kernel{Name: "conv"}
	var packed *device.Buffer
	if weights := n.Inputs[1].Const(); weights != nil && weights.Len() > 0 {
		var err error
		if packed, err = s.packFilter(weights, s.layoutOf(newFilterShape(weights.Shape(), groups, transposed), dtype)); err != nil {
			return nil, err
		}
		kernel.Name, kernel.Absorbed = "conv-packed", []int{1}
	}
	kernel.Bind = func(args *device.Args) (device.Launch, error) {
		weightShape, _ := args.Types[1].Shape.Ints()
		return s.bindConvolution(args, &convolution{
			groups: groups, transposed: transposed,
			x: args.In[0], w: cmp.Or(packed, args.In[1]), out: args.Out[0], packed: packed != nil, finish: finish, operands: args.In[firstOperand:],
		}, weightShape, geometry), nil
	}
	return kernel, nil
}

// bindConvolution gives c its sizes. Its weights are packed, or else as the operator takes them.
func (s *session) bindConvolution(args *device.Args, c *convolution, weightShape []int, geometry func(x, w []int) spatial.Geometry) device.Launch {
	x, f := c.x, newFilterShape(weightShape, c.groups, c.transposed)
	axes := append(spatial.Geometry{plainAxis(1)}, geometry(ops.Permute(x.Shape, ops.ToChannelsFirst(len(x.Shape))), weightShape)...)
	c.batch, c.axes, c.filters, c.depth = x.Shape[0], [2]spatial.WindowAxis(axes[len(axes)-2:]), f.filters, f.depth
	var launches []device.Launch
	if !c.packed {
		c.w, launches = arrangeFilter(args, c.w, s.layoutOf(f, x.DType))
	}
	if len(x.Shape) == 5 {
		launches = append(launches, c.stackFrames(args, axes[1]))
	}
	if x.Len() == 0 { // only padding is left
		c.depth = 0
	}
	if f.isNarrow() || c.depth == 0 {
		return inOrder(append(launches, s.directConvolution(streamOf(args), c))...)
	}
	if c.depth != wholeVectors(c.depth, x.DType) {
		launches = append(launches, c.unfold(args))
	}
	return inOrder(append(launches, s.implicitProduct(args, c, s.bestTiling(c.size())))...)
}

// stackFrames makes a batch of images of a volume, with the frames under the filter as channels.
func (c *convolution) stackFrames(args *device.Args, frames spatial.WindowAxis) device.Launch {
	x := c.x
	if c.batch *= frames.Out; frames == plainAxis(frames.In) || x.Len() == 0 {
		return inOrder()
	}
	frame := ops.Product(x.Shape[2:])
	c.x = gpu.Scratch(args, x.DType, c.batch, frame, frames.Kernel)
	return streamOf(args).call("stack_frames").In("x", x).Out("y", c.x).
		Divisor("taps", frames.Kernel).Divisor("frame", frame).Divisor("outputs", frames.Out).Int("inputs", frames.In).
		Int("stride", frames.Stride).Int("dilation", frames.Dilation).Int("pad", frames.PadBegin).Int("count", c.x.Len()).Over(c.x.Len())
}

func (c *convolution) size() productSize {
	_, pixels, taps := spatial.Geometry(c.axes[:]).Sizes()
	return productSize{c.x.DType, c.groups * stackSize(c.stack), c.batch * pixels, c.filters, taps * c.depth, c.packed}
}

// isPointwise reports whether each pixel of the output reads only the same pixel of the input.
func (c *convolution) isPointwise() bool {
	return !slices.ContainsFunc(c.axes[:], func(a spatial.WindowAxis) bool {
		return a.Kernel != 1 || a.Stride != 1 || a.PadBegin != 0 || a.In != a.Out
	})
}

// declare adds the arguments of filter_window.cuh.
func (c *convolution) declare(call *gpu.Call) *gpu.Call {
	for _, a := range c.axes {
		call.Counts(max(a.In, a.Out)*a.Stride + a.PadBegin + a.Extent())
	}
	h, w := c.axes[0], c.axes[1]
	return call.Define("TRANSPOSED", c.transposed).Int("channels", c.groups*c.depth).
		Ints("inputs", []int{h.In, w.In}).Divisors("outputs", []int{h.Out, w.Out}).Divisors("taps", []int{h.Kernel, w.Kernel}).
		Divisors("strides", []int{h.Stride, w.Stride}).Ints("dilations", []int{h.Dilation, w.Dilation}).Ints("pads", []int{h.PadBegin, w.PadBegin})
}

func (s *session) declareFinish(c *convolution, call *gpu.Call) {
	code := plainStore(c.out.DType)
	if c.finish != nil {
		code = newProgramCode(c.finish, s.resultUse())
	}
	code.declare(call, c.operands, []*device.Buffer{c.out})
}

// unfold turns the columns of the filter into channels, padded to whole vectors, and returns the
// launch that prepares the image for that. Three channels under seven columns become 24, not 56.
func (c *convolution) unfold(args *device.Args) device.Launch {
	rows, across := *c, c.axes[1]
	rows.axes[0] = plainAxis(c.axes[0].In)
	c.axes[1], c.depth = plainAxis(across.Out), wholeVectors(across.Kernel*c.depth, c.x.DType)
	abutting := across.Stride == across.Kernel && across.Dilation == 1 && across.PadBegin == 0 && across.In == across.Out*across.Kernel
	if abutting && !c.transposed && c.groups == 1 && c.depth == across.Kernel*rows.depth {
		return inOrder() // patches lie that way already
	}
	c.x = gpu.Scratch(args, c.x.DType, c.batch, c.axes[0].In, across.Out, c.groups, c.depth)
	width := 16 / c.x.DType.Size()
	return rows.declare(streamOf(args).call("unfold", "filter_window")).In("x", rows.x).Out("y", c.x).
		Divisor("depth", rows.depth).Divisor("groups", c.groups).Divisor("run_vectors", c.depth/width).
		Int("vectors", c.x.Len()/width).Over(c.x.Len() / width)
}

func (s *session) directConvolution(st stream, c *convolution) device.Launch {
	const maxUnrolled = 25
	depthwise, sharing := c.depth == 1 && c.filters == 1, c.filters
	if depthwise {
		sharing = c.groups
	}
	width := vectorWidth(16/c.x.DType.Size(), sharing)
	rows, columns := c.axes[0].Kernel, c.axes[1].Kernel
	if rows*columns > maxUnrolled {
		rows = 0
	}
	if columns > maxUnrolled {
		columns = 0
	}
	vectors := c.out.Len() / width
	call := c.declare(st.call("conv_direct", "filter_window")).In("x", c.x).In("w", c.w).
		Define("WIDTH", width).Define("DEPTHWISE", depthwise).Define("TAP_ROWS", rows).Define("TAP_COLUMNS", columns).
		Int("depth", c.depth).Divisor("group_filters", c.filters).Divisor("filter_vectors", c.groups*c.filters/width).Int("vectors", vectors)
	s.declareFinish(c, call)
	return call.Over(vectors)
}
