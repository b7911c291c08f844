package passes

import (
	"maps"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes/rewrite"
)

// CastLike is the pass that turns CastLike into Cast.
var CastLike = rewrite.Pass{
	Name:    "cast-like",
	Summary: "turns CastLike into Cast, which does not wait for a second operand",
	Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if n.Kind() != "CastLike" {
				continue
			}
			attrs := graph.Attrs{"to": int64(n.Inputs[1].Type.DType)}
			maps.Copy(attrs, n.Attrs)
			p := e.Patch("cast-to-known-type", n)
			p.Replace(n.Outputs[0], p.Op("Cast", attrs, n.Inputs[0])).Apply()
		}
		return nil
	},
}
