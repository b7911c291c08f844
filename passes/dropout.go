package passes

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
)

var dropout = rewrite.Pass{
	Name:    "dropout",
	Summary: "removes each Dropout that is in evaluation mode",
	Run: func(e *rewrite.Editor) error {
		const rule = "dropout-to-identity"
		for n := range e.Nodes() {
			if n.Kind() != "Dropout" {
				continue
			}
			if ops.IsRandom(n) {
				e.Refuse(rule, n, "training_mode is true, or is not known until run time")
				continue
			}
			p, x := e.Patch(rule, n), n.Inputs[0]
			p.Replace(n.Outputs[0], x)
			if len(n.Outputs) > 1 && n.Outputs[1].IsUsed() {
				kept := graph.Attrs{"value": ops.Make(n.Outputs[1].Type.DType, []int64{1}, 1)}
				p.Replace(n.Outputs[1], p.Op("ConstantOfShape", kept, p.Op("Shape", nil, x)))
			}
			p.Apply()
		}
		return nil
	},
}
