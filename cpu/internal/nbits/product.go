package nbits

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops/blockquant"
)

const (
	// Beyond this many rows, expanding a panel once is cheaper than unpacking it for each tile.
	mostFusedRows = 12
	// chunkRows of int8 activations and chunkBytes of weights fit the L2 cache together.
	chunkRows, chunkBytes = 16 * tileRows, 96 << 10
	// leastChunkBytes of weights pay for handing them to another thread.
	leastChunkBytes = 12 << 10
	chunksPerThread = 6
	mostShareBytes  = 1 << 20
)

// Product is a planned multiplication of some rows by the weights, which serves one run at a time.
type Product struct {
	*Weights
	m       int
	kernels kernelSet
	family  *family // makes and multiplies records, if not nil
	rounds  bool    // activations are rounded as they are staged
	staged  bool    // activations are copied, to pad, reorder or round them

	threads, chunkPanels int
	shares               bool // each thread has one chunk
	strips               gemm.Grid
	workers              []worker

	a, c, scratch []float32
	records       []byte
	finisher      gemm.Finisher
}

type worker struct {
	tile tileArgs
	row  rowArgs
	then []byte                         // is prefetched at the end of the share of this number: its start in the next matrix
	edge [tileRows * widestTile]float32 // takes the results of a panel that is not whole
}

// NewProduct plans the product of m rows, whose values are first rounded to int8 if that is asked for.
func NewProduct(w *Weights, m int, int8Activations bool, threads int) *Product {
	p := &Product{workers: make([]worker, max(threads, 1))}
	p.Plan(w, m, int8Activations)
	return p
}

// Plan turns p into the product of other weights or rows. It allocates nothing.
func (p *Product) Plan(w *Weights, m int, int8Activations bool) {
	*p = Product{Weights: w, m: m, kernels: w.kernelSet(), workers: p.workers}
	threads := len(p.workers)
	switch {
	case int8Activations && p.kernels.bytes != nil:
		p.family = p.kernels.bytes
	case m <= mostFusedRows:
		p.family = p.kernels.floats
	}
	p.rounds = int8Activations && p.kernels.bytes == nil
	p.staged = p.rounds || w.order != nil || w.depth() != w.k

	p.threads, p.chunkPanels = w.cut(m, threads)
	p.shares = p.family != nil && w.isShared(m, p.threads)
	for i := 0; i < p.threads && p.shares; i++ {
		next, first := w, w.panels()
		if w.Next != nil {
			next, first = w.Next, pool.ShareStart(i, w.Next.worth(m, threads), w.Next.panels())
		}
		p.workers[i].then = next.piece(first, next.pieceSize())
	}
	p.strips = gemm.NewGrid(w.level, 1, m, w.n, w.depth(), threads)
	for i := range max(p.threads, p.strips.Threads) {
		p.workers[i].tile, p.workers[i].row = w.tileArgs(), w.rowArgs()
	}
}

// worth returns how many threads a product of m rows is worth.
func (w *Weights) worth(m, most int) int {
	return max(1, min(most, w.panels()*gemm.CeilDiv(m, chunkRows), gemm.CeilDiv(m, tileRows)*len(w.data)/(2*leastChunkBytes)))
}

// pieceSize is the number of panels that are prefetched together.
func (w *Weights) pieceSize() int { return gemm.CeilDiv(leastChunkBytes, max(w.panelBytes(), 1)) }

// cut returns the threads of a product of m rows, and the panels in a chunk.
func (w *Weights) cut(m, most int) (threads, panels int) {
	tiles, threads := gemm.CeilDiv(m, tileRows), w.worth(m, most)
	size := len(w.data) // of the weights of a chunk
	if threads > 1 {
		size = max(size*gemm.CeilDiv(m, chunkRows)/(chunksPerThread*threads), leastChunkBytes/min(tiles, chunkRows/tileRows))
	}
	return threads, gemm.EvenPart(w.panels(), max(1, min(size, chunkBytes)/max(w.panelBytes(), 1)), 1)
}

// isShared reports whether each thread takes a fixed share of the panels. A thread that helped another
// would find the weights in that one's cache, which takes longer than a short wait.
func (w *Weights) isShared(m, threads int) bool {
	return m <= tileRows && len(w.data) <= threads*mostShareBytes
}

// piece returns some panels from one on, or the last if there are none.
func (w *Weights) piece(first, panels int) []byte {
	first = min(first, w.panels()-1)
	return w.data[first*w.panelBytes() : min(first+panels, w.panels())*w.panelBytes()]
}

// The scratch memory has the records, the staged rows and a strip for each worker, each starting on a cache line.
func (p *Product) scratchParts() (records, staged, strips int) {
	const line = 16
	if p.family != nil {
		records = gemm.CeilDiv(p.m*p.rowBytes()/4, line) * line
	}
	if p.staged {
		staged = p.m * p.depth()
	}
	if p.family == nil || p.family.record == floatRecord {
		strips = p.strips.Threads * p.depth() * p.width
	}
	return records, staged, strips
}

// rowBytes is the size of the records of one row.
func (p *Product) rowBytes() int { return p.depth() / p.group() * p.family.record }

// Scratch is the number of values of working memory that Run needs.
func (p *Product) Scratch() int {
	records, staged, strips := p.scratchParts()
	return records + staged + strips
}

// Run computes c, and hands each block of it to the finisher unless that is nil. It allocates nothing.
func (p *Product) Run(stop pool.Stop, c, a, scratch []float32, finisher gemm.Finisher) {
	records, staged, strips := p.scratchParts()
	p.a, p.c, p.finisher = a[:p.m*p.k], c[:p.m*p.n], finisher
	p.records = unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(scratch))), 4*records)
	p.scratch = scratch[records:][:staged+strips]
	if p.staged || p.family != nil {
		pool.For(min(p.threads, p.m*p.k>>14), gemm.CeilDiv(p.m, tileRows), (*preparing)(p))
	}
	if p.staged {
		p.a, p.scratch = p.scratch[:staged], p.scratch[staged:]
	}
	switch fuses := p.family != nil && p.recordsAreUsable(); {
	case fuses && p.shares:
		pool.For(p.threads, p.threads, (*sharing)(p))
	case fuses || p.kernels.floats == nil && p.m == 1 && p.loose == nil:
		pool.Until(stop, p.threads, gemm.CeilDiv(p.m, chunkRows)*gemm.CeilDiv(p.panels(), p.chunkPanels), (*fusing)(p))
	default:
		pool.Until(stop, p.strips.Threads, p.strips.Blocks(), (*expanding)(p))
	}
	p.a, p.c, p.records, p.scratch = nil, nil, nil, nil
}

// recordsAreUsable reports false if floats are so large that taking the zero point off their sum
// could turn a number, or an infinity, into NaN.
func (p *Product) recordsAreUsable() bool {
	const largest = 0x1p100
	if p.family.record != floatRecord {
		return true
	}
	for at, end := 0, p.m*p.rowBytes(); at < end; at += floatRecord {
		if sum := floatAt(p.records[at:], 0); !(-largest < sum && sum < largest) {
			return false
		}
	}
	return true
}

func (p *Product) finish(worker int, block gemm.Block) {
	if p.finisher != nil {
		p.finisher.Finish(worker, block)
	}
}

// preparing stages the rows of each tile, and makes their records.
type preparing Product

func (t *preparing) Chunk(worker, tile int) {
	p, top := (*Product)(t), tile*tileRows
	rows, args := min(tileRows, p.m-top), &p.workers[worker].row
	for row := range rows {
		src := p.a[(top+row)*p.k:][:p.k]
		if p.staged {
			src = p.stage(p.scratch[(top+row)*p.depth():][:p.depth()], src)
		}
		if f := p.family; f != nil {
			args.src, args.records, args.stride = &src[0], &p.records[top*p.rowBytes()+row*f.record], rows*f.record
			f.prepare(args)
		}
	}
}

func (p *Product) stage(dst, src []float32) []float32 {
	if p.order == nil {
		clear(dst[copy(dst, src):])
	} else {
		for place := range dst {
			if dst[place] = 0; p.order[place] >= 0 {
				dst[place] = src[p.order[place]]
			}
		}
	}
	for at := 0; p.rounds && at < len(dst); at += p.block {
		blockquant.RoundToInt8(dst[at:][:p.block])
	}
	return dst
}

// fusing unpacks the weights in registers.
type fusing Product

func (t *fusing) Chunk(worker, chunk int) {
	p := (*Product)(t)
	bands := gemm.CeilDiv(p.m, chunkRows)
	top, first := chunk%bands*chunkRows, chunk/bands*p.chunkPanels
	block := gemm.Block{Row: top, Rows: min(chunkRows, p.m-top), Col: first * p.width, Cols: min(p.chunkPanels*p.width, p.n-first*p.width)}
	if p.family == nil {
		for col := block.Col; col < block.Col+block.Cols; col += p.width {
			p.multiplyPortable(p.c[col:min(col+p.width, p.n)], p.a, col/p.width)
		}
	} else {
		p.fuse(&p.workers[worker], block, p.piece(first+p.chunkPanels, p.chunkPanels))
	}
	p.finish(worker, block)
}

// sharing is fusing for fixed shares. The start of the next matrix arrives while the threads meet.
type sharing Product

func (t *sharing) Chunk(worker, share int) {
	p, step := (*Product)(t), t.pieceSize()
	first, end := pool.ShareStart(share, p.threads, p.panels()), pool.ShareStart(share+1, p.threads, p.panels())
	columns := func(first, end int) gemm.Block {
		return gemm.Block{Rows: p.m, Col: first * p.width, Cols: min(end*p.width, p.n) - first*p.width}
	}
	for panel := first; panel < end; panel += step {
		next := p.workers[share].then
		if panel+step < end {
			next = p.piece(panel+step, min(step, end-panel-step))
		}
		p.fuse(&p.workers[worker], columns(panel, min(panel+step, end)), next)
	}
	p.finish(worker, columns(first, end))
}

// fuse computes a block from the records, and meanwhile fetches the next weights.
func (p *Product) fuse(w *worker, block gemm.Block, next []byte) {
	top, first, whole, rest := block.Row, block.Col/p.width, block.Cols/p.width, block.Cols%p.width
	w.tile.ahead.Aim(next, gemm.CeilDiv(block.Rows, tileRows)*gemm.CeilDiv(block.Cols, p.width)*p.fetchRounds())
	for row, end := top, top+block.Rows; row < end; row += tileRows {
		rows, args := min(tileRows, end-row), &w.tile
		multiply := p.family.tiles[rows-1]
		args.records = &p.records[row*p.rowBytes()]
		if whole > 0 {
			args.weights, args.panels, args.c, args.cStride = &p.data[first*p.panelBytes()], whole, &p.c[row*p.n+block.Col], 4*p.n
			multiply(args)
		}
		if rest > 0 {
			args.weights, args.panels, args.c, args.cStride = &p.data[(first+whole)*p.panelBytes()], 1, &w.edge[0], 4*widestTile
			multiply(args)
			for r := range rows {
				copy(p.c[(row+r+1)*p.n-rest:][:rest], w.edge[r*widestTile:])
			}
		}
	}
}

// expanding turns each panel into a strip of floats for the float32 kernels.
type expanding Product

func (t *expanding) Chunk(worker, chunk int) {
	p, args := (*Product)(t), &t.workers[worker].tile
	block, depth := p.strips.Block(chunk), p.depth()
	strip := p.scratch[worker*depth*p.width:][:depth*p.width]
	product := gemm.Product{A: p.a, AStride: depth, CStride: p.n}
	for col, end := block.Col, block.Col+block.Cols; col < end; col += p.width {
		switch {
		case p.loose != nil:
			p.expandLoose(strip, col/p.width)
		case p.kernels.expand == nil:
			p.expandPortable(strip, col/p.width)
		default:
			args.weights, args.c = &p.data[col/p.width*p.panelBytes()], &strip[0]
			args.ahead.Aim(p.piece(col/p.width+1, 1), p.fetchRounds())
			p.kernels.expand(args)
		}
		cols := min(p.width, end-col)
		if narrow := gemm.PackedSize(p.level, 1, cols); narrow < p.width {
			for k := range depth {
				copy(strip[k*narrow:][:narrow], strip[k*p.width:])
			}
		}
		product.B, product.C = gemm.NewPacked(p.level, strip, depth, cols), p.c[col:]
		product.Multiply(gemm.Block{Row: block.Row, Rows: block.Rows, Cols: cols})
	}
	p.finish(worker, block)
}
