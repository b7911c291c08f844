package cpu

import (
	"slices"
	"weak"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/tensor"
)

func init() { device.RegisterLowered(registry, checkNBits, compileNBits) }

var nbitsConstants = [...]int{blockquant.Weights, blockquant.Scales, blockquant.ZeroPoints, blockquant.Groups}

// nbitsKey identifies packed weights without keeping the originals alive.
type nbitsKey struct {
	op        any // whatever else decides the layout, as a comparable value
	constants [len(nbitsConstants)]weak.Pointer[tensor.Tensor]
}

// checkPackable refuses a product by narrow weights of depth k, unless these operands can be packed.
func checkPackable(n *graph.Node, op graph.Op, k int, constants ...int) error {
	if compound.AsLowered(n).ChannelsLast {
		return device.Refuse("a matrix product has no channel axis")
	}
	if err := needConstants(n, constants...); err != nil {
		return err
	}
	types := n.InputTypes()
	types[blockquant.Activations] = graph.TensorOf(types[blockquant.Activations].DType, graph.KnownShape(k))
	if _, err := op.Infer(types); err != nil { // in a branch, that counts only if the node runs
		return device.Refuse("%v", err)
	}
	return needFloat32(n.Inputs[blockquant.Activations])
}

// needConstants refuses a node unless these operands are omitted, or are constants with elements.
func needConstants(n *graph.Node, operands ...int) error {
	for _, operand := range operands {
		if v := n.Inputs[operand]; v != nil && (v.Const() == nil || v.Const().Len() == 0) {
			return device.Refuse("the tuned kernel packs its weights, but %q is empty or not constant", v.Name)
		}
	}
	return nil
}

func checkNBits(_ *session, n *graph.Node, op *blockquant.MatMul) error {
	if err := checkPackable(n, op, op.K, nbitsConstants[:]...); err != nil {
		return err
	}
	if _, ok := blockOrder(n, op); !ok {
		return device.Refuse("g_idx names a block that does not exist, or puts more than %d weights in one", op.Block)
	}
	return nil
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
	return s.packOnce(key, func() *nbits.Weights {
		order, _ := blockOrder(n, op)
		return nbits.Pack(s.level, nbits.Source{
			K: op.K, N: op.N, Bits: op.Bits, Block: op.Block, Order: order,
			Levels: ops.Must(constants[blockquant.Weights].Bytes()),
			Scales: ops.Must(tensor.Data[float32](constants[blockquant.Scales])),
			Zeros:  op.ZeroPointsOf(constants[blockquant.ZeroPoints]),
		}, s.threads)
	})
}

// packOnce lets the branches of an If share their weights.
func (s *session) packOnce(key nbitsKey, pack func() *nbits.Weights) *nbits.Weights {
	if s.packedNBits == nil {
		s.packedNBits = map[nbitsKey]*nbits.Weights{}
	}
	if s.packedNBits[key] == nil {
		s.packedNBits[key] = pack()
		s.packedBytes += s.packedNBits[key].Size()
	}
	return s.packedNBits[key]
}

func compileNBits(s *session, n *graph.Node, op *blockquant.MatMul) (*device.Kernel, error) {
	epilogue, err := s.epilogueAdding(n, blockquant.Bias, 1)
	if err != nil {
		return nil, err
	}
	weights, rounds, name := s.packNBits(n, op), op.RoundsActivations(n.InputTypes()), "nbits"
	if rounds {
		name = "nbits-int8"
	}
	absorbed := slices.DeleteFunc(slices.Clone(nbitsConstants[:]), func(operand int) bool { return n.Inputs[operand] == nil })
	return s.kernel(name, s.bindNBits(weights, op.K, op.N, rounds, epilogue), absorbed...), nil
}

func (s *session) bindNBits(weights *nbits.Weights, k, n int, rounds bool, epilogue *epilogue) func(*device.Args) (device.Launch, error) {
	epilogue.steps = nil // the kernels sum in memory, so all of it runs on finished blocks
	return func(args *device.Args) (device.Launch, error) {
		a := args.In[blockquant.Activations]
		product := nbits.NewProduct(weights, a.Len()/k, rounds, s.threads)
		scratch, tail := floatScratch(args, product.Scratch()), epilogue.bind(args, n, false)
		return func(env *ops.Env) error {
			c, finisher := tail.start(new(gemm.Epilogue))
			product.Run(env.Context, c, device.Slice[float32](a), device.Slice[float32](scratch), finisher)
			return nil
		}, nil
	}
}
