package cpu

import (
	"slices"
	"weak"

	"github.com/kiln/kiln/internal/cpu/gemm"
	"github.com/kiln/kiln/internal/cpu/nbits"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/ops/blockquant"
	"github.com/kiln/kiln/tensor"
)

func init() { registerLowered(checkNBits, compileNBits) }

var nbitsConstants = [...]int{blockquant.Weights, blockquant.Scales, blockquant.ZeroPoints, blockquant.Groups}

// nbitsKey identifies packed weights without keeping the originals alive.
type nbitsKey struct {
	op        blockquant.MatMul
	constants [len(nbitsConstants)]weak.Pointer[tensor.Tensor]
}

func checkNBits(_ *session, n *graph.Node, op *blockquant.MatMul) error {
	if ops.AsLowered(n).ChannelsLast {
		return device.Refuse("a matrix product has no channel axis")
	}
	for _, operand := range nbitsConstants {
		if v := n.Inputs[operand]; v != nil && (v.Const() == nil || v.Const().Len() == 0) {
			return device.Refuse("the tuned kernel packs its weights, but %q is empty or not constant", v.Name)
		}
	}
	types := n.InputTypes()
	types[blockquant.Activations] = graph.TensorOf(types[blockquant.Activations].DType, graph.KnownShape(op.K))
	if _, err := op.Infer(types); err != nil { // in a branch, that counts only if the node runs
		return device.Refuse("%v", err)
	}
	if _, ok := blockOrder(n, op); !ok {
		return device.Refuse("g_idx names a block that does not exist, or puts more than %d weights in one", op.Block)
	}
	return needFloat32(n.Inputs[blockquant.Activations])
}

// blockOrder returns the nbits.Source.Order that brings the members of each block of g_idx together.
func blockOrder(n *graph.Node, op *blockquant.MatMul) (order []int, ok bool) {
	if n.Inputs[blockquant.Groups] == nil {
		return nil, true
	}
	order = slices.Repeat([]int{-1}, op.Blocks()*op.Block)
	members, moved := make([]int, op.Blocks()), false
	for k, block := range ops.Ints(n.Inputs[blockquant.Groups].Const())[:op.K] {
		if block < 0 || block >= int64(len(members)) || members[block] == op.Block {
			return nil, false
		}
		place := int(block)*op.Block + members[block]
		order[place], moved = k, moved || place != k
		members[block]++
	}
	if !moved {
		return nil, true
	}
	return order, true
}

func (s *session) packNBits(n *graph.Node, op *blockquant.MatMul) *nbits.Weights {
	key := nbitsKey{op: *op}
	var constants [blockquant.Bias]*tensor.Tensor
	for i, operand := range nbitsConstants {
		if v := n.Inputs[operand]; v != nil {
			constants[operand], key.constants[i] = v.Const(), weak.Make(v.Const())
		}
	}
	if s.packedNBits == nil {
		s.packedNBits = map[nbitsKey]*nbits.Weights{}
	}
	if s.packedNBits[key] == nil { // the branches of an If share their weights
		order, _ := blockOrder(n, op)
		s.packedNBits[key] = nbits.Pack(s.level, nbits.Source{
			K: op.K, N: op.N, Bits: op.Bits, Block: op.Block, Order: order,
			Levels: ops.Must(constants[blockquant.Weights].Bytes()),
			Scales: ops.Must(tensor.Data[float32](constants[blockquant.Scales])),
			Zeros:  op.ZeroPointsOf(constants[blockquant.ZeroPoints]),
		}, s.threads)
		s.packedBytes += s.packedNBits[key].Size()
	}
	return s.packedNBits[key]
}

func compileNBits(s *session, n *graph.Node, op *blockquant.MatMul) (*device.Kernel, error) {
	epilogue, err := s.epilogueAdding(n, blockquant.Bias, 1)
	if err != nil {
		return nil, err
	}
	epilogue.steps = nil // the kernels sum in memory, so all of it runs on finished blocks
	weights, rounds, name := s.packNBits(n, op), op.RoundsActivations(n.InputTypes()), "nbits"
	if rounds {
		name = "nbits-int8"
	}
	absorbed := slices.DeleteFunc(slices.Clone(nbitsConstants[:]), func(operand int) bool { return n.Inputs[operand] == nil })
	return s.kernel(name, func(args *device.Args) (device.Launch, error) {
		a := args.In[blockquant.Activations]
		product := nbits.NewProduct(weights, a.Len()/op.K, rounds, s.threads)
		scratch, tail := floatScratch(args, product.Scratch()), epilogue.bind(args, op.N, false)
		return func(env *ops.Env) error {
			c, finisher := tail.start(new(gemm.Epilogue))
			product.Run(env.Context, c, device.Slice[float32](a), device.Slice[float32](scratch), finisher)
			return nil
		}, nil
	}, absorbed...), nil
}
