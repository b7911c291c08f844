package lower

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// headRange places an operand of an attention in a larger value, seen as [B,S,total,depth].
type headRange struct {
	whole                      *graph.Value
	first, count, total, depth int
	perm                       []int // turns [B,S,count,depth] into the operand as it is stored now
}

// readInPlace makes an attention read the parts of a joint projection where they lie.
func readInPlace(e *rewrite.Editor, n *graph.Node, op *attention.FusedAttention, accept func(*graph.Node) bool) bool {
	p, attrs, inputs := e.Patch("read-in-place", n), attrsOf(n), slices.Clone(n.Inputs)
	type view struct {
		whole *graph.Value
		depth int
	}
	views := map[view]*graph.Value{}
	for i, operand := range []attention.AttentionOperand{op.Q, op.K, op.V} {
		r := splitColumns(inputs[i])
		if r == nil {
			r = unstacked(inputs[i])
		}
		if r == nil || operand.Heads != nil || r.perm[operand.Perm[1]] != 2 {
			continue
		}
		if inputs[i].Producer.Kind() != "Gather" {
			p.Require(inputs[i].Producer)
		}
		key := view{r.whole, r.depth}
		if views[key] == nil {
			views[key] = p.Op("Reshape", nil, r.whole, p.Ints(0, 0, r.total, r.depth))
		}
		inputs[i] = views[key]
		attrs[operandNames[i]+"_heads"] = rewrite.Int64s([]int{r.first, r.count})
		attrs[operandNames[i]+"_perm"] = rewrite.Int64s(ops.Permute(r.perm, operand.Perm))
	}
	if len(views) == 0 {
		return false
	}
	y := p.Vary(n, n.Opset, attrs, inputs...)[0]
	return p.Replace(n.Outputs[0], y).ApplyIf(accept, y.Producer)
}

// attrsOf returns a copy of a node's attributes that can be added to, even if it has none.
func attrsOf(n *graph.Node) graph.Attrs {
	attrs := graph.Attrs{}
	maps.Copy(attrs, n.Attrs)
	return attrs
}

// partOf returns the value that a Split along an axis cuts v from, and where v starts in it.
func partOf(v *graph.Value, axis int) (whole *graph.Value, start int) {
	split := query.Producer(v, "Split")
	if split == nil || !query.IsRanked(v) {
		return nil, 0
	}
	if along, err := ops.Axis(split.Op.(*rearrange.Split).Axis, v.Type.Rank()); err != nil || along != axis {
		return nil, 0
	}
	for _, earlier := range split.Outputs[:slices.Index(split.Outputs, v)] {
		if earlier == nil {
			return nil, 0
		}
		size, known := earlier.Type.Shape[axis].Int()
		if !known {
			return nil, 0
		}
		start += size
	}
	return split.Inputs[0], start
}

// splitColumns finds v as columns of [B,S,total*depth], reshaped to [B,S,count,depth].
func splitColumns(v *graph.Value) *headRange {
	reshape := query.Producer(v, "Reshape")
	if reshape == nil || !query.HasRank(v, 4) || !query.HasRank(reshape.Inputs[0], 3) {
		return nil
	}
	part := reshape.Inputs[0]
	whole, start := partOf(part, 2)
	if whole == nil || !part.Type.Shape[:2].Equal(v.Type.Shape[:2]) {
		return nil
	}
	sizes, known := graph.Shape{part.Type.Shape[2], whole.Type.Shape[2], v.Type.Shape[3]}.Ints()
	if !known || slices.Contains(sizes, 0) {
		return nil
	}
	depth := sizes[2]
	if start%depth != 0 || sizes[0]%depth != 0 || sizes[1]%depth != 0 {
		return nil
	}
	return &headRange{whole, start / depth, sizes[0] / depth, sizes[1] / depth, depth, []int{0, 1, 2, 3}}
}

// unstacked finds v as one of the [B,H,S,D] that a Transpose of [B,S,parts,H,D] stacks.
func unstacked(v *graph.Value) *headRange {
	var stack *graph.Value
	var index int
	switch n := v.Producer; {
	case !rewrite.Understood(n) || !query.HasRank(v, 4):
	case n.Kind() == "Gather" && n.Op.(*indexing.Gather).Axis == 0 && query.HasRank(n.Inputs[1], 0):
		if indices, known := n.Inputs[1].Type.Ints(); known {
			stack, index = n.Inputs[0], indices[0]
		}
	case query.IsReshape(n) && query.HasRank(n.Inputs[0], 5) && n.Inputs[0].Type.Shape[0].Is(1) && n.Inputs[0].Type.Shape[1:].Equal(v.Type.Shape):
		stack, index = partOf(n.Inputs[0], 0)
	}
	if !slices.Equal(query.Permutation(query.Producer(stack, "Transpose")), []int{2, 0, 3, 1, 4}) {
		return nil
	}
	whole := stack.Producer.Inputs[0]
	sizes, known := whole.Type.Shape[2:].Ints()
	if !known || slices.Contains(sizes, 0) || index < 0 || index >= sizes[0] {
		return nil
	}
	return &headRange{whole, index * sizes[1], sizes[1], sizes[0] * sizes[1], sizes[2], []int{0, 2, 1, 3}}
}
