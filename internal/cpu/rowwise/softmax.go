package rowwise

import (
	"math"

	"github.com/kiln/kiln/internal/cpu/vec"
)

// SoftmaxRows writes the softmax of each row, or its logarithm.
func (w Worker) SoftmaxRows(b Block, log bool) {
	sums, peaks := w.sums[:b.Rows], vec.Column(w.shifts[:])
	w.Size(b.Rows, b.Cols).Fold(vec.RowMax, w.shifts[:], vec.Operand{}, b.x())
	w.sumRows(vec.ExpSum, sums, b.Cols, b.y(), b.x(), peaks)
	w.normalize(&b, log, sums, peaks, vec.Column(w.Factors[:]))
}

// SoftmaxColumns is SoftmaxRows down each column.
func (w Worker) SoftmaxColumns(b Block, log bool) {
	peaks := vec.Matrix(w.shifts[:], 0)
	w.foldColumns(vec.Max, w.shifts[:], b.X, b.Rows, b.Cols, b.Stride)
	w.Size(b.Rows, b.Cols).Map(vec.Sub, b.y(), b.x(), peaks)
	w.Map(vec.Exp, b.y(), b.y())
	w.normalize(&b, log, w.sumColumns(b.Y, b.Rows, b.Cols, b.Stride), peaks, vec.Matrix(w.Factors[:], 0))
}

// normalize ends a softmax whose exponentials are in Y. The operand factors places w.Factors.
func (w Worker) normalize(b *Block, log bool, sums []float64, peaks, factors vec.Operand) {
	w.Size(b.Rows, b.Cols)
	if !log {
		for i, sum := range sums {
			w.Factors[i] = float32(1 / sum)
		}
		w.Map(vec.Mul, b.y(), b.y(), factors)
		return
	}
	for i, sum := range sums {
		w.Factors[i] = float32(math.Log(sum))
	}
	// Adding the logarithm to a large peak first would round it away.
	w.Map(vec.Sub, b.y(), b.x(), peaks)
	w.Map(vec.Sub, b.y(), b.y(), factors)
}
