// Package norm defines the normalising operators that no device looks into.
// None of its names is promised.
package norm

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() {
	one := ops.Range{Min: 1, Max: 1}
	ops.Register(
		ops.Def{Name: "LRN", Since: 1, Inputs: one, Build: buildLocalResponse},
		ops.Def{Name: "LpNormalization", Since: 1, Inputs: one, Build: buildLp},
		ops.Def{Name: "MeanVarianceNormalization", Since: 1, Inputs: one, Build: func(a *ops.Attrs) graph.Op {
			op := &MeanVariance{Axes: []int{0, 2, 3}, OnlyCentres: !a.Bool("normalize_variance", true)}
			if a.Bool("across_channels", false) {
				op.Axes = nil
			}
			return op
		}},
		ops.Def{Name: "MeanVarianceNormalization", Since: 9, Inputs: one, Build: func(a *ops.Attrs) graph.Op {
			op := &MeanVariance{Axes: []int{0, 2, 3}, Epsilon: 1e-9} // of its definition as a function
			if a.Opset >= 29 {
				op.Epsilon = a.Float("epsilon", 1e-9)
			}
			if a.Has("axes") {
				op.Axes = a.Ints("axes")
			}
			return op
		}},
	)
}

// LocalResponse is LRN.
type LocalResponse struct {
	Size              int
	Alpha, Beta, Bias float64
}

func buildLocalResponse(a *ops.Attrs) graph.Op {
	a.Require("size")
	op := &LocalResponse{a.Int("size", 1), a.Float("alpha", 1e-4), a.Float("beta", 0.75), a.Float("bias", 1)}
	if op.Size < 1 {
		a.Failf("size is %d, want at least 1", op.Size)
	}
	return op
}

// Infer implements graph.Op.
func (op *LocalResponse) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Rank() < 2 {
		return nil, errors.New("the input has no channel axis")
	}
	return []graph.Type{in[0].Bare()}, ops.SameFloat(in...)
}

// Eval implements ops.Kernel.
func (op *LocalResponse) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	var original []float64
	(&Softmax{Axis: 1}).MapRows(in[0], out[0], func(row []float64) {
		original = append(original[:0], row...)
		for c := range row {
			env.Poll()
			squares := 0.0
			for _, x := range original[max(0, c-(op.Size-1)/2):min(len(row), c+op.Size/2+1)] {
				squares += x * x
			}
			row[c] /= math.Pow(op.Bias+op.Alpha/float64(op.Size)*squares, op.Beta)
		}
	})
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*LocalResponse) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }

// Lp is LpNormalization.
type Lp struct {
	Rows Softmax
	P    int
}

func buildLp(a *ops.Attrs) graph.Op {
	op := &Lp{Softmax{Axis: a.Int("axis", -1)}, a.Int("p", 2)}
	if op.P != 1 && op.P != 2 {
		a.Failf("p is %d, want 1 or 2", op.P)
	}
	return op
}

// Infer implements graph.Op.
func (op *Lp) Infer(in []graph.Type) ([]graph.Type, error) { return op.Rows.Infer(in) }

// Eval implements ops.Kernel.
func (op *Lp) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	op.Rows.MapRows(in[0], out[0], func(row []float64) {
		length := floats.Norm(row, float64(op.P))
		for i := range row {
			row[i] /= cmp.Or(length, 1)
		}
	})
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (op *Lp) KeepsRowsApart(r *ops.Rows) bool { return op.Rows.KeepsRowsApart(r) }

// MeanVariance is MeanVarianceNormalization. An empty list of axes means all.
type MeanVariance struct {
	Axes        []int
	Epsilon     float64
	OnlyCentres bool
}

// Infer implements graph.Op.
func (op *MeanVariance) Infer(in []graph.Type) ([]graph.Type, error) {
	_, err := ops.Axes(op.Axes, in[0].Rank())
	return []graph.Type{in[0].Bare()}, cmp.Or(ops.SameFloat(in...), err)
}

// Eval implements ops.Kernel.
func (op *MeanVariance) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	shape := in[0].Shape()
	meanOf := func(values []float64) []float64 {
		mean := &reduction.Reduce{Kind: reduction.ReduceMean, Axes: op.Axes, KeepDims: true}
		reduced := ops.Must(ops.EvalFirst(env, mean, ops.Must(tensor.FromSlice(values, shape...)), nil))
		return ops.Floats(ops.BroadcastTo(reduced, shape))
	}
	values := ops.Floats(in[0])
	floats.Sub(values, meanOf(values))
	if !op.OnlyCentres {
		squares := slices.Clone(values)
		floats.Mul(squares, values)
		for i, variance := range meanOf(squares) {
			values[i] /= math.Sqrt(variance) + op.Epsilon
		}
	}
	ops.Store(out[0], values)
	return nil
}
