package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// Expand is the pass that replaces each [ops.Composite] by its expansion.
var Expand = rewrite.Pass{
	Name:    "expand",
	Summary: "writes composite operators as those that have tuned kernels",
	Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if op, ok := n.Op.(ops.Composite); ok {
				expandNode(e, n, op)
			}
		}
		return nil
	},
}

func expandNode(e *rewrite.Editor, n *graph.Node, op ops.Composite) {
	const rule = "expand"
	if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && !query.IsRanked(v) }) {
		e.Refuse(rule, n, "the rank of an operand is not known")
		return
	}
	p := &expansion{Patch: e.Patch(rule, n).Require(n)} // its parts may broadcast where it does not
	results, err := op.Expand(ops.Expansion{NodeAdder: p}, n)
	if err != nil {
		e.Refuse(rule, n, "%v", err)
		return
	}
	for i, v := range n.Outputs {
		if v.IsUsed() {
			p.Replace(v, results[i])
		}
	}
	if !p.Apply() {
		return
	}
	for _, inner := range p.added {
		if op, ok := inner.Op.(ops.Composite); ok && inner.Graph != nil {
			expandNode(e, inner, op)
		}
	}
}

// expansion is a patch that remembers its nodes, since they may be composite in turn.
type expansion struct {
	*rewrite.Patch
	added []*graph.Node
}

func (p *expansion) Add(n *graph.Node, outputs int) []*graph.Value {
	p.added = append(p.added, n)
	return p.Patch.Add(n, outputs)
}
