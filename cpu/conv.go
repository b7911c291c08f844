package cpu

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.RegisterLowered(registry, checkConv, compileConv)
	device.RegisterLowered(registry, checkConvTranspose, compileConvTranspose)
}

// checkImage refuses what no float32 kernel with sliding windows takes.
func checkImage(n *graph.Node) error {
	return cmp.Or(checkAxes(n, 3), needChannelsLast(n), checkLowered(n))
}

// checkWindows is checkImage for the kernels on bytes.
func checkWindows(n *graph.Node) error { return cmp.Or(checkAxes(n, 2), needChannelsLast(n)) }

func checkAxes(n *graph.Node, most int) error {
	if x := n.Inputs[0].Type; !x.Ranked || x.Rank() < 3 || x.Rank()-2 > most {
		return device.Refuse("the tuned kernel takes 1 to %d spatial axes", most)
	}
	return nil
}

func needChannelsLast(n *graph.Node) error {
	if !compound.AsLowered(n).ChannelsLast {
		return device.Refuse("the tuned kernel takes channels last")
	}
	return nil
}

// isPlanar reports whether a node is as a file has it: with its channels first, and no epilogue.
func isPlanar(n *graph.Node) bool {
	lowered := compound.AsLowered(n)
	return !lowered.ChannelsLast && lowered.Epilogue == nil
}

func checkConv(_ *session, n *graph.Node, _ *spatial.Conv) error {
	if isPlanar(n) {
		return cmp.Or(checkAxes(n, 3), checkLowered(n), needConstants(n, 1))
	}
	return checkImage(n)
}

// channelsFirst returns the shape of the image as the operator sees it.
func channelsFirst(args *device.Args) []int {
	shape := args.In[0].Shape
	return ops.Permute(shape, ops.ToChannelsFirst(len(shape)))
}

// windowShape returns a geometry of up to three axes as three.
func windowShape(batch int, g spatial.Geometry) conv.Shape {
	axes := []conv.Axis{conv.Flat, conv.Flat}
	for _, a := range g {
		axes = append(axes, conv.Axis{In: a.In, Out: a.Out, Kernel: a.Kernel, Stride: a.Stride, Dilation: a.Dilation, Pad: a.PadBegin})
	}
	return conv.Shape{Batch: batch, D: axes[len(axes)-3], H: axes[len(axes)-2], W: axes[len(axes)-1]}
}

// filterOf describes weights of shape [groups*Out, In, ...].
func filterOf(shape []int, groups int, w *spatial.Window) conv.Filter {
	s := windowShape(1, w.Slide(shape[2:], shape[2:])) // any image gives the strides and dilations
	return conv.Filter{
		Groups: groups, Out: shape[0] / groups, In: shape[1], D: s.D.Kernel, H: s.H.Kernel, W: s.W.Kernel,
		Steady: s.W.Stride <= 2 && s.W.Dilation == 1,
	}
}

// launchWindows returns the launch of a convolution or a pool. filter may be nil.
func launchWindows(args *device.Args, kernel conv.Kernel, tail *boundEpilogue, filter func() []float32) device.Launch {
	x, scratch := args.In[0], floatScratch(args, kernel.Scratch())
	return func(env *ops.Env) error {
		o := conv.Operands{X: device.Slice[float32](x), Scratch: device.Slice[float32](scratch), Stop: env.Context}
		if filter != nil {
			o.Filter = filter()
		}
		o.Y, o.Finisher = tail.start(&o.Epilogue)
		kernel.Run(o)
		return nil
	}
}

func compileConv(s *session, n *graph.Node, op *spatial.Conv) (*device.Kernel, error) {
	if isPlanar(n) {
		return compilePlanarConv(s, n, op), nil
	}
	tail, err := s.newEpilogue(n, 1)
	if err != nil {
		return nil, err
	}
	launch := func(args *device.Args, layout conv.Layout, filter func() []float32) device.Launch {
		x, w := channelsFirst(args), shapeOf(args, 1)
		kernel := layout.Plan(windowShape(x[0], op.Geometry(x, w)), s.threads)
		return launchWindows(args, kernel, tail.bind(args, w[0], true), filter)
	}
	weights := n.Inputs[1].Const()
	if weights == nil {
		return s.kernel("conv", func(args *device.Args) (device.Launch, error) {
			layout := conv.NewLayout(s.level, filterOf(shapeOf(args, 1), op.Group, &op.Window), false)
			return launch(args, layout, s.packEachRun(args, layout)), nil
		}), nil
	}
	layout, packed := s.packFilter(filterOf(weights.Shape(), op.Group, &op.Window), ops.Must(tensor.Data[float32](weights)), n.Attrs[winogradAttr] != nil)
	return s.kernel("conv-"+layout.String(), func(args *device.Args) (device.Launch, error) {
		return launch(args, layout, func() []float32 { return packed }), nil
	}, 1), nil
}

// packEachRun returns the function that packs weights which are not constant.
func (s *session) packEachRun(args *device.Args, layout conv.Layout) func() []float32 {
	packer, packed := &conv.Packer{Layout: layout}, floatScratch(args, layout.Size())
	return func() []float32 {
		packer.Pack(device.Slice[float32](packed), device.Slice[float32](args.In[1]), s.threads)
		return device.Slice[float32](packed)
	}
}

// packFilter packs constant weights for the algorithm that suits them.
func (s *session) packFilter(f conv.Filter, weights []float32, winograd bool) (conv.Layout, []float32) {
	layout := conv.NewLayout(s.level, f, winograd)
	packed := gemm.Aligned(layout.Size())
	(&conv.Packer{Layout: layout}).Pack(packed, weights, s.threads)
	s.flush(packed)
	layout, packed, s.choice = layout.Compact(packed, weights, s.forms())
	s.store.Count(4 * len(packed))
	return layout, packed
}

// winogradAttr marks the convolutions that the pass has chosen.
const winogradAttr = "winograd"

// winogradPass is a pass, although it changes no operator, so that users can see it and skip it.
func (s *session) winogradPass() rewrite.Pass {
	return rewrite.Pass{
		Name: "winograd", Summary: "Run wide 3x3 convolutions with fewer multiplications",
		Run: func(e *rewrite.Editor) error {
			for n := range e.Nodes() {
				if n.Attrs[winogradAttr] == nil && s.suitsWinograd(n) {
					marked := &graph.Node{
						Name: n.Name, Domain: n.Domain, OpType: n.OpType, Opset: n.Opset,
						Attrs: graph.Attrs{winogradAttr: int64(1)}, Op: n.Op, Inputs: n.Inputs,
					}
					maps.Copy(marked.Attrs, n.Attrs)
					p := e.Patch("3x3 convolution", n)
					p.ReplaceAll(n, p.Add(marked, 1)).Apply()
				}
			}
			return nil
		},
	}
}

func (s *session) suitsWinograd(n *graph.Node) bool {
	if op, ok := compound.AsLowered(n).Base.(*quant.IntegerProduct); ok {
		return s.suitsIntegerWinograd(n, op)
	}
	op, isConv := compound.AsLowered(n).Base.(*spatial.Conv)
	if !isConv || n.Inputs[1].Const() == nil || checkImage(n) != nil || isTinyImage(n) {
		return false
	}
	if s.forms().Rounded() == gemm.Tiles { // its transforms would magnify bfloat16's error
		return false
	}
	steps := slices.Concat(op.Strides, []int{1})
	return conv.NewLayout(s.level, filterOf(n.Inputs[1].Const().Shape(), op.Group, &op.Window), slices.Max(steps) == 1).IsWinograd() &&
		fillsTiles(n, op.Dilations) &&
		conv.Transformable(s.level, ops.Must(tensor.Data[float32](n.Inputs[1].Const())))
}

// fillsTiles reports whether the windows that share pixels, a dilation apart, are enough for Winograd's tiles.
func fillsTiles(n *graph.Node, dilations []int) bool {
	const leastWindows, likelySize = 6, 24
	for axis, dilation := range dilations {
		size, known := n.Outputs[0].Type.Shape[1+axis].Int()
		if !known {
			size = likelySize
		}
		if dilation > 1 && size < leastWindows*dilation {
			return false
		}
	}
	return true
}

// isTinyImage reports whether the time goes to fetching weights, of which Winograd has more.
func isTinyImage(n *graph.Node) bool {
	const leastPixels = 40
	y := n.Outputs[0].Type.Shape
	if len(y) < 4 {
		return false
	}
	pixels, known := y[:len(y)-1].Size().Int()
	return known && pixels < leastPixels
}

func checkConvTranspose(_ *session, n *graph.Node, op *spatial.ConvTranspose) error {
	const mostPhases = 1 << 12
	if err := checkImage(n); err != nil {
		return err
	}
	if ops.Product(op.Strides) > mostPhases {
		return device.Refuse("the tuned kernel takes strides whose product is %d at most", mostPhases)
	}
	return nil
}

func compileConvTranspose(s *session, n *graph.Node, op *spatial.ConvTranspose) (*device.Kernel, error) {
	tail, err := s.newEpilogue(n, 1)
	if err != nil {
		return nil, err
	}
	layOut := func(w []int) *conv.Transposed {
		f := filterOf(w, op.Group, &op.Window)
		f.In, f.Out = f.Out, f.In
		return conv.NewTransposed(s.level, f, windowShape(1, op.Slide(w[2:], w[2:])))
	}
	launch := func(args *device.Args, layout *conv.Transposed, filter func() []float32) device.Launch {
		x := channelsFirst(args)
		kernel := layout.Plan(windowShape(x[0], op.Geometry(x, shapeOf(args, 1))), s.threads)
		return launchWindows(args, kernel, tail.bind(args, layout.Groups*layout.Out, false), filter)
	}
	weights := n.Inputs[1].Const()
	if weights == nil {
		return s.kernel("conv-transposed", func(args *device.Args) (device.Launch, error) {
			layout, floats := layOut(shapeOf(args, 1)), device.Slice[float32]
			packed, spare := floatScratch(args, layout.Size()), floatScratch(args, args.In[1].Len())
			return launch(args, layout, func() []float32 {
				layout.Pack(floats(packed), floats(args.In[1]), floats(spare), s.threads)
				return floats(packed)
			}), nil
		}), nil
	}
	layout := layOut(weights.Shape())
	packed := gemm.Aligned(layout.Size())
	layout.Pack(packed, ops.Must(tensor.Data[float32](weights)), make([]float32, weights.Len()), s.threads)
	s.flush(packed)
	packed, s.choice = layout.Compact(packed, ops.Must(tensor.Data[float32](weights)), s.forms())
	s.store.Count(4 * len(packed))
	return s.kernel("conv-transposed", func(args *device.Args) (device.Launch, error) {
		return launch(args, layout, func() []float32 { return packed }), nil
	}, 1), nil
}
