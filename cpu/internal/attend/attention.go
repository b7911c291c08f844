// Package attend computes softmax(scale·Q·Kᵀ + mask)·V in float32, a block
// of queries at a time, so that the scores never leave the cache. Many queries share
// packed keys and values; a few read them where they lie.
package attend

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

const (
	// A block of queries has about blockScores scores, but enough rows to pay for a pass over the keys.
	blockScores = 1 << 13
	leastRows   = 24
	tileRows    = 6
	// leastWork is the fewest multiply-adds that pay for another thread.
	leastWork = 1 << 17
	// Rounding keys and values to words pays only if enough queries share them.
	leastRoundedQueries, leastRoundedSide = 96, 32
)

// Layout places a tensor whose axes are batch, head, row and column, counting in elements.
type Layout struct {
	Offset  int
	Strides [4]int
	Group   int // if above 1, so many neighbouring heads are one in memory
}

// Shape describes one attention. The columns of Q and of Out are contiguous.
type Shape struct {
	Batch, Heads, Queries, Keys int
	Depth, ValueDepth           int
	Q, K, V, Mask, Seen, Out    Layout
	Scale, Fill                 float32
	// Words, unless it is gemm.Floats, is the form in which many queries multiply keys and values.
	Words gemm.Form
	// Round, if not nil, rounds some masked scores to a narrower type.
	Round func(scores []float32)
	// SpreadColumns says that the columns of K or V may lie apart in a run, whatever their strides say now.
	SpreadColumns bool
	// ZeroMaskedRows makes a row's probabilities zero where they would be NaN.
	ZeroMaskedRows bool
	// ZeroBlindRows makes them zero where every score is -Inf.
	ZeroBlindRows bool
	Softcap       float32 // if positive, the limit that scores are squeezed to before the mask

	// These apply only with Extents.
	Causal bool // a query sees no key after its own
	Window int  // if positive, a query sees only the last so many of its keys
}

// Extent says that a sequence has End keys, at least one, and that its first query's is number Cached.
type Extent struct{ Cached, End int }

// Operands is the memory of one run.
type Operands struct {
	Q, K, V, Out []float32
	Mask         []float32 // may be nil
	Seen         []float32 // 0 where Fill replaces a score, before the mask; may be nil
	Sinks        []float32 // for each head, the score of a key without a value; may be nil
	Extents      []Extent  // for each sequence; nil if all have all the keys
	Scratch      []float32 // Kernel.Scratch values, best aligned to a cache line
	Stop         pool.Stop
}

// Kernel is a planned attention, which serves one run at a time. Between runs, K and V may move
// to other offsets and other strides of their batches, heads and rows, and with SpreadColumns of their columns.
type Kernel struct {
	Shape
	level    isa.Level
	operands Operands
	threads  int
	direct   bool
	// A head's queries are cut into parts for threads, and a part into blocks for the cache.
	parts, partRows, blockRows int
	// A worker's scratch is its keys, its values, a block of scores, and a peak and a total for each row.
	keysSize, valuesSize, scoreStride, columnSize int
	// In words it also has the keys and the values rounded, and rows of either product.
	wordSizes [3]int
	querySize int // the scratch of each query after that of the workers, if they take spans
	runners   []vec.Runner
}

// New plans an attention whose result is not empty.
func New(level isa.Level, s Shape, threads int) *Kernel {
	const line, chunksPerThread = 16, 4
	heads := s.Batch * s.Heads
	k := &Kernel{Shape: s, level: level, partRows: s.Queries, direct: s.suitsDirect()}
	k.threads = max(1, min(threads, heads*max(s.Queries, tileRows)*s.Keys*(s.Depth+s.ValueDepth)/leastWork))
	if parts := gemm.CeilDiv(chunksPerThread*k.threads, heads); k.threads > 1 {
		k.partRows = gemm.EvenPart(s.Queries, max(gemm.CeilDiv(s.Queries, parts), leastRows), 1)
	}
	k.parts = gemm.CeilDiv(s.Queries, k.partRows)
	lines := func(n int) int { return gemm.CeilDiv(n, line) * line }
	if k.direct {
		k.blockRows, k.keysSize, k.scoreStride = 1, lines(s.Depth), lines(s.Keys+dottedRows-1)
		if s.suitsSpans() {
			k.querySize = lines(k.scoreStride + k.spans()*s.ValueDepth + 1)
		}
	} else {
		k.blockRows, k.scoreStride = gemm.EvenPart(k.partRows, max(blockScores/max(s.Keys, 1), leastRows), tileRows), lines(s.Keys)
		k.keysSize, k.valuesSize = lines(gemm.PackedSize(level, s.Depth, s.Keys)), lines(gemm.PackedSize(level, s.Keys, s.ValueDepth))
	}
	if k.partRows < leastRoundedQueries || min(s.Keys, s.Depth, s.ValueDepth) < leastRoundedSide {
		k.Words = gemm.Floats
	} else if f := k.Words; f.Rounds() {
		rows := max(f.Scratch(level, k.blockRows, s.Depth), lines(s.Depth), f.MostScratch(level, k.blockRows, s.Keys))
		k.wordSizes = [3]int{f.Size(level, s.Depth, s.Keys), f.Size(level, s.Keys, s.ValueDepth), rows}
	}
	k.columnSize, k.runners = lines(k.blockRows), vec.NewRunners(level, k.threads)
	return k
}

func (k *Kernel) workerScratch() int {
	return k.keysSize + k.valuesSize + k.blockRows*k.scoreStride + k.wordSizes[0] + k.wordSizes[1] + k.wordSizes[2] + 2*k.columnSize
}

// Scratch is the number of values of working memory that Run needs.
func (k *Kernel) Scratch() int {
	return k.threads*k.workerScratch() + k.Batch*k.Heads*k.Queries*k.querySize
}

// Run computes Out, and allocates nothing.
func (k *Kernel) Run(o Operands) {
	if k.Keys == 0 {
		clear(o.Out)
		return
	}
	if k.operands = o; k.querySize > 0 {
		k.attendInSpans()
	} else {
		pool.Until(o.Stop, k.threads, k.Batch*k.Heads*k.parts, k)
	}
	k.operands = Operands{}
}

// from returns the memory that starts at a row of a head, or nil if there is none.
func (k *Kernel) from(data []float32, l *Layout, head, row int) []float32 {
	if len(data) == 0 {
		return nil
	}
	return data[l.Offset+head/k.Heads*l.Strides[0]+head%k.Heads/max(l.Group, 1)*l.Strides[1]+row*l.Strides[2]:]
}

// worker is the scratch memory of one thread.
type worker struct {
	*vec.Runner
	keys, values, scores, peaks, totals []float32
}

func (k *Kernel) worker(number int) worker {
	scratch := k.operands.Scratch[number*k.workerScratch():][:k.workerScratch()]
	return worker{
		Runner: &k.runners[number], keys: scratch, values: scratch[k.keysSize:], scores: scratch[k.keysSize+k.valuesSize:],
		peaks: scratch[len(scratch)-2*k.columnSize:], totals: scratch[len(scratch)-k.columnSize:],
	}
}

// Chunk computes one part of one head.
func (k *Kernel) Chunk(number, chunk int) {
	w := k.worker(number)
	if k.direct {
		k.attendDirectly(&w, chunk)
	} else {
		first := chunk % k.parts * k.partRows
		k.attendPacked(&w, chunk/k.parts, first, min(first+k.partRows, k.Queries))
	}
	w.Forget()
}

func (k *Kernel) attendPacked(w *worker, head, firstRow, endRow int) {
	o := &k.operands
	_, keys := k.visible(head, endRow-1)
	scores := gemm.Product{AStride: k.Q.Strides[2], B: gemm.NewPacked(k.level, w.keys, k.Depth, keys), C: w.scores, CStride: k.scoreStride}
	scores.B.Fill(gemm.Matrix{
		Data: k.from(o.K, &k.K, head, 0), Rows: k.Depth, Cols: keys, RowStride: k.K.Strides[3], ColStride: k.K.Strides[2],
	}, k.Scale)
	mix := gemm.Product{A: w.scores, AStride: k.scoreStride, B: gemm.NewPacked(k.level, w.values, keys, k.ValueDepth), CStride: k.Out.Strides[2]}
	mix.B.Fill(gemm.Matrix{
		Data: k.from(o.V, &k.V, head, 0), Rows: keys, Cols: k.ValueDepth, RowStride: k.V.Strides[2], ColStride: k.V.Strides[3],
	}, 1)

	if k.Words.Rounds() {
		words := w.scores[k.blockRows*k.scoreStride:]
		rows := words[k.wordSizes[0]+k.wordSizes[1]:]
		k.roundOperand(w, &scores, words, rows)
		k.roundOperand(w, &mix, words[k.wordSizes[0]:], rows)
	}

	maskInProduct := k.Mask.Strides[3] == 1 && k.Softcap <= 0 && o.Seen == nil
	for row := firstRow; row < endRow && !pool.Stopped(o.Stop); row += k.blockRows {
		b := block{head: head, row: row, rows: min(k.blockRows, endRow-row)}
		_, seen := k.visible(head, row+b.rows-1)
		b.end = min(gemm.CeilDiv(seen, gemm.PanelWidth(k.level))*gemm.PanelWidth(k.level), keys)
		scores.A, mix.C = k.from(o.Q, &k.Q, head, row), k.from(o.Out, &k.Out, head, row)
		if maskInProduct {
			scores.Residual, scores.ResidualStride = k.from(o.Mask, &k.Mask, head, row), k.Mask.Strides[2]
		}
		scores.Multiply(gemm.Block{Rows: b.rows, Cols: b.end})
		k.adjust(w, b, o.Mask != nil && !maskInProduct)
		k.hide(w, b)
		k.weigh(w, b)
		for r := 0; r < b.rows && b.end < keys; r++ {
			clear(w.scores[r*k.scoreStride:][b.end:keys])
		}
		mix.Multiply(gemm.Block{Rows: b.rows, Cols: k.ValueDepth})
		out := vec.Matrix(mix.C, mix.CStride)
		w.Size(b.rows, k.ValueDepth).Map(vec.Div, out, out, vec.Column(w.totals))
	}
}

// roundOperand moves a product's B to words, unless its values are too far apart for those.
func (k *Kernel) roundOperand(w *worker, p *gemm.Product, words, scratch []float32) {
	if b := k.Words.Over(k.level, words, p.B.K, p.B.N); b.RoundFrom(p.B, w.Runner, scratch) {
		p.B, p.Scratch = b, scratch
	}
}
