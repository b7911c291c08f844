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
			return &model{scorer: newLinear(a, targets, a.Floats("intercepts")), width: targets, transform: readTransform(a)}
		}),
		defineClassifier("LinearClassifier", func(a *ops.Attrs) graph.Op {
			a.Ignore("multi_class") // it says how the model was trained; post_transform says how to score
			m := &model{labels: readLabels(a, "classlabels_ints"), transform: readTransform(a)}
			m.width = m.labels.Len()
			intercepts := a.Floats("intercepts")
			if m.width == 2 && len(intercepts) == 1 {
				m.scorer = &binaryLinear{newLinear(a, 1, intercepts), m.transform.takesMargins()}
			} else {
				m.scorer = newLinear(a, m.width, intercepts)
			}
			return m
		}),
	)
}

// linear has a row of weights, and perhaps an intercept, for each score.
type linear struct {
	weights    matrix
	intercepts []float64
}

func newLinear(a *ops.Attrs, scores int, intercepts []float64) *linear {
	if len(intercepts) != 0 && len(intercepts) != scores {
		a.Failf("there are %d intercepts for %d scores", len(intercepts), scores)
	}
	return &linear{readMatrix(a, "coefficients", scores), intercepts}
}

func readMatrix(a *ops.Attrs, name string, rows int) matrix {
	data := a.Floats(name)
	if rows < 1 || len(data) == 0 || len(data)%rows != 0 {
		a.Failf("the %d %s do not make %d rows", len(data), name, rows)
		return matrix{}
	}
	return matrix{rows, len(data) / rows, data}
}

func (l *linear) checkFeatures(n int) error { return checkExactFeatures(n, l.weights.columns) }

func (l *linear) score(x, scores matrix, winners []int) {
	for i := range winners {
		row := scores.row(i)[:l.weights.rows]
		copy(row, l.intercepts)
		for j := range row {
			row[j] += floats.Dot(x.row(i), l.weights.row(j))
		}
		winners[i] = topClass(row)
	}
}

// binaryLinear has weights for only the second of two classes.
type binaryLinear struct {
	*linear
	margins bool // the first class's score is the negative; otherwise the complement, as in ONNX Runtime
}

func (l *binaryLinear) score(x, scores matrix, winners []int) {
	l.linear.score(x, scores, winners)
	for i := range winners {
		row := scores.row(i)
		if row[0], row[1] = -row[0], row[0]; row[1] > 0 {
			winners[i] = 1
		}
		if !l.margins {
			row[0]++
		}
	}
}
