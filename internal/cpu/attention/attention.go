// Package attention computes softmax(scale·Q·Kᵀ + mask)·V in float32, a block
// of queries at a time, so that the scores never leave the cache.
package attention

import (
	"math"

	"github.com/kiln/kiln/internal/cpu/gemm"
	"github.com/kiln/kiln/internal/cpu/isa"
	"github.com/kiln/kiln/internal/cpu/pool"
	"github.com/kiln/kiln/internal/cpu/vec"
)

const (
	// A block of queries has about blockScores scores, but enough rows to pay for a pass over the keys.
	blockScores = 1 << 13
	leastRows   = 24
	tileRows    = 6
	// leastWork is the fewest multiply-adds that pay for another thread.
	leastWork = 1 << 17
)

// Layout places a tensor whose axes are batch, head, row and column, counting in elements.
type Layout struct {
	Offset  int
	Strides [4]int
}

// Shape describes one attention. The columns of Q and of Out are contiguous.
type Shape struct {
	Batch, Heads, Queries, Keys int
	Depth, ValueDepth           int
	Q, K, V, Mask, Out          Layout
	Scale                       float32
	// ZeroMaskedRows makes a row's probabilities zero where they would be NaN.
	ZeroMaskedRows bool
}

// Operands is the memory of one run.
type Operands struct {
	Q, K, V, Out []float32
	Mask         []float32 // may be nil
	Scratch      []float32 // Kernel.Scratch values, best aligned to a cache line
}

// Kernel is a planned attention, which serves one run at a time.
type Kernel struct {
	Shape
	level    isa.Level
	operands Operands
	threads  int
	// A head's queries are cut into parts for threads, and a part into blocks for the cache.
	parts, partRows, blockRows int
	// A worker's scratch is its keys, its values, a block of scores, and a peak and a total for each row.
	keysSize, valuesSize, scoreStride, columnSize int
	runners                                       []vec.Runner
}

// New plans an attention whose result is not empty.
func New(level isa.Level, s Shape, threads int) *Kernel {
	const line, chunksPerThread = 16, 4
	heads := s.Batch * s.Heads
	k := &Kernel{Shape: s, level: level, partRows: s.Queries}
	k.threads = max(1, min(threads, heads*max(s.Queries, tileRows)*s.Keys*(s.Depth+s.ValueDepth)/leastWork))
	if parts := gemm.CeilDiv(chunksPerThread*k.threads, heads); k.threads > 1 {
		k.partRows = gemm.EvenPart(s.Queries, max(gemm.CeilDiv(s.Queries, parts), leastRows), 1)
	}
	k.parts = gemm.CeilDiv(s.Queries, k.partRows)
	k.blockRows = gemm.EvenPart(k.partRows, max(blockScores/max(s.Keys, 1), leastRows), tileRows)
	lines := func(n int) int { return gemm.CeilDiv(n, line) * line }
	k.keysSize, k.valuesSize = lines(gemm.PackedSize(level, s.Depth, s.Keys)), lines(gemm.PackedSize(level, s.Keys, s.ValueDepth))
	k.scoreStride, k.columnSize, k.runners = lines(s.Keys), lines(k.blockRows), vec.NewRunners(level, k.threads)
	return k
}

func (k *Kernel) workerScratch() int {
	return k.keysSize + k.valuesSize + k.blockRows*k.scoreStride + 2*k.columnSize
}

// Scratch is the number of values of working memory that Run needs.
func (k *Kernel) Scratch() int { return k.threads * k.workerScratch() }

// Run computes Out, and allocates nothing.
func (k *Kernel) Run(o Operands) {
	if k.Keys == 0 {
		clear(o.Out)
		return
	}
	k.operands = o
	pool.For(k.threads, k.Batch*k.Heads*k.parts, k)
}

// from returns the memory that starts at a row of a head, or nil if there is none.
func (k *Kernel) from(data []float32, l *Layout, head, row int) []float32 {
	if len(data) == 0 {
		return nil
	}
	return data[l.Offset+head/k.Heads*l.Strides[0]+head%k.Heads*l.Strides[1]+row*l.Strides[2]:]
}

// Chunk computes one part of one head.
func (k *Kernel) Chunk(worker, chunk int) {
	o, head, first := &k.operands, chunk/k.parts, chunk%k.parts*k.partRows
	scratch := o.Scratch[worker*k.workerScratch():][:k.workerScratch()]
	peaks, totals := scratch[len(scratch)-2*k.columnSize:], scratch[len(scratch)-k.columnSize:]
	scores := gemm.Product{
		AStride: k.Q.Strides[2], B: gemm.NewPacked(k.level, scratch, k.Depth, k.Keys),
		C: scratch[k.keysSize+k.valuesSize:], CStride: k.scoreStride,
	}
	scores.B.Fill(gemm.Matrix{
		Data: k.from(o.K, &k.K, head, 0), Rows: k.Depth, Cols: k.Keys, RowStride: k.K.Strides[3], ColStride: k.K.Strides[2],
	}, k.Scale)
	mix := gemm.Product{
		A: scores.C, AStride: k.scoreStride, B: gemm.NewPacked(k.level, scratch[k.keysSize:], k.Keys, k.ValueDepth), CStride: k.Out.Strides[2],
	}
	mix.B.Fill(gemm.Matrix{
		Data: k.from(o.V, &k.V, head, 0), Rows: k.Keys, Cols: k.ValueDepth, RowStride: k.V.Strides[2], ColStride: k.V.Strides[3],
	}, 1)

	for row, end := first, min(first+k.partRows, k.Queries); row < end; row += k.blockRows {
		rows, mask := min(k.blockRows, end-row), k.from(o.Mask, &k.Mask, head, row)
		scores.A, mix.C = k.from(o.Q, &k.Q, head, row), k.from(o.Out, &k.Out, head, row)
		if k.Mask.Strides[3] == 1 {
			scores.Residual, scores.ResidualStride, mask = mask, k.Mask.Strides[2], nil
		}
		scores.Multiply(gemm.Block{Rows: rows, Cols: k.Keys})
		k.maskRows(scores.C, rows, mask)

		// Dividing the result is cheaper than dividing the scores.
		run, all, out := &k.runners[worker], vec.Matrix(scores.C, k.scoreStride), vec.Matrix(mix.C, mix.CStride)
		run.Size(rows, k.Keys).Fold(vec.RowMax, peaks, vec.Operand{}, all)
		run.Fold(vec.ExpSum, totals, all, all, vec.Column(peaks))
		k.zeroMaskedRows(scores.C, totals[:rows])
		mix.Multiply(gemm.Block{Rows: rows, Cols: k.ValueDepth})
		run.Size(rows, k.ValueDepth).Map(vec.Div, out, out, vec.Column(totals))
	}
}

// maskRows adds a mask that has one value for each row, if there is one.
func (k *Kernel) maskRows(scores []float32, rows int, mask []float32) {
	for r := 0; r < rows && mask != nil; r++ {
		for i := range k.Keys {
			scores[r*k.scoreStride+i] += mask[r*k.Mask.Strides[2]]
		}
	}
}

func (k *Kernel) zeroMaskedRows(weights, totals []float32) {
	for r, total := range totals {
		if k.ZeroMaskedRows && math.IsNaN(float64(total)) {
			clear(weights[r*k.scoreStride:][:k.Keys])
			totals[r] = 1
		}
	}
}
