package integer

import (
	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

const (
	mostRows      = 144
	mostRowBytes  = 1 << 20 // of the prepared rows of a block
	stripCols     = 64      // the sums of a strip are finished while they are in the cache
	gatheredRows  = 16
	leastWideRows = 12      // fewer do not pay for widening a panel
	leastWork     = 1 << 18 // the fewest multiply-adds that pay for another thread
	leastRows     = 24      // fewer cannot hide the time that weights take to arrive
	chunksEach    = 6       // lets threads that run at different speeds finish together
)

// product multiplies blocks of rows by panels. A worker prepares a block once, gathering the
// windows of a convolution as it goes, and keeps it for as long as its chunks need the same.
type product struct {
	result
	shape             conv.Shape
	channels          int
	pointwise         bool
	m, rows           int // of the result, and of a block
	cols, colBlocks   int // of a chunk, and how many a group has
	rowBlocks         int
	count, stride     int // values in a prepared row, and bytes between two
	inPlace           bool
	workers           []productWorker
	workerBytes       int
	gatheredAt, sumAt int // places in a worker's scratch, which starts with the prepared rows
	termsAt, panelAt  int
}

type productWorker struct {
	block   int // that is prepared, counting through the groups
	prepare prepareArgs
	tile    tileArgs
	finish  finishArgs
	_       [cacheLine]byte
}

func isIdentity(a conv.Axis) bool {
	return a.Kernel == 1 && a.Stride == 1 && a.Pad == 0 && a.In == a.Out
}

func newProduct(w *Weights, shape conv.Shape, threads int) *product {
	k := w.kernels
	p := &product{
		result: result{weights: w}, shape: shape, channels: w.Groups * w.In, pointwise: isIdentity(shape.H) && isIdentity(shape.W),
		m: shape.Batch * shape.H.Out * shape.W.Out, count: roundUp(max(w.depth(), 1), group),
	}
	if p.stride = p.count; k.wideTiles != nil {
		p.stride *= 2
	}
	p.stride = roundUp(p.stride, cacheLine) | cacheLine // an odd number of lines spreads the rows over the cache
	threads = max(1, min(threads, max(p.m, 8)*w.cols()*w.depth()/(2*leastWork)))
	p.cut(threads, min(mostRows, mostRowBytes/p.stride), max(group, k.panelCols))
	p.workers = make([]productWorker, threads)
	p.gatheredAt = p.rows * p.stride
	p.sumAt = p.gatheredAt + roundUp(gatheredRows*p.count, cacheLine)
	p.termsAt = p.sumAt + 4*p.rows*stripCols
	p.panelAt = p.termsAt + roundUp(8*p.rows, cacheLine)
	if p.workerBytes = p.panelAt; p.widens(p.rows) {
		p.workerBytes += 2 * w.panelBytes
	}
	return p
}

// cut chooses the size of a chunk. Cutting columns repeats the preparing of rows, and cutting rows
// the reading of weights, so it cuts whichever there are more of.
func (p *product) cut(threads, tallest, width int) {
	w, height := p.weights, p.weights.kernels.tiles[0].rows
	p.rows, p.cols = gemm.EvenPart(p.m, max(height, tallest/height*height), height), roundUp(w.Out, width)
	for {
		p.rowBlocks, p.colBlocks = gemm.CeilDiv(p.m, p.rows), gemm.CeilDiv(w.Out, p.cols)
		if threads == 1 || p.chunks() >= chunksEach*threads || max(p.rows, 8)*p.cols*w.depth() < 2*leastWork {
			return
		}
		narrower, shorter := p.cols >= 2*width, p.rows >= 2*leastRows
		switch {
		case narrower && (w.Out > p.m || !shorter):
			p.cols = roundUp(p.cols/2, width)
		case shorter:
			p.rows = gemm.EvenPart(p.m, p.rows/2/height*height, height)
		default:
			return
		}
	}
}

func (p *product) chunks() int { return p.weights.Groups * p.rowBlocks * p.colBlocks }

func (p *product) widens(rows int) bool {
	return p.weights.kernels.wideTiles != nil && rows >= leastWideRows
}

// Scratch implements Plan.
func (p *product) Scratch() int { return p.scratch() + len(p.workers)*p.workerBytes }

// Run implements Plan.
func (p *product) Run(o Operands) {
	w, k := p.weights, p.weights.kernels
	p.begin(o, k.signedRows)
	p.inPlace = p.pointwise && k.wideTiles == nil && o.XSigned == k.signedRows && !w.hasZeros && w.In*k.panelCols == w.panelBytes && p.channels%1024 != 0
	p.share(p)
}

// share runs the chunks of a task, and ends the run.
func (p *product) share(task pool.Task) {
	for i := range p.workers {
		p.workers[i].block = -1
	}
	pool.Until(p.Stop, len(p.workers), p.chunks(), task)
	clear(p.workers)
	p.end()
}

// Chunk implements pool.Task.
func (p *product) Chunk(number, chunk int) {
	w, worker := p.weights, &p.workers[number]
	memory := p.Operands.Scratch[p.scratch()+number*p.workerBytes:][:p.workerBytes]
	block, first := chunk/p.colBlocks, chunk%p.colBlocks*p.cols
	g, row := block/p.rowBlocks, block%p.rowBlocks*p.rows
	b := gemm.Block{Row: row, Rows: min(p.rows, p.m-row)}
	a, stride := memory, p.stride
	if p.inPlace {
		a, stride = p.X[row*p.channels+g*w.In:], p.channels
	} else if worker.block != block {
		worker.block = block
		p.prepare(&worker.prepare, memory, g, b)
	}
	sums, terms := as[int32](&memory[p.sumAt], b.Rows*stripCols), as[rowTerms](&memory[p.termsAt], b.Rows)
	end := min(first+p.cols, w.Out)
	for strip := first; strip < end; strip += stripCols {
		b.Col, b.Cols = g*w.Out+strip, min(stripCols, end-strip)
		for col := 0; col < b.Cols; col += w.kernels.panelCols {
			panel := g*w.panelsInGroup() + (strip+col)/w.kernels.panelCols
			if t := &worker.tile; w.excess != nil {
				extra := &w.excess[panel]
				t.extras, t.places, t.excess = len(extra.places), entry(extra.places, 0), entry(extra.weights, 0)
			}
			p.multiply(&worker.tile, sums[col:], a, stride, terms, w.packed[panel*w.panelBytes:], memory[p.panelAt:])
		}
		if p.store(&worker.finish, b, sums, stripCols, &terms[0]); p.Finisher != nil {
			p.Finisher.Finish(number, b)
		}
	}
}

// multiply finds the sums of all the rows with one panel.
func (p *product) multiply(t *tileArgs, sums []int32, a []byte, stride int, terms []rowTerms, panel, room []byte) {
	k, size, rows := p.weights.kernels, p.weights.panelBytes, len(terms)
	tiles := k.tiles
	t.b, t.aStride, t.sumsStride, t.steps = &panel[0], stride, 4*stripCols, size/(k.depthStep*k.panelCols)
	if p.widens(rows) {
		k.widen(&room[0], &panel[0], size/cacheLine)
		tiles, t.b = k.wideTiles, &room[0]
	}
	runTiles(t, tiles, sums, a, terms, panel, size)
}

// runTiles covers the rows with tiles, which meanwhile fetch what follows a panel of some size.
func runTiles(t *tileArgs, tiles []tile, sums []int32, a []byte, terms []rowTerms, panel []byte, size int) {
	rows := len(terms)
	// Beyond the weights may lie an absent page, for which each prefetch would search the page tables.
	t.ahead, t.aheadStep = &panel[min(size, len(panel)-size)], size/(t.steps*gemm.CeilDiv(rows, tiles[0].rows))
	row := 0
	for _, tile := range tiles {
		if t.tiles = (rows - row) / tile.rows; t.tiles > 0 {
			t.a, t.sums, t.terms = &a[row*t.aStride], &sums[row*t.sumsStride/4], &terms[row]
			tile.run(t)
			row += t.tiles * tile.rows
		}
	}
}

// prepare brings the rows of a block into the form that the tiles read.
func (p *product) prepare(args *prepareArgs, memory []byte, g int, b gemm.Block) {
	w, terms := p.weights, as[rowTerms](&memory[p.termsAt], b.Rows)
	args.count, args.dstStride, args.flip = p.count, p.stride, flipBits(p.XSigned, w.kernels.signedRows)
	if p.pointwise && w.In == p.count {
		args.dst, args.terms, args.rows = &memory[0], &terms[0], b.Rows
		args.src, args.srcStride = &p.X[b.Row*p.channels+g*w.In], p.channels
		w.kernels.prepare(args)
		return
	}
	gathered := memory[p.gatheredAt:]
	for row := range min(gatheredRows, b.Rows) {
		fill(gathered[row*p.count:][w.depth():p.count], byte(args.flip)) // these become zeros
	}
	line, col := b.Row/p.shape.W.Out, b.Row%p.shape.W.Out
	image, line := line/p.shape.H.Out, line%p.shape.H.Out
	for first := 0; first < b.Rows; first += gatheredRows {
		args.dst, args.terms, args.rows = &memory[first*p.stride], &terms[first], min(gatheredRows, b.Rows-first)
		for row := range args.rows {
			p.gather(gathered[row*p.count:][:w.depth()], g, image, line, col)
			if col++; col == p.shape.W.Out {
				if col, line = 0, line+1; line == p.shape.H.Out {
					image, line = image+1, 0
				}
			}
		}
		args.src, args.srcStride = &gathered[0], p.count
		w.kernels.prepare(args)
	}
}

// gather copies one group's channels of the window of a pixel. Padding has the zero point.
func (p *product) gather(dst []byte, g, image, line, col int) {
	h, w, in, padding := &p.shape.H, &p.shape.W, p.weights.In, byte(p.XZero)
	x, y, width := col*w.Stride-w.Pad, line*h.Stride-h.Pad, w.Kernel*in
	together := in == p.channels && w.Dilation == 1 && x >= 0 && x+w.Kernel <= w.In
	for ; len(dst) > 0; dst, y = dst[width:], y+h.Dilation {
		at := ((image*h.In+y)*w.In+x)*p.channels + g*in
		switch {
		case y < 0 || y >= h.In:
			fill(dst[:width], padding)
		case together && width <= 2*group && len(dst) >= 2*group && len(p.X)-at >= 2*group:
			// A first layer's runs are too short for a call. The next run overwrites the surplus.
			to, from := (*[2 * group]byte)(dst), (*[2 * group]byte)(p.X[at:])
			front, back := [group]byte(from[:group]), [group]byte(from[group:])
			*(*[group]byte)(to[:group]), *(*[group]byte)(to[group:]) = front, back
		case together:
			copy(dst[:width], p.X[at:])
		default:
			for tap := range w.Kernel {
				if to, dx := dst[tap*in:][:in], tap*w.Dilation; x+dx < 0 || x+dx >= w.In {
					fill(to, padding)
				} else {
					copy(to, p.X[at+dx*p.channels:])
				}
			}
		}
	}
}

func fill(dst []byte, value byte) {
	done := min(len(dst), group)
	for i := range done {
		dst[i] = value
	}
	for done < len(dst) {
		done += copy(dst[done:], dst[:done])
	}
}
