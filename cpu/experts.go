package cpu

import (
	"weak"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/moe"
	"github.com/kiln/kiln/tensor"
)

// expertLayer is the packed weights of one layer of every expert.
type expertLayer struct {
	moe.Layer
	n, k   int
	floats []float32        // unless they are quantised
	narrow []*nbits.Weights // by expert
}

// packedOperands returns the positions of the operands that a node has, and that a layer packs.
func packedOperands(n *graph.Node, l moe.Layer) (positions []int) {
	for _, at := range []int{l.Weights, l.Scales, l.Zeros, l.Factors} {
		if moe.Operand(n.Inputs, at) != nil {
			positions = append(positions, at)
		}
	}
	return positions
}

// expertKey tells the experts of the same constants apart.
type expertKey struct {
	layer     moe.Layer
	expert, n int
}

func (s *session) packExperts(node *graph.Node, layer moe.Layer, experts, n, k int) expertLayer {
	l := expertLayer{Layer: layer, n: n, k: k}
	if layer.Bits == 0 {
		l.floats = s.packStack(node.Inputs[layer.Weights].Const(), gemm.Stack{Count: experts, K: k, N: n, Transposed: true, Scale: 1})
		return l
	}
	var key nbitsKey
	constants := make([]*tensor.Tensor, len(node.Inputs))
	for i, at := range packedOperands(node, layer) {
		constants[at] = node.Inputs[at].Const()
		key.constants[i] = weak.Make(constants[at])
	}
	for expert := range experts {
		key.op = expertKey{layer, expert, n}
		l.narrow = append(l.narrow, s.packOnce(key, func() *nbits.Weights {
			return nbits.Pack(s.level, expertSource(layer.Of(constants, expert, n, k)), s.threads)
		}))
	}
	return l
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

// expertProduct multiplies any number of rows by any one expert, for one run at a time.
type expertProduct struct {
	*session
	narrow *nbits.Product
	dense  gemm.Product
	grid   gemm.Grid
}

// scratch returns the most working memory that a layer needs, for up to so many rows.
func (p *expertProduct) scratch(l *expertLayer, rows int) (most int) {
	if l.narrow == nil {
		return 0
	}
	if p.narrow == nil {
		p.narrow = nbits.NewProduct(l.narrow[0], 1, l.Rounds, p.threads)
	}
	for m := 1; m <= rows; m++ {
		p.narrow.Plan(l.narrow[0], m, l.Rounds) // the experts differ only in their zero points, which take no scratch
		most = max(most, p.narrow.Scratch())
	}
	return most
}

func (p *expertProduct) run(env *ops.Env, l *expertLayer, expert, rows int, c, a, scratch []float32) {
	if l.narrow != nil {
		p.narrow.Plan(l.narrow[expert], rows, l.Rounds)
		p.narrow.Run(env.Context, c, a, scratch, nil)
		return
	}
	size := gemm.PackedSize(p.level, l.k, l.n)
	p.dense = gemm.Product{A: a, AStride: l.k, B: gemm.NewPacked(p.level, l.floats[expert*size:][:size], l.k, l.n), C: c, CStride: l.n}
	p.grid = gemm.NewGrid(p.level, 1, rows, l.n, l.k, p.threads)
	pool.Until(env.Context, p.grid.Threads, p.grid.Blocks(), p)
	p.dense = gemm.Product{}
}

// Chunk implements pool.Task.
func (p *expertProduct) Chunk(_, chunk int) { p.dense.Multiply(p.grid.Block(chunk)) }
