package lower

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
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
	case kind == "Concat" || n.OpType == "IntegerAdd" || query.Broadcasts(n):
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
	for i, v := range inputs {
		if v != nil && (n.Kind() == "Concat" || !v.Type.Shape.Size().Is(1)) {
			inputs[i] = l.last(p, n, v, rank)
		}
	}
	if n.Kind() == "Concat" {
		finishSinking(p, n, p.Vary(n, n.Opset, movedAxis(n, 1), inputs...))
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

func movedAxis(n *graph.Node, fallback int) graph.Attrs {
	return query.WithAttr(n, "axis", int64(moved([]int{query.IntAttr(n, "axis", fallback)}, n.Inputs[0].Type.Rank())[0]))
}

// varyList adds n on x, with another list as an attribute or an operand, whichever its opset takes.
func varyList(p *rewrite.Patch, n *graph.Node, x *graph.Value, name string, operand int, list []int) []*graph.Value {
	inputs := query.WithFirst(n, x)
	if _, isAttr := n.Attrs[name]; isAttr || operand >= len(inputs) {
		return p.Vary(n, n.Opset, query.WithAttr(n, name, rewrite.Int64s(list)), inputs...)
	}
	dtype := tensor.Int64
	if name == "axes" && n.Kind() == "Slice" {
		dtype = inputs[1].Type.DType // its lists must have one type
	}
	inputs[operand] = p.Const(ops.Make(dtype, rewrite.Int64s(list), len(list)))
	return p.Copy(n, inputs...)
}

// sinkFirst handles a node whose first operand alone has a layout.
func (l *layout) sinkFirst(n *graph.Node) {
	x := storedLast(n.Inputs[0])
	p, rank := l.editor.Patch(sinkRule, n), x.Type.Rank()
	var results []*graph.Value
	switch kind := n.Kind(); {
	case kind == "Split":
		results = p.Vary(n, n.Opset, movedAxis(n, 0), query.WithFirst(n, x)...)
	case kind == "Slice":
		axes, known := query.IntList(n, "axes", 3)
		if starts, counted := query.IntList(n, "starts", 1); axes == nil {
			axes, known = query.Sequence(0, len(starts)), known && counted
		}
		if known {
			results = varyList(p, n, x, "axes", 3, moved(axes, rank))
		}
	case query.IsPerTensor(n):
		results = p.Copy(n, query.WithFirst(n, x)...)
		for i, old := range n.Outputs[1:] { // a scale and a zero point have no layout
			p.Replace(old, results[1+i])
		}
		p.Replace(n.Outputs[0], query.Transpose(p, results[0], ops.ToChannelsFirst(rank))).Apply()
		return
	case kind == "Pad":
		results = sinkPad(p, n, x)
	case kind == "Resize" || kind == "Upsample":
		results = sinkResize(p, n, x)
	case kind == "Shape":
		sinkShape(p, n, x)
		return
	case strings.HasPrefix(kind, "Reduce"):
		l.sinkReduction(n, x)
		return
	default:
		return
	}
	if results == nil {
		l.editor.Refuse(sinkRule, n, "its axes are not known")
		return
	}
	finishSinking(p, n, results)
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

func sinkPad(p *rewrite.Patch, n *graph.Node, x *graph.Value) []*graph.Value {
	rank, inputs := x.Type.Rank(), query.WithFirst(n, x)
	axes, axesKnown := query.IntList(n, "axes", 3)
	pads, _ := query.IntList(n, "pads", 1)
	switch perm := ops.ToChannelsLast(rank); {
	case !axesKnown:
		return nil
	case axes != nil:
		return varyList(p, n, x, "axes", 3, moved(axes, rank))
	case len(pads) == 2*rank:
		return varyList(p, n, x, "pads", 1, slices.Concat(ops.Permute(pads[:rank], perm), ops.Permute(pads[rank:], perm)))
	case len(inputs) > 1 && inputs[1].Type.Shape.Equal(graph.KnownShape(2*rank)):
		inputs[1] = perAxis(p, inputs[1], rank, 2)
		return p.Copy(n, inputs...)
	default:
		return nil
	}
}

func sinkResize(p *rewrite.Patch, n *graph.Node, x *graph.Value) []*graph.Value {
	op, rank, inputs := n.Op.(*spatial.Resize), x.Type.Rank(), query.WithFirst(n, x)
	if len(op.Axes) > 0 {
		return p.Vary(n, n.Opset, query.WithAttr(n, "axes", rewrite.Int64s(moved(op.Axes, rank))), inputs...)
	}
	if scales, ok := n.Attrs["scales"].([]float32); ok {
		return p.Vary(n, n.Opset, query.WithAttr(n, "scales", ops.Permute(scales, ops.ToChannelsLast(rank))), inputs...)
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
func sinkShape(p *rewrite.Patch, n *graph.Node, x *graph.Value) {
	rank := x.Type.Rank()
	bound := func(name string, fallback int) int {
		at := query.IntAttr(n, name, fallback)
		if at < 0 {
			at += rank
		}
		return min(max(at, 0), rank)
	}
	axes := moved(query.Sequence(bound("start", 0), bound("end", rank)), rank)
	p.Replace(n.Outputs[0], p.Op("Gather", nil, p.Op("Shape", nil, x), p.Ints(axes...))).Apply()
}

func (l *layout) sinkReduction(n *graph.Node, x *graph.Value) {
	axes, known := query.ReducedAxes(n)
	if !known {
		l.editor.Refuse(sinkRule, n, "it names no axes, or they are not known")
		return
	}
	p, rank := l.editor.Patch(sinkRule, n), x.Type.Rank()
	stored := moved(axes, rank)
	y := varyList(p, n, x, "axes", 1, stored)[0]
	perm := ops.ToChannelsFirst(rank)
	if query.IntAttr(n, "keepdims", 1) == 0 {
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
