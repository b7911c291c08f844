package exec

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/control"
	"github.com/kiln/kiln/tensor"
)

// branchesInPlace reports whether n is an If whose condition and results stay in the workspace's
// memory, so that it allocates nothing. Streaming models take several on every small run.
func (p *Plan) branchesInPlace(n *graph.Node) bool {
	if n == nil || p.remote() != nil {
		return false
	}
	_, isIf := n.Op.(*control.If)
	return isIf
}

// takenBranch returns the graph that a call runs in place, or nil. The operator itself deals with
// a condition that is not one boolean.
func (w *workspace) takenBranch(c *call) *graph.Graph {
	if !w.plan.branchesInPlace(c.node) || c.in[0].cell == none {
		return nil
	}
	switch op, condition := c.node.Op.(*control.If), &w.cells[c.in[0].cell]; {
	case condition.dtype != tensor.Bool || condition.size() != 1:
		return nil
	case condition.hostBytes()[0] != 0:
		return op.Then
	default:
		return op.Else
	}
}

func (w *workspace) runBranch(c *call, branch *graph.Graph) error {
	start, prog := w.startTimer(), w.plan.programs[branch]
	for i, to := range c.out {
		if from := prog.outputs[i]; to != none && from.local {
			w.cells[from.cell].target, w.cells[from.cell].carry = w.cells[to].target, w.cells[to].carry
		}
	}
	if _, err := w.runSubgraph(branch, 0, nil); err != nil {
		return ops.Blame(c.node, c.node.InputTypes(), err)
	}
	for i, to := range c.out {
		switch from := prog.outputs[i]; {
		case to == none:
		case from.cell == none:
			w.cells[to].set(from.constant)
		default:
			w.cells[to].share(&w.cells[from.cell])
			if from.local {
				w.cells[to].inherit(&w.cells[from.cell])
			}
		}
	}
	return w.stopTimer(Event{Node: c.placement, Start: start})
}

// share makes c another name for the contents of a cell. Those change only when the graph around
// both runs again, and by then c has been read.
func (c *cell) share(from *cell) {
	c.clear()
	c.value, c.dtype, c.shape = from.value, from.dtype, append(c.shape, from.shape...)
	c.present, c.at, c.room = from.present, from.at, from.room
}

// inherit takes over the memory that a branch made for a result, or wrote in the caller's stead.
func (c *cell) inherit(from *cell) {
	c.owned, from.owned = from.owned, false
	if c.carry != nil && c.carry == from.carry {
		c.target = from.target
	}
	c.inTarget = from.inTarget && c.target == from.target
}
