package passes

import (
	"slices"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/rewrite"
)

var expand = rewrite.Pass{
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
	if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && !isRanked(v) }) {
		e.Refuse(rule, n, "the rank of an operand is not known")
		return
	}
	p := e.Patch(rule, n)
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
	p.Apply()
}
