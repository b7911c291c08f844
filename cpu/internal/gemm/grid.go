package gemm

import "github.com/kiln/kiln/internal/host/isa"

const (
	tileRows = 6
	// A block of C, at most blockRows by blockCols, is still in the L2 cache when its epilogue runs.
	blockRows = 144
	blockCols = 256
	// Fewer rows than this cannot hide the time that weights take to arrive.
	leastRows = 24
	// leastWork is the fewest multiply-adds that pay for handing a block to another thread.
	leastWork = 1 << 17
	// blocksPerThread lets threads that run at different speeds finish together.
	blocksPerThread = 6
)

// Grid cuts a batch of products into blocks for threads to share.
type Grid struct {
	m, n                 int
	rows, cols           int // the size of a block
	rowBlocks, colBlocks int
	// Threads is how many threads the work is worth.
	Threads int
}

// NewGrid plans batch products of m by k with k by n.
func NewGrid(level isa.Level, batch, m, n, k, threads int) Grid {
	return newGrid(level, batch, m, n, k, threads, false)
}

// newGrid also takes products that pack a panel for each block. Their blocks are tall, so that few do.
func newGrid(level isa.Level, batch, m, n, k, threads int, packs bool) Grid {
	const leastRowValues, mostBlockValues = 64, 1 << 18
	width := PanelWidth(level)
	g := Grid{m: m, n: n, Threads: max(1, min(threads, batch*max(m, tileRows)*n*k/(2*leastWork)))}
	// Blocks of few rows are whole sweeps, unless threads would get too uneven a share of those.
	for panels := sweptPanels(m); panels > 1; panels /= 2 {
		if all := panels * width * g.Threads; batch*n%all == 0 || batch*n >= 4*all || g.Threads == 1 {
			width *= panels
			break
		}
	}
	tallest := blockRows * max(1, leastRowValues/max(n+k, 1))
	if packs {
		tallest = max(tallest, min(4*blockRows, mostBlockValues/max(k, 1)))
	}
	g.rows = EvenPart(m, tallest, tileRows)
	// A short block can be wider, which saves calls.
	g.cols = EvenPart(n, blockCols*max(1, blockRows/2/g.rows), width)
	for {
		g.rowBlocks, g.colBlocks = CeilDiv(m, g.rows), CeilDiv(n, g.cols)
		if g.Threads == 1 || batch*g.Blocks() >= blocksPerThread*g.Threads || g.rows*g.cols*k < 2*leastWork {
			return g
		}
		narrower, shorter := g.cols > width, g.rows >= 2*leastRows
		switch {
		case narrower && (n > m || !shorter || packs):
			g.cols = EvenPart(n, g.cols/2, width)
		case shorter:
			g.rows = EvenPart(m, g.rows/2, tileRows)
		default:
			return g
		}
	}
}

// planUnpacked replans for a B that is read in place. Such products wait for memory, however few
// their multiplications, and long rows of B arrive fastest.
func (g *Grid) planUnpacked(level isa.Level, batch, k, threads int) {
	const leastValues, callValues = 1 << 14, 64
	if g.Threads = max(g.Threads, min(threads, batch*((g.m+g.n)*k+g.m*g.n+callValues)/(2*leastValues))); g.m == 0 || g.n == 0 {
		return
	}
	parts := CeilDiv(g.Threads, max(batch, 1))
	switch {
	case g.n == 1:
		g.rows = EvenPart(g.m, max(leastValues/k, 1), 1)
	case g.n <= PanelWidth(level):
		g.rows = min(g.rows, CeilDiv(g.m, parts))
	case g.m <= 2*tileRows:
		g.cols = EvenPart(g.n, min(CeilDiv(g.n, parts), leastValues/4/g.m), PanelWidth(level))
	}
	g.rowBlocks, g.colBlocks = CeilDiv(g.m, g.rows), CeilDiv(g.n, g.cols)
}

// Blocks is the number of blocks in one product.
func (g *Grid) Blocks() int { return g.rowBlocks * g.colBlocks }

// Block returns block i. Neighbouring blocks share the larger operand, so each thread reads only its part of that.
func (g *Grid) Block(i int) Block {
	row, col := i/g.colBlocks*g.rows, i%g.colBlocks*g.cols
	if g.n > g.m {
		row, col = i%g.rowBlocks*g.rows, i/g.rowBlocks*g.cols
	}
	return Block{Row: row, Rows: min(g.rows, g.m-row), Col: col, Cols: min(g.cols, g.n-col)}
}
