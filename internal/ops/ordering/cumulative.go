package ordering

import (
	"fmt"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	build := func(product bool) func(a *ops.Attrs) graph.Op {
		return func(a *ops.Attrs) graph.Op {
			return cumulative{product, a.Bool("exclusive", false), a.Bool("reverse", false)}
		}
	}
	ops.Register(
		ops.Def{Name: "CumSum", Since: 11, Inputs: ops.Range{Min: 2, Max: 2}, Build: build(false)},
		ops.Def{Name: "CumProd", Since: 26, Inputs: ops.Range{Min: 2, Max: 2}, Build: build(true)},
	)
}

// cumulative is a running sum or product along the axis that its second operand names.
type cumulative struct{ product, exclusive, reverse bool }

func (cumulative) ValueInputs() []int { return []int{1} }

func (cumulative) Infer(in []graph.Type) ([]graph.Type, error) {
	if !in[0].DType.IsFloat() && !in[0].DType.IsInteger() {
		return nil, fmt.Errorf("needs numbers, got %s", in[0].DType)
	}
	given, err := ops.IntOperand("the axis", in[1], 0)
	if axis, known := given.Int(); known && err == nil {
		_, err = ops.Axis(axis, in[0].Rank())
	}
	return []graph.Type{in[0].Bare()}, err
}

func (c cumulative) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	_, size, inner := ops.Around(in[0].Shape(), ops.Must(ops.Axis(int(ops.Ints(in[1])[0]), in[0].Rank())))
	if in[0].DType().IsFloat() {
		ops.Store(out[0], accumulate(c, ops.Floats(in[0]), size, inner))
	} else {
		ops.Store(out[0], accumulate(c, ops.Ints(in[0]), size, inner))
	}
	return nil
}

func accumulate[T float64 | int64](c cumulative, values []T, size, inner int) []T {
	for line := range len(values) / max(size, 1) {
		at, step := line/inner*size*inner+line%inner, inner
		if c.reverse {
			at, step = at+(size-1)*inner, -inner
		}
		var total T
		if c.product {
			total = 1
		}
		for range size {
			before := total
			if c.product {
				total *= values[at]
			} else {
				total += values[at]
			}
			if values[at] = total; c.exclusive {
				values[at] = before
			}
			at += step
		}
	}
	return values
}
