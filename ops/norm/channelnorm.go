package norm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "BatchNormalization", Since: 1, Inputs: ops.Range{Min: 5, Max: 5}, Outputs: ops.Range{Min: 1, Max: 5}, Build: buildBatchNorm},
		ops.Def{Name: "BatchNormalization", Since: 14, Inputs: ops.Range{Min: 5, Max: 5}, Outputs: ops.Range{Min: 1, Max: 3}, Build: buildBatchNorm},
		ops.Def{Name: "InstanceNormalization", Since: 1, Inputs: ops.Range{Min: 3, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
			opkit.IgnoreConsumedInputs(a)
			return &InstanceNorm{Epsilon: a.Float("epsilon", 1e-5)}
		}},
		ops.Def{Name: "GroupNormalization", Since: 18, Inputs: ops.Range{Min: 3, Max: 3}, Build: buildGroupNorm},
	)
}

// BatchNorm is BatchNormalization. Its operands are the data, scale, bias, mean and variance.
type BatchNorm struct {
	ops.AnyRank
	Epsilon  float64
	Momentum float64
	// Training uses the batch's own statistics, and adds four outputs: the running mean and
	// variance, then the batch's.
	Training bool
	// PerActivation gives the parameters the shape of a whole sample (spatial=0, before opset 9).
	PerActivation bool
}

func buildBatchNorm(a *ops.Attrs) graph.Op {
	opkit.IgnoreConsumedInputs(a)
	op := &BatchNorm{Epsilon: a.Float("epsilon", 1e-5), Momentum: a.Float("momentum", 0.9)}
	op.PerActivation = a.Opset < 9 && !a.Bool("spatial", true)
	if isTest := a.Opset < 7 && a.Bool("is_test", false); a.Opset < 14 {
		op.Training = a.Outputs > 1 && !isTest
	} else {
		op.Training = a.Bool("training_mode", false)
	}
	return op
}

// Around splits a shape that Infer accepted into the sizes before, at and after the parameters' axes.
func (op *BatchNorm) Around(shape []int) (batch, channels, inner int) {
	if op.PerActivation || len(shape) == 1 {
		return shape[0], ops.Product(shape[1:]), 1
	}
	return ops.Around(shape, 1)
}

// Affine returns, for each channel, the factor and the offset that the four parameters amount to.
func (op *BatchNorm) Affine(scale, bias, mean, variance *tensor.Tensor) (factors, offsets []float64) {
	factors, offsets = ops.Floats(scale), ops.Floats(bias)
	means := ops.Floats(mean)
	for c, v := range ops.Floats(variance) {
		factors[c] /= math.Sqrt(v + op.Epsilon)
		offsets[c] -= means[c] * factors[c]
	}
	return factors, offsets
}

// Infer implements graph.Op.
func (op *BatchNorm) Infer(in []graph.Type) ([]graph.Type, error) {
	x, err := in[0], cmp.Or(ops.SameFloat(in[0]), ops.SameFloat(in[1:3]...), ops.SameFloat(in[3:]...))
	switch {
	case err != nil || !x.Ranked:
	case x.Rank() == 0:
		err = errors.New("the input has no batch axis")
	case x.Rank() == 1:
		err = checkNormParameters(graph.KnownShape(1), in[1:])
	case op.PerActivation:
		err = checkNormParameters(x.Shape[1:], in[1:])
	default:
		err = checkNormParameters(x.Shape[1:2], in[1:])
	}
	out := []graph.Type{x.Bare()}
	if statistic := in[3].Bare(); op.Training {
		out = append(out, statistic, statistic, statistic, statistic)
	}
	return out, err
}

func checkNormParameters(want graph.Shape, parameters []graph.Type) error {
	for i, t := range parameters {
		if t.Ranked && t.Shape.Differs(want) {
			return fmt.Errorf("the %s has shape %s, want %s", []string{"scale", "bias", "mean", "variance"}[i], t.Shape, want)
		}
	}
	return nil
}

// Eval implements Kernel.
func (op *BatchNorm) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	batch, channels, inner := op.Around(in[0].Shape())
	values, scale, bias, mean, variance := ops.Floats(in[0]), ops.Floats(in[1]), ops.Floats(in[2]), ops.Floats(in[3]), ops.Floats(in[4])
	if op.Training {
		running := [2][]float64{ops.Floats(in[3]), ops.Floats(in[4])}
		byChannel := ops.Floats(reduction.AxesLast(ops.Must(in[0].Reshape(batch, channels, inner)), 0, 2))
		for c := range channels {
			row := byChannel[c*batch*inner:][:batch*inner]
			mean[c] = reduction.ReduceMean.OnFloats(row)
			variance[c] = meanSquareAbout(mean[c], row)
		}
		for i, current := range [][]float64{mean, variance} {
			for c, v := range current {
				running[i][c] = running[i][c]*op.Momentum + v*(1-op.Momentum)
			}
			ops.Store(out[1+i], running[i])
			ops.Store(out[3+i], current)
		}
	}
	for r := range len(values) / max(inner, 1) {
		c, row := r%channels, values[r*inner:][:inner]
		factor := scale[c] / math.Sqrt(variance[c]+op.Epsilon)
		for i, x := range row {
			row[i] = (x-mean[c])*factor + bias[c]
		}
	}
	ops.Store(out[0], values)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (op *BatchNorm) KeepsRowsApart(r *ops.Rows) bool {
	return r.AreSamples() && r.Outputs == 1 && !op.Training
}

// InstanceNorm is InstanceNormalization: a GroupNorm with a group for each channel.
type InstanceNorm struct{ Epsilon float64 }

// Infer implements graph.Op.
func (*InstanceNorm) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Rank() < 2 {
		return nil, errors.New("the input has no channel axis")
	}
	return []graph.Type{in[0].Bare()}, cmp.Or(ops.SameFloat(in...), checkNormParameters(in[0].Shape[1:2], in[1:]))
}

// Eval implements Kernel.
func (op *InstanceNorm) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	return (&GroupNorm{Groups: in[0].Dim(1), Epsilon: op.Epsilon}).Eval(env, in, out)
}

// KeepsRowsApart implements ops.RowKeeper.
func (*InstanceNorm) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }

// GroupNorm is GroupNormalization. Its operands are the data, scale and bias.
type GroupNorm struct {
	Groups   int
	Epsilon  float64
	PerGroup bool // scale and bias have an element for each group, not each channel, as before opset 21
}

func buildGroupNorm(a *ops.Attrs) graph.Op {
	a.Require("num_groups")
	op := &GroupNorm{Groups: a.Int("num_groups", 1), Epsilon: a.Float("epsilon", 1e-5), PerGroup: a.Opset < 21}
	if op.Groups < 1 {
		a.Failf("num_groups is %d, want at least 1", op.Groups)
	}
	if a.Opset >= 21 && !opkit.DTypeAttr(a, "stash_type", tensor.Float32).IsFloat() {
		a.Failf("stash_type is not a floating-point type")
	}
	return op
}

// Infer implements graph.Op.
func (op *GroupNorm) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Rank() < 2 {
		return nil, errors.New("the input has no channel axis")
	}
	parameters := in[0].Shape[1:2]
	if channels, _ := parameters[0].Int(); channels%op.Groups != 0 {
		return nil, fmt.Errorf("%d channels do not divide into %d groups", channels, op.Groups)
	}
	if op.PerGroup {
		parameters = graph.KnownShape(op.Groups)
	}
	return []graph.Type{in[0].Bare()}, cmp.Or(ops.SameFloat(in...), checkNormParameters(parameters, in[1:]))
}

// Eval implements Kernel.
func (op *GroupNorm) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if in[0].Len() == 0 {
		return nil
	}
	values, scale, bias := ops.Floats(in[0]), ops.Floats(in[1]), ops.Floats(in[2])
	sample := len(values) / in[0].Dim(0)
	for group := range slices.Chunk(values, sample/op.Groups) {
		Standardize(group, op.Epsilon, true)
	}
	p := 0
	for run := range slices.Chunk(values, sample/len(scale)) {
		for i, x := range run {
			run[i] = x*scale[p] + bias[p]
		}
		p = (p + 1) % len(scale)
	}
	ops.Store(out[0], values)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*GroupNorm) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() }

// Layout implements ops.LayoutUser.
func (*InstanceNorm) Layout([]graph.Type) ops.Layout { return ops.FirstOrLast }

// Layout implements ops.LayoutUser.
func (*GroupNorm) Layout([]graph.Type) ops.Layout { return ops.FirstOrLast }

// TakesEpilogue implements ops.EpilogueTaker.
func (*InstanceNorm) TakesEpilogue() {}

// TakesEpilogue implements ops.EpilogueTaker.
func (*GroupNorm) TakesEpilogue() {}
