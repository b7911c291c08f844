package weights

import (
	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/tensor"
)

// Bnb4 is the format of MatMulBnb4: codes of 4 bits into a table, with a scale for each block.
type Bnb4 struct{ Op blockquant.Bnb4 }

// Operands implements Format.
func (Bnb4) Operands() []int { return []int{blockquant.Weights, blockquant.Scales} }

// Pack implements Format.
func (f Bnb4) Pack(constants []*tensor.Tensor, on Target) Weights {
	codes, scales := ops.Must(constants[blockquant.Weights].Bytes()), ops.Must(tensor.Data[float32](constants[blockquant.Scales]))
	matrix := nbits.PackBnb4(on.Level, &f.Op, codes, scales, on.Threads)
	return &narrow{matrices: []*nbits.Weights{matrix}, k: f.Op.K, n: f.Op.N, threads: on.Threads}
}
