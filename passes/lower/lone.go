package lower

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// LoneWindows returns the pass that gives a convolution or a pool its channels first again, where
// [ChannelsLast] could cancel neither of its Transposes. accept is asked about the plain node.
func LoneWindows(accept func(*graph.Node) bool) rewrite.Pass {
	return rewrite.Pass{
		Name:    "lone-windows",
		Summary: "drops both Transposes of a convolution or a pool whose neighbours have their channels first",
		Run: func(e *rewrite.Editor) error {
			for n := range e.Nodes() {
				if lowered := compound.AsLowered(n); lowered.ChannelsLast && lowered.Epilogue == nil {
					raise(e, n, lowered.Base, accept)
				}
			}
			return nil
		},
	}
}

func raise(e *rewrite.Editor, n *graph.Node, op ops.Kernel, accept func(*graph.Node) bool) {
	const rule = "channels-first"
	last, before := ops.ToChannelsLast(n.Inputs[0].Type.Rank()), query.Producer(n.Inputs[0], "Transpose")
	if !slices.Equal(query.Permutation(before), last) {
		return
	}
	plain := &graph.Node{Name: n.Name, OpType: n.OpType, Opset: n.Opset, Attrs: maps.Clone(n.Attrs), Op: op, Inputs: query.WithFirst(n, before.Inputs[0])}
	delete(plain.Attrs, "channels_last")
	pool, isPool := op.(*spatial.Pool)
	switch after := query.SoleReader(n.Outputs[0], "Transpose"); {
	case after != nil && storedLast(after.Outputs[0]) != nil:
		p := e.Patch(rule, after, n)
		p.Replace(after.Outputs[0], p.Add(plain, 1)[0]).ApplyIf(accept, plain)
	case isPool && pool.Global: // whose result is the same in both layouts
		p := e.Patch(rule, n)
		p.Replace(n.Outputs[0], query.Transpose(p, p.Add(plain, 1)[0], last)).ApplyIf(accept, plain)
	}
}
