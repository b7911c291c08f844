package lower

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

const sinkRule = "sink-transpose"

// sink moves the Transposes to channels first that n reads to after it, or cancels them.
func (l *layout) sink(n *graph.Node) {
	if len(n.Outputs) == 0 || !query.IsRanked(n.Outputs[0]) ||
		!slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return storedLast(v) != nil }) {
		return
	}
	switch kind := n.Kind(); {
	case kind == "Transpose":
		passes.MergeTransposes(l.editor, n)
	case kind == "Concat" || ops.LayoutOf(n) == ops.AnyShared:
		l.sinkOperands(n)
	case storedLast(n.Inputs[0]) == nil:
	case query.IsReshape(n):
		l.sinkReshape(n)
	default:
		l.sinkFirst(n)
	}
}

// sinkOperands handles a node that needs all its operands in one layout.
func (l *layout) sinkOperands(n *graph.Node) {
	out := n.Outputs[0].Type
	rank, saved, added := out.Rank(), 0, 0
	for _, v := range n.Inputs {
		switch {
		case v == nil || v.Const() != nil || query.Broadcasts(n) && query.IsSmaller(v.Type, out):
		case query.HasRank(v, rank) && storedLast(v) != nil:
			saved++
		case l.copyOf(n, v, rank) == nil:
			added++
		}
	}
	if saved == 0 || added > saved {
		l.editor.Refuse(sinkRule, n, "most of its operands have their channels first")
		return
	}
	p := l.editor.Patch(sinkRule, n)
	inputs := slices.Clone(n.Inputs)
	concat, joins := n.Op.(*rearrange.Concat)
	for i, v := range inputs {
		if v != nil && (joins || !v.Type.Shape.Size().Is(1)) {
			inputs[i] = l.last(p, n, v, rank)
		}
	}
	if joins {
		finishSinking(p, n, p.Vary(n, n.Opset, movedAxis(n, concat.Axis), inputs...))
	} else {
		finishSinking(p, n, p.Copy(n, inputs...))
	}
}

// finishSinking replaces the outputs of n by transposes of the results.
func finishSinking(p *rewrite.Patch, n *graph.Node, results []*graph.Value) {
	for i, old := range n.Outputs {
		if old.IsUsed() {
			p.Replace(old, query.Transpose(p, results[i], ops.ToChannelsFirst(old.Type.Rank())))
		}
	}
	p.Apply()
}

// moved returns where axes are once the channels are last. The shape rule has checked them.
func moved(axes []int, rank int) []int {
	places := ops.ToChannelsFirst(rank)
	list := make([]int, len(axes))
	for i, axis := range axes {
		list[i] = places[(axis+rank)%rank]
	}
	return list
}

func movedAxis(n *graph.Node, axis int) graph.Attrs {
	return query.WithAttr(n, "axis", int64(moved([]int{axis}, n.Inputs[0].Type.Rank())[0]))
}

// withListAttr adds n on x, with another list as an attribute.
func withListAttr(p *rewrite.Patch, n *graph.Node, x *graph.Value, name string, list []int) []*graph.Value {
	return p.Vary(n, n.Opset, query.WithAttr(n, name, rewrite.Int64s(list)), query.WithFirst(n, x)...)
}

// withListOperand adds n on x, with another list as an operand.
func withListOperand(p *rewrite.Patch, n *graph.Node, x *graph.Value, operand int, dtype tensor.DType, list []int) []*graph.Value {
	inputs := query.WithFirst(n, x)
	inputs[operand] = p.Const(ops.Make(dtype, rewrite.Int64s(list), len(list)))
	return p.Copy(n, inputs...)
}

// sinkFirst handles a node whose first operand alone has a layout. One that names axes needs a rule to rename them.
func (l *layout) sinkFirst(n *graph.Node) {
	x := storedLast(n.Inputs[0])
	p := l.editor.Patch(sinkRule, n)
	var results []*graph.Value
	switch op := n.Op.(type) {
	case *rearrange.Split:
		results = p.Vary(n, n.Opset, movedAxis(n, op.Axis), query.WithFirst(n, x)...)
	case *rearrange.Slice:
		results = sinkSlice(p, n, op, x)
	case *rearrange.Pad:
		results = sinkPad(p, n, op, x)
	case *spatial.Resize:
		results = sinkResize(p, n, op, x)
	case *rearrange.Shape:
		sinkShape(p, n, op, x)
		return
	case *reduction.Reduce:
		l.sinkReduction(n, op, x)
		return
	default:
		if ops.LayoutOf(n) == ops.FirstOrLast {
			l.lower(n)
		} else if ops.LayoutOf(n) == ops.AnyOfFirst {
			results = p.Copy(n, query.WithFirst(n, x)...)
			for i, old := range n.Outputs[1:] {
				p.Replace(old, results[1+i])
			}
			p.Replace(n.Outputs[0], query.Transpose(p, results[0], ops.ToChannelsFirst(x.Type.Rank()))).Apply()
		}
		return
	}
	if results == nil {
		l.editor.Refuse(sinkRule, n, "its axes are not known")
		return
	}
	finishSinking(p, n, results)
}

func sinkSlice(p *rewrite.Patch, n *graph.Node, op *rearrange.Slice, x *graph.Value) []*graph.Value {
	cuts, known, _ := op.Cuts(n.InputTypes())
	if !known {
		return nil
	}
	axes := make([]int, len(cuts))
	for i, cut := range cuts {
		axes[i] = cut.Axis
	}
	if axes = moved(axes, x.Type.Rank()); op.Starts != nil {
		return withListAttr(p, n, x, "axes", axes)
	}
	return withListOperand(p, n, x, 3, n.Inputs[1].Type.DType, axes) // its lists must have one type
}

// perAxis reorders an operand that has one entry for each axis, or two lists of such.
func perAxis(p *rewrite.Patch, v *graph.Value, rank, lists int) *graph.Value {
	var order []int
	for list := range lists {
		for _, axis := range ops.ToChannelsLast(rank) {
			order = append(order, list*rank+axis)
		}
	}
	if t := v.Const(); t != nil && t.DType().IsFloat() {
		return p.Const(ops.Make(t.DType(), ops.Permute(ops.Floats(t), order), len(order)))
	}
	if values, known := v.Type.Ints(); known {
		return p.Ints(ops.Permute(values, order)...)
	}
	return p.Op("Gather", nil, v, p.Ints(order...))
}

func sinkPad(p *rewrite.Patch, n *graph.Node, op *rearrange.Pad, x *graph.Value) []*graph.Value {
	rank, inputs := x.Type.Rank(), query.WithFirst(n, x)
	switch perm := ops.ToChannelsLast(rank); {
	case len(op.Pads) == 2*rank && n.Opset > 1: // the attribute had another name at first
		return withListAttr(p, n, x, "pads", slices.Concat(ops.Permute(op.Pads[:rank], perm), ops.Permute(op.Pads[rank:], perm)))
	case len(inputs) > 3 && inputs[3] != nil:
		if axes, known := inputs[3].Type.Ints(); known {
			return withListOperand(p, n, x, 3, tensor.Int64, moved(axes, rank))
		}
	case len(inputs) > 1 && inputs[1].Type.Shape.Equal(graph.KnownShape(2*rank)):
		inputs[1] = perAxis(p, inputs[1], rank, 2)
		return p.Copy(n, inputs...)
	}
	return nil
}

func sinkResize(p *rewrite.Patch, n *graph.Node, op *spatial.Resize, x *graph.Value) []*graph.Value {
	rank, inputs := x.Type.Rank(), query.WithFirst(n, x)
	if len(op.Axes) > 0 {
		return withListAttr(p, n, x, "axes", moved(op.Axes, rank))
	}
	if len(op.Scales) == rank && n.Opset >= 7 { // before that, they named height and width
		scales := make([]float32, rank)
		for i, axis := range ops.ToChannelsLast(rank) {
			scales[i] = float32(op.Scales[axis])
		}
		return p.Vary(n, n.Opset, query.WithAttr(n, "scales", scales), inputs...)
	}
	if op.Scales != nil {
		return nil
	}
	for _, at := range op.ValueInputs() {
		if inputs[at] == nil {
			continue
		}
		switch length, known := inputs[at].Type.Shape.Size().Int(); {
		case !known || !query.HasRank(inputs[at], 1) || length%rank != 0:
			return nil
		case length > 0:
			inputs[at] = perAxis(p, inputs[at], rank, length/rank)
		}
	}
	return p.Copy(n, inputs...)
}

// sinkShape keeps a Transpose from being computed for its shape alone.
func sinkShape(p *rewrite.Patch, n *graph.Node, op *rearrange.Shape, x *graph.Value) {
	rank := x.Type.Rank()
	axes := moved(query.Sequence(op.Span(rank)), rank)
	p.Replace(n.Outputs[0], p.Op("Gather", nil, p.Op("Shape", nil, x), p.Ints(axes...))).Apply()
}

func (l *layout) sinkReduction(n *graph.Node, op *reduction.Reduce, x *graph.Value) {
	axes, known := query.ReducedAxes(n)
	if !known {
		l.editor.Refuse(sinkRule, n, "it names no axes, or they are not known")
		return
	}
	p, rank := l.editor.Patch(sinkRule, n), x.Type.Rank()
	stored := moved(axes, rank)
	var y *graph.Value
	if op.Axes != nil {
		y = withListAttr(p, n, x, "axes", stored)[0]
	} else {
		y = withListOperand(p, n, x, 1, tensor.Int64, stored)[0]
	}
	perm := ops.ToChannelsFirst(rank)
	if !op.KeepDims {
		perm = slices.DeleteFunc(perm, func(axis int) bool { return slices.Contains(stored, axis) })
		kept := slices.Sorted(slices.Values(perm))
		for i, axis := range perm {
			perm[i] = slices.Index(kept, axis)
		}
	}
	p.Replace(n.Outputs[0], query.Transpose(p, y, perm)).Apply()
}

// sinkReshape drops a Transpose that moves no element. Otherwise it moves the Transpose past a
// Reshape that keeps batch and channels, as when an image becomes a list of patches.
func (l *layout) sinkReshape(n *graph.Node) {
	in, out, x := n.Inputs[0], n.Outputs[0], storedLast(n.Inputs[0])
	if query.IsReshape(in.Producer) {
		passes.SimplifyReshape(l.editor, n)
		return
	}
	if l.sinkShuffle(n) {
		return
	}
	rank := out.Type.Rank()
	if rank < 3 || !out.Type.Shape[:2].Equal(in.Type.Shape[:2]) {
		return
	}
	inferred := query.InferredAxis(n)
	if inferred >= 0 {
		inferred = moved([]int{inferred}, rank)[0]
	}
	if target, ok := passes.ConstantTarget(x.Type, ops.Permute(out.Type.Shape, ops.ToChannelsLast(rank)), inferred); ok {
		p := l.editor.Patch(sinkRule, n).Require(n)
		finishSinking(p, n, []*graph.Value{p.Op("Reshape", nil, x, p.Ints(target...))})
	}
}

// sinkShuffle handles a Reshape that starts a shuffle of the channels: into groups, a swap of those
// two axes, and back.
func (l *layout) sinkShuffle(n *graph.Node) bool {
	in, swap := n.Inputs[0].Type.Shape, query.SoleReader(n.Outputs[0], "Transpose")
	if !slices.Equal(query.Permutation(swap), append([]int{0, 2, 1}, query.Sequence(3, len(in)+1)...)) {
		return false
	}
	grouped, back := l.editor.ShapeOf(n), query.SoleReader(swap.Outputs[0], "Reshape")
	groups, known := grouped[1:3].Ints()
	if !known || slices.Contains(groups, 0) || !grouped[0].Equal(in[0]) || !grouped[3:].Equal(in[2:]) ||
		!in[1].Is(groups[0]*groups[1]) || back == nil || !l.editor.ShapeOf(back).Equal(in) {
		return false
	}
	p, copied := l.editor.Patch("shuffle-channels", back, swap, n).Require(n, back), make([]int, len(in)-1)
	y := p.Op("Reshape", nil, storedLast(n.Inputs[0]), p.Ints(slices.Concat(copied, groups)...))
	y = p.Op("Reshape", nil, query.Transpose(p, y, query.SwapLast(len(in)+1)), p.Ints(append(copied, groups[0]*groups[1])...))
	finishSinking(p, back, []*graph.Value{y})
	return true
}
