package kernels

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, checkQuantize, compileQuantize)
	device.Register(registry, checkDequantize, compileDequantize)
	device.Register(registry, nil, compileDynamicQuantize)
}

func checkQuantize(_ *session, n *graph.Node, _ *quant.Quantize) error {
	return cmp.Or(needFloats(n.Inputs[:2]...), needArithmetic(n.Outputs[0]))
}

func isNibble(dtype tensor.DType) bool { return dtype.IsInteger() && dtype.Bits() == 4 }

func checkDequantize(_ *session, n *graph.Node, _ *quant.Dequantize) error {
	if isNibble(n.Inputs[0].Type.DType) {
		return needFloats(n.Inputs[1])
	}
	return cmp.Or(needFloats(n.Inputs[1]), needArithmetic(n.Inputs[0]))
}

// scaling is a launch of quantize.cu or dequantize.cu. The scales, or the zero points, may be nil.
type scaling struct {
	x, scales, zeros, y *device.Buffer
	axis, block         int
	precision           tensor.DType
}

// launch declares what quantize.cuh needs, for levels of a type.
func (p scaling) launch(c *gpu.Call, levels tensor.DType) device.Launch {
	size, inner, blocked := 1, p.x.Len(), false
	if parameters := cmp.Or(p.scales, p.zeros); parameters != nil && parameters.Len() > 1 {
		_, size, inner = ops.Around(p.x.Shape, ops.Must(ops.Axis(p.axis, len(p.x.Shape))))
		blocked = p.block > 0
	}
	limit := 16 / max(p.x.DType.Size(), p.y.DType.Size())
	width, step := vectorWidth(limit, inner), blocked
	if inner == 1 { // the neighbours lie along the axis
		width, step = vectorWidth(limit, size, p.block), !blocked
	}
	vectors := p.x.Len() / width
	return c.In("x", p.x).In("scales", p.scales).In("zeros", p.zeros).Out("y", p.y).
		Define("PRECISION", gpu.TypeName(p.precision)).Define("NIBBLES", isNibble(levels)).Define("SIGNED", !levels.IsUnsigned()).
		Define("BLOCKED", blocked).Define("STEP", step).Define("WIDTH", width).
		Divisor("inner", inner).Divisor("axis", size).Divisor("block", p.block).Int("blocks", (size-1)/max(p.block, 1)+1).Int("vectors", vectors).Over(vectors)
}

func compileQuantize(_ *session, _ *graph.Node, op *quant.Quantize) (*device.Kernel, error) {
	return plainKernel("quantize", nil, func(st stream, args *device.Args) device.Launch {
		in, y := args.In, args.Out[0]
		low, levels := 0, 1<<y.DType.Bits()
		if !y.DType.IsUnsigned() {
			low = -levels / 2
		}
		c := st.call("quantize", "quantize", "round").Int32("low", low).Int32("high", low+levels-1)
		return scaling{in[0], in[1], in[2], y, op.Axis, op.Block, cmp.Or(op.Precision, in[1].DType)}.launch(c, y.DType)
	})
}

func compileDequantize(_ *session, _ *graph.Node, op *quant.Dequantize) (*device.Kernel, error) {
	return plainKernel("dequantize", nil, func(st stream, args *device.Args) device.Launch {
		in := args.In
		return st.dequantize(scaling{x: in[0], scales: in[1], zeros: in[2], y: args.Out[0], axis: op.Axis, block: op.Block})
	})
}

// dequantize computes in float32 where that rounds only once.
func (st stream) dequantize(p scaling) device.Launch {
	p.precision = tensor.Float32
	if slices.ContainsFunc([]*device.Buffer{p.x, p.scales, p.y}, func(b *device.Buffer) bool {
		return b != nil && (b.DType == tensor.Int32 || b.DType == tensor.Float64)
	}) {
		p.precision = tensor.Float64
	}
	return p.launch(st.call("dequantize", "quantize"), p.x.DType)
}

func compileDynamicQuantize(s *session, _ *graph.Node, _ quant.DynamicQuantize) (*device.Kernel, error) {
	const threads = 256
	return plainKernel("dynamic-quantize", nil, func(st stream, args *device.Args) device.Launch {
		x := args.In[0]
		width := vectorWidth(4, x.Len())
		blocks := min(max(ceilDiv(x.Len()/width, threads), 1), 4*s.card.Multiprocessors)
		ranges := gpu.Scratch(args, tensor.Float32, blocks, 2)
		launch := func(y, scale, zero *device.Buffer) device.Launch {
			return st.call("quantize_dynamic", "team", "round").In("x", x).Out("ranges", ranges).Out("y", y).Out("scale", scale).Out("zero", zero).
				Define("ACROSS", 1).Define("LANES", threads).Define("WIDTH", width).Int("vectors", x.Len()/width).
				Launch(gpu.Geometry{Grid: [3]int{blocks}, Threads: threads})
		}
		return inOrder(launch(nil, nil, nil), launch(args.Out[0], args.Out[1], args.Out[2]))
	})
}
