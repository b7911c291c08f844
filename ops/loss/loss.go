// Package loss defines NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.
// None of its names is promised.
package loss

import (
	"fmt"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/tensor"
)

func init() {
	def := func(name string, outputs int, softmax bool) ops.Def {
		return ops.Def{
			Name: name, Since: 12, Inputs: ops.Range{Min: 2, Max: 3}, Outputs: ops.Range{Min: 1, Max: outputs},
			Build: func(a *ops.Attrs) graph.Op {
				return &ClassLoss{
					Softmax: softmax, Reduction: a.Choice("reduction", "mean", "sum", "none"),
					Ignores: a.Has("ignore_index"), Ignored: ops.Attr[int64](a, "ignore_index", 0),
				}
			},
		}
	}
	ops.Register(def("NegativeLogLikelihoodLoss", 1, false), def("SoftmaxCrossEntropyLoss", 2, true))
}

// ClassLoss takes scores [N,C,...], labels [N,...] and optional weights [C]. It gives the loss and
// the log-probabilities.
type ClassLoss struct {
	Softmax   bool // the scores are logits, not yet log-probabilities
	Reduction string
	Ignores   bool
	Ignored   int64
}

// LabelError is the error for the first label that is neither a class nor ignored.
func LabelError(label int64, classes int) error {
	return fmt.Errorf("label %d is out of range for %d classes", label, classes)
}

// Infer implements graph.Op.
func (op *ClassLoss) Infer(in []graph.Type) ([]graph.Type, error) {
	scores, labels, weights := in[0], in[1], in[2]
	if scores.Rank() < 2 {
		return nil, fmt.Errorf("the scores have rank %d, want [batch,classes,...]", scores.Rank())
	}
	shape := slices.Concat(scores.Shape[:1], scores.Shape[2:])
	switch {
	case !labels.DType.IsInteger() || labels.Shape.Differs(shape):
		return nil, fmt.Errorf("the labels are %s, want integers of shape %s", labels, shape)
	case weights.Present() && weights.Shape.Differs(scores.Shape[1:2]):
		return nil, fmt.Errorf("the weights have shape %s, want %s", weights.Shape, scores.Shape[1:2])
	case op.Reduction != "none":
		shape = nil
	}
	return []graph.Type{graph.TensorOf(scores.DType, shape), scores.Bare()}, ops.SameFloat(scores, weights)
}

// Eval implements ops.Kernel.
func (op *ClassLoss) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	scores := ops.Must(in[0].Convert(tensor.Float64))
	if op.Softmax {
		scores = ops.Must(ops.EvalFirst(env, &norm.Softmax{Log: true, Axis: 1}, scores))
	}
	logProbabilities, weights := ops.Must(tensor.Data[float64](scores)), ops.Floats(in[2])
	_, classes, inner := ops.Around(scores.Shape(), 1)
	losses, totalWeight := make([]float64, in[1].Len()), 0.0
	for i, label := range ops.Ints(in[1]) {
		if op.Ignores && label == op.Ignored {
			continue
		}
		if label < 0 || label >= int64(classes) {
			return LabelError(label, classes)
		}
		weight := 1.0
		if in[2] != nil {
			weight = weights[label]
		}
		losses[i] = -weight * logProbabilities[(i/inner*classes+int(label))*inner+i%inner]
		totalWeight += weight
	}
	switch op.Reduction {
	case "sum":
		losses = []float64{floats.Sum(losses)}
	case "mean":
		losses = []float64{floats.Sum(losses) / totalWeight}
	}
	ops.Store(out[0], losses)
	ops.Store(out[1], logProbabilities)
	return nil
}
