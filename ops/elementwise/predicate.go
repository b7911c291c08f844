package elementwise

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() {
	registerBinary("Equal", 1, func() graph.Op { return equalOp{primitiveFormula(opkit.OnReals, region.Equal)} })
	registerBinary("Greater", 1, func() graph.Op { return reversedFormula(region.Less) })
	registerBinary("GreaterOrEqual", 12, func() graph.Op { return reversedFormula(region.LessOrEqual) })
	registerElementwise("IsNaN", 9, ops.Range{Min: 1, Max: 1}, func(*ops.Attrs) graph.Op {
		differs := func(e expr, x ref) ref { return e.Apply(region.Not, e.Apply(region.Equal, x, x)) }
		return unaryFormula(opkit.OnFloats, differs).as(ops.Computes) // rounding cannot change it
	})
	registerElementwise("IsInf", 10, ops.Range{Min: 1, Max: 1}, buildIsInf)
	registerElementwise("Where", 9, ops.Range{Min: 3, Max: 3}, func(*ops.Attrs) graph.Op { return whereOp{} })
}

func reversedFormula(f region.Func) *formula {
	return &formula{class: opkit.OnNumbers, body: func(e expr, x []ref) ref { return e.Apply(f, x[1], x[0]) }}
}

func buildIsInf(a *ops.Attrs) graph.Op {
	negative, positive := a.Bool("detect_negative", true), a.Bool("detect_positive", true)
	return unaryFormula(opkit.OnFloats, func(e expr, x ref) ref {
		switch {
		case negative && positive:
			return e.Apply(region.Equal, e.Apply(region.Abs, x), e.Number(x, math.Inf(1)))
		case negative:
			return e.Apply(region.Equal, x, e.Number(x, math.Inf(-1)))
		case positive:
			return e.Apply(region.Equal, x, e.Number(x, math.Inf(1)))
		default:
			return e.less(x, x)
		}
	})
}

// equalOp is Equal, which also compares strings.
type equalOp struct{ *formula }

func bothStrings(in []graph.Type) bool {
	return in[0].DType == tensor.String && in[1].DType == tensor.String
}

// Program implements Elementwise.
func (op equalOp) Program(in []graph.Type) (*region.Program, error) {
	if bothStrings(in) {
		return nil, nil
	}
	return op.formula.Program(in)
}

// Infer implements graph.Op.
func (op equalOp) Infer(in []graph.Type) ([]graph.Type, error) {
	if bothStrings(in) {
		return inferBroadcast(tensor.Bool, in)
	}
	return op.formula.Infer(in)
}

// Eval implements Kernel.
func (op equalOp) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if in[0].DType() != tensor.String {
		return evalByProgram(op, in, out)
	}
	a, b := broadcastData[string](in[0], out[0]), broadcastData[string](in[1], out[0])
	same := ops.Must(tensor.Data[bool](out[0]))
	for i := range same {
		same[i] = a[i] == b[i]
	}
	return nil
}

func broadcastData[T tensor.Element](t, like *tensor.Tensor) []T {
	return ops.Must(tensor.Data[T](ops.BroadcastTo(t, like.Shape())))
}

// evalByProgram is the Eval of an operator for the types that have a program.
func evalByProgram(op ops.Elementwise, in, out []*tensor.Tensor) error {
	return ops.EvalProgram(ops.Must(op.Program(ops.TypesOfTensors(in))), in, out)
}

// whereOp is Where, which also chooses among strings and complex numbers.
type whereOp struct{ ops.AnyRank }

// Program implements Elementwise.
func (whereOp) Program(in []graph.Type) (*region.Program, error) {
	if err := opkit.OnBooleans.Check(in[0].DType); err != nil {
		return nil, err
	}
	if err := ops.SameDType(in[1:]...); err != nil || !opkit.OnReals.Has(in[1].DType) {
		return nil, err
	}
	var b region.Builder
	return b.Finish(b.Apply(region.Where, b.Input(in[0].DType), b.Input(in[1].DType), b.Input(in[2].DType)))
}

// Infer implements graph.Op.
func (op whereOp) Infer(in []graph.Type) ([]graph.Type, error) {
	switch p, err := op.Program(in); {
	case err != nil:
		return nil, err
	case p == nil:
		return inferBroadcast(in[1].DType, in)
	default:
		return ops.InferProgram(p, in)
	}
}

// Eval implements Kernel.
func (op whereOp) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	switch out[0].DType() {
	case tensor.String:
		chooseElements[string](in, out[0])
	case tensor.Complex64:
		chooseElements[complex64](in, out[0])
	case tensor.Complex128:
		chooseElements[complex128](in, out[0])
	default:
		return evalByProgram(op, in, out)
	}
	return nil
}

func chooseElements[T tensor.Element](in []*tensor.Tensor, out *tensor.Tensor) {
	chosen, yes := ops.Must(tensor.Data[T](out)), broadcastData[T](in[1], out)
	copy(chosen, broadcastData[T](in[2], out))
	for i, holds := range broadcastData[bool](in[0], out) {
		if holds {
			chosen[i] = yes[i]
		}
	}
}
