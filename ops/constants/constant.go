// Package constants has the operators that make a tensor from attributes and sizes.
// None of its names is promised.
package constants

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Constant", Since: 1, Build: buildConstant},
		ops.Def{Name: "ConstantOfShape", Since: 9, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			value := ops.Attr(a, "value", tensor.Scalar[float32](0))
			if value.Len() != 1 {
				a.Failf("attribute \"value\" must have one element, got %s", value)
			}
			return &ConstantOfShape{Value: value}
		}},
		ops.Def{Name: "Range", Since: 11, Inputs: ops.Range{Min: 3, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
			// Each element is computed from its index in float64, which is no less exact than any stash type.
			if a.Opset >= 27 && !tensor.DType(a.Int("stash_type", 1)).IsFloat() {
				a.Failf("attribute \"stash_type\" must name a floating-point type")
			}
			return &RangeOp{}
		}},
	)
}

// Constant is a tensor given by an attribute.
type Constant struct{ Value *tensor.Tensor }

func buildConstant(a *ops.Attrs) graph.Op {
	forms := []*tensor.Tensor{ops.Attr[*tensor.Tensor](a, "value", nil)}
	if a.Opset >= 11 {
		forms = append(forms, ops.Attr[*tensor.Tensor](a, "sparse_value", nil)) // the reader makes it dense
	}
	if a.Opset >= 12 {
		forms = slices.Concat(forms, constantForms[float32](a, "value_float"),
			constantForms[int64](a, "value_int"), constantForms[string](a, "value_string"))
	}
	if forms = slices.DeleteFunc(forms, func(t *tensor.Tensor) bool { return t == nil }); len(forms) != 1 {
		a.Failf("needs exactly one value attribute, has %d", len(forms))
		return nil
	}
	return &Constant{Value: forms[0]}
}

// constantForms reads a scalar attribute and its plural.
func constantForms[T tensor.Element](a *ops.Attrs, name string) (forms []*tensor.Tensor) {
	if a.Has(name) {
		forms = append(forms, tensor.Scalar(ops.Attr(a, name, *new(T))))
	}
	if a.Has(name + "s") {
		list := ops.Attr[[]T](a, name+"s", nil)
		forms = append(forms, ops.Must(tensor.FromSlice(list, len(list))))
	}
	return forms
}

// ReadsOnlyShapes implements ShapeReader.
func (*Constant) ReadsOnlyShapes() {}

// Infer implements graph.Op.
func (c *Constant) Infer([]graph.Type) ([]graph.Type, error) { return ops.Types(graph.TypeOf(c.Value)) }

// Eval implements Kernel.
func (c *Constant) Eval(_ *ops.Env, _, out []*tensor.Tensor) error { return out[0].CopyFrom(c.Value) }

// ConstantOfShape repeats one element to the shape that its operand lists.
type ConstantOfShape struct {
	ops.AnyRank
	Value *tensor.Tensor // one element, of the result's type
}

// ValueInputs implements ValueReader.
func (*ConstantOfShape) ValueInputs() []int { return []int{0} }

// Infer implements graph.Op.
func (c *ConstantOfShape) Infer(in []graph.Type) ([]graph.Type, error) {
	shape, err := opkit.ListOperand("the shape", in[0])
	if err = errors.Join(err, opkit.CheckExtent(shape.Dims)); err != nil {
		return nil, err
	}
	if !shape.Sized {
		return ops.Types(graph.Unranked(c.Value.DType()))
	}
	return ops.Types(opkit.TrackView(graph.TypeOf(c.Value), graph.TensorOf(c.Value.DType(), shape.Dims), func() ops.View {
		return ops.View{Strides: make([]int, len(shape.Dims))}
	}))
}

// Eval implements Kernel.
func (c *ConstantOfShape) Eval(_ *ops.Env, _, out []*tensor.Tensor) error {
	opkit.FillWith(out[0], c.Value)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*ConstantOfShape) KeepsRowsApart(r *ops.Rows) bool { return r.Of[0].Role == ops.Counted }

// RangeOp is the operator Range: element i is start + i*delta, up to but excluding limit.
type RangeOp struct{ ops.AnyRank }

// ValueInputs implements ValueReader.
func (*RangeOp) ValueInputs() []int { return []int{0, 1, 2} }

var errZeroDelta = errors.New("delta is zero")

// Infer implements graph.Op.
func (*RangeOp) Infer(in []graph.Type) ([]graph.Type, error) {
	err := errors.Join(ops.SameDType(in...),
		opkit.CheckOneElement("start", in[0]), opkit.CheckOneElement("limit", in[1]), opkit.CheckOneElement("delta", in[2]))
	switch dtype := in[0].DType; {
	case err != nil:
		return nil, err
	case dtype.IsFloat():
		return inferFloatRange(in)
	case dtype.IsInteger() && !dtype.IsUnsigned():
		return inferIntegerRange(in)
	default:
		return nil, fmt.Errorf("needs floats or signed integers, got %s", dtype)
	}
}

func inferFloatRange(in []graph.Type) ([]graph.Type, error) {
	if in[0].Const == nil || in[1].Const == nil || in[2].Const == nil {
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(1)))
	}
	start, limit, delta := ops.Floats(in[0].Const)[0], ops.Floats(in[1].Const)[0], ops.Floats(in[2].Const)[0]
	if delta == 0 {
		return nil, errZeroDelta
	}
	count := max(math.Ceil((limit-start)/delta), 0)
	if math.IsNaN(count) {
		return nil, fmt.Errorf("the range from %v to %v by %v has too many elements", start, limit, delta)
	}
	return ops.Types(graph.TensorOf(in[0].DType, graph.KnownShape(int(min(count, 2*ops.MaxExtent)))))
}

func inferIntegerRange(in []graph.Type) ([]graph.Type, error) {
	start, limit, delta := ops.Must(opkit.IntOperand("start", in[0], 0)), ops.Must(opkit.IntOperand("limit", in[1], 0)), ops.Must(opkit.IntOperand("delta", in[2], 0))
	step, known := delta.Int()
	if !known {
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(1)))
	}
	if step == 0 {
		return nil, errZeroDelta
	}
	out := graph.TensorOf(in[0].DType, graph.Shape{opkit.CountSteps(start, limit, step)})
	if err := opkit.CheckExtent(out.Shape); err != nil {
		return nil, fmt.Errorf("the range from %v to %v by %v: %w", start, limit, delta, err)
	}
	if opkit.IsTrackable(out) {
		out.Tracked = make([]graph.Dim, opkit.KnownDims(out)[0])
		for i := range out.Tracked {
			out.Tracked[i] = start.Plus(i * step)
		}
	}
	return ops.Types(out)
}

// Eval implements Kernel.
func (*RangeOp) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].DType().IsFloat() {
		ops.Store(out[0], progression(ops.Floats(in[0])[0], ops.Floats(in[2])[0], out[0].Len()))
	} else {
		ops.Store(out[0], progression(ops.Ints(in[0])[0], ops.Ints(in[2])[0], out[0].Len()))
	}
	return nil
}

// FloatRole implements ops.FloatUser.
func (*RangeOp) FloatRole([]graph.Type) ops.FloatRole { return ops.TypeBound }

func progression[T float64 | int64](start, delta T, count int) []T {
	values := make([]T, count)
	for i := range values {
		values[i] = start + T(T(i)*delta) //nolint:unconvert // the conversion forbids a fused multiply-add
	}
	return values
}
