package rearrange

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Identity", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(*ops.Attrs) graph.Op { return &Identity{} }},
		ops.Def{Name: "Reshape", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("shape")
			a.Ignore("consumed_inputs")
			return &Reshape{Shape: a.Ints("shape")}
		}},
		ops.Def{Name: "Reshape", Since: 5, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return &Reshape{AllowZero: a.Opset >= 14 && a.Bool("allowzero", false)}
		}},
		ops.Def{Name: "Flatten", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return &Flatten{Axis: a.Int("axis", 1)}
		}},
		ops.Def{Name: "Squeeze", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return &Squeeze{Axes: append([]int{}, a.Ints("axes")...)}
		}},
		ops.Def{Name: "Squeeze", Since: 13, Inputs: ops.Range{Min: 1, Max: 2}, Build: func(*ops.Attrs) graph.Op { return &Squeeze{} }},
		ops.Def{Name: "Unsqueeze", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("axes")
			return &Unsqueeze{Axes: a.Ints("axes")}
		}},
		ops.Def{Name: "Unsqueeze", Since: 13, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(*ops.Attrs) graph.Op { return &Unsqueeze{} }},
	)
}

// sameOrder is embedded by each Viewer whose one output has its operand's elements in the same order.
type sameOrder struct{}

// Views implements Viewer.
func (sameOrder) Views(_, _ []graph.Type) []ops.View { return []ops.View{{}} }

// secondOperand is the ValueInputs of an operator whose list is its second operand, unless an attribute gives it.
func secondOperand(attribute []int) []int {
	if attribute != nil {
		return nil
	}
	return []int{1}
}

// Identity returns its operand, which may be of any kind.
type Identity struct {
	ops.AnyRank
	sameOrder
}

// Infer implements graph.Op.
func (op *Identity) Infer(in []graph.Type) ([]graph.Type, error) {
	return opkit.TrackViews(op, in, in[0].Bare())
}

// Compute implements Dynamic.
func (*Identity) Compute(_ *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	return []tensor.Value{in[0]}, nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Identity) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) }

// Reshape gives its operand another shape, in which -1 stands for whatever is left over and 0 for
// the operand's own dimension.
type Reshape struct {
	ops.AnyRank
	sameOrder
	Shape     []int // before opset 5; nil if it is the second operand
	AllowZero bool  // 0 means 0
}

// ValueInputs implements ValueReader.
func (r *Reshape) ValueInputs() []int { return secondOperand(r.Shape) }

// Target returns the requested shape, with its 0 and -1 as they are.
func (r *Reshape) Target(in []graph.Type) (opkit.IntList, error) {
	return opkit.ListAt("the shape", r.Shape, in, 1)
}

// Infer implements graph.Op.
func (r *Reshape) Infer(in []graph.Type) ([]graph.Type, error) {
	target, err := r.Target(in)
	if err != nil {
		return nil, err
	}
	if !target.Sized {
		return ops.Types(graph.Unranked(in[0].DType))
	}
	shape, err := r.resolve(in[0], target.Dims)
	if err != nil {
		return nil, fmt.Errorf("cannot reshape to %s: %w", graph.Shape(target.Dims), err)
	}
	return opkit.TrackViews(r, in, graph.TensorOf(in[0].DType, shape))
}

func (r *Reshape) resolve(data graph.Type, target graph.Shape) (graph.Shape, error) {
	rest := slices.IndexFunc(target, func(d graph.Dim) bool { return d.Is(-1) })
	shape := make(graph.Shape, len(target))
	var doubtful []int // entries that may turn out to be -1
	for i, d := range target {
		switch {
		case i == rest:
			shape[i] = graph.Known(1)
		case ops.IsNegative(d):
			return nil, errors.New("only one dimension may be negative, and it must be -1")
		case d.Is(0) && !r.AllowZero && data.Ranked && i >= data.Rank():
			return nil, fmt.Errorf("the 0 at axis %d has no dimension to copy", i)
		case rest < 0 && !d.NonNegative() && !slices.ContainsFunc(data.Shape, d.Equal):
			shape[i], doubtful = graph.Unknown(), append(doubtful, i)
		default:
			shape[i] = r.entry(data, i, d)
		}
	}
	if err := opkit.CheckExtent(shape); err != nil {
		return nil, err
	}
	if len(doubtful) == 1 {
		at := doubtful[0]
		others := slices.Delete(slices.Clone(shape), at, at+1).Size()
		if n, _ := others.Int(); n > 0 { // whatever the entry is, it takes what is left over
			rest, shape[at] = at, graph.Known(1)
		} else if data.Ranked && others.Mul(target[at]).Equal(data.Shape.Size()) { // so it is not negative
			shape[at] = r.entry(data, at, target[at])
		}
	}
	return shape, fitElements(data, shape, rest)
}

// entry returns the dimension that an entry of the target gives, if it is not negative.
func (r *Reshape) entry(data graph.Type, axis int, d graph.Dim) graph.Dim {
	switch {
	case r.AllowZero || data.Ranked && axis >= data.Rank():
		return d
	case data.Ranked:
		return d.Or(data.Shape[axis])
	default:
		return d.Or(graph.Unknown())
	}
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Reshape) KeepsRowsApart(r *ops.Rows) bool { return reshapesWithinRows(r) }

// fitElements makes shape hold as many elements as data, by setting the dimension at rest, which is 1, if there is one.
func fitElements(data graph.Type, shape graph.Shape, rest int) error {
	size, others := data.Shape.Size(), shape.Size()
	if !data.Ranked {
		size = graph.Unknown()
	}
	if rest >= 0 {
		if others.Is(0) {
			return errors.New("-1 is ambiguous beside a dimension of 0")
		}
		shape[rest] = size.Div(others)
	}
	if size.Differs(shape.Size()) {
		return fmt.Errorf("the operand has %s elements", size)
	}
	return nil
}

// Flatten makes a matrix, whose rows are the axes before Axis.
type Flatten struct {
	ops.AnyRank
	sameOrder
	Axis int // from -rank to rank
}

// Infer implements graph.Op.
func (f *Flatten) Infer(in []graph.Type) ([]graph.Type, error) {
	if !in[0].Ranked {
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(2)))
	}
	axis, shape := f.Axis, in[0].Shape
	if axis != len(shape) {
		var err error
		if axis, err = ops.Axis(axis, len(shape)); err != nil {
			return nil, err
		}
	}
	return opkit.TrackViews(f, in, graph.TensorOf(in[0].DType, graph.Shape{shape[:axis].Size(), shape[axis:].Size()}))
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Flatten) KeepsRowsApart(r *ops.Rows) bool { return reshapesWithinRows(r) }

// Squeeze removes axes of size 1: those listed, or all of them if none is.
type Squeeze struct {
	sameOrder
	Axes []int // before opset 13; nil if they are the second operand
}

// ValueInputs implements ValueReader.
func (s *Squeeze) ValueInputs() []int { return secondOperand(s.Axes) }

// Infer implements graph.Op.
func (s *Squeeze) Infer(in []graph.Type) ([]graph.Type, error) {
	list, err := opkit.ListAt("axes", s.Axes, in, 1)
	if err != nil {
		return nil, err
	}
	data := in[0]
	axes, known := list.Ints()
	switch {
	case !list.Given || known && len(axes) == 0:
		if _, static := data.Shape.Ints(); !static {
			return ops.Types(graph.Unranked(data.DType))
		}
		shape := slices.DeleteFunc(slices.Clone(data.Shape), graph.Known(1).Equal)
		return opkit.TrackViews(s, in, graph.TensorOf(data.DType, shape))
	case !known: // an axis may repeat, so not even the rank is certain
		return ops.Types(graph.Unranked(data.DType))
	}
	removed := make([]bool, data.Rank())
	for _, axis := range axes {
		if axis, err = ops.Axis(axis, data.Rank()); err != nil {
			return nil, err
		}
		if removed[axis] = true; data.Shape[axis].Differs(graph.Known(1)) {
			return nil, fmt.Errorf("cannot squeeze axis %d, whose size is %s", axis, data.Shape[axis])
		}
	}
	var shape graph.Shape
	for axis, d := range data.Shape {
		if !removed[axis] {
			shape = append(shape, d)
		}
	}
	return opkit.TrackViews(s, in, graph.TensorOf(data.DType, shape))
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Squeeze) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) }

// Unsqueeze inserts axes of size 1, at positions counted in the result.
type Unsqueeze struct {
	sameOrder
	Axes []int // before opset 13; nil if they are the second operand
}

// ValueInputs implements ValueReader.
func (u *Unsqueeze) ValueInputs() []int { return secondOperand(u.Axes) }

// Infer implements graph.Op.
func (u *Unsqueeze) Infer(in []graph.Type) ([]graph.Type, error) {
	list, err := opkit.ListAt("axes", u.Axes, in, 1)
	if err != nil {
		return nil, err
	}
	if !list.Sized {
		return ops.Types(graph.Unranked(in[0].DType))
	}
	rank := in[0].Rank() + len(list.Dims)
	axes, known := list.Ints()
	if !known {
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(rank)))
	}
	if axes, err = ops.Axes(axes, rank); err != nil {
		return nil, err
	}
	slices.Sort(axes)
	shape := slices.Clone(in[0].Shape)
	for _, axis := range axes {
		shape = slices.Insert(shape, axis, graph.Known(1))
	}
	return opkit.TrackViews(u, in, graph.TensorOf(in[0].DType, shape))
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Unsqueeze) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) }

// reshapesWithinRows holds if as many elements come before the batch axis as did in the operand.
func reshapesWithinRows(r *ops.Rows) bool {
	if r.Of[0].Role != ops.PerRow || len(r.Of) > 1 && r.Of[1].Role == ops.PerRow {
		return false
	}
	return r.In[0].Shape[:r.Of[0].Axis].Size().Equal(r.Out.Shape[:r.Axis].Size())
}
