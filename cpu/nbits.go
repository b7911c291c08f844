package cpu

import (
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/ops/compound"
)

func init() { device.RegisterLowered(registry, checkNBits, compileNBits) }

// checkPackable refuses a product by narrow weights of depth k, unless they can be packed in a format.
func checkPackable(n *graph.Node, op graph.Op, k int, format weights.Format) error {
	if compound.AsLowered(n).ChannelsLast {
		return device.Refuse("a matrix product has no channel axis")
	}
	if err := needConstants(n, format.Operands()...); err != nil {
		return err
	}
	types := n.InputTypes()
	types[blockquant.Activations] = graph.TensorOf(types[blockquant.Activations].DType, graph.KnownShape(k))
	if _, err := op.Infer(types); err != nil { // in a branch, that counts only if the node runs
		return device.Refuse("%v", err)
	}
	return needFloat32(n.Inputs[blockquant.Activations])
}

func checkNBits(_ *session, n *graph.Node, op *blockquant.MatMul) error {
	format := weights.Blocks{Op: *op}
	if err := checkPackable(n, op, op.K, format); err != nil {
		return err
	}
	if _, ok := format.Order(n.Inputs[blockquant.Groups].Const()); !ok {
		return device.Refuse("g_idx names a block that does not exist, or puts more than %d weights in one", op.Block)
	}
	return nil
}

func compileNBits(s *session, n *graph.Node, op *blockquant.MatMul) (*device.Kernel, error) {
	epilogue, err := s.epilogueAdding(n, blockquant.Bias, 1)
	if err != nil {
		return nil, err
	}
	format, name := weights.Blocks{Op: *op, Rounds: op.RoundsActivations(n.InputTypes())}, "nbits"
	if format.Rounds {
		name = "nbits-int8"
	}
	return epilogue.rowsKernel(name, n, format, op.K, op.N), nil
}
