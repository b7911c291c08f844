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
		ops.Def{Name: "Transpose", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			perm := a.Ints("perm")
			for i, axis := range slices.Sorted(slices.Values(perm)) {
				if axis != i {
					a.Failf("attribute \"perm\" is %v, which is not a permutation", perm)
				}
			}
			return &Transpose{Perm: perm}
		}},
		ops.Def{Name: "Expand", Since: 8, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(*ops.Attrs) graph.Op { return &Expand{} }},
		ops.Def{Name: "Split", Since: 1, Inputs: ops.Range{Min: 1, Max: 2}, Outputs: ops.Range{Min: 1, Max: ops.Variadic}, Build: buildSplit},
		ops.Def{Name: "Split", Since: 2, Inputs: ops.Range{Min: 1, Max: 1}, Outputs: ops.Range{Min: 1, Max: ops.Variadic}, Build: buildSplit},
		ops.Def{Name: "Split", Since: 13, Inputs: ops.Range{Min: 1, Max: 2}, Outputs: ops.Range{Min: 1, Max: ops.Variadic}, Build: buildSplit},
	)
}

// Transpose permutes axes.
type Transpose struct {
	Perm []int // nil reverses them; see Permutation
}

// Permutation returns, for each axis of the result, the operand's axis that it is.
func (t *Transpose) Permutation(rank int) []int {
	if t.Perm != nil {
		return t.Perm
	}
	perm := make([]int, rank)
	for i := range perm {
		perm[i] = rank - 1 - i
	}
	return perm
}

// Infer implements graph.Op.
func (t *Transpose) Infer(in []graph.Type) ([]graph.Type, error) {
	perm := t.Permutation(in[0].Rank())
	if len(perm) != in[0].Rank() {
		return nil, fmt.Errorf("perm %v does not suit rank %d", perm, in[0].Rank())
	}
	return opkit.TrackViews(t, in, graph.TensorOf(in[0].DType, ops.Permute(in[0].Shape, perm)))
}

// Views implements Viewer.
func (t *Transpose) Views(in, _ []graph.Type) []ops.View {
	return []ops.View{{Strides: ops.Permute(ops.DenseStrides(opkit.KnownDims(in[0])), t.Permutation(in[0].Rank()))}}
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Transpose) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) }

// Expand broadcasts its first operand with the shape that its second lists.
type Expand struct{}

// ValueInputs implements ValueReader.
func (*Expand) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (e *Expand) Infer(in []graph.Type) ([]graph.Type, error) {
	target, err := opkit.ListOperand("the shape", in[1])
	if err = errors.Join(err, opkit.CheckExtent(target.Dims)); err != nil {
		return nil, err
	}
	if !target.Sized {
		return ops.Types(graph.Unranked(in[0].DType))
	}
	shape, err := graph.Broadcast(in[0].Shape, target.Dims)
	if err = errors.Join(err, opkit.CheckExtent(shape)); err != nil {
		return nil, fmt.Errorf("cannot expand to %s: %w", graph.Shape(target.Dims), err)
	}
	return opkit.TrackViews(e, in, graph.TensorOf(in[0].DType, shape))
}

// Views implements Viewer.
func (*Expand) Views(in, out []graph.Type) []ops.View {
	return []ops.View{{Strides: ops.BroadcastStrides(opkit.KnownDims(in[0]), opkit.KnownDims(out[0]))}}
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Expand) KeepsRowsApart(r *ops.Rows) bool { return repeatsWithinRows(r) }

// Split cuts its operand into consecutive parts along an axis.
type Split struct {
	opkit.OnAxis
	Parts  int
	Sizes  []int // before opset 13, and empty for equal parts; nil if they are the second operand
	Uneven bool  // without sizes, the last part may be smaller

	floatSizes bool // as at opset 1
}

func buildSplit(a *ops.Attrs) graph.Op {
	s := &Split{OnAxis: opkit.OnAxis{Axis: a.Int("axis", 0)}, Parts: a.Outputs, floatSizes: a.Opset == 1}
	if a.Opset < 13 && (a.Opset > 1 || a.Has("split")) {
		s.Sizes = append([]int{}, a.Ints("split")...)
	}
	if s.Uneven = a.Opset >= 18 && a.Has("num_outputs"); s.Uneven && a.Int("num_outputs", 0) != a.Outputs {
		a.Failf("attribute \"num_outputs\" is %d, but the node has %d outputs", a.Int("num_outputs", 0), a.Outputs)
	}
	return s
}

// ValueInputs implements ValueReader.
func (s *Split) ValueInputs() []int { return secondOperand(s.Sizes) }

// Infer implements graph.Op.
func (s *Split) Infer(in []graph.Type) ([]graph.Type, error) {
	axis, err := ops.Axis(s.Axis, in[0].Rank())
	if err != nil {
		return nil, err
	}
	sizes, err := s.sizes(in, in[0].Shape[axis])
	if err != nil {
		return nil, err
	}
	out := make([]graph.Type, s.Parts)
	for i := range out {
		out[i] = opkit.WithDim(in[0], axis, sizes[i])
	}
	if _, known := sizes.Ints(); !known {
		return out, nil
	}
	return opkit.TrackViews(s, in, out...)
}

func (s *Split) sizes(in []graph.Type, whole graph.Dim) (graph.Shape, error) {
	if s.floatSizes && in[1].Present() {
		if s.Sizes != nil {
			return nil, errors.New("has split both as an attribute and as an operand")
		}
		in = []graph.Type{in[0], opkit.AsIntegers(in[1])}
	}
	list, err := opkit.ListAt("split", s.Sizes, in, 1)
	switch {
	case err != nil:
		return nil, err
	case list.Given && !list.Sized:
		return graph.UnknownShape(s.Parts), nil
	case len(list.Dims) == 0:
		return s.equalSizes(whole)
	case s.Uneven:
		return nil, errors.New("has both split and num_outputs")
	}
	sizes, total := graph.Shape(list.Dims), graph.Known(0)
	for _, size := range sizes {
		if opkit.CheckExtent(graph.Shape{size}) != nil {
			return nil, fmt.Errorf("cannot make a part of size %s", size)
		}
		total = total.Add(size)
	}
	if len(sizes) != s.Parts || total.Differs(whole) {
		return nil, fmt.Errorf("sizes %s do not split an axis of size %s into %d parts", sizes, whole, s.Parts)
	}
	return sizes, nil
}

func (s *Split) equalSizes(whole graph.Dim) (graph.Shape, error) {
	size := whole.Div(graph.Known(s.Parts))
	even := size.Times(s.Parts).Equal(whole)
	if s.Uneven && !even {
		size = whole.Plus(s.Parts - 1).Div(graph.Known(s.Parts))
	}
	sizes := slices.Repeat(graph.Shape{size}, s.Parts)
	last := whole.Sub(size.Times(s.Parts - 1))
	if ops.IsNegative(last) || !s.Uneven && last.Differs(size) {
		return nil, fmt.Errorf("cannot split an axis of size %s into %d equal parts", whole, s.Parts)
	}
	if s.Uneven {
		sizes[s.Parts-1] = last.AtLeastZero()
	}
	return sizes, nil
}

// Views implements Viewer.
func (s *Split) Views(in, out []graph.Type) []ops.View {
	axis, strides := s.AxisIn(in[0].Rank()), ops.DenseStrides(opkit.KnownDims(in[0]))
	views, start := make([]ops.View, len(out)), 0
	for i, part := range out {
		size, _ := part.Shape[axis].Int()
		views[i] = ops.View{Offset: start * strides[axis], Strides: strides}
		start += size
	}
	return views
}

// KeepsRowsApart implements ops.RowKeeper.
func (*Split) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) }

// repeatsWithinRows covers Expand and Tile, which may also give each row a copy of a shared operand.
func repeatsWithinRows(r *ops.Rows) bool {
	if r.Of[1].Role == ops.PerRow || !r.LinesUp(0) {
		return false
	}
	sizes, known := r.In[1].Elements()
	for i, d := range sizes {
		if onBatchAxis := i-len(sizes) == r.Axis-r.Out.Rank(); onBatchAxis && !d.Is(1) && !d.Equal(r.Out.Shape[r.Axis]) || !onBatchAxis && r.Varies(d) {
			return false
		}
	}
	return known
}
