package passes

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// MergeTransposes makes one Transpose, or none, of n and a Transpose that it reads.
func MergeTransposes(e *rewrite.Editor, n *graph.Node) bool {
	perm, inner := query.Permutation(n), query.Producer(n.Inputs[0], "Transpose")
	if perm == nil || inner == nil {
		return false
	}
	p := e.Patch("merge-transposes", n, inner)
	return p.Replace(n.Outputs[0], query.Transpose(p, n.Inputs[0], perm)).Apply()
}
