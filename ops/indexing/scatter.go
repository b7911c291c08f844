// Package indexing defines the operators that write or select elements at positions that come from data.
// None of its names is promised.
package indexing

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	three := ops.Range{Min: 3, Max: 3}
	elements := func(a *ops.Attrs) graph.Op {
		return ScatterElements{&GatherElements{OnAxis: opkit.OnAxis{Axis: a.Int("axis", 0)}}, reductionOf(a)}
	}
	ops.Register(
		ops.Def{Name: "Scatter", Since: 9, Inputs: three, Build: elements},
		ops.Def{Name: "ScatterElements", Since: 11, Inputs: three, Build: elements},
		ops.Def{Name: "ScatterND", Since: 11, Inputs: three, Build: func(a *ops.Attrs) graph.Op { return ScatterND{reductionOf(a)} }},
	)
}

// Reduction says how an update combines with the element that it lands on.
type Reduction string

func reductionOf(a *ops.Attrs) Reduction {
	if a.Opset < 16 {
		return "none"
	}
	if a.Opset >= 29 {
		return Reduction(a.Choice("reduction", "none", "add", "mul", "max", "min", "mean"))
	}
	// The last two came with opset 18, but PyTorch writes them at 16 too.
	return Reduction(a.Choice("reduction", "none", "add", "mul", "max", "min"))
}

// infer is the shape rule of a scatter: the updates are what the matching gather would return.
func (r Reduction) infer(gather graph.Op, in []graph.Type) ([]graph.Type, error) {
	gathered, err := gather.Infer(in[:2])
	if err = errors.Join(err, ops.SameDType(in[0], in[2])); err != nil {
		return nil, err
	}
	if want := gathered[0]; want.Ranked && want.Shape.Differs(in[2].Shape) {
		return nil, fmt.Errorf("the updates must have shape %s", want.Shape)
	}
	dtype := in[0].DType
	if r != "none" && dtype == tensor.String || (r == "max" || r == "min") && (dtype == tensor.Complex64 || dtype == tensor.Complex128) ||
		r == "mean" && !dtype.IsFloat() && !dtype.IsInteger() {
		return nil, fmt.Errorf("reduction %q does not apply to %s", r, dtype)
	}
	return ops.Types(in[0].Bare())
}

// placement calls visit with each run of n updates, and the first element that it lands on.
type placement func(visit func(update, element, n int)) error

func (r Reduction) scatter(out, data, updates *tensor.Tensor, each placement) error {
	if out.Len() == 0 {
		return nil
	}
	switch dtype := out.DType(); {
	case r == "none":
		ops.Must0(out.CopyFrom(data))
		move := opkit.Copier(out, updates)
		return each(func(update, element, n int) { move(element, update, n) })
	case r == "mean":
		return scatterMean(out, data, updates, each)
	case dtype == tensor.Complex64:
		return reduce(arithmetic[complex64](r), dtype, out, data, updates, each)
	case dtype == tensor.Complex128:
		return reduce(arithmetic[complex128](r), dtype, out, data, updates, each)
	case dtype.IsFloat():
		return reduce(combiner[float64](r), tensor.Float64, out, data, updates, each)
	case dtype.IsUnsigned():
		return reduce(combiner[uint64](r), tensor.Uint64, out, data, updates, each)
	default:
		return reduce(combiner[int64](r), tensor.Int64, out, data, updates, each)
	}
}

func arithmetic[T float64 | int64 | uint64 | complex64 | complex128](r Reduction) func(a, b T) T {
	if r == "add" {
		return func(a, b T) T { return a + b }
	}
	return func(a, b T) T { return a * b }
}

func combiner[T float64 | int64 | uint64](r Reduction) func(a, b T) T {
	switch r {
	case "max":
		return func(a, b T) T { return max(a, b) }
	case "min":
		return func(a, b T) T { return min(a, b) }
	default:
		return arithmetic[T](r)
	}
}

// reduce works in the element type wide, whose Go type is T.
func reduce[T tensor.Element](combine func(a, b T) T, wide tensor.DType, out, data, updates *tensor.Tensor, each placement) error {
	values := ops.Must(tensor.Data[T](ops.Must(data.Convert(wide))))
	incoming := ops.Must(tensor.Data[T](ops.Must(updates.Convert(wide))))
	err := each(func(update, element, n int) {
		for i := range n {
			values[element+i] = combine(values[element+i], incoming[update+i])
		}
	})
	ops.Store(out, values)
	return err
}

// ScatterElements writes each update where Gather would read it.
type ScatterElements struct {
	Gather    *GatherElements
	Reduction Reduction
}

// Infer implements graph.Op.
func (s ScatterElements) Infer(in []graph.Type) ([]graph.Type, error) {
	return s.Reduction.infer(s.Gather, in)
}

// Eval implements ops.Kernel.
func (s ScatterElements) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	return s.Reduction.scatter(out[0], in[0], in[2], func(visit func(update, element, n int)) error {
		return s.Gather.Each(in[0].Shape(), in[1], func(update, element int) { visit(update, element, 1) })
	})
}

// ScatterND writes each slice of its updates where GatherND would read it.
type ScatterND struct{ Reduction Reduction }

// Infer implements graph.Op.
func (s ScatterND) Infer(in []graph.Type) ([]graph.Type, error) {
	return s.Reduction.infer(&GatherND{}, in)
}

// Eval implements ops.Kernel.
func (s ScatterND) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	return s.Reduction.scatter(out[0], in[0], in[2], func(visit func(update, element, n int)) error {
		return new(GatherND).Each(in[0].Shape(), in[1], visit)
	})
}

// FloatRole implements ops.FloatUser.
func (s ScatterND) FloatRole([]graph.Type) ops.FloatRole {
	if s.Reduction == "none" {
		return ops.Moves
	}
	return ops.ByResult
}
