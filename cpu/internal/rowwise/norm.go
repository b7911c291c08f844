package rowwise

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/vec"
)

// Standardize gives each row a mean square of one, after a mean of zero if centred.
//
// It centres on a row's first value and then on the mean of what is left, so a large common offset
// costs no accuracy, though no float32 may be near the true mean.
func (w Worker) Standardize(b Block, epsilon float64, centred bool) {
	n, sums, squares := float64(b.Cols), w.sums[:b.Rows], w.squares[:b.Rows]
	from, shifts := b.x(), vec.Scalar(&zero)
	if centred {
		w.sumRows(vec.SubSum, sums, b.Cols, b.y(), from, vec.Operand{Ptr: from.Ptr, Row: from.Row})
		for r, sum := range sums {
			w.shifts[r] = float32(sum / n)
		}
		from, shifts = b.y(), vec.Column(w.shifts[:])
	}
	w.sumRows(vec.RowSquares, squares, b.Cols, vec.Operand{}, from, shifts)
	for r := range squares {
		squares[r] = squares[r]/n + epsilon
		w.Factors[r] = float32(1 / math.Sqrt(squares[r]))
	}
	w.Size(b.Rows, b.Cols).Map(vec.SubMul, b.y(), from, shifts, vec.Column(w.Factors[:]))
	for r, square := range squares {
		if x := b.X[r*b.Stride:][:b.Cols]; !inRange(square) {
			w.Means[r], w.Factors[r] = standardizeWide(b.Y[r*b.Stride:], x, epsilon, centred)
		} else if centred {
			w.Means[r] = float32(float64(x[0]) + sums[r]/n)
		}
	}
}

func standardizeWide(y, x []float32, epsilon float64, centred bool) (mean, factor float32) {
	n, centre := float64(len(x)), 0.0
	if centred {
		for _, v := range x {
			centre += float64(v)
		}
		centre /= n
	}
	inverse := 1 / math.Sqrt(squaresAbout(centre, x)/n+epsilon)
	for i, v := range x {
		y[i] = float32((float64(v) - centre) * inverse)
	}
	return float32(centre), float32(inverse)
}
