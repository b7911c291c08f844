package batch

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// step is a node with what a proof knows of its operands, and of one result.
type step struct {
	*proof
	*graph.Node
	in   []graph.Type
	of   []fact // by operand
	out  graph.Type
	axis int // of the batch in out
}

// all reports whether every operand has one of these roles.
func (s *step) all(roles ...role) bool {
	return !slices.ContainsFunc(s.of, func(f fact) bool { return !slices.Contains(roles, f.role) })
}

// placed returns the step as an operator is asked about it.
func (s *step) placed() *ops.Rows {
	r := &ops.Rows{In: s.in, Of: make([]ops.RowOperand, len(s.of)), Out: s.out, Axis: s.axis, Outputs: len(s.Outputs), Varies: mayCountRows}
	for i, f := range s.of {
		switch {
		case f.role >= rowwise:
			r.Of[i] = ops.RowOperand{Role: ops.PerRow, Axis: f.axis}
		case f.role == counted:
			r.Of[i].Role = ops.Counted
		}
	}
	return r
}

func (s *step) keepsRowsApart() bool { return s.placed().KeptApartBy(s.Op) }

// nameLeftover handles the -1 of a Reshape whose other sizes have the batch. The number of rows
// cancels out of it, which inference sees only if the rest divides too.
func (s *step) nameLeftover() {
	if s.Kind() != "Reshape" || len(s.in) < 2 || s.of[0].role < rowwise {
		return
	}
	target, _ := s.in[1].Elements()
	if at := slices.IndexFunc(target, graph.Known(-1).Equal); at >= 0 {
		if _, ok := s.batchAxis(slices.Delete(slices.Clone(s.out.Shape), at, at+1)); ok {
			s.out.Shape = slices.Clone(s.out.Shape)
			s.out.Shape[at] = s.rename(s.out.Shape[at])
		}
	}
}
