package exec

import "github.com/kiln/kiln/ops"

// Operations returns the floating-point operations of an [ops.Multiplier], two for each
// multiply-add, and 0 for anything else.
func (e Event) Operations() float64 {
	if e.launch == nil {
		return 0
	}
	node, in := e.launch.step.node, e.launch.types
	out, err := ops.Infer(node, in)
	if err != nil {
		return 0
	}
	return 2 * ops.MultiplyAdds(node.Op, in, out)
}
