// Package rowwise has the kernels that need a statistic of each row or column: softmax,
// normalisation and reductions. Each takes a block that a worker finishes while it is in the cache.
package rowwise

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/vec"
)

const (
	// MaxLines is the most rows or columns whose statistics one call takes.
	MaxLines = 256
	// A float32 sum drifts as it grows, so no lane adds more values than these give it before
	// its total moves to a float64.
	segmentCols = 2048
	segmentRows = 64
	blockValues = 4096
)

// BlockRows returns how many rows of a length one call should take.
func BlockRows(cols int) int { return max(1, min(MaxLines, blockValues/max(cols, 1))) }

// Memory is what a Worker keeps about each line. It holds no pointers, so it can be scratch.
type Memory struct {
	// Means and Factors are what Standardize took from each row and multiplied it by.
	Means, Factors  [MaxLines]float32
	shifts, partial [MaxLines]float32
	sums, squares   [MaxLines]float64
}

// Worker runs the kernels on one goroutine.
type Worker struct {
	*vec.Runner
	*Memory
}

// Block is a matrix whose rows start Stride values apart in both X and Y.
type Block struct {
	X, Y               []float32
	Rows, Cols, Stride int
}

func (b *Block) x() vec.Operand { return vec.Matrix(b.X, b.Stride) }
func (b *Block) y() vec.Operand { return vec.Matrix(b.Y, b.Stride) }

var zero float32

func fromColumn(o vec.Operand, col int) vec.Operand {
	o.Ptr = unsafe.Add(o.Ptr, col*o.Step)
	return o
}

// sumRows applies a function that totals each row.
func (w Worker) sumRows(f vec.Func, sums []float64, cols int, dst, a, b vec.Operand) {
	clear(sums)
	for col := 0; col < cols; col += segmentCols {
		w.Size(len(sums), min(segmentCols, cols-col)).Fold(f, w.partial[:], fromColumn(dst, col), fromColumn(a, col), fromColumn(b, col))
		for r := range sums {
			sums[r] += float64(w.partial[r])
		}
	}
}

// foldColumns combines the rows of x, of which there is at least one, into the first row of dst.
func (w Worker) foldColumns(f vec.Func, dst, x []float32, rows, cols, stride int) {
	copy(dst[:cols], x)
	if total := vec.Matrix(dst, 0); rows > 1 {
		w.Size(rows-1, cols).Map(f, total, total, vec.Matrix(x[stride:], stride))
	}
}

func (w Worker) sumColumns(x []float32, rows, cols, stride int) []float64 {
	sums := w.sums[:cols]
	clear(sums)
	for row := 0; row < rows; row += segmentRows {
		w.foldColumns(vec.Add, w.partial[:], x[row*stride:], min(segmentRows, rows-row), cols, stride)
		for c := range sums {
			sums[c] += float64(w.partial[c])
		}
	}
	return sums
}

// inRange reports whether a mean of float32 squares can have lost nothing to overflow or underflow.
func inRange(meanSquare float64) bool { return meanSquare > 1e-30 && meanSquare <= math.MaxFloat32 }

// squaresAbout sums squares in float64, for the rare rows that are not inRange.
func squaresAbout(centre float64, row []float32) (sum float64) {
	for _, x := range row {
		sum += (float64(x) - centre) * (float64(x) - centre)
	}
	return sum
}
