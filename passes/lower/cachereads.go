package lower

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// CacheReads returns the pass that lets an attention read its keys and values where they are
// stored, though the model repeats their heads or takes them from a stack. accept is asked about
// the FusedAttention that would. Run it after [MergeProjections].
func CacheReads(accept func(*graph.Node) bool) rewrite.Pass {
	return rewrite.Pass{
		Name:    "cache-reads",
		Summary: "reads grouped heads and stacked caches of an attention in place",
		Run: func(e *rewrite.Editor) error {
			for n := range e.Nodes() {
				if op, ok := n.Op.(*attention.FusedAttention); ok {
					readStored(e, n, op, accept)
				}
			}
			return nil
		},
	}
}

func readStored(e *rewrite.Editor, n *graph.Node, op *attention.FusedAttention, accept func(*graph.Node) bool) {
	if !query.HasRank(n.Inputs[0], 4) {
		return
	}
	batch := n.Inputs[0].Type.Shape[op.Q.Perm[0]]
	p, attrs, inputs := e.Patch("read-stored", n), attrsOf(n), slices.Clone(n.Inputs)
	for i, operand := range []attention.AttentionOperand{op.Q, op.K, op.V} {
		if i == 0 || !operand.IsPlain() || operand.Heads != nil || !query.HasRank(inputs[i], 4) {
			continue
		}
		v, axis, name := inputs[i], operand.Perm[1], operandNames[i]
		stored, group := expandedHeads(e, v, operand.Perm, batch)
		if stored != nil {
			expand := v.Producer.Inputs[0].Producer
			p.Require(expand.Inputs[0].Producer, expand, v.Producer)
		} else {
			stored, group = gatheredHeads(v, axis)
		}
		if stored != nil {
			inputs[i], attrs[name+"_group"] = stored, int64(group)
			if _, known := stored.Type.Shape[axis].Int(); !known { // then it may have one head, which the Expand repeats
				attrs[name+"_heads"] = rewrite.Int64s([]int{0, headCount(stored, axis)})
			}
			if e.ShapeOf(v.Producer)[operand.Perm[0]].Equal(stored.Type.Shape[operand.Perm[0]]) {
				deriveShapes(p, v, stored, axis, group)
			}
		} else if stack, part := stackedIn(v); stack != nil {
			inputs[i], attrs[name+"_part"] = stack, []int64{int64(part)}
			deriveShapesFromStack(p, v, stack)
		}
	}
	if !slices.Equal(inputs, n.Inputs) {
		y := p.Vary(n, n.Opset, attrs, inputs...)[0]
		p.Replace(n.Outputs[0], y).ApplyIf(accept, y.Producer)
	}
}

// expandedHeads finds v as Reshape(Expand(Unsqueeze(stored))), which repeats each head group times.
// Its batch is that of stored, or else that of the queries, to which an attention broadcasts anyway.
func expandedHeads(e *rewrite.Editor, v *graph.Value, perm []int, batch graph.Dim) (stored *graph.Value, group int) {
	if !rewrite.Understood(v.Producer) || !query.IsReshape(v.Producer) {
		return nil, 0
	}
	expanded := v.Producer.Inputs[0]
	expand := query.Producer(expanded, "Expand")
	if expand == nil || !query.HasRank(expanded, 5) {
		return nil, 0
	}
	widened := expand.Inputs[0]
	if !rewrite.Understood(widened.Producer) || !query.IsReshape(widened.Producer) || !query.HasRank(widened.Producer.Inputs[0], 4) {
		return nil, 0
	}
	stored = widened.Producer.Inputs[0]
	axis, batchAxis, joined := perm[1], perm[0], e.ShapeOf(v.Producer)
	heads, shape := headCount(stored, axis), slices.Clone(stored.Type.Shape)
	group, _ = expanded.Type.Shape[axis+1].Int()
	withGroup := func(size int) graph.Shape { return slices.Insert(slices.Clone(shape), axis+1, graph.Known(size)) }
	if heads == 0 || group == 0 || !e.ShapeOf(widened.Producer).Equal(withGroup(1)) {
		return nil, 0
	}
	shape[axis] = graph.Known(heads)
	wide := withGroup(group)
	if batchAxis < axis && joined[batchAxis].Equal(batch) {
		wide[batchAxis], shape[batchAxis] = expanded.Type.Shape[batchAxis], batch
	}
	if shape[axis] = graph.Known(heads * group); !expanded.Type.Shape.Equal(wide) || !joined.Equal(shape) {
		return nil, 0
	}
	return stored, group
}

// headCount returns the size of an axis of v, or of the cache that v extends, or 0 if neither is known.
func headCount(v *graph.Value, axis int) int {
	count, _ := v.Type.Shape[axis].Int()
	if n := query.Producer(v, "Concat"); count == 0 && n != nil && query.HasRank(n.Inputs[0], 4) && (n.Op.(*rearrange.Concat).Axis+4)%4 != axis {
		count, _ = n.Inputs[0].Type.Shape[axis].Int()
	}
	return count
}

// constantGather returns the operand and the indices of the Gather along an axis that makes v, or nil.
func constantGather(v *graph.Value, axis, indexRank int) (*graph.Value, []int) {
	n := query.Producer(v, "Gather")
	if n == nil || n.Op.(*indexing.Gather).Axis != axis || !query.HasRank(n.Inputs[1], indexRank) || !query.IsRanked(n.Inputs[0]) {
		return nil, nil
	}
	if indices, known := n.Inputs[1].Type.Ints(); known {
		return n.Inputs[0], indices
	}
	return nil, nil
}

// gatheredHeads finds v as a Gather that repeats each head of stored group times.
func gatheredHeads(v *graph.Value, axis int) (stored *graph.Value, group int) {
	stored, indices := constantGather(v, axis, 1)
	if stored == nil {
		return nil, 0
	}
	heads, _ := stored.Type.Shape[axis].Int()
	if heads == 0 || len(indices) == 0 || len(indices)%heads != 0 {
		return nil, 0
	}
	group = len(indices) / heads
	for i, index := range indices {
		if index != i/group {
			return nil, 0
		}
	}
	return stored, group
}

// stackedIn finds v as one of the tensors along the first axis of a stack.
func stackedIn(v *graph.Value) (stack *graph.Value, part int) {
	if stack, indices := constantGather(v, 0, 0); stack != nil && indices[0] >= 0 {
		return stack, indices[0]
	}
	return nil, 0
}

// shapesOf returns the nodes that take the whole shape of v, in the graph that makes it.
func shapesOf(v *graph.Value) (nodes []*graph.Node) {
	for _, use := range v.Uses() {
		if n := use.Node; rewrite.Understood(n) && n.Kind() == "Shape" && n.Graph == v.Graph && hasShape(n.Outputs[0], 4) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func hasShape(v *graph.Value, dims ...int) bool {
	return query.IsRanked(v) && v.Type.Shape.Equal(graph.KnownShape(dims...))
}

// deriveShapes keeps the repeated heads from being made only to be measured.
func deriveShapes(p *rewrite.Patch, repeated, stored *graph.Value, axis, group int) {
	heads, isHeads := make([]int, 4), make([]bool, 4)
	heads[axis], isHeads[axis] = headCount(stored, axis)*group, true
	for _, n := range shapesOf(repeated) {
		p.Replace(n.Outputs[0], p.Op("Where", nil, p.Const(ops.Must(tensor.FromSlice(isHeads, 4))), p.Ints(heads...), p.Op("Shape", nil, stored)))
	}
}

func deriveShapesFromStack(p *rewrite.Patch, part, stack *graph.Value) {
	for _, n := range shapesOf(part) {
		p.Replace(n.Outputs[0], p.Op("Shape", graph.Attrs{"start": int64(1)}, stack))
	}
}
