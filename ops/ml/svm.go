package ml

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
)

func init() {
	ops.Register(define("SVMRegressor", 1, buildSVMRegressor), defineClassifier("SVMClassifier", buildSVMClassifier))
}

// supports are the support vectors, with the kernel that compares a row with each.
type supports struct {
	vectors matrix
	kernel  func(x, y []float64) float64
}

func readKernel(a *ops.Attrs) func(x, y []float64) float64 {
	params := a.Floats("kernel_params")
	if len(params) != 3 {
		if len(params) != 0 {
			a.Failf("kernel_params must be gamma, coef0 and degree")
		}
		params = make([]float64, 3)
	}
	gamma, offset, degree := params[0], params[1], params[2]
	switch a.Choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID") {
	case "POLY":
		return func(x, y []float64) float64 { return math.Pow(gamma*floats.Dot(x, y)+offset, degree) }
	case "SIGMOID":
		return func(x, y []float64) float64 { return math.Tanh(gamma*floats.Dot(x, y) + offset) }
	case "RBF":
		return func(x, y []float64) float64 {
			squares := 0.0
			for i, v := range x {
				squares += (v - y[i]) * (v - y[i])
			}
			return math.Exp(-gamma * squares)
		}
	default:
		return floats.Dot
	}
}

func (s *supports) checkFeatures(n int) error { return checkExactFeatures(n, s.vectors.columns) }

func (s *supports) compare(similarities, x []float64) {
	for i := range similarities {
		similarities[i] = s.kernel(x, s.vectors.row(i))
	}
}

func readRho(a *ops.Attrs) float64 {
	rho := a.Floats("rho")
	if len(rho) == 0 {
		a.Failf("attribute \"rho\" is required")
		return 0
	}
	return rho[0]
}

type svmRegressor struct {
	supports
	coefficients []float64
	rho          float64
	oneClass     bool // the score is only a sign
}

func buildSVMRegressor(a *ops.Attrs) graph.Op {
	op := &svmRegressor{rho: readRho(a), oneClass: a.Bool("one_class", false)}
	op.kernel = readKernel(a)
	if count := a.Int("n_supports", 0); count == 0 {
		a.Ignore("support_vectors")
		op.supports, op.coefficients = supports{readMatrix(a, "coefficients", 1), floats.Dot}, []float64{1}
	} else if op.vectors, op.coefficients = readMatrix(a, "support_vectors", count), a.Floats("coefficients"); len(op.coefficients) != count {
		a.Failf("there are %d coefficients for %d support vectors", len(op.coefficients), count)
	}
	return &model{scorer: op, width: 1, transform: readTransform(a)}
}

func (op *svmRegressor) score(x, scores matrix, _ []int) {
	similarities := make([]float64, op.vectors.rows)
	for i := range scores.data {
		op.compare(similarities, x.row(i))
		switch score := floats.Dot(similarities, op.coefficients) + op.rho; {
		case !op.oneClass:
			scores.data[i] = score
		case score > 0:
			scores.data[i] = 1
		default:
			scores.data[i] = -1
		}
	}
}

// svmClassifier holds a contest between each pair of classes, in LIBSVM's layout. The scores are the
// margins of the pairs or, if it is calibrated, the probabilities of the classes.
type svmClassifier struct {
	supports
	starts         []int  // class i has the support vectors starts[i]:starts[i+1]
	coefficients   matrix // a row for each opponent of a vector's class
	rho            []float64
	slopes, shifts []float64 // of each pair's calibration
}

func buildSVMClassifier(a *ops.Attrs) graph.Op {
	m := &model{labels: readLabels(a, "classlabels_ints"), transform: readTransform(a)}
	op := &svmClassifier{starts: []int{0}, rho: a.Floats("rho"), slopes: a.Floats("prob_a"), shifts: a.Floats("prob_b")}
	op.kernel = readKernel(a)
	total, classes := 0, m.labels.Len()
	for _, count := range opkit.BoundedInts(a, "vectors_per_class", 0) {
		total += count
		op.starts = append(op.starts, total)
	}
	if m.width = classes; total == 0 {
		a.Ignore("support_vectors")
		m.scorer = newLinear(a, classes, slices.Repeat([]float64{readRho(a)}, classes))
		return m
	}
	op.vectors, op.coefficients = readMatrix(a, "support_vectors", total), readMatrix(a, "coefficients", classes-1)
	pairs := classes * (classes - 1) / 2
	switch {
	case len(op.starts) != classes+1 || op.coefficients.columns != total:
		a.Failf("vectors_per_class and coefficients do not fit %d classes", classes)
	case len(op.rho) != pairs || len(op.slopes) != len(op.shifts) || len(op.slopes) != 0 && len(op.slopes) != pairs:
		a.Failf("rho, and prob_a and prob_b if given, need a value for each of %d pairs of classes", pairs)
	case len(op.slopes) == 0:
		m.width = max(pairs, 2)
	}
	m.scorer = op
	return m
}

func (op *svmClassifier) score(x, scores matrix, winners []int) {
	classes := len(op.starts) - 1
	similarities, margins, wins := make([]float64, op.vectors.rows), make([]float64, len(op.rho)), make([]float64, classes)
	support := func(class, opponent int) float64 {
		first, end := op.starts[class], op.starts[class+1]
		return floats.Dot(similarities[first:end], op.coefficients.row(opponent)[first:end])
	}
	for row := range winners {
		op.compare(similarities, x.row(row))
		clear(wins)
		for pair, c := range pairsOf(classes) {
			if margins[pair] = support(c[0], c[1]-1) + support(c[1], c[0]) + op.rho[pair]; margins[pair] > 0 {
				wins[c[0]]++
			} else {
				wins[c[1]]++
			}
		}
		winners[row] = topClass(wins)
		switch y := scores.row(row); {
		case len(op.slopes) > 0:
			op.calibrate(y, margins)
		case classes == 2:
			y[0], y[1] = -margins[0], margins[0]
		default:
			copy(y, margins)
		}
	}
}

// pairsOf numbers the pairs of classes: (0,1), (0,2) and so on to (n-2,n-1).
func pairsOf(n int) func(yield func(int, [2]int) bool) {
	return func(yield func(int, [2]int) bool) {
		pair := 0
		for i := range n {
			for j := i + 1; j < n; j, pair = j+1, pair+1 {
				if !yield(pair, [2]int{i, j}) {
					return
				}
			}
		}
	}
}

// calibrate finds the class probabilities p that best agree with those of the pairs, by the second
// method of Wu, Lin and Weng: it minimises pᵀQp over p that sum to 1, a coordinate at a time.
// It stops where LIBSVM does, short of the optimum, so as to give the trained model's own answers.
func (op *svmClassifier) calibrate(p, margins []float64) {
	const certain, sweeps, tolerance = 1e-7, 100, 0.005
	n := len(p)
	q, gradient := matrix{n, n, make([]float64, n*n)}, make([]float64, n)
	for pair, c := range pairsOf(n) {
		i, j := c[0], c[1]
		win := min(max(sigmoid(-margins[pair]*op.slopes[pair]-op.shifts[pair]), certain), 1-certain)
		q.row(i)[i] += (1 - win) * (1 - win)
		q.row(j)[j] += win * win
		q.row(i)[j], q.row(j)[i] = -win*(1-win), -win*(1-win)
	}
	floats.AddConst(1/float64(n), p)
	for range sweeps {
		for i := range gradient {
			gradient[i] = floats.Dot(q.row(i), p)
		}
		if level := floats.Dot(p, gradient); max(floats.Max(gradient)-level, level-floats.Min(gradient)) < tolerance/float64(n) {
			return
		}
		for i := range p {
			step := (floats.Dot(p, gradient) - gradient[i]) / q.row(i)[i]
			p[i] += step
			floats.AddScaled(gradient, step, q.row(i))
			floats.Scale(1/(1+step), p)
			floats.Scale(1/(1+step), gradient)
		}
	}
}
