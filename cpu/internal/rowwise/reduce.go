package rowwise

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/ops/reduction"
)

// ReduceRows writes one value for each row to the start of Y. It takes every kind but ReduceProd.
// ReduceL1 and ReduceLogSumExp need spare, which has room for the block.
func (w Worker) ReduceRows(kind reduction.ReduceKind, b Block, spare []float32) {
	sums, x, none := w.sums[:b.Rows], b.x(), vec.Scalar(&zero)
	w.Size(b.Rows, b.Cols)
	switch kind {
	case reduction.ReduceMax:
		w.Fold(vec.RowMax, b.Y, none, x)
		return
	case reduction.ReduceMin:
		w.Fold(vec.RowMin, b.Y, none, x)
		return
	case reduction.ReduceSumSquare, reduction.ReduceL2:
		w.sumSquares(b)
	case reduction.ReduceLogSumExp:
		w.Fold(vec.RowMax, w.shifts[:], none, x)
		w.sumRows(vec.ExpSum, sums, b.Cols, vec.Matrix(spare, b.Cols), x, vec.Column(w.shifts[:]))
	case reduction.ReduceL1:
		w.Map(vec.Abs, vec.Matrix(spare, b.Cols), x)
		x = vec.Matrix(spare, b.Cols)
		fallthrough
	default:
		w.sumRows(vec.RowSum, sums, b.Cols, none, x, none)
	}
	w.finish(kind, b.Y, sums, b.Cols)
}

func (w Worker) sumSquares(b Block) {
	sums := w.sums[:b.Rows]
	w.sumRows(vec.RowSquares, sums, b.Cols, vec.Scalar(&zero), b.x(), vec.Scalar(&zero))
	for r, sum := range sums {
		if !inRange(sum / float64(b.Cols)) {
			sums[r] = squaresAbout(0, b.X[r*b.Stride:][:b.Cols])
		}
	}
}

// TakesColumns reports whether ReduceColumns does a kind.
func TakesColumns(kind reduction.ReduceKind) bool {
	return kind == reduction.ReduceSum || kind == reduction.ReduceMean || kind == reduction.ReduceMax || kind == reduction.ReduceMin
}

// ReduceColumns writes one value for each column, which is not empty, to the start of Y.
func (w Worker) ReduceColumns(kind reduction.ReduceKind, b Block) {
	switch kind {
	case reduction.ReduceMax:
		w.foldColumns(vec.Max, b.Y, b.X, b.Rows, b.Cols, b.Stride)
	case reduction.ReduceMin:
		w.foldColumns(vec.Min, b.Y, b.X, b.Rows, b.Cols, b.Stride)
	default:
		w.finish(kind, b.Y, w.sumColumns(b.X, b.Rows, b.Cols, b.Stride), b.Rows)
	}
}

// finish turns sums of count values each into results.
func (w Worker) finish(kind reduction.ReduceKind, y []float32, sums []float64, count int) {
	for i, sum := range sums {
		switch kind {
		case reduction.ReduceMean:
			sum /= float64(max(count, 1)) // the mean of nothing is 0
		case reduction.ReduceL2:
			sum = math.Sqrt(sum)
		case reduction.ReduceLogSum:
			sum = math.Log(sum)
		case reduction.ReduceLogSumExp:
			if peak := float64(w.shifts[i]); math.IsInf(peak, 0) {
				sum = peak
			} else {
				sum = peak + math.Log(sum)
			}
		}
		y[i] = float32(sum)
	}
}
