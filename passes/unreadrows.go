package passes

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// UnreadRows is the pass that skips the rows that nothing reads.
// A classifier reads one token of its last layer, and a generator only the last.
var UnreadRows = rewrite.Pass{
	Name:    "unread-rows",
	Summary: "picks the one row that a Gather or Slice takes before the products, norms and elementwise nodes that lead to it",
	Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if s := selectionOf(n); s != nil {
				s.hoist(e)
			}
		}
		return nil
	},
}

// selection is a node that takes one place along an axis.
type selection struct {
	node *graph.Node
	axis int // counts from the end, as broadcasting does
	// pick takes the same place of another value, and keeps the axis.
	pick func(p *rewrite.Patch, v *graph.Value) *graph.Value
}

func selectionOf(n *graph.Node) *selection {
	if !rewrite.Understood(n) || rewrite.IsDead(n) || n.Kind() != "Gather" && n.Kind() != "Slice" || !query.IsRanked(n.Inputs[0]) {
		return nil
	}
	s := &selection{node: n}
	if n.Kind() == "Gather" {
		indices, known := n.Inputs[1].Type.Ints()
		if !known || len(indices) != 1 || n.Inputs[1].Type.Rank() > 1 {
			return nil
		}
		s.axis = n.Op.(*indexing.Gather).Axis
		s.pick = func(p *rewrite.Patch, v *graph.Value) *graph.Value {
			return p.OpAt(ops.MaxOpset, "Gather", graph.Attrs{"axis": int64(s.axis)}, v, p.Ints(indices...))
		}
	} else {
		cuts, _, _ := n.Op.(*rearrange.Slice).Cuts(n.InputTypes())
		if len(cuts) != 1 || !cuts[0].Step.Is(1) {
			return nil
		}
		start, startKnown := cuts[0].Start.Int()
		end, endKnown := cuts[0].End.Int()
		if !startKnown || !endKnown || end != start+1 && (start != -1 || end < math.MaxInt32) {
			return nil
		}
		s.axis = cuts[0].Axis
		s.pick = func(p *rewrite.Patch, v *graph.Value) *graph.Value {
			return p.OpAt(ops.MaxOpset, "Slice", nil, v, p.Ints(start), p.Ints(end), p.Ints(s.axis))
		}
	}
	if s.axis >= 0 {
		s.axis -= n.Inputs[0].Type.Rank()
	}
	return s
}

// varies reports whether v may have more than one place along the axis.
func (s *selection) varies(v *graph.Value) bool {
	return v != nil && v.Type.Rank() >= -s.axis && !s.length(v).Is(1)
}

func (s *selection) length(v *graph.Value) graph.Dim { return v.Type.Shape[v.Type.Rank()+s.axis] }

// rowOperands returns the operands of which a row of n's result needs only the same row. It is
// empty unless all the others are the same for every row.
func (s *selection) rowOperands(n *graph.Node) (rows []int) {
	if !rewrite.Understood(n) || n.Graph != s.node.Graph || !query.IsRanked(n.Outputs[0]) ||
		slices.ContainsFunc(n.Outputs[1:], (*graph.Value).IsUsed) ||
		slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && !query.IsRanked(v) }) {
		return nil
	}
	operands, out := n.Inputs, n.Outputs[0]
	switch op := n.Op.(type) {
	case *linalg.MatMul:
		if s.axis != -2 || operands[0].Type.Rank() < 2 || operands[1].Type.Rank() < 2 {
			return nil
		}
		if x, _ := dequantized(operands[0]); x != nil { // a selection between the two would keep the product off integers
			return nil
		}
		operands = operands[:1]
	case *norm.LayerNorm:
		if rank := out.Type.Rank(); s.axis+rank >= (op.Axis+rank)%rank {
			return nil
		}
	default:
		if FusibleProgram(n) == nil {
			return nil
		}
	}
	for i, v := range operands {
		if s.varies(v) {
			if !s.length(v).Equal(s.length(out)) {
				return nil
			}
			rows = append(rows, i)
		}
	}
	return rows
}

// cone returns the nodes whose rows only the selection reads, each before those that feed it.
func (s *selection) cone() (nodes []*graph.Node) {
	reads := map[*graph.Value]int{}
	read := func(v *graph.Value) {
		if reads[v]++; reads[v] == len(v.Uses()) && !v.IsOutput() && v.Producer != nil &&
			v == v.Producer.Outputs[0] && len(s.rowOperands(v.Producer)) > 0 {
			nodes = append(nodes, v.Producer)
		}
	}
	if x := s.node.Inputs[0]; s.varies(x) {
		read(x)
	}
	for i := 0; i < len(nodes); i++ {
		for _, operand := range s.rowOperands(nodes[i]) {
			read(nodes[i].Inputs[operand])
		}
	}
	return nodes
}

func (s *selection) hoist(e *rewrite.Editor) {
	cone := s.cone()
	if !slices.ContainsFunc(cone, func(n *graph.Node) bool { return n.Kind() == "MatMul" }) {
		return
	}
	p, picked := e.Patch("pick-row-first", s.node, cone...), map[*graph.Value]*graph.Value{}
	for _, n := range slices.Backward(cone) {
		inputs := slices.Clone(n.Inputs)
		for _, operand := range s.rowOperands(n) {
			v := inputs[operand]
			if picked[v] == nil {
				picked[v] = s.pick(p, v)
			}
			inputs[operand] = picked[v]
		}
		picked[n.Outputs[0]] = p.Copy(n, inputs...)[0]
	}
	result := picked[s.node.Inputs[0]]
	if result.Type.Rank() > s.node.Outputs[0].Type.Rank() {
		result = p.OpAt(ops.MaxOpset, "Squeeze", nil, result, p.Ints(s.axis))
	}
	p.Replace(s.node.Outputs[0], result).Apply()
}
