package gemm

import (
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// Stack is the layout of Count dense K by N matrices in a row, each stored transposed or not.
type Stack struct {
	Count, K, N int
	Transposed  bool
	Scale       float32 // multiplies them as they are packed
	Form        Form    // in which they are packed
}

func (s Stack) matrix(data []float32, i int) Matrix {
	m := Matrix{Data: data[i*s.K*s.N:], Rows: s.K, Cols: s.N, RowStride: s.N, ColStride: 1}
	if s.Transposed {
		m.RowStride, m.ColStride = 1, s.K
	}
	return m
}

// locate points b at one of the packed matrices in memory.
func (s *Stack) locate(b *Packed, level isa.Level, memory []float32, i int) {
	b.layOver(level, s.Form, memory[i*s.Form.Size(level, s.K, s.N):], s.K, s.N)
}

// Packed returns one of the packed matrices in memory.
func (s Stack) Packed(level isa.Level, memory []float32, i int) (b Packed) {
	s.locate(&b, level, memory, i)
	return b
}

// Source returns one of the matrices, for conversion to a form.
func (s Stack) Source(level isa.Level, data []float32, i int) Source {
	return s.matrix(data, i).Source(level, s.Scale)
}

// Pack returns the matrices packed as Floats.
func (s Stack) Pack(level isa.Level, data []float32, threads int) []float32 {
	p := &stackPacker{Stack: s, level: level, src: data, dst: Aligned(s.Count * PackedSize(level, s.K, s.N))}
	pool.For(min(threads, len(data)/leastWork), s.Count*CeilDiv(s.N, PanelWidth(level)), p)
	return p.dst
}

type stackPacker struct {
	Stack
	level    isa.Level
	src, dst []float32
}

func (p *stackPacker) Chunk(_, chunk int) {
	panels := CeilDiv(p.N, PanelWidth(p.level))
	var b Packed
	p.locate(&b, p.level, p.dst, chunk/panels)
	b.FillPanel(chunk%panels, 0, p.matrix(p.src, chunk/panels), p.Scale)
}

// Pair names the matrices of A and of B that make one product of a batch.
type Pair struct{ A, B int }

// Batch is a planned series of products of dense matrices, which serves one run at a time.
// Its results lie one below the other, and the epilogue and the finisher see them as one matrix.
type Batch struct {
	level     isa.Level
	m         int
	b         Stack
	prepacked bool
	packed    []float32 // takes the place of Operands.B, if not nil
	threads   int
	pairs     []Pair
	grid      Grid
	method    method
	stager    *Stager
	together  int // products in a chunk, which is over 1 only if each is one block
	operands  Operands
}

// method is how a Batch reads B.
type method uint8

const (
	byPanels method = iota // packed
	inPlace                // row by row, where too few rows of A would share a panel
	byDots                 // column by column, where each is a run of memory
)

// smallMatrix is the most values of a B that stays in the L1 cache, packed or not.
const smallMatrix = 1 << 12

func (t *Batch) chooseMethod() method {
	const mostDottedRows = 4
	switch b := &t.b; {
	case t.prepacked || t.level == isa.Generic || b.K == 0 || b.Scale != 1:
		return byPanels
	case b.N == 1 || b.Transposed && t.m <= mostDottedRows:
		return byDots
	case !b.Transposed && (t.m <= 2*tileRows || (b.K*b.N <= smallMatrix || b.N <= PanelWidth(t.level)) && t.m <= blockRows):
		return inPlace
	default:
		return byPanels
	}
}

// Operands is the memory of one run of a Batch.
type Operands struct {
	A, B, C []float32
	Scratch []float32 // Batch.Scratch values, best aligned to a cache line
	Epilogue
	Finisher Finisher // may be nil
	Stop     pool.Stop
}

// NewBatch plans the products of m-row matrices with those of b. If prepacked, B is what Stack.Pack returned.
func NewBatch(level isa.Level, m int, b Stack, prepacked bool, pairs []Pair, threads int) *Batch {
	t := &Batch{level: level, b: b, prepacked: prepacked, threads: threads}
	t.Plan(m, pairs)
	return t
}

// Prepacked returns a Batch that has no plan yet, and that always multiplies by what Pack returned.
func (s Stack) Prepacked(level isa.Level, packed []float32, threads int) *Batch {
	return &Batch{level: level, b: s, prepacked: true, packed: packed, threads: threads, stager: NewStager(level, s.Form, s.K, threads)}
}

// Plan turns t into the products of other rows or pairs. It allocates nothing.
func (t *Batch) Plan(m int, pairs []Pair) {
	t.m, t.pairs, t.together = m, pairs, 1
	t.method = t.chooseMethod()
	t.grid = newGrid(t.level, len(pairs), m, t.b.N, t.b.K, t.threads, !t.prepacked && t.method == byPanels)
	if t.method != byPanels {
		t.grid.planUnpacked(t.level, len(pairs), t.b.K, t.threads)
	}
	t.stager.Plan(len(pairs), t.grid)
	if len(pairs) > 1 && t.grid.Blocks() == 1 {
		work := max(m, tileRows) * PackedSize(t.level, t.b.K+1, t.b.N)
		t.together = max(1, min(leastWork/max(work, 1), len(pairs)/(blocksPerThread*t.grid.Threads)))
	}
}

// Scratch is the number of values of working memory that Run needs.
func (t *Batch) Scratch() int {
	if t.prepacked || t.method != byPanels {
		return t.stager.Scratch()
	}
	return t.grid.Threads * t.b.K * PanelWidth(t.level)
}

// Run computes C, and allocates nothing.
func (t *Batch) Run(o Operands) {
	t.operands = o
	t.RunNext()
}

// Next returns the operands for RunNext, all zero. A small product notices a copy of a struct that
// was just written, so its caller fills these in place, as Chunk does with its own.
func (t *Batch) Next() *Operands { return &t.operands }

// RunNext is Run on the operands that Next returned.
func (t *Batch) RunNext() {
	if t.packed != nil {
		t.operands.B = t.packed
	}
	t.stager.Start()
	pool.Until(t.operands.Stop, t.grid.Threads, t.chunks(), t)
	t.operands = Operands{} // a cached plan must not keep a run's memory from the collector
}

func (t *Batch) chunks() int {
	if t.together > 1 {
		return CeilDiv(len(t.pairs), t.together)
	}
	return len(t.pairs) * t.grid.Blocks()
}

// Chunk computes one block of one product, or several small products.
func (t *Batch) Chunk(worker, chunk int) {
	first, block := chunk*t.together, Block{Rows: t.m, Cols: t.b.N}
	if blocks := t.grid.Blocks(); blocks > 1 { // small products would notice the divisions
		first, block = chunk/blocks, t.grid.Block(chunk%blocks)
	}
	end := min(first+t.together, len(t.pairs))
	switch t.method {
	case inPlace:
		t.multiplyUnpacked(first, end, block)
	case byDots:
		t.multiplyByDots(first, end, block)
	default:
		for product := first; product < end; product++ {
			t.multiplyPanels(worker, product, block)
		}
	}
	if finisher := t.operands.Finisher; finisher != nil {
		block.Row, block.Rows = block.Row+first*t.m, block.Rows*(end-first)
		finisher.Finish(worker, block)
	}
}

func (t *Batch) multiplyByDots(first, end int, block Block) {
	o, k, n := &t.operands, t.b.K, t.b.N
	for product := first; product < end; product++ {
		pair := t.pairs[product]
		a, b, c := o.A[(pair.A*t.m+block.Row)*k:], o.B[(pair.B*n+block.Col)*k:], o.C[(product*t.m+block.Row)*n+block.Col:]
		if n == 1 {
			t.dots(c[:block.Rows], a, b, k, 0)
			continue
		}
		for row := range block.Rows {
			t.dots(c[row*n:][:block.Cols], a[row*k:], b, 0, k)
		}
	}
	if o.Bias == nil && o.Residual == nil && o.Clamp == (Clamp{}) {
		return
	}
	for row := first*t.m + block.Row; row < (end-1)*t.m+block.Row+block.Rows; row++ {
		o.From(row, block.Col).Apply(o.C[row*n+block.Col:][:block.Cols])
	}
}

func (t *Batch) multiplyPanels(worker, product int, block Block) {
	o, k, n := &t.operands, t.b.K, t.b.N
	pair, top := t.pairs[product], product*t.m
	var p Product
	p.A, p.AStride, p.CStride = o.A[pair.A*t.m*k:], k, n
	if t.prepacked {
		t.b.locate(&p.B, t.level, o.B, pair.B)
		p.C = o.C[top*n:]
		p.setPart(&o.Epilogue, top, 0)
		t.stager.Multiply(&p, o.Scratch, worker, product, block)
	} else {
		// Each panel is packed just before its use, so it never leaves the cache.
		b, width := t.b.matrix(o.B, pair.B), PanelWidth(t.level)
		for col, end := block.Col, block.Col+block.Cols; col < end; col += width {
			cols := min(width, end-col)
			p.B = NewPacked(t.level, o.Scratch[worker*k*width:][:k*width], k, cols)
			p.B.Fill(b.Columns(col, cols), t.b.Scale)
			p.C, p.Epilogue = o.C[top*n+col:], o.From(top, col)
			p.Multiply(Block{Row: block.Row, Rows: block.Rows, Cols: cols})
		}
	}
}
