package weights

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/ops/moe"
	"github.com/kiln/kiln/tensor"
)

// Experts is the format of one layer of a QMoE: a quantised matrix for each expert.
type Experts struct {
	Layer       moe.Layer
	Count, N, K int
}

// Operands implements Format.
func (f Experts) Operands() []int {
	l := f.Layer
	return slices.DeleteFunc([]int{l.Weights, l.Scales, l.Zeros, l.Factors}, func(at int) bool { return at < 0 })
}

// Pack implements Format.
func (f Experts) Pack(constants []*tensor.Tensor, on Target) Weights {
	w := &narrow{k: f.K, n: f.N, rounds: f.Layer.Rounds, threads: on.Threads}
	for expert := range f.Count {
		w.matrices = append(w.matrices, nbits.Pack(on.Level, expertSource(f.Layer.Of(constants, expert, f.N, f.K)), on.Threads))
	}
	return w
}

// expertSource widens 3 bits to 4, and pads rows that have one scale to a block that the kernels take.
func expertSource(m moe.Matrix) nbits.Source {
	const group = 32
	src := nbits.Source{K: m.K, N: m.N, Bits: m.Bits, Block: m.Block, Levels: m.Levels, Scales: m.Scales, Zeros: m.Zeros, Table: m.Table}
	depth := m.K
	if m.Block == m.K && m.K != group/2 {
		depth = gemm.CeilDiv(m.K, group) * group
		src.Block = depth
	}
	if depth == m.K && m.Bits != 3 {
		return src
	}
	src.Bits = max(m.Bits, 4)
	src.Levels = make([]byte, m.N*depth*src.Bits/8)
	for n := range m.N {
		for k := range m.K {
			bit := (n*depth + k) * src.Bits
			src.Levels[bit/8] |= m.Level(n, k) << (bit % 8)
		}
	}
	return src
}
