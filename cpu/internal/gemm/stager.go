package gemm

import (
	"runtime"
	"sync/atomic"

	"github.com/kiln/kiln/internal/host/isa"
)

// Round writes the first rows of A to Scratch, which has room for some rounded rows, from row at onwards.
// That is a multiple of RoundedRows. A row that is not finite gives zeros.
func (p *Product) Round(room, at, rows int) {
	p.checkRows(rows - 1)
	r := newRounded(p.B.form, p.Scratch, room, p.B.K)
	p.round(&r, at, 0, rows)
}

// MultiplyRounded is Multiply for the rows that Round left, by any B with the same factors. It does not read A.
func (p *Product) MultiplyRounded(room int, block Block) {
	p.checkResult(block)
	r := newRounded(p.B.form, p.Scratch, room, p.B.K)
	p.multiplyRounded(&r, block.Row, block)
}

func (p *Product) roundAndMultiply(block Block) {
	r := newRounded(p.B.form, p.Scratch, block.Rows, p.B.K)
	finite := p.round(&r, 0, block.Row, block.Rows)
	if p.multiplyRounded(&r, 0, block); !finite {
		p.redoInfinite(block)
	}
}

// Stager multiplies the blocks of grids by a B in any form. It gives each its scratch memory, and
// rounds a row of A only once for the blocks beside each other. It serves one run at a time.
type Stager struct {
	level    isa.Level
	form     Form
	k        int
	rows     int       // that a worker holds, or that all share
	threads  int       // that have a part of the scratch memory
	held     []heldRow // for each worker
	shared   int       // rows in each of groups, or 0 if workers round for themselves
	groups   [64]atomic.Uint32
	infinite atomic.Bool
}

// heldRow says which rounded rows are in a worker's memory.
type heldRow struct{ product, row int }

// The states of a group of shared rows.
const (
	untouched = iota
	claimed
	ready
)

// NewStager returns a Stager with no plan, or nil for Floats, which need none. A nil Stager works.
func NewStager(level isa.Level, form Form, k, threads int) *Stager {
	if form == Floats {
		return nil
	}
	return &Stager{level: level, form: form, k: k, held: make([]heldRow, threads)}
}

// Plan prepares for the grids of some products. It allocates nothing.
func (s *Stager) Plan(products int, grids ...Grid) {
	if s == nil {
		return
	}
	s.rows, s.threads, s.shared = 0, 1, 0
	for _, g := range grids {
		s.rows, s.threads = max(s.rows, g.rows), max(s.threads, g.Threads)
	}
	// Where threads split the columns, each of them needs every row.
	if !s.form.Rounds() || products*len(grids) != 1 {
		return
	}
	if g := &grids[0]; g.n > g.m && g.colBlocks > 1 && g.m > mostSweptRows {
		s.rows, s.threads, s.shared = g.m, 1, CeilDiv(CeilDiv(g.m, len(s.groups)), 2*RoundedRows)*2*RoundedRows
	}
}

// Scratch is the number of values of working memory that the plan needs.
func (s *Stager) Scratch() int {
	if s == nil {
		return 0
	}
	return s.threads * s.form.Scratch(s.level, s.rows, s.k)
}

// Start begins a run.
func (s *Stager) Start() {
	if s == nil {
		return
	}
	for i := range s.held {
		s.held[i].product = -1
	}
	for i := 0; s.shared > 0 && i*s.shared < s.rows; i++ {
		s.groups[i].Store(untouched)
	}
	s.infinite.Store(false)
}

// Multiply computes a block of p, which product numbers among those of the run.
func (s *Stager) Multiply(p *Product, scratch []float32, worker, product int, block Block) {
	if s == nil {
		p.Multiply(block)
		return
	}
	if s.shared == 0 {
		scratch = scratch[worker*s.form.Scratch(s.level, s.rows, s.k):]
	}
	if p.Scratch = scratch; !s.form.Rounds() {
		p.Multiply(block)
		return
	}
	p.checkBounds(block)
	r, at := newRounded(p.B.form, scratch, s.rows, s.k), 0
	if held := (heldRow{product, block.Row}); s.shared > 0 {
		at = block.Row
		s.roundShared(p, &r, worker, block)
	} else if s.held[worker] != held {
		if s.held[worker] = held; !p.round(&r, 0, block.Row, block.Rows) {
			s.infinite.Store(true)
		}
	}
	if p.multiplyRounded(&r, at, block); s.infinite.Load() {
		p.redoInfinite(block)
	}
}

// roundShared rounds those of a block's rows that no other worker has begun, and waits for the rest.
func (s *Stager) roundShared(p *Product, r *rounded, worker int, block Block) {
	first := block.Row / s.shared
	groups := s.groups[first:CeilDiv(block.Row+block.Rows, s.shared)]
	for i := range groups {
		i = (i + worker*len(groups)/len(s.held)) % len(groups)
		if groups[i].Load() == untouched && groups[i].CompareAndSwap(untouched, claimed) {
			row := (first + i) * s.shared
			if !p.round(r, row, row, min(s.shared, s.rows-row)) {
				s.infinite.Store(true)
			}
			groups[i].Store(ready)
		}
	}
	for i := range groups {
		for spins := 1; groups[i].Load() != ready; spins++ {
			if spins%(1<<14) == 0 {
				runtime.Gosched()
			}
		}
	}
}
