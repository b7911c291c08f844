// Package typed multiplies matrices of float64 and of integers, and measures the distances between
// rows. Each sum runs from the first term to the last, so results do not vary with rows or threads.
package typed

//go:generate go run -C ../../../tools ./asmgen typed typed

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// Number is the types that it takes. Unsigned integers multiply as signed ones do.
type Number interface {
	float32 | float64 | int32 | int64
}

// Term is what is summed for each pair of values.
type Term uint8

// The terms.
const (
	Product  Term = iota
	Distance      // the square of their difference
)

const (
	tileRows  = 6
	blockRows = 96
	leastWork = 1 << 16 // the fewest terms that pay for another thread
)

// Shape describes the matrices: M by K times K by N, each stored transposed or not.
type Shape struct {
	M, N, K                int
	TransposeA, TransposeB bool
}

// Method is a kernel, with the width of the panels that it needs of B.
type Method[T Number] struct {
	Shape
	level  isa.Level
	term   Term
	kernel int // the first of its four in assembly, or -1
	width  int
}

// NewMethod chooses for a B of a shape. It does not read M.
func NewMethod[T Number](level isa.Level, term Term, s Shape) Method[T] {
	m := Method[T]{Shape: s, level: level, term: term, kernel: -1, width: portableWidth}
	switch any(T(0)).(type) {
	case float64:
		m.kernel = []int{0, 12}[term]
	case int32:
		m.kernel = []int{4, -1}[term]
	case float32:
		m.kernel = []int{-1, 8}[term]
	}
	if level == isa.Generic || m.kernel < 0 {
		m.kernel = -1
		return m
	}
	perValue := sizeOf[T]() / 4
	if m.width = gemm.PanelWidth(level) / perValue; 2*s.N <= m.width {
		m.kernel, m.width = m.kernel+1, gemm.Lanes(level)/perValue
	}
	return m
}

func sizeOf[T Number]() int { return int(unsafe.Sizeof(T(0))) }

func (m *Method[T]) panels() int { return gemm.CeilDiv(m.N, m.width) }

// Pack returns count matrices as panels.
func (m *Method[T]) Pack(b []T, count int) []T {
	size := count * m.panels() * m.K * m.width
	packed := unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(gemm.Aligned(size*sizeOf[T]()/4)))), size)
	for panel := range count * m.panels() {
		m.packPanel(packed[panel*m.K*m.width:], b, panel)
	}
	return packed
}

// packPanel packs a panel, counting through all the matrices.
func (m *Method[T]) packPanel(dst, b []T, panel int) {
	col, width := panel%m.panels()*m.width, m.width
	cols, b := min(width, m.N-col), b[panel/m.panels()*m.K*m.N:]
	if cols < width {
		clear(dst[:m.K*width])
	}
	if !m.TransposeB {
		for k := range m.K {
			copy(dst[k*width:][:cols], b[k*m.N+col:])
		}
		return
	}
	const together = 64 // rows, so that those being written stay in the cache
	for first := 0; first < m.K; first += together {
		for j := range cols {
			for k, v := range b[(col+j)*m.K:][first:min(first+together, m.K)] {
				dst[(first+k)*width+j] = v
			}
		}
	}
}

// Batch is a planned series of products, which serves one run at a time.
type Batch[T Number] struct {
	Method[T]
	// Finish, if not nil, goes on with a part of a row of the results, which lie one below the other.
	Finish                    func(c []T, row, col int)
	prepacked                 []T
	pairs                     []gemm.Pair
	rows, rowBlocks, together int
	held                      []heldPanel // by worker
	a, b, c, scratch          []T
}

type heldPanel struct {
	panel int
	_     [56]byte
}

// Plan returns the products of matrices of so many rows. prepacked is nil, or what Pack returned.
func (m Method[T]) Plan(rows int, pairs []gemm.Pair, prepacked []T, threads int) *Batch[T] {
	m.M = rows
	t := &Batch[T]{Method: m, prepacked: prepacked, pairs: pairs, rows: gemm.EvenPart(rows, blockRows, tileRows)}
	work := min(t.rows, max(rows, 2)) * m.width * (m.K + 1)
	t.rowBlocks, t.together = gemm.CeilDiv(rows, t.rows), gemm.CeilDiv(leastWork, work)
	t.held = make([]heldPanel, max(1, min(threads, t.blocks()/t.together)))
	return t
}

func (t *Batch[T]) blocks() int { return len(t.pairs) * t.panels() * t.rowBlocks }

// A worker's scratch is a tile and a panel.
func (t *Batch[T]) workerScratch() int {
	const line = 16
	rows := tileRows
	if t.prepacked == nil {
		rows += t.K
	}
	return gemm.CeilDiv(rows*t.width, line) * line
}

// Scratch is the number of values of working memory that Run needs.
func (t *Batch[T]) Scratch() int { return len(t.held) * t.workerScratch() }

// Run computes c, and allocates nothing.
func (t *Batch[T]) Run(stop pool.Stop, c, a, b, scratch []T) {
	t.a, t.b, t.c, t.scratch = a, b, c, scratch
	for worker := range t.held {
		t.held[worker].panel = -1
	}
	pool.Until(stop, len(t.held), gemm.CeilDiv(t.blocks(), t.together), t)
	t.a, t.b, t.c, t.scratch = nil, nil, nil, nil
}

// Chunk implements pool.Task.
func (t *Batch[T]) Chunk(worker, chunk int) {
	scratch, size, panels := t.scratch[worker*t.workerScratch():], t.K*t.width, t.panels()
	for i := chunk * t.together; i < min((chunk+1)*t.together, t.blocks()); i++ {
		product, panel := i/t.rowBlocks/panels, i/t.rowBlocks%panels
		b, number := scratch[tileRows*t.width:], t.pairs[product].B*panels+panel
		if t.prepacked != nil {
			b = t.prepacked[number*size:]
		} else if held := &t.held[worker]; held.panel != number {
			t.packPanel(b, t.b, number)
			held.panel = number
		}
		t.multiply(scratch[:tileRows*t.width], b[:size], product, i%t.rowBlocks*t.rows, panel*t.width)
	}
}

// multiply computes a block of one panel. Tiles that stick out go by way of spare.
func (t *Batch[T]) multiply(spare, b []T, product, first, col int) {
	a, cols := t.a[t.pairs[product].A*t.M*t.K:][:t.M*t.K], min(t.width, t.N-col)
	for row, end := first, min(first+t.rows, t.M); row < end; row += tileRows {
		rows, c := min(tileRows, end-row), t.c[(product*t.M+row)*t.N+col:]
		whole := cols == t.width && rows == tileRows
		if whole {
			t.tile(c[:(rows-1)*t.N+cols], t.N, a, b, row, rows)
		} else {
			t.tile(spare, t.width, a, b, row, rows)
		}
		for r := 0; r < rows && (!whole || t.Finish != nil); r++ {
			if cols == 1 && !whole {
				c[r*t.N] = spare[r*t.width]
			} else if !whole {
				copy(c[r*t.N:][:cols], spare[r*t.width:])
			}
			if t.Finish != nil {
				t.Finish(c[r*t.N:][:cols], product*t.M+row+r, col)
			}
		}
	}
}
