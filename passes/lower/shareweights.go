package lower

import (
	"bytes"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// ShareWeights returns the pass that makes one constant of the equal ones in subgraphs, so that a
// device packs it once. The branches of a merged decoder come to have such twins when each folds or
// joins the same weights, so run it after the passes that make constants.
func ShareWeights() rewrite.Pass {
	return rewrite.Pass{
		Name:    "share-weights",
		Summary: "merges the large constants that subgraphs have twice",
		Run: func(e *rewrite.Editor) error {
			seen := map[string][]*graph.Value{}
			for n := range e.Nodes() {
				for i := 0; n.Graph.Owner != nil && i < len(n.Inputs); i++ {
					shareWeight(e, n, n.Inputs[i], seen)
				}
			}
			return nil
		},
	}
}

// shareWeight looks for a twin among the constants that have v's type and start as it does.
func shareWeight(e *rewrite.Editor, n *graph.Node, v *graph.Value, seen map[string][]*graph.Value) {
	const sampled = 256
	if v.Const() == nil || v.Producer != nil || v.Const().Len() <= query.MaxCompared || v.Type.DType == tensor.String {
		return
	}
	data, err := v.Const().Bytes()
	if err != nil {
		return
	}
	key := v.Type.String() + string(data[:sampled])
	at := slices.IndexFunc(seen[key], func(twin *graph.Value) bool {
		other, _ := twin.Const().Bytes()
		return twin == v || bytes.Equal(data, other)
	})
	if at < 0 {
		seen[key] = append(seen[key], v)
	} else if twin := seen[key][at]; twin != v {
		e.Patch("same-weights", n).Replace(v, twin).Apply()
	}
}
