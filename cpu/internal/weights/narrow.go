package weights

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/nbits"
)

// narrow is the Weights of every format that packs for the kernels of package nbits.
type narrow struct {
	matrices []*nbits.Weights
	k, n     int
	rounds   bool // activations to int8
	threads  int
}

func (w *narrow) Size() (bytes int) {
	for _, m := range w.matrices {
		bytes += m.Size()
	}
	return bytes
}

// FusesEpilogue is false because the kernels sum in memory.
func (w *narrow) FusesEpilogue() bool { return false }

func (w *narrow) Row(dst []float32, row int) { w.matrices[row/w.n].Column(dst, row%w.n) }

func (w *narrow) NewProduct() Product {
	return &narrowProduct{narrow: w, one: nbits.NewProduct(w.matrices[0], 1, w.rounds, w.threads)}
}

type narrowProduct struct {
	*narrow
	one       *nbits.Product
	rows, top int // of each result, and above the current one
	pairs     []gemm.Pair
	operands  gemm.Operands
}

func (p *narrowProduct) Plan(rows int, pairs []gemm.Pair) {
	p.rows, p.pairs = rows, pairs
	p.one.Plan(p.matrices[pairs[0].B], rows, p.rounds)
}

// Scratch holds for every matrix: they differ only in their zero points, which take none.
func (p *narrowProduct) Scratch() int         { return p.one.Scratch() }
func (p *narrowProduct) Next() *gemm.Operands { return &p.operands }

func (p *narrowProduct) RunNext() {
	o := &p.operands
	finisher := o.Finisher
	for i, pair := range p.pairs {
		if m := p.matrices[pair.B]; m != p.one.Weights {
			p.one.Plan(m, p.rows, p.rounds)
		}
		if p.top = i * p.rows; i > 0 && finisher != nil {
			finisher = p
		}
		p.one.Run(o.Stop, o.C[p.top*p.n:], o.A[pair.A*p.rows*p.k:], o.Scratch, finisher)
	}
	*o = gemm.Operands{}
}

// Finish passes on a block of one result as a block of them all.
func (p *narrowProduct) Finish(worker int, block gemm.Block) {
	block.Row += p.top
	p.operands.Finisher.Finish(worker, block)
}
