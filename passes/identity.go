package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// Identities is the pass that removes nodes that return an operand unchanged.
var Identities = rewrite.Pass{
	Name:    "identities",
	Summary: "removes nodes that return an operand unchanged",
	Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			if v := unchangedOperand(n); v != nil {
				p := e.Patch("no-op", n)
				if n.Kind() == "Reshape" || n.Kind() == "Expand" {
					p.Require(n)
				}
				p.Replace(n.Outputs[0], v).Apply()
			}
		}
		return nil
	},
}

// unchangedOperand returns the operand that n passes on bit for bit, or nil.
func unchangedOperand(n *graph.Node) *graph.Value {
	if len(n.Inputs) == 0 || n.Inputs[0] == nil || len(n.Outputs) != 1 || n.Outputs[0] == nil {
		return nil
	}
	x, y := n.Inputs[0], n.Outputs[0]
	same := false
	switch n.Kind() {
	case "Identity":
		same = true
	case "Cast":
		dtype := x.Type.DType
		same = dtype == y.Type.DType && (!dtype.IsFloat() || dtype.Bits() > 8) // 8-bit floats saturate
	case "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile", "Split":
		same = query.SameShape(x.Type, y.Type)
	case "Concat", "Sum", "Min", "Max":
		same = len(n.Inputs) == 1
	case "Transpose":
		perm := query.Permutation(n)
		same = perm != nil && slices.IsSorted(perm)
	case "Slice":
		same = n.Op.(*rearrange.Slice).KeepsOrder(n.InputTypes()) && query.SameShape(x.Type, y.Type)
	case "Pad":
		before, after, known := n.Op.(*rearrange.Pad).Amounts(n.InputTypes())
		same = known && x.Type.Rank() > 0 && !slices.ContainsFunc(slices.Concat(before, after), func(pad int) bool { return pad != 0 })
	case "Mul", "Div":
		// Adding 0 is not here, because it turns -0 into 0.
		if n.Kind() == "Mul" && isOne(x) {
			x = n.Inputs[1]
		}
		same = isOne(query.OtherOperand(n, x)) && query.SameShape(x.Type, y.Type)
	}
	if !same {
		return nil
	}
	return x
}

func isOne(v *graph.Value) bool {
	number, ok := rewrite.ScalarOf(v)
	return ok && number == 1
}
