package weights

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/tensor"
)

// Blocks is the format of MatMulNBits: integers of 2, 4 or 8 bits, with a scale and a zero point for each block.
type Blocks struct {
	Op     blockquant.MatMul
	Rounds bool // activations to int8
}

// Operands implements Format.
func (Blocks) Operands() []int {
	return []int{blockquant.Weights, blockquant.Scales, blockquant.ZeroPoints, blockquant.Groups}
}

// Pack implements Format. The groups must have an Order.
func (f Blocks) Pack(constants []*tensor.Tensor, on Target) Weights {
	op := &f.Op
	order, _ := f.Order(constants[blockquant.Groups])
	matrix := nbits.Pack(on.Level, nbits.Source{
		K: op.K, N: op.N, Bits: op.Bits, Block: op.Block, Order: order,
		Levels: ops.Must(constants[blockquant.Weights].Bytes()),
		Scales: ops.Must(tensor.Data[float32](constants[blockquant.Scales])),
		Zeros:  op.ZeroPointsOf(constants[blockquant.ZeroPoints]),
	}, on.Threads)
	return &narrow{matrices: []*nbits.Weights{matrix}, k: op.K, n: op.N, rounds: f.Rounds, threads: on.Threads}
}

// Order returns the nbits.Source.Order that brings the members of each block of g_idx together,
// and reports whether they fit. groups may be nil.
func (f Blocks) Order(groups *tensor.Tensor) (order []int, ok bool) {
	if groups == nil {
		return nil, true
	}
	op := &f.Op
	order = slices.Repeat([]int{-1}, op.Blocks()*op.Block)
	members, moved := make([]int, op.Blocks()), false
	for k, block := range ops.Ints(groups)[:op.K] {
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
