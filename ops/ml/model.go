package ml

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// Scorer is the part of a classifier or regressor that differs between trees, linear models and SVMs.
type Scorer interface {
	// checkFeatures rejects rows of a length that the model cannot read.
	checkFeatures(n int) error
	// Score fills the zeroed scores of each row of x, and for a classifier its winning class.
	Score(x, scores Matrix, winners []int)
}

// Matrix is row-major.
type Matrix struct {
	Rows, Columns int
	Data          []float64
}

// Row returns one row.
func (m Matrix) Row(i int) []float64 { return m.Data[i*m.Columns:][:m.Columns] }

// Model maps rows of features to rows of scores. A classifier first gives each row's label.
type Model struct {
	ops.AnyRank
	Scorer
	Width     int // scores for each row
	Transform Transform
	Labels    *tensor.Tensor // nil for a regressor
	keepsType bool           // the scores have the input's type, not float32
}

func defineClassifier(name string, build func(*ops.Attrs) graph.Op) ops.Def {
	def := define(name, 1, build)
	def.Outputs = ops.Range{Min: 1, Max: 2}
	return def
}

func readLabels(a *ops.Attrs, integers string) *tensor.Tensor {
	labels := requiredList(a, "classlabels_strings", integers)
	if labels.Len() == 0 {
		a.Failf("there are no class labels")
	}
	return labels
}

// Infer implements graph.Op.
func (m *Model) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	rows, features := rowsOf(&c, in[0])
	if n, known := features.Int(); known {
		c.Keep(m.checkFeatures(n))
	}
	scores := graph.TensorOf(tensor.Float32, graph.Shape{rows, graph.Known(m.Width)})
	c.Keep(opkit.CheckExtent(scores.Shape))
	if m.keepsType {
		c.Keep(ops.SameFloat(in...))
		scores.DType = in[0].DType
	}
	if m.Labels == nil {
		return c.Types(scores)
	}
	return c.Types(graph.TensorOf(m.Labels.DType(), graph.Shape{rows}), scores)
}

// Eval implements ops.Kernel.
func (m *Model) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	const block = 128 // rows that stay in cache while one tree after another visits them
	rows, features := out[0].Dim(0), in[0].Dim(in[0].Rank()-1)
	x, scores, winners := ops.Floats(in[0]), Matrix{rows, m.Width, make([]float64, rows*m.Width)}, make([]int, rows)
	for first := 0; first < rows; first += block {
		if err := env.Context.Err(); err != nil {
			return err
		}
		n := min(block, rows-first)
		m.Score(Matrix{n, features, x[first*features:][:n*features]},
			Matrix{n, m.Width, scores.Data[first*m.Width:][:n*m.Width]}, winners[first:][:n])
	}
	for i := range rows {
		m.Transform.Apply(scores.Row(i))
	}
	ops.Store(out[len(out)-1], scores.Data)
	if m.Labels != nil {
		pick(out[0], m.Labels, winners)
	}
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Model) KeepsRowsApart(r *ops.Rows) bool { return areSamples(r) }

// pick sets each element of dst to the element of src at the same place in positions.
func pick(dst, src *tensor.Tensor, positions []int) {
	move := opkit.Copier(dst, src)
	for i, position := range positions {
		move(i, position, 1)
	}
}

// topClass returns the first of the highest scores. It compares them as the float32 that the caller
// sees, so that votes which tie but for the rounding of their weights do tie.
func topClass(scores []float64) int {
	top := 0
	for i, score := range scores {
		top += (i - top) * bit(float32(score) > float32(scores[top]))
	}
	return top
}

// Transform is what is done to a row of raw scores. Its values are those of TreeEnsemble's attribute.
type Transform int

// The transforms.
const (
	Untransformed Transform = iota
	Softmax
	Logistic
	SoftmaxOfNonZero
	Probit
)

var transformNames = []string{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}

func readTransform(a *ops.Attrs) Transform {
	return Transform(slices.Index(transformNames, a.Choice("post_transform", "NONE", transformNames[1:]...)))
}

// takesMargins reports whether the transform turns unbounded scores into probabilities.
func (t Transform) takesMargins() bool { return t != Untransformed && t != Probit }

// Apply transforms a row in place.
func (t Transform) Apply(scores []float64) {
	switch t {
	case Softmax, SoftmaxOfNonZero:
		const negligible = 1e-7 // ONNX Runtime's idea of zero
		counts := func(score float64) bool { return t == Softmax || !(math.Abs(score) <= negligible) }
		top, sum := math.Inf(-1), 0.0
		for _, score := range scores {
			if counts(score) {
				top = max(top, score)
			}
		}
		for i, score := range scores {
			if scores[i] = 0; counts(score) {
				scores[i] = math.Exp(score - top)
			}
			sum += scores[i]
		}
		if sum != 0 {
			floats.Scale(1/sum, scores)
		}
	case Logistic:
		for i, score := range scores {
			scores[i] = sigmoid(score)
		}
	case Probit:
		for i, score := range scores {
			scores[i] = math.Sqrt2 * math.Erfinv(2*score-1)
		}
	}
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func checkExactFeatures(got, want int) error {
	if got != want {
		return fmt.Errorf("the input has %d features, but the model takes %d", got, want)
	}
	return nil
}

// areSamples holds for the rows of a matrix. A vector is one sample.
func areSamples(r *ops.Rows) bool { return r.AreSamples() && r.In[0].Rank() == 2 }
