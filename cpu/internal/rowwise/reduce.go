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
	if w.Size(b.Rows, b.Cols); b.Cols <= segmentCols && (kind == reduction.ReduceSum || kind == reduction.ReduceMean) {
		w.Fold(vec.RowSum, b.Y, none, x)
		w.average(kind, b.Y[:b.Rows], b.Cols)
		return
	}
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

// combiner returns the function of two values for a kind that ReduceColumns takes.
func combiner(kind reduction.ReduceKind) vec.Func {
	switch kind {
	case reduction.ReduceMax:
		return vec.Max
	case reduction.ReduceMin:
		return vec.Min
	default:
		return vec.Add
	}
}

// ReduceColumns writes one value for each column, which is not empty, to the start of Y.
func (w Worker) ReduceColumns(kind reduction.ReduceKind, b Block) {
	if f := combiner(kind); f != vec.Add || b.Rows <= segmentRows {
		w.foldColumns(f, b.Y, b.X, b.Rows, b.Cols, b.Stride)
		w.average(kind, b.Y[:b.Cols], b.Rows)
		return
	}
	w.finish(kind, b.Y, w.sumColumns(b.X, b.Rows, b.Cols, b.Stride), b.Rows)
}

// ReduceNarrow is ReduceColumns for several dense matrices of at least two rows, whose columns are too
// few to fill vectors. It combines the upper half of each with the lower, again and again, in a spare twice as large as x.
func (w Worker) ReduceNarrow(kind reduction.ReduceKind, y, x, spare []float32, matrices, rows, cols int) {
	from, stride := x, rows*cols
	for left := rows; left > 1; {
		pairs, to, toStride := left/2, spare, (left-left/2)*cols
		if left -= pairs; left == 1 {
			to = y
		}
		w.Size(matrices, pairs*cols).Map(combiner(kind), vec.Matrix(to, toStride), vec.Matrix(from, stride), vec.Matrix(from[left*cols:], stride))
		if left > pairs {
			w.Size(matrices, cols).Map(vec.Copy, vec.Matrix(to[pairs*cols:], toStride), vec.Matrix(from[pairs*cols:], stride))
		}
		from, stride, spare = to, toStride, spare[min(len(spare), matrices*toStride):]
	}
	w.average(kind, y[:matrices*cols], rows)
}

// average divides the sums of a ReduceMean by their count, which is exact as a float32.
func (w Worker) average(kind reduction.ReduceKind, sums []float32, count int) {
	if kind == reduction.ReduceMean {
		w.Factors[0] = float32(count)
		w.Size(1, len(sums)).Map(vec.Div, vec.Line(sums), vec.Line(sums), vec.Scalar(&w.Factors[0]))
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
