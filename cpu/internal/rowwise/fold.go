package rowwise

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/ops/reduction"
)

// The folds here are plain Go, for any type and shape. Their kinds are ReduceSum, ReduceProd, ReduceMax,
// ReduceMin, ReduceL1 and ReduceSumSquare. Each takes four values a turn, which keeps up with memory.

type (
	// Number is a type that can be folded.
	Number interface {
		float32 | float64 | int32 | int64
	}
	// Total is the type in which a fold keeps its totals.
	Total interface{ float64 | int64 }
)

func magnitude[A Total](x A) A { return max(x, -x) }

// FoldRows sets each total to the fold of the next row of x.
func FoldRows[T Number, A Total](kind reduction.ReduceKind, totals []A, identity A, x []T, cols int) {
	for r := range totals {
		row := x[r*cols:][:cols]
		a, b, c, d, rest := identity, identity, identity, identity, row
		switch kind {
		case reduction.ReduceProd:
			for ; len(rest) >= 4; rest = rest[4:] {
				a, b, c, d = a*A(rest[0]), b*A(rest[1]), c*A(rest[2]), d*A(rest[3])
			}
			// A part may overflow where the product in order does not, as after a zero.
			if a *= b * c * d; !(math.Abs(float64(a)) <= math.MaxFloat64) {
				a, rest = identity, row
			}
		case reduction.ReduceMax:
			for ; len(rest) >= 4; rest = rest[4:] {
				a, b = max(a, A(max(rest[0], rest[1]))), max(b, A(max(rest[2], rest[3])))
			}
			a = max(a, b)
		case reduction.ReduceMin:
			for ; len(rest) >= 4; rest = rest[4:] {
				a, b = min(a, A(min(rest[0], rest[1]))), min(b, A(min(rest[2], rest[3])))
			}
			a = min(a, b)
		case reduction.ReduceL1:
			for ; len(rest) >= 4; rest = rest[4:] {
				a += magnitude(A(rest[0])) + magnitude(A(rest[1])) + (magnitude(A(rest[2])) + magnitude(A(rest[3])))
			}
		case reduction.ReduceSumSquare:
			for ; len(rest) >= 4; rest = rest[4:] {
				p, q, u, v := A(rest[0]), A(rest[1]), A(rest[2]), A(rest[3])
				a += p*p + q*q + (u*u + v*v)
			}
		default:
			for ; len(rest) >= 4; rest = rest[4:] {
				a += A(rest[0]) + A(rest[1]) + (A(rest[2]) + A(rest[3]))
			}
		}
		if totals[r] = a; len(rest) > 0 {
			foldEach(kind, totals[r:r+1], rest, len(rest), 1)
		}
	}
}

// FoldColumns sets each total to the fold of a column of x, whose rows start stride apart.
func FoldColumns[T Number, A Total](kind reduction.ReduceKind, totals []A, identity A, x []T, rows, stride int) {
	for i := range totals {
		totals[i] = identity
	}
	row, n := 0, len(totals)
	for ; row+4 <= rows; row += 4 {
		a, b, c, d := x[row*stride:][:n], x[(row+1)*stride:][:n], x[(row+2)*stride:][:n], x[(row+3)*stride:][:n]
		switch kind {
		case reduction.ReduceProd:
			for i, total := range totals {
				totals[i] = total * A(a[i]) * A(b[i]) * A(c[i]) * A(d[i])
			}
		case reduction.ReduceMax:
			for i, total := range totals {
				totals[i] = max(total, A(max(a[i], b[i], c[i], d[i])))
			}
		case reduction.ReduceMin:
			for i, total := range totals {
				totals[i] = min(total, A(min(a[i], b[i], c[i], d[i])))
			}
		case reduction.ReduceL1:
			for i := range totals {
				totals[i] += magnitude(A(a[i])) + magnitude(A(b[i])) + magnitude(A(c[i])) + magnitude(A(d[i]))
			}
		case reduction.ReduceSumSquare:
			for i := range totals {
				p, q, u, v := A(a[i]), A(b[i]), A(c[i]), A(d[i])
				totals[i] += p*p + q*q + u*u + v*v
			}
		default:
			for i := range totals {
				totals[i] += A(a[i]) + A(b[i]) + A(c[i]) + A(d[i])
			}
		}
	}
	if row < rows {
		foldEach(kind, totals, x[row*stride:], rows-row, stride)
	}
}

// foldEach folds rows into the totals one at a time.
func foldEach[T Number, A Total](kind reduction.ReduceKind, totals []A, x []T, rows, stride int) {
	for row := range rows {
		switch line := x[row*stride:][:len(totals)]; kind {
		case reduction.ReduceProd:
			for i, v := range line {
				totals[i] *= A(v)
			}
		case reduction.ReduceMax:
			for i, v := range line {
				totals[i] = max(totals[i], A(v))
			}
		case reduction.ReduceMin:
			for i, v := range line {
				totals[i] = min(totals[i], A(v))
			}
		case reduction.ReduceL1:
			for i, v := range line {
				totals[i] += magnitude(A(v))
			}
		case reduction.ReduceSumSquare:
			for i, v := range line {
				totals[i] += A(v) * A(v)
			}
		default:
			for i, v := range line {
				totals[i] += A(v)
			}
		}
	}
}

// HasVectors reports whether TotalRows, or else TotalColumns, does a kind of fold.
func HasVectors(kind reduction.ReduceKind, alongRows bool) bool {
	return TakesColumns(kind) || alongRows && kind == reduction.ReduceSumSquare
}

// TotalRows is FoldRows for float32, with vectors.
func (w Worker) TotalRows(kind reduction.ReduceKind, totals []float64, x []float32, cols int) {
	for row := 0; row < len(totals); row += MaxLines {
		b := Block{X: x[row*cols:], Y: w.partial[:], Rows: min(MaxLines, len(totals)-row), Cols: cols, Stride: cols}
		switch part := totals[row:][:b.Rows]; kind {
		case reduction.ReduceSum:
			w.sumRows(vec.RowSum, part, cols, vec.Scalar(&zero), b.x(), vec.Scalar(&zero))
		case reduction.ReduceSumSquare:
			w.sumSquares(b)
			copy(part, w.sums[:])
		default:
			w.ReduceRows(kind, b, nil)
			widen(part, b.Y)
		}
	}
}

// TotalColumns is FoldColumns for at most MaxLines columns of float32, which are not empty, with vectors.
func (w Worker) TotalColumns(kind reduction.ReduceKind, totals []float64, x []float32, rows, stride int) {
	if kind == reduction.ReduceSum {
		copy(totals, w.sumColumns(x, rows, len(totals), stride))
		return
	}
	w.ReduceColumns(kind, Block{X: x, Y: w.partial[:], Rows: rows, Cols: len(totals), Stride: stride})
	widen(totals, w.partial[:])
}

func widen(to []float64, from []float32) {
	for i := range to {
		to[i] = float64(from[i])
	}
}
