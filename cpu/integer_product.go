package cpu

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/integer"
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() { device.RegisterLowered(registry, checkIntegerProduct, compileIntegerProduct) }

func checkIntegerProduct(_ *session, n *graph.Node, op *quant.IntegerProduct) error {
	lowered := compound.AsLowered(n)
	switch {
	case !n.Inputs[quant.IntegerW].Type.Ranked:
		return device.Refuse("the tuned kernel takes weights of a known rank")
	case lowered.Epilogue != nil && lowered.Epilogue.Inputs[0] != tensor.Float32:
		return device.Refuse("only a float32 result takes an epilogue")
	case lowered.Epilogue != nil && op.Conv == nil && n.Inputs[quant.IntegerW].Type.Rank() != 2:
		return device.Refuse("only a product by one matrix takes an epilogue")
	case op.Conv != nil:
		return checkWindows(n)
	case lowered.ChannelsLast:
		return device.Refuse("a matrix product has no channel axis")
	}
	return nil
}

type integerProduct struct {
	*session
	op       *quant.IntegerProduct
	packed   *integer.Weights // nil if the weights are packed on each run
	output   integer.Output
	epilogue *epilogue // of a float32 result
}

func compileIntegerProduct(s *session, n *graph.Node, op *quant.IntegerProduct) (kernel *device.Kernel, err error) {
	p := &integerProduct{session: s, op: op}
	if n.Inputs[quant.IntegerYZero] != nil {
		p.output = integer.Bytes
	} else if n.Inputs[quant.IntegerScale] != nil {
		p.output = integer.Floats
		if p.epilogue, err = s.newEpilogue(n, 0); err != nil {
			return nil, err
		}
		if at := slices.IndexFunc(p.epilogue.steps, func(step epilogueStep) bool { return step.function != region.Add }); at >= 0 {
			p.epilogue.steps = p.epilogue.steps[:at] // the kernels only add
		}
	}
	name := "int8-gemm"
	if op.Conv != nil {
		name = "int8-conv"
	}
	w, zeros := n.Inputs[quant.IntegerW].Const(), n.Inputs[quant.IntegerWZero]
	if w == nil || zeros != nil && zeros.Const() == nil || op.Conv == nil && w.Rank() > 2 {
		return &device.Kernel{Name: fmt.Sprintf("%s/%s", name, integer.Best(s.level)), Bind: p.bind}, nil
	}
	filter := p.filter(w.Shape(), w.DType())
	filter.Winograd = op.Conv != nil && n.Attrs[winogradAttr] != nil
	p.packed = weights.Once(&s.store, filter, []*tensor.Tensor{w, zeros.Const()}, func() (*integer.Weights, int) {
		packed := integer.Best(s.level).PackConstant(filter, bytesOf(w), bytesOf(zeros.Const()), s.threads)
		return packed, packed.Held()
	})
	if filter.IsDepthwise() {
		name = "int8-depthwise"
	} else if p.packed.IsWinograd() {
		name = "int8-winograd"
	}
	return &device.Kernel{Name: fmt.Sprintf("%s-packed/%s", name, p.packed.Kernels()), Bind: p.bind, Absorbed: []int{quant.IntegerW}}, nil
}

// suitsIntegerWinograd is suitsWinograd for an integer convolution.
func (s *session) suitsIntegerWinograd(n *graph.Node, op *quant.IntegerProduct) bool {
	w, zeros := n.Inputs[quant.IntegerW].Const(), n.Inputs[quant.IntegerWZero]
	if op.Conv == nil || w == nil || zeros != nil && zeros.Const() == nil || checkWindows(n) != nil || isTinyImage(n) {
		return false
	}
	f := (&integerProduct{op: op}).filter(w.Shape(), w.DType())
	f.Winograd = slices.Equal(w.Shape()[2:], []int{3, 3}) && slices.Max(slices.Concat(op.Conv.Strides, op.Conv.Dilations, []int{1})) == 1
	return integer.Best(s.level).SuitsWinograd(f)
}

func bytesOf(t *tensor.Tensor) []byte {
	if t == nil {
		return nil
	}
	return ops.Must(t.Bytes())
}

// filter describes weights of a shape, or one of the matrices in them.
func (p *integerProduct) filter(shape []int, dtype tensor.DType) integer.Filter {
	signed := dtype == tensor.Int8
	if c := p.op.Conv; c != nil {
		return integer.Filter{Groups: c.Group, Out: shape[0] / c.Group, In: shape[1], Taps: ops.Product(shape[2:]), Signed: signed}
	}
	b := (&product{}).stack(shape)
	return integer.Filter{Groups: 1, Out: b.N, In: b.K, Taps: 1, ByRows: true, Signed: signed}
}

// windows returns the rows of one product, and the operands of each product in the batch.
func (p *integerProduct) windows(args *device.Args) (conv.Shape, []gemm.Pair) {
	w := shapeOf(args, quant.IntegerW)
	if p.op.Conv != nil {
		x := channelsFirst(args)
		return windowShape(x[0], p.op.Conv.Geometry(x, w)), []gemm.Pair{{}}
	}
	rows, pairs := pair(shapeOf(args, quant.IntegerX), w)
	return conv.Shape{Batch: rows, H: conv.Flat, W: conv.Flat}, pairs
}

func (p *integerProduct) bind(args *device.Args) (device.Launch, error) {
	in, packed := args.In, p.packed
	var room *device.Buffer
	if packed == nil {
		packed = integer.Best(p.level).NewWeights(p.filter(in[quant.IntegerW].Shape, in[quant.IntegerW].DType))
		room = args.Scratch(packed.Size())
	}
	shape, pairs := p.windows(args)
	plan, cols := packed.Plan(shape, p.threads), packed.Groups*packed.Out
	scratch := args.Scratch(plan.Scratch())
	var tail *boundEpilogue
	if p.epilogue != nil {
		tail = p.epilogue.bind(args, cols, true)
	}
	return func(env *ops.Env) error {
		o := p.operands(in, tail)
		o.Stop = env.Context
		x, y := device.Slice[byte](in[quant.IntegerX]), device.Slice[byte](args.Out[0])
		if o.Scratch = device.Slice[byte](scratch); tail != nil {
			y = device.Slice[byte](tail.product)
		}
		for i, pair := range pairs {
			if room != nil && (i == 0 || pair.B != pairs[i-1].B) {
				w := device.Slice[byte](in[quant.IntegerW])[pair.B*packed.In*cols:]
				packed.Pack(device.Slice[byte](room), w, device.Slice[byte](in[quant.IntegerWZero]), p.threads)
			}
			o.X, o.Y = x[pair.A*shape.Batch*packed.In:], y[i*(len(y)/len(pairs)):]
			if plan.Run(o); pool.Stopped(o.Stop) {
				break
			}
		}
		return nil
	}, nil
}

// operands reads what all the products of a batch share.
func (p *integerProduct) operands(in []*device.Buffer, tail *boundEpilogue) integer.Operands {
	o := integer.Operands{
		XZero: zeroPoint(in[quant.IntegerXZero], 0), XSigned: isSigned(in[quant.IntegerX]), Bias: device.Slice[int32](in[quant.IntegerBias]),
		Output: p.output, XScale: 1, Scales: device.Slice[float32](in[quant.IntegerScale]),
	}
	if scale := in[quant.IntegerXScale]; scale != nil {
		o.XScale = device.Slice[float32](scale)[0]
	}
	if zero := in[quant.IntegerYZero]; zero != nil {
		o.Narrowing = narrowing(zeroPoint(zero, 0), zero.DType, p.op.Clamp)
	}
	if tail != nil {
		o.FloatBias, o.Residual, o.Finisher = device.Slice[float32](tail.bias), device.Slice[float32](tail.residual), tail.rest
	}
	return o
}
