// Package elementwise has the operators that apply one formula to each element, which fusion can join.
// None of its names is promised.
package elementwise

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// expr spells formulas for a region.Builder.
type expr struct {
	*region.Builder
	first tensor.DType // of the first operand, before widening
}

type ref = region.Ref

func (e expr) add(x, y ref) ref             { return e.Apply(region.Add, x, y) }
func (e expr) mul(x, y ref) ref             { return e.Apply(region.Mul, x, y) }
func (e expr) less(x, y ref) ref            { return e.Apply(region.Less, x, y) }
func (e expr) where(test, x, y ref) ref     { return e.Apply(region.Where, test, x, y) }
func (e expr) ifNegative(x, then ref) ref   { return e.where(e.less(x, e.Number(x, 0)), then, x) }
func (e expr) plus(x ref, c float64) ref    { return e.add(x, e.Number(x, c)) }
func (e expr) atLeast(x ref, c float64) ref { return e.Apply(region.Max, x, e.Number(x, c)) }
func (e expr) atMost(x ref, c float64) ref  { return e.Apply(region.Min, x, e.Number(x, c)) }

func (e expr) times(x ref, c float64) ref {
	if c == 1 {
		return x
	}
	return e.mul(x, e.Number(x, c))
}

// omitted stands for an absent operand in a formula.
const omitted ref = -1

// formula is an elementwise operator given by an expression of its operands. Narrow floats are
// widened for it, and a result that is not boolean is cast to the first operand's type.
type formula struct {
	ops.AnyRank
	class opkit.ElementClass
	mixed bool // the operands may differ in type
	body  func(e expr, x []ref) ref
	check func(in []graph.Type) error // of shapes, beyond broadcasting; may be nil

	commutes bool
	role     ops.FloatRole
	limits   bool // an omitted operand stands for a limit of the type

	last atomic.Pointer[region.Program] // kept because every bind asks again
}

func unaryFormula(class opkit.ElementClass, body func(e expr, x ref) ref) *formula {
	return &formula{class: class, body: func(e expr, x []ref) ref { return body(e, x[0]) }}
}

// primitiveFormula applies f to the operands, from the left if there are more than it takes.
func primitiveFormula(class opkit.ElementClass, f region.Func) *formula {
	op := &formula{class: class, body: func(e expr, x []ref) ref { return e.fold(f, x) }}
	op.commutes = f.Commutes()
	if f.Steps() {
		op.role = ops.Decides
	}
	return op
}

// as states the role of f.
func (f *formula) as(role ops.FloatRole) *formula {
	f.role = role
	return f
}

// Commutes implements ops.Commuter.
func (f *formula) Commutes() bool { return f.commutes }

// FloatRole implements ops.FloatUser.
func (f *formula) FloatRole(in []graph.Type) ops.FloatRole {
	if f.limits && slices.ContainsFunc(in, func(t graph.Type) bool { return !t.Present() }) {
		return ops.TypeBound
	}
	return f.role
}

func (e expr) fold(f region.Func, x []ref) ref {
	result := x[0]
	if f.Arity() == 1 {
		return e.Apply(f, result)
	}
	for _, next := range x[1:] {
		result = e.Apply(f, result, next)
	}
	return result
}

// Program implements Elementwise.
func (f *formula) Program(in []graph.Type) (*region.Program, error) {
	if !in[0].Present() {
		return nil, errors.New("input 0 is required")
	}
	dtypes, full := make([]tensor.DType, 0, 4), true
	for _, t := range in {
		if full = full && t.Present(); t.Present() {
			dtypes = append(dtypes, t.DType)
		}
	}
	if p := f.last.Load(); p != nil && full && slices.Equal(p.Inputs, dtypes) {
		return p, nil
	}
	p, err := f.build(in)
	if full && err == nil {
		f.last.Store(p)
	}
	return p, err
}

func (f *formula) build(in []graph.Type) (*region.Program, error) {
	if err := ops.SameDType(in...); err != nil && !f.mixed {
		return nil, err
	}
	e := expr{&region.Builder{}, in[0].DType}
	operands := slices.Repeat([]ref{omitted}, len(in))
	for i, t := range in {
		if !t.Present() {
			continue
		}
		if err := f.class.Check(t.DType); err != nil {
			return nil, err
		}
		operands[i] = e.Widen(e.Input(t.DType))
	}
	result := f.body(e, operands)
	if e.Type(result) != tensor.Bool {
		result = e.Cast(result, in[0].DType)
	}
	return e.Finish(result)
}

// Infer implements graph.Op.
func (f *formula) Infer(in []graph.Type) ([]graph.Type, error) {
	p, err := f.Program(in)
	if err == nil && f.check != nil && !slices.ContainsFunc(in, ops.IsUnranked) {
		err = f.check(in)
	}
	if err != nil {
		return nil, err
	}
	return ops.InferProgram(p, in)
}

// inferBroadcast is the shape rule of an elementwise operator that has no program for its operands.
func inferBroadcast(dtype tensor.DType, in []graph.Type) ([]graph.Type, error) {
	if slices.ContainsFunc(in, ops.IsUnranked) {
		return ops.Types(graph.Unranked(dtype))
	}
	shapes := make([]graph.Shape, len(in))
	for i, t := range in {
		shapes[i] = t.Shape
	}
	shape, err := graph.Broadcast(shapes...)
	return []graph.Type{graph.TensorOf(dtype, shape)}, err
}

// registerElementwise adds an operator of ai.onnx. It accepts consumed_inputs, a hint about memory
// that operators had before opset 6.
func registerElementwise(name string, since int, inputs ops.Range, build func(a *ops.Attrs) graph.Op) {
	ops.Register(ops.Def{Name: name, Since: since, Inputs: inputs, Build: func(a *ops.Attrs) graph.Op {
		opkit.IgnoreConsumedInputs(a)
		return build(a)
	}})
}

// registerBinary adds an operator of two operands, with the broadcasting that it had before opset 7.
func registerBinary(name string, since int, build func() graph.Op) {
	registerElementwise(name, since, ops.Range{Min: 2, Max: 2}, func(a *ops.Attrs) graph.Op {
		if a.Opset >= 7 {
			return build()
		}
		// Without an axis, the old rule is a special case of today's.
		if broadcast, axis := a.Bool("broadcast", false), a.Int("axis", 0); broadcast && a.Has("axis") {
			return &AxisAligned{op: build(), axis: func(_, _ graph.Shape) int { return axis }}
		}
		return build()
	})
}

// AxisAligned is an elementwise operator whose second operand starts at some axis of the first,
// as before opset 7. It is not Elementwise, since its operands do not broadcast as they stand.
type AxisAligned struct {
	ops.AnyRank
	op   graph.Op
	axis func(first, second graph.Shape) int
}

// align returns the second shape with ones appended.
func (op *AxisAligned) align(first, second graph.Shape) (graph.Shape, error) {
	if second.Size().Is(1) {
		return nil, nil
	}
	axis := op.axis(first, second)
	if axis < 0 {
		axis += len(first)
	}
	if axis < 0 || axis > len(first)-len(second) {
		return nil, fmt.Errorf("shape %s does not fit in %s from axis %d", second, first, op.axis(first, second))
	}
	return slices.Concat(second, slices.Repeat(graph.KnownShape(1), len(first)-len(second)-axis)), nil
}

// Infer implements graph.Op.
func (op *AxisAligned) Infer(in []graph.Type) ([]graph.Type, error) {
	second := in[1].Bare()
	if _, known := second.Shape.Ints(); !known || !second.Ranked || !in[0].Ranked {
		return op.op.Infer([]graph.Type{in[0].Bare(), graph.Unranked(second.DType)})
	}
	var err error
	if second.Shape, err = op.align(in[0].Shape, second.Shape); err != nil {
		return nil, err
	}
	return op.op.Infer([]graph.Type{in[0], second})
}

// Eval implements Kernel.
func (op *AxisAligned) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	shape, _ := ops.Must(op.align(graph.TypeOf(in[0]).Shape, graph.TypeOf(in[1]).Shape)).Ints()
	result, err := ops.EvalFirst(env, op.op, in[0], ops.Must(in[1].Reshape(shape...)))
	if err != nil {
		return err
	}
	return out[0].CopyFrom(result)
}
