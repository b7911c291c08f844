package rowwise

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cpu/internal/vec"
)

// SoftmaxRows writes the softmax of each row, or its logarithm.
func (w Worker) SoftmaxRows(b Block, log bool) {
	sums, peaks, factors := w.sums[:b.Rows], vec.Column(w.shifts[:]), vec.Column(w.Factors[:])
	w.Size(b.Rows, b.Cols).Fold(vec.RowBound, w.shifts[:], vec.Operand{}, b.x()) // a NaN spoils the sum anyway
	w.sumRows(vec.ExpSum, sums, b.Cols, b.y(), b.x(), peaks)
	if !log {
		w.divide(&b, sums, factors)
		return
	}
	w.subtractLogarithms(&b, sums, peaks, factors, func() { w.sumRows(vec.RowSum, sums, b.Cols, vec.Operand{}, b.y(), vec.Operand{}) })
}

// SoftmaxColumns is SoftmaxRows down each column.
func (w Worker) SoftmaxColumns(b Block, log bool) {
	peaks, factors := vec.Matrix(w.shifts[:], 0), vec.Matrix(w.Factors[:], 0)
	w.foldColumns(vec.Max, w.shifts[:], b.X, b.Rows, b.Cols, b.Stride)
	for row := 0; row < b.Rows; row += MaxLines { // only for the weights, which masked scores do not make subnormal
		at := row * b.Stride
		w.Size(min(MaxLines, b.Rows-row), b.Cols).Fold(vec.ExpSum, w.partial[:], vec.Matrix(b.Y[at:], b.Stride), vec.Matrix(b.X[at:], b.Stride), peaks)
	}
	sums := w.sumColumns(b.Y, b.Rows, b.Cols, b.Stride)
	if !log {
		w.divide(&b, sums, factors)
		return
	}
	w.subtractLogarithms(&b, sums, peaks, factors, func() { w.sumColumns(b.Y, b.Rows, b.Cols, b.Stride) })
}

// divide ends a softmax whose exponentials are in Y. The operand factors places w.Factors.
func (w Worker) divide(b *Block, sums []float64, factors vec.Operand) {
	for i, sum := range sums {
		w.Factors[i] = float32(1 / sum)
	}
	w.Size(b.Rows, b.Cols).Map(vec.Mul, b.y(), b.y(), factors)
}

// subtractLogarithms is divide for a log-softmax. sumAgain totals Y into sums.
func (w Worker) subtractLogarithms(b *Block, sums []float64, peaks, factors vec.Operand, sumAgain func()) {
	logs := w.Factors[:len(sums)]
	for i, sum := range sums {
		logs[i] = float32(math.Log(sum))
	}
	// Below this a row has one peak, whose weight of 1 has rounded away digits of the others.
	isSmall := func(log float32) bool { return log < 0.125 }
	if slices.ContainsFunc(logs, isSmall) {
		w.Size(b.Rows, b.Cols).Map(vec.IfLess, b.y(), b.x(), peaks, b.y(), vec.Scalar(&zero))
		sumAgain()
		for i, rest := range sums {
			if isSmall(logs[i]) {
				logs[i] = float32(math.Log1p(rest))
			}
		}
	}
	// Adding the logarithm to a large peak first would round it away.
	w.Size(b.Rows, b.Cols).Map(vec.Sub, b.y(), b.x(), peaks)
	w.Map(vec.Sub, b.y(), b.y(), factors)
}
