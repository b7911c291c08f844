package cpu

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/cpu/internal/blend"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops/ml"
	"github.com/kiln/kiln/tensor"
)

// weighing makes the weighted sums of a linear model or an SVM, in float32.
type weighing struct {
	width, cost int // of a row
	bind        func(args *device.Args, workers, block int) func(worker int, sums, x []float32, rows int)
}

// weighedRows is a block whose features and sums stay in the cache.
func weighedRows(features int) int { return min(max((8<<10)/features, 96), 384) }

// multiplier multiplies some rows of a, and writes as many of c.
type multiplier func(c []float32, cStride int, a []float32, aStride, rows int)

// productWith returns the product with some columns of a matrix, transposed.
func (s *session) productWith(m ml.Matrix, first, end int) multiplier {
	const leastDot = 16
	depth := end - first
	b, column := gemm.NewPacked(s.level, make([]float32, gemm.PackedSize(s.level, depth, m.Rows)), depth, m.Rows), []float32(nil)
	for r := range m.Rows {
		for i, v := range m.Row(r)[first:end] {
			if b.Set(i, r, float32(v)); m.Rows == 1 && depth >= leastDot {
				column = append(column, float32(v))
			}
		}
	}
	return func(c []float32, cStride int, a []float32, aStride, rows int) {
		if column != nil && cStride == 1 {
			gemm.Column(s.level, c[:rows], a, aStride, column)
		} else if depth > 0 {
			p := gemm.Product{A: a, AStride: aStride, B: b, C: c, CStride: cStride}
			p.Multiply(gemm.Block{Rows: rows, Cols: b.N})
		}
	}
}

func (s *session) linearWeighing(weights ml.Matrix) weighing {
	multiply, k, n := s.productWith(weights, 0, weights.Columns), weights.Columns, weights.Rows
	return weighing{n, k*gemm.CeilDiv(n, 16) + 8*n, func(*device.Args, int, int) func(int, []float32, []float32, int) {
		return func(_ int, sums, x []float32, rows int) { multiply(sums, n, x, k, rows) }
	}}
}

// supportWeighing gives each run of support vectors, between two starts, a sum for each row of the coefficients.
func (s *session) supportWeighing(supports *ml.Supports, coefficients ml.Matrix, starts []int) weighing {
	count, features, width := supports.Vectors.Rows, supports.Vectors.Columns, (len(starts)-1)*coefficients.Rows
	runs := make([]multiplier, len(starts)-1)
	for i := range runs {
		runs[i] = s.productWith(coefficients, starts[i], starts[i+1])
	}
	compare := s.comparison(supports)
	return weighing{width, count * (2 + features/16), func(args *device.Args, workers, block int) func(int, []float32, []float32, int) {
		room, similarities := workerScratch[float32](args, workers, block*count), compare(args, workers, block)
		return func(worker int, sums, x []float32, rows int) {
			alike := room(worker)[:rows*count]
			similarities(worker, alike, x, rows)
			clear(sums[:rows*width])
			for i, multiply := range runs {
				multiply(sums[i*coefficients.Rows:], width, alike[starts[i]:], count, rows)
			}
		}
	}}
}

// comparison returns the kernel, other than LINEAR, of each row with each support vector.
func (s *session) comparison(supports *ml.Supports) func(args *device.Args, workers, block int) func(worker int, alike, x []float32, rows int) {
	k, count, features := supports.Kernel, supports.Vectors.Rows, supports.Vectors.Columns
	gamma, offset, measure := float32(k.Gamma), float32(k.Offset), s.distances
	if k.Type == "RBF" {
		gamma = -gamma
	} else {
		measure = s.linearWeighing
	}
	first := measure(supports.Vectors)
	return func(args *device.Args, workers, block int) func(int, []float32, []float32, int) {
		runners, compare := vec.NewRunners(s.level, workers), first.bind(args, workers, block)
		bases := workerScratch[float32](args, workers, 1024)
		return func(worker int, alike, x []float32, rows int) {
			compare(worker, alike, x[:rows*features], rows)
			r, all := runners[worker].Size(1, rows*count), vec.Matrix(alike, 0)
			defer r.Forget()
			if k.Type == "RBF" {
				r.Map(vec.Mul, all, all, vec.Scalar(&gamma))
				r.Map(vec.Exp, all, all)
				return
			}
			if r.Map(vec.MulAdd, all, all, vec.Scalar(&gamma), vec.Scalar(&offset)); k.Type == "SIGMOID" {
				r.Map(vec.Tanh, all, all)
			} else {
				raise(r, alike, bases(worker), k.Degree)
			}
		}
	}
}

// raise takes a small whole power by multiplying, a part of the values at a time.
func raise(r *vec.Runner, values, room []float32, degree float64) {
	const mostMultiplied = 8
	if degree < 1 || degree > mostMultiplied || degree != math.Trunc(degree) {
		for i, v := range values {
			values[i] = float32(math.Pow(float64(v), degree))
		}
		return
	}
	for at := 0; at < len(values); at += len(room) {
		part := vec.Matrix(values[at:], 0)
		r.Size(1, copy(room, values[at:]))
		for range int(degree) - 1 {
			r.Map(vec.Mul, part, part, vec.Matrix(room, 0))
		}
	}
}

// distances sums squared differences. A product would be faster, but would lose those of rows far from zero.
func (s *session) distances(vectors ml.Matrix) weighing {
	const band = 64 // vectors that stay in the cache while every row meets them
	count, features := vectors.Rows, vectors.Columns
	bands := gemm.Aligned(gemm.CeilDiv(count, band) * band * features)
	for v := range count {
		for f, value := range vectors.Row(v) {
			bands[(v/band*features+f)*band+v%band] = float32(value)
		}
	}
	return weighing{bind: func(args *device.Args, workers, block int) func(int, []float32, []float32, int) {
		room, counts := workerScratch[blend.Tap](args, workers, block*features), slices.Repeat([]int{features}, block)
		return func(worker int, sums, x []float32, rows int) {
			taps := room(worker)
			for at := 0; at < len(x); at += features {
				for f, value := range x[at:][:features] {
					taps[at+f] = blend.Tap{At: f, Weight: value}
				}
			}
			for v := 0; v < count; v += band {
				blend.Blender{Level: s.level, Op: blend.Distance}.Rows(
					blend.Matrix{Data: sums[v:], Stride: count}, blend.Matrix{Data: bands[v*features:], Stride: band}, min(band, count-v), taps, counts[:rows])
			}
		}
	}}
}

// weighedScoring has finish turn the sums into scores, with room for some work. It leaves to the reference a row
// with a sum that is not finite, which may only have overflowed float32.
func weighedScoring(name string, reference ml.Scorer, w weighing, work int, finish func(sums []float32, scores ml.Matrix, winners []int, work []float64)) scoring {
	return scoring{name: name, dtype: tensor.Float32, cost: w.cost, block: weighedRows, bind: func(args *device.Args, x *device.Buffer, workers, block int) scoreRows {
		features, weigh := x.Shape[len(x.Shape)-1], w.bind(args, workers, block)
		room, spare := workerScratch[float32](args, workers, block*w.width), workerScratch[float64](args, workers, max(work, features))
		return func(worker, first int, scores ml.Matrix, winners []int) {
			sums := room(worker)[:scores.Rows*w.width]
			weigh(worker, sums, device.Slice[float32](x)[first*features:], scores.Rows)
			finish(sums, scores, winners, spare(worker))
			for i := 0; i < len(sums); i++ {
				if sums[i]*0 == 0 {
					continue
				}
				r, row, winner := i/w.width, spare(worker)[:features], make([]int, 1)
				for f, value := range device.Slice[float32](x)[(first+r)*features:][:features] {
					row[f] = float64(value)
				}
				if args.In[0].DType == tensor.Float64 {
					copy(row, device.Slice[float64](args.In[0])[(first+r)*features:])
				}
				clear(scores.Row(r))
				reference.Score(ml.Matrix{Rows: 1, Columns: features, Data: row}, ml.Matrix{Rows: 1, Columns: scores.Columns, Data: scores.Row(r)}, winner)
				if i = (r+1)*w.width - 1; winners != nil {
					winners[r] = winner[0]
				}
			}
		}
	}}
}

func (s *session) linearScoring(reference ml.Scorer, l *ml.Linear, decide func(ml.Matrix, []int)) scoring {
	intercepts := make([]float64, l.Weights.Rows)
	copy(intercepts, l.Intercepts)
	return weighedScoring("linear", reference, s.linearWeighing(l.Weights), 0, func(sums []float32, scores ml.Matrix, winners []int, _ []float64) {
		for j, intercept := range intercepts {
			for from, to := j, j; from < len(sums); from, to = from+len(intercepts), to+scores.Columns {
				scores.Data[to] = float64(sums[from]) + intercept
			}
		}
		decide(scores, winners)
	})
}

// addVectors adds a run of weighted support vectors to a row of weights, which is all that a LINEAR kernel needs.
// Most of them cancels, so it is also far more exact than their products with a row.
func addVectors(weights []float64, vectors ml.Matrix, coefficients []float64, first, end int) {
	for v := first; v < end; v++ {
		floats.AddScaled(weights, coefficients[v], vectors.Row(v))
	}
}

func zeroMatrix(rows, columns int) ml.Matrix {
	return ml.Matrix{Rows: rows, Columns: columns, Data: make([]float64, rows*columns)}
}

func (s *session) regressionScoring(m *ml.SVMRegressor) scoring {
	var w weighing
	if count := m.Vectors.Rows; m.Kernel.Type == "LINEAR" {
		weights := zeroMatrix(1, m.Vectors.Columns)
		addVectors(weights.Data, m.Vectors, m.Coefficients, 0, count)
		w = s.linearWeighing(weights)
	} else {
		w = s.supportWeighing(&m.Supports, ml.Matrix{Rows: 1, Columns: count, Data: m.Coefficients}, []int{0, count})
	}
	return weighedScoring("svm", m, w, 0, func(sums []float32, scores ml.Matrix, _ []int, _ []float64) {
		for i, sum := range sums {
			scores.Data[i] = float64(sum)
		}
		m.Finish(scores)
	})
}

func (s *session) contestScoring(m *ml.SVMClassifier) scoring {
	classes := len(m.Starts) - 1
	pairs, isLinear := classes*(classes-1)/2, m.Kernel.Type == "LINEAR"
	var w weighing
	if isLinear {
		weights := zeroMatrix(pairs, m.Vectors.Columns)
		for pair, c := range ml.PairsOf(classes) {
			addVectors(weights.Row(pair), m.Vectors, m.Coefficients.Row(c[1]-1), m.Starts[c[0]], m.Starts[c[0]+1])
			addVectors(weights.Row(pair), m.Vectors, m.Coefficients.Row(c[0]), m.Starts[c[1]], m.Starts[c[1]+1])
		}
		w = s.linearWeighing(weights)
	} else {
		w = s.supportWeighing(&m.Supports, m.Coefficients, m.Starts)
	}
	return weighedScoring("svm", m, w, pairs+m.Work(), func(sums []float32, scores ml.Matrix, winners []int, work []float64) {
		margins := work[:pairs]
		for r := range winners {
			own := sums[r*w.width:][:w.width]
			for pair, c := range ml.PairsOf(classes) {
				if isLinear {
					margins[pair] = float64(own[pair])
				} else {
					margins[pair] = float64(own[c[0]*(classes-1)+c[1]-1]) + float64(own[c[1]*(classes-1)+c[0]])
				}
			}
			winners[r] = m.Contest(scores.Row(r), margins, work[pairs:])
		}
	})
}
