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

// Supports are the support vectors, with the kernel that compares a row with each.
type Supports struct {
	Vectors Matrix
	Kernel  Kernel
}

// Kernel is a measure of how alike two rows are.
type Kernel struct {
	Type                  string // LINEAR, POLY, RBF or SIGMOID
	Gamma, Offset, Degree float64
}

func readKernel(a *ops.Attrs) Kernel {
	params := a.Floats("kernel_params")
	if len(params) != 3 {
		if len(params) != 0 {
			a.Failf("kernel_params must be gamma, coef0 and degree")
		}
		params = make([]float64, 3)
	}
	return Kernel{a.Choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID"), params[0], params[1], params[2]}
}

func (k *Kernel) of(x, y []float64) float64 {
	switch k.Type {
	case "POLY":
		return math.Pow(k.Gamma*floats.Dot(x, y)+k.Offset, k.Degree)
	case "SIGMOID":
		return math.Tanh(k.Gamma*floats.Dot(x, y) + k.Offset)
	case "RBF":
		squares := 0.0
		for i, v := range x {
			squares += (v - y[i]) * (v - y[i])
		}
		return math.Exp(-k.Gamma * squares)
	default:
		return floats.Dot(x, y)
	}
}

func (s *Supports) checkFeatures(n int) error { return checkExactFeatures(n, s.Vectors.Columns) }

func (s *Supports) compare(similarities, x []float64) {
	for i := range similarities {
		similarities[i] = s.Kernel.of(x, s.Vectors.Row(i))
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

// SVMRegressor weighs how alike a row is to each support vector.
type SVMRegressor struct {
	Supports
	Coefficients []float64
	rho          float64
	oneClass     bool // the score is only a sign
}

func buildSVMRegressor(a *ops.Attrs) graph.Op {
	op := &SVMRegressor{rho: readRho(a), oneClass: a.Bool("one_class", false)}
	op.Kernel = readKernel(a)
	if count := a.Int("n_supports", 0); count == 0 {
		a.Ignore("support_vectors")
		op.Supports, op.Coefficients = Supports{readMatrix(a, "coefficients", 1), Kernel{Type: "LINEAR"}}, []float64{1}
	} else if op.Vectors, op.Coefficients = readMatrix(a, "support_vectors", count), a.Floats("coefficients"); len(op.Coefficients) != count {
		a.Failf("there are %d coefficients for %d support vectors", len(op.Coefficients), count)
	}
	return &Model{Scorer: op, Width: 1, Transform: readTransform(a)}
}

// Score implements Scorer.
func (op *SVMRegressor) Score(x, scores Matrix, _ []int) {
	similarities := make([]float64, op.Vectors.Rows)
	for i := range scores.Data {
		op.compare(similarities, x.Row(i))
		scores.Data[i] = floats.Dot(similarities, op.Coefficients)
	}
	op.Finish(scores)
}

// Finish turns the weighted sums into scores.
func (op *SVMRegressor) Finish(scores Matrix) {
	for i := range scores.Data {
		switch score := scores.Data[i] + op.rho; {
		case !op.oneClass:
			scores.Data[i] = score
		case score > 0:
			scores.Data[i] = 1
		default:
			scores.Data[i] = -1
		}
	}
}

// SVMClassifier holds a contest between each pair of classes, in LIBSVM's layout. The scores are the
// margins of the pairs or, if it is calibrated, the probabilities of the classes.
type SVMClassifier struct {
	Supports
	Starts         []int  // class i has the support vectors Starts[i]:Starts[i+1]
	Coefficients   Matrix // a row for each opponent of a vector's class
	rho            []float64
	slopes, shifts []float64 // of each pair's calibration
}

func buildSVMClassifier(a *ops.Attrs) graph.Op {
	m := &Model{Labels: readLabels(a, "classlabels_ints"), Transform: readTransform(a)}
	op := &SVMClassifier{Starts: []int{0}, rho: a.Floats("rho"), slopes: a.Floats("prob_a"), shifts: a.Floats("prob_b")}
	op.Kernel = readKernel(a)
	total, classes := 0, m.Labels.Len()
	for _, count := range opkit.BoundedInts(a, "vectors_per_class", 0) {
		total += count
		op.Starts = append(op.Starts, total)
	}
	if m.Width = classes; total == 0 {
		a.Ignore("support_vectors")
		m.Scorer = newLinear(a, classes, slices.Repeat([]float64{readRho(a)}, classes))
		return m
	}
	op.Vectors, op.Coefficients = readMatrix(a, "support_vectors", total), readMatrix(a, "coefficients", classes-1)
	pairs := classes * (classes - 1) / 2
	switch {
	case len(op.Starts) != classes+1 || op.Coefficients.Columns != total:
		a.Failf("vectors_per_class and coefficients do not fit %d classes", classes)
	case len(op.rho) != pairs || len(op.slopes) != len(op.shifts) || len(op.slopes) != 0 && len(op.slopes) != pairs:
		a.Failf("rho, and prob_a and prob_b if given, need a value for each of %d pairs of classes", pairs)
	case len(op.slopes) == 0:
		m.Width = max(pairs, 2)
	}
	m.Scorer = op
	return m
}

// Score implements Scorer.
func (op *SVMClassifier) Score(x, scores Matrix, winners []int) {
	similarities, margins, work := make([]float64, op.Vectors.Rows), make([]float64, len(op.rho)), make([]float64, op.Work())
	support := func(class, opponent int) float64 {
		first, end := op.Starts[class], op.Starts[class+1]
		return floats.Dot(similarities[first:end], op.Coefficients.Row(opponent)[first:end])
	}
	for row := range winners {
		op.compare(similarities, x.Row(row))
		for pair, c := range PairsOf(len(op.Starts) - 1) {
			margins[pair] = support(c[0], c[1]-1) + support(c[1], c[0])
		}
		winners[row] = op.Contest(scores.Row(row), margins, work)
	}
}

// Work returns the room that Contest needs.
func (op *SVMClassifier) Work() int { return (len(op.Starts) - 1) * len(op.Starts) }

// Contest fills a row's zeroed scores from the weighted sum of each pair, which it changes, and returns the winner.
func (op *SVMClassifier) Contest(scores, margins, work []float64) int {
	classes := len(op.Starts) - 1
	wins := work[:classes]
	clear(wins)
	for pair, c := range PairsOf(classes) {
		margins[pair] += op.rho[pair]
		wins[c[1-bit(margins[pair] > 0)]]++
	}
	winner := topClass(wins)
	switch {
	case len(op.slopes) > 0:
		op.calibrate(scores, margins, work)
	case classes == 2:
		scores[0], scores[1] = -margins[0], margins[0]
	default:
		copy(scores, margins)
	}
	return winner
}

// PairsOf numbers the pairs of classes: (0,1), (0,2) and so on to (n-2,n-1).
func PairsOf(n int) func(yield func(int, [2]int) bool) {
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
func (op *SVMClassifier) calibrate(p, margins, work []float64) {
	const certain, sweeps, tolerance = 1e-7, 100, 0.005
	n := len(p)
	q, gradient := Matrix{n, n, work[:n*n]}, work[n*n:][:n]
	clear(q.Data)
	for pair, c := range PairsOf(n) {
		i, j := c[0], c[1]
		win := min(max(sigmoid(-margins[pair]*op.slopes[pair]-op.shifts[pair]), certain), 1-certain)
		q.Row(i)[i] += (1 - win) * (1 - win)
		q.Row(j)[j] += win * win
		q.Row(i)[j], q.Row(j)[i] = -win*(1-win), -win*(1-win)
	}
	floats.AddConst(1/float64(n), p)
	for range sweeps {
		for i := range gradient {
			gradient[i] = floats.Dot(q.Row(i), p)
		}
		if level := floats.Dot(p, gradient); max(floats.Max(gradient)-level, level-floats.Min(gradient)) < tolerance/float64(n) {
			return
		}
		for i := range p {
			step := (floats.Dot(p, gradient) - gradient[i]) / q.Row(i)[i]
			p[i] += step
			floats.AddScaled(gradient, step, q.Row(i))
			floats.Scale(1/(1+step), p)
			floats.Scale(1/(1+step), gradient)
		}
	}
}
