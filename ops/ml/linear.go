package ml

import (
	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

func init() {
	ops.Register(
		define("LinearRegressor", 1, func(a *ops.Attrs) graph.Op {
			targets := a.Int("targets", 1)
			return &Model{Scorer: newLinear(a, targets, a.Floats("intercepts")), Width: targets, Transform: readTransform(a)}
		}),
		defineClassifier("LinearClassifier", func(a *ops.Attrs) graph.Op {
			a.Ignore("multi_class") // it says how the model was trained; post_transform says how to score
			m := &Model{Labels: readLabels(a, "classlabels_ints"), Transform: readTransform(a)}
			m.Width = m.Labels.Len()
			intercepts := a.Floats("intercepts")
			if m.Width == 2 && len(intercepts) == 1 {
				m.Scorer = &BinaryLinear{newLinear(a, 1, intercepts), m.Transform.takesMargins()}
			} else {
				m.Scorer = newLinear(a, m.Width, intercepts)
			}
			return m
		}),
	)
}

// Linear has a row of weights, and perhaps an intercept, for each score.
type Linear struct {
	Weights    Matrix
	Intercepts []float64
}

func newLinear(a *ops.Attrs, scores int, intercepts []float64) *Linear {
	if len(intercepts) != 0 && len(intercepts) != scores {
		a.Failf("there are %d intercepts for %d scores", len(intercepts), scores)
	}
	return &Linear{readMatrix(a, "coefficients", scores), intercepts}
}

func readMatrix(a *ops.Attrs, name string, rows int) Matrix {
	data := a.Floats(name)
	if rows < 1 || len(data) == 0 || len(data)%rows != 0 {
		a.Failf("the %d %s do not make %d rows", len(data), name, rows)
		return Matrix{}
	}
	return Matrix{rows, len(data) / rows, data}
}

func (l *Linear) checkFeatures(n int) error { return checkExactFeatures(n, l.Weights.Columns) }

// Score implements Scorer.
func (l *Linear) Score(x, scores Matrix, winners []int) {
	for i := range winners {
		row := scores.Row(i)[:l.Weights.Rows]
		copy(row, l.Intercepts)
		for j := range row {
			row[j] += floats.Dot(x.Row(i), l.Weights.Row(j))
		}
	}
	l.Decide(scores, winners)
}

// Decide picks the winners.
func (l *Linear) Decide(scores Matrix, winners []int) {
	for i := range winners {
		winners[i] = topClass(scores.Row(i)[:l.Weights.Rows])
	}
}

// BinaryLinear has weights for only the second of two classes.
type BinaryLinear struct {
	*Linear
	margins bool // the first class's score is the negative; otherwise the complement, as in ONNX Runtime
}

// Score implements Scorer.
func (l *BinaryLinear) Score(x, scores Matrix, winners []int) {
	l.Linear.Score(x, scores, winners)
	l.Decide(scores, winners)
}

// Decide makes both scores from the one at the start of each row, and picks the winners.
func (l *BinaryLinear) Decide(scores Matrix, winners []int) {
	for i := range winners {
		row := scores.Row(i)
		row[0], row[1] = -row[0], row[0]
		winners[i] = bit(row[1] > 0)
		if !l.margins {
			row[0]++
		}
	}
}
