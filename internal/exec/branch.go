package exec

import (
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

// branchesInPlace reports whether n is an If whose condition and results stay in the workspace's
// memory, so that it allocates nothing. Streaming models take several on every small run.
func (p *Plan) branchesInPlace(n *graph.Node) bool {
	if n == nil || p.remote() != nil {
		return false
	}
	_, isIf := n.Op.(*ops.If)
	return isIf
}

// takenBranch returns the graph that a call runs in place, or nil. The operator itself deals with
// a condition that is not one boolean.
func (w *workspace) takenBranch(c *call) *graph.Graph {
	if !w.plan.branchesInPlace(c.node) || c.in[0].cell == none {
		return nil
	}
	switch op, condition := c.node.Op.(*ops.If), &w.cells[c.in[0].cell]; {
	case condition.dtype != tensor.Bool || condition.size() != 1:
		return nil
	case condition.hostBytes()[0] != 0:
		return op.Then
	default:
		return op.Else
	}
}

func (w *workspace) runBranch(c *call, branch *graph.Graph) error {
	start := w.startTimer()
	prog, err := w.runSubgraph(branch, 0, nil)
	if err != nil {
		return ops.Blame(c.node, c.node.InputTypes(), err)
	}
	for i, to := range c.out {
		switch from := prog.outputs[i]; {
		case to == none:
		case from.cell == none:
			w.cells[to].set(from.constant)
		default:
			w.cells[to].share(&w.cells[from.cell])
		}
	}
	return w.stopTimer(Event{Node: c.placement, Start: start})
}

// share makes c another name for the contents of a cell. Those change only when the graph around
// both runs again, and by then c has been read.
func (c *cell) share(from *cell) {
	c.clear()
	c.value, c.dtype, c.shape = from.value, from.dtype, append(c.shape, from.shape...)
	c.present, c.at = from.present, from.at
}
