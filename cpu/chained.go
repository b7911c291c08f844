package cpu

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileChained) }

func (s *session) chainPass() rewrite.Pass {
	return rewrite.Pass{
		Name: "chain-depthwise", Summary: "Take bands of a large image through a pointwise convolution and the depthwise one after it",
		Run: func(e *rewrite.Editor) error {
			for n := range e.Nodes() {
				if _, f := constantConv(n); f.In == 1 && f.Out == 1 && n.Inputs[0].Producer != nil {
					s.chain(e, n.Inputs[0].Producer, n)
				}
			}
			return nil
		},
	}
}

// constantConv describes n if it is a convolution with constant weights that the tuned kernels take.
func constantConv(n *graph.Node) (*spatial.Conv, conv.Filter) {
	op, isConv := compound.AsLowered(n).Base.(*spatial.Conv)
	if !isConv || !rewrite.Understood(n) || n.Inputs[1].Const() == nil || checkImage(n) != nil || checkAxes(n, 2) != nil {
		return nil, conv.Filter{}
	}
	return op, filterOf(n.Inputs[1].Const().Shape(), op.Group, &op.Window)
}

func (s *session) chain(e *rewrite.Editor, first, second *graph.Node) {
	const rule = "pointwise-into-depthwise"
	op, f := constantConv(first)
	if f.Groups != 1 || f.H*f.W != 1 || f.In < 2 || f.Out < 2 {
		return
	}
	between := second.Inputs[0]
	values, known := between.Type.Shape.Size().Int()
	switch {
	case known && !conv.WorthBanding(values, s.threads):
	case rewrite.SoleReader(between) != second || len(between.Uses()) > 1:
		e.Refuse(rule, second, "%q is also read elsewhere", between.Name)
	case slices.Max(append([]int{1}, op.Strides...)) > 1 || slices.ContainsFunc(op.Pads, func(pad int) bool { return pad != 0 }):
		e.Refuse(rule, second, "the pointwise convolution has strides or padding")
	case slices.ContainsFunc(first.Inputs[addendOperand:], variesByPixel):
		e.Refuse(rule, second, "the pointwise convolution's epilogue may vary by pixel")
	default:
		p := e.Patch(rule, second, first)
		attrs := maps.Clone(second.Attrs)
		if program := compound.AsLowered(first).Epilogue; program != nil {
			attrs["first_epilogue"] = program.String()
		}
		p.ReplaceAll(second, p.Add(&graph.Node{
			Name: second.Name, Domain: ops.KilnDomain, OpType: "ChainedConv", Opset: second.Opset, Attrs: attrs,
			Op:     &compound.ChainedConv{First: first.Op.(*compound.Lowered), Second: second.Op.(*compound.Lowered), FirstInputs: len(first.Inputs)},
			Inputs: slices.Concat(first.Inputs, second.Inputs[1:]),
		}, 1)).Apply()
	}
}

func variesByPixel(v *graph.Value) bool {
	return v != nil && (!v.Type.Ranked || !v.Type.Shape[:max(v.Type.Rank()-1, 0)].Size().Is(1))
}

// layer is one half of a compound.ChainedConv.
type layer struct {
	*spatial.Conv
	layout conv.Layout
	packed []float32
	tail   *epilogue
}

func (s *session) newLayer(op *compound.Lowered, inputs []*graph.Value) (l layer, err error) {
	l.Conv = op.Base.(*spatial.Conv)
	weights := inputs[1].Const()
	l.layout, l.packed = s.packFilter(filterOf(weights.Shape(), l.Group, &l.Window), ops.Must(tensor.Data[float32](weights)), false)
	l.tail, err = s.newEpilogue(&graph.Node{Op: op, Inputs: inputs}, 1)
	return l, err
}

func compileChained(s *session, n *graph.Node, op *compound.ChainedConv) (*device.Kernel, error) {
	pointwise, err := s.newLayer(op.First, n.Inputs[:op.FirstInputs])
	if err != nil {
		return nil, err
	}
	choice := s.choice
	depthwise, err := s.newLayer(op.Second, append([]*graph.Value{nil}, n.Inputs[op.FirstInputs:]...))
	if err != nil {
		return nil, err
	}
	s.choice = choice
	return s.kernel("conv-pointwise-depthwise", func(args *device.Args) (device.Launch, error) {
		x, channels := channelsFirst(args), pointwise.layout.Out
		wide := slices.Concat(x[:1], []int{channels}, x[2:])
		shape := windowShape(x[0], depthwise.Geometry(wide, shapeOf(args, op.FirstInputs)))
		stored, banded := ops.Permute(wide, ops.ToChannelsLast(len(wide))), (*conv.Banded)(nil)
		if conv.WorthBanding(ops.Product(wide), s.threads) {
			banded = conv.NewBanded(pointwise.layout, shape, s.threads)
			stored = append(slices.Repeat([]int{1}, len(wide)-2), banded.Pixels(), channels)
		}
		between, in, out := floatTensor(args, stored...), args.In, args.Out
		defer func() { args.In, args.Out = in, out }()

		// Each layer sees its own operands, and asks the node for scratch memory.
		args.In, args.Out = in[:op.FirstInputs], []*device.Buffer{between}
		firstTail := pointwise.tail.bind(args, channels, false)
		args.In, args.Out = append([]*device.Buffer{between}, in[op.FirstInputs:]...), out
		secondTail := depthwise.tail.bind(args, channels, true)
		operands := func(env *ops.Env, l *layer, x *device.Buffer, tail *boundEpilogue) conv.Operands {
			o := conv.Operands{X: device.Slice[float32](x), Filter: l.packed, Stop: env.Context}
			o.Y, o.Finisher = tail.start(&o.Epilogue)
			return o
		}
		var (
			run     func(first, second conv.Operands)
			scratch *device.Buffer
		)
		if banded != nil {
			run, scratch = banded.Run, floatScratch(args, banded.Scratch())
		} else {
			pixels := conv.Shape{Batch: x[0] * shape.H.In * shape.W.In, H: conv.Flat, W: conv.Flat}
			a, b := pointwise.layout.Plan(pixels, s.threads), depthwise.layout.Plan(shape, s.threads)
			scratch = floatScratch(args, a.Scratch())
			run = func(first, second conv.Operands) {
				a.Run(first)
				b.Run(second)
			}
		}
		return func(env *ops.Env) error {
			first := operands(env, &pointwise, in[0], firstTail)
			first.Scratch = device.Slice[float32](scratch)
			run(first, operands(env, &depthwise, between, secondTail))
			return nil
		}, nil
	}, 1, op.FirstInputs), nil
}
