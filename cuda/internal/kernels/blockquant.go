package kernels

import (
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.RegisterLowered(registry, checkBlockProduct, compileBlockProduct)
	device.Register(registry, checkBlockGather, compileBlockGather)
}

func checkBlockProduct(_ *session, n *graph.Node, _ *blockquant.MatMul) error {
	weights := n.Inputs[blockquant.Weights].Type
	if size, _ := weights.Shape.Size().Int(); !weights.Ranked || size == 0 {
		return device.Refuse("the weights may be empty")
	}
	if n.Inputs[blockquant.Groups] != nil {
		return device.Refuse("the kernel takes no g_idx")
	}
	if err := needArithmetic(n.Inputs[blockquant.ZeroPoints]); err != nil {
		return err
	}
	return needSingleOrHalf(n.Inputs[blockquant.Activations])
}

// blockProduct is a MatMulNBits of known shapes. Its product lacks only the weights.
type blockProduct struct {
	product
	op       *blockquant.MatMul
	args     *device.Args
	constant bool // the weights can be read while the kernel before still runs
}

func compileBlockProduct(s *session, n *graph.Node, op *blockquant.MatMul) (*device.Kernel, error) {
	// More rows are worth widening the weights for, unless that takes too much memory.
	const fewRows, mostWidened = 16, 512 << 20
	lowered, dtype := compound.AsLowered(n), n.Inputs[blockquant.Activations].Type.DType
	finish, firstOperand := lowered.Epilogue, lowered.BaseInputs
	if n.Inputs[blockquant.Bias] != nil {
		finish, firstOperand = device.FoldBias(dtype, 1, 1, finish), blockquant.Bias
	}
	constant := !slices.ContainsFunc(n.Inputs[blockquant.Weights:blockquant.Groups], func(v *graph.Value) bool { return v != nil && v.Const() == nil })
	return plainKernel("block-matmul", nil, func(st stream, args *device.Args) device.Launch {
		x, round := args.In[blockquant.Activations], inOrder()
		rows := x.Len() / op.K
		if op.RoundsActivations(args.Types) {
			x = gpu.Scratch(args, dtype, rows, op.K)
			round = st.roundBlocks(op, x, args.In[blockquant.Activations])
		}
		p := blockProduct{op: op, args: args, constant: constant, product: product{
			MatMulGeometry: linalg.MatMulGeometry{M: rows, N: op.N, K: op.K},
			out:            args.Out[0], alpha: 1, finish: finish, scaled: finish, operands: args.In[firstOperand:],
		}}
		if p.a.arrives(x, rows, op.K); rows <= fewRows || op.N*op.K > mostWidened/dtype.Size() {
			return inOrder(round, s.fromStoredWeights(&p))
		}
		return inOrder(round, s.fromWidenedWeights(&p))
	})
}

func (st stream) roundBlocks(op *blockquant.MatMul, y, x *device.Buffer) device.Launch {
	rows := y.Shape[0]
	c := st.call("block_round", "team").In("x", x).Out("y", y).Int("rows", rows).Int("depth", op.K).Int("block", op.Block).Divisor("blocks", op.Blocks())
	return newTeams(1, min(op.Block, warpLanes)).launch(c, rows*op.Blocks(), 1)
}

// chunk returns how many levels one load brings.
func (p *blockProduct) chunk() int { return min(p.op.Block, 128/p.op.Bits) }

// call declares what block_weights.cuh needs.
func (p *blockProduct) call(name string, headers ...string) *gpu.Call {
	in := p.args.In
	zeros := in[blockquant.ZeroPoints]
	return streamOf(p.args).call(name, append(headers, "levels", "block_weights")...).
		InBits("levels", in[blockquant.Weights], 4).In("scales", in[blockquant.Scales]).In("zeros", zeros).
		Define("PACKED_ZEROS", zeros != nil && zeros.DType == tensor.Uint8).Define("BITS", p.op.Bits).Define("BLOCK", p.op.Block).Define("CHUNK", p.chunk()).
		Int("blocks", p.op.Blocks()).Int("depth", p.K)
}

func (s *session) fromStoredWeights(p *blockProduct) device.Launch {
	const mostRows = 4
	rows, chunks := min(powerOfTwoFrom(p.M), mostRows), ceilDiv(p.K, p.chunk())
	// Sixteen columns share more activations, and eight spread a narrow matrix over more of the card.
	// Two lanes read a whole sector of a column.
	across := 16
	if p.N < across*s.card.Multiprocessors {
		across = 8
	}
	lanes := min(chunks, max(2*s.busyThreads()/p.N, 2))
	c := p.call("block_product", "team").WaitsItself().In("x", p.a.Buffer).Int("rows", p.M).Int("columns", p.N).
		Define("ROWS", rows).Define("WIDTH", vectorWidth(16/p.a.DType.Size(), p.K)).Define("RAGGED", p.K%p.chunk() != 0).Define("CONSTANT_WEIGHTS", p.constant)
	s.declareFinish(&convolution{out: p.out, finish: p.finish, operands: p.operands}, c)
	return newTeams(across, lanes).launch(c, p.N, ceilDiv(p.M, rows))
}

func (s *session) fromWidenedWeights(p *blockProduct) device.Launch {
	dtype := p.a.DType
	run, width := wholeVectors(p.K, dtype), 16/dtype.Size()
	widened := gpu.Scratch(p.args, dtype, p.N, run)
	widen := p.call("block_widen").Out("y", widened).Define("WIDTH", width).Divisor("row_vectors", run/width).Int("vectors", widened.Len()/width)
	p.b = factor{Buffer: widened, padded: true}
	return inOrder(widen.Over(widened.Len()/width), s.bindProduct(p.args, p.product))
}

func checkBlockGather(_ *session, n *graph.Node, _ *blockquant.Gather) error {
	if dtype := n.Inputs[0].Type.DType; !dtype.IsInteger() {
		return device.Refuse("the kernel takes a table of integers, not %s", dtype)
	}
	return needSingleOrHalf(n.Inputs[2])
}

func compileBlockGather(_ *session, _ *graph.Node, op *blockquant.Gather) (*device.Kernel, error) {
	return plainKernel("block-gather", nil, func(st stream, args *device.Args) device.Launch {
		table, y := args.In[0], args.Out[0]
		shape, per := slices.Clone(table.Shape), op.PerElement(table.DType)
		shape[len(shape)-1] *= per
		_, size, run := ops.Around(shape, ops.Must(ops.Axis(op.Axis, len(shape))))
		_, along, inner := ops.Around(shape, ops.Must(ops.Axis(op.BlockAxis, len(shape))))
		blocks := ceilDiv(along, op.Block)
		return st.call("block_gather", "levels").InBits("table", table, 1).In("indices", args.In[1]).In("scales", args.In[2]).InBits("zeros", args.In[3], 1).Out("y", y).
			Define("BITS", op.Bits).Define("PACKED", table.DType == tensor.Uint8).Define("SIGNED", !table.DType.IsUnsigned()).
			Divisor("run", run).Divisor("index_count", args.In[1].Len()).Int("size", size).Divisor("block_inner", inner).Divisor("block_axis", along).Divisor("block", op.Block).
			Int("blocks", blocks).Int("zero_blocks", ceilDiv(blocks, per)*per).Counts(table.Len()*per).Int("count", y.Len()).Over(y.Len())
	})
}
