package ordering

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	build := func(product bool) func(a *ops.Attrs) graph.Op {
		return func(a *ops.Attrs) graph.Op {
			return Cumulative{product, a.Bool("exclusive", false), a.Bool("reverse", false)}
		}
	}
	ops.Register(
		ops.Def{Name: "CumSum", Since: 11, Inputs: ops.Range{Min: 2, Max: 2}, Build: build(false)},
		ops.Def{Name: "CumProd", Since: 26, Inputs: ops.Range{Min: 2, Max: 2}, Build: build(true)},
		ops.Def{Name: "LogCumSumExp", Since: 29, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return logCumSumExp{a.Int("axis", 0)}
		}},
	)
}

// Cumulative is a running sum or product along the axis that its second operand names.
type Cumulative struct{ Product, Exclusive, Reverse bool }

// ValueInputs implements ops.ValueReader.
func (Cumulative) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (Cumulative) Infer(in []graph.Type) ([]graph.Type, error) {
	if !in[0].DType.IsFloat() && !in[0].DType.IsInteger() {
		return nil, fmt.Errorf("needs numbers, got %s", in[0].DType)
	}
	given, err := opkit.IntOperand("the axis", in[1], 0)
	if axis, known := given.Int(); known && err == nil {
		_, err = ops.Axis(axis, in[0].Rank())
	}
	return []graph.Type{in[0].Bare()}, err
}

// Lines returns the length of the axis and the sizes around it, for known operands that Infer accepted.
func (Cumulative) Lines(shape []int, axis *tensor.Tensor) (outer, size, inner int) {
	return ops.Around(shape, ops.Must(ops.Axis(int(ops.Ints(axis)[0]), len(shape))))
}

// Eval implements ops.Kernel.
func (c Cumulative) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	_, size, inner := c.Lines(in[0].Shape(), in[1])
	if in[0].DType().IsFloat() {
		ops.Store(out[0], accumulate(c, ops.Floats(in[0]), size, inner))
	} else {
		ops.Store(out[0], accumulate(c, ops.Ints(in[0]), size, inner))
	}
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (Cumulative) KeepsRowsApart(r *ops.Rows) bool {
	axis, _ := r.In[1].Ints()
	return r.Only(0) && len(axis) == 1 && r.FromFront(axis[0]) != r.Axis
}

func accumulate[T float64 | int64](c Cumulative, values []T, size, inner int) []T {
	for line := range len(values) / max(size, 1) {
		at, step := line/inner*size*inner+line%inner, inner
		if c.Reverse {
			at, step = at+(size-1)*inner, -inner
		}
		var total T
		if c.Product {
			total = 1
		}
		for range size {
			before := total
			if c.Product {
				total *= values[at]
			} else {
				total += values[at]
			}
			if values[at] = total; c.Exclusive {
				values[at] = before
			}
			at += step
		}
	}
	return values
}

// logCumSumExp is the logarithm of a running sum of exponentials.
type logCumSumExp struct{ axis int }

func (op logCumSumExp) Infer(in []graph.Type) ([]graph.Type, error) {
	_, err := ops.Axis(op.axis, in[0].Rank())
	return []graph.Type{in[0].Bare()}, cmp.Or(ops.SameFloat(in...), err)
}

func (op logCumSumExp) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	(&norm.Softmax{Axis: op.axis}).MapRows(in[0], out[0], func(row []float64) {
		for i := 1; i < len(row); i++ {
			high, low := max(row[i-1], row[i]), min(row[i-1], row[i])
			if row[i] = high; !math.IsInf(high, 0) { // two infinities would subtract to NaN
				row[i] += math.Log1p(math.Exp(low - high))
			}
		}
	})
	return nil
}
