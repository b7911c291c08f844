package rearrange

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
)

func init() {
	ops.Register(
		ops.Def{Name: "Slice", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("starts", "ends")
			return &Slice{Starts: a.Ints("starts"), Ends: a.Ints("ends"), Axes: a.Ints("axes")}
		}},
		ops.Def{Name: "Slice", Since: 10, Inputs: ops.Range{Min: 3, Max: 5}, Build: func(*ops.Attrs) graph.Op { return &Slice{} }},
	)
}

// Slice takes evenly spaced positions along some axes.
type Slice struct {
	Starts, Ends, Axes []int // before opset 10; nil if they are operands
}

// Cut is what a Slice asks of one axis. Start and End may count from the end, and are not clamped.
type Cut struct {
	Axis             int // counted from the start
	Start, End, Step graph.Dim
}

// ValueInputs implements ValueReader.
func (s *Slice) ValueInputs() []int {
	if s.Starts != nil {
		return nil
	}
	return []int{1, 2, 3, 4}
}

// Cuts returns a Cut for each axis that the node names, if it is known which those are.
func (s *Slice) Cuts(in []graph.Type) (cuts []Cut, known bool, err error) {
	starts, errStarts := opkit.ListAt("starts", s.Starts, in, 1)
	ends, errEnds := opkit.ListAt("ends", s.Ends, in, 2)
	axisList, errAxes := opkit.ListAt("axes", s.Axes, in, 3)
	steps, errSteps := opkit.ListAt("steps", nil, in, 4)
	if err := errors.Join(errStarts, errEnds, errAxes, errSteps); err != nil {
		return nil, false, err
	}
	axes, known := axisList.Ints()
	if !axisList.Given {
		axes, known = leadingAxes(len(starts.Dims)), starts.Sized
	}
	if !known {
		return nil, false, nil
	}
	if axes, err = ops.Axes(axes, in[0].Rank()); err != nil {
		return nil, false, err
	}
	for _, list := range []opkit.IntList{starts, ends, steps} {
		if list.Sized && len(list.Dims) != len(axes) {
			return nil, false, errors.New("starts, ends, axes and steps differ in length")
		}
	}
	cuts = make([]Cut, len(axes))
	for i, axis := range axes {
		if cuts[i] = (Cut{axis, starts.At(i, 0), ends.At(i, 0), steps.At(i, 1)}); cuts[i].Step.Is(0) {
			return nil, false, fmt.Errorf("the step on axis %d is zero", axis)
		}
	}
	return cuts, true, nil
}

// KeepsOrder reports whether the steps are known, and none of them reverses its axis.
func (*Slice) KeepsOrder(in []graph.Type) bool {
	list, err := opkit.ListAt("steps", nil, in, 4)
	steps, known := list.Ints()
	return err == nil && (!list.Given || known && !slices.ContainsFunc(steps, func(step int) bool { return step < 0 }))
}

func leadingAxes(count int) []int {
	axes := make([]int, count)
	for i := range axes {
		axes[i] = i
	}
	return axes
}

// Resolve returns the first position, the step and the count on an axis of a size, if the Cut is known.
func (c Cut) Resolve(size int) (first, step, count int, known bool) {
	values, known := graph.Shape{c.Start, c.End, c.Step}.Ints()
	if !known || size == 0 {
		return 0, 1, 0, known
	}
	first, last := clampBound(values[0], size, 0, size), clampBound(values[1], size, 0, size)
	if step = values[2]; step < 0 {
		first, last = min(first, size-1), clampBound(values[1], size, -1, size-1)
	}
	if count, _ = opkit.CountSteps(graph.Known(first), graph.Known(last), step).Int(); count <= 1 {
		first, step = first*count, 1 // a huge step must not overflow a stride
	}
	return first, step, count, true
}

// count returns the length of the Cut of an axis whose size may be symbolic.
func (c Cut) count(size graph.Dim) graph.Dim {
	if n, static := size.Int(); static {
		if _, _, count, known := c.Resolve(n); known {
			return graph.Known(count)
		}
	}
	start, knownStart := c.Start.Int()
	end, _ := c.End.Int()
	step, _ := c.Step.Int()
	if step == -1 && knownStart && (start == -1 || start >= ops.MaxExtent) && end <= -ops.MaxExtent {
		return size
	}
	first, knownFirst := forwardBound(c.Start, size)
	last, knownLast := forwardBound(c.End, size)
	switch {
	case step <= 0 || !knownFirst || !knownLast:
		return graph.Unknown()
	case step == 1 && first.Is(0):
		return last
	default:
		return opkit.CountSteps(first, last, step)
	}
}

// forwardBound is clampBound for a positive step, if the sign of the bound is known.
func forwardBound(bound, size graph.Dim) (graph.Dim, bool) {
	switch n, known := bound.Int(); {
	case known && (n == 0 || n <= -ops.MaxExtent):
		return graph.Known(0), true
	case n >= ops.MaxExtent || bound.Equal(size):
		return size, true
	case n < 0:
		return size.Plus(n).AtLeastZero(), true
	default:
		return bound.Min(size), bound.NonNegative()
	}
}

// Infer implements graph.Op.
func (s *Slice) Infer(in []graph.Type) ([]graph.Type, error) {
	cuts, known, err := s.Cuts(in)
	if err != nil {
		return nil, err
	}
	if !known {
		return ops.Types(graph.TensorOf(in[0].DType, graph.UnknownShape(in[0].Rank())))
	}
	out := graph.TensorOf(in[0].DType, slices.Clone(in[0].Shape))
	for _, cut := range cuts {
		out.Shape[cut.Axis] = cut.count(in[0].Shape[cut.Axis])
		_, _, _, placed := cut.Resolve(0)
		known = known && placed
	}
	if !known {
		return ops.Types(out)
	}
	return opkit.TrackViews(s, in, out)
}

// Views implements Viewer.
func (s *Slice) Views(in, _ []graph.Type) []ops.View {
	shape := opkit.KnownDims(in[0])
	view := ops.View{Strides: ops.DenseStrides(shape)}
	cuts, _, _ := s.Cuts(in)
	for _, cut := range cuts {
		first, step, _, _ := cut.Resolve(shape[cut.Axis])
		view.Offset += first * view.Strides[cut.Axis]
		view.Strides[cut.Axis] *= step
	}
	return []ops.View{view}
}

// FloatRole implements ops.FloatUser.
func (*Slice) FloatRole([]graph.Type) ops.FloatRole { return ops.Selects }

// KeepsRowsApart implements ops.RowKeeper.
func (s *Slice) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) && s.KeepsOrder(r.In) }
