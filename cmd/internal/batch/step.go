package batch

import (
	"slices"

	"github.com/kiln/kiln/graph"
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

// only reports whether an operand has the batch axis, at its size in the result, and all others are shared.
func (s *step) only(operand int) bool {
	for i, f := range s.of {
		if i != operand && f.role != shared {
			return false
		}
	}
	return s.carries(operand)
}

// carries reports whether an operand has the batch axis, at its size in the result.
func (s *step) carries(operand int) bool {
	f := s.of[operand]
	return f.role >= rowwise && s.in[operand].Shape[f.axis].Equal(s.out.Shape[s.axis])
}

// linesUp reports whether broadcasting an operand to the result gives each row its own part, or else the whole.
func (s *step) linesUp(operand int) bool {
	t := s.in[operand]
	at := s.axis - s.out.Rank() + t.Rank()
	if s.of[operand].role == shared {
		return at < 0 || t.Shape[at].Is(1)
	}
	return s.carries(operand) && s.of[operand].axis == at
}

func (s *step) allLineUp() bool {
	for i := range s.in {
		if !s.linesUp(i) {
			return false
		}
	}
	return true
}

// axisOfFirst returns the attribute "axis", as an axis of the first operand.
func (s *step) axisOfFirst(fallback int) int { return s.fromFront(s.attribute("axis", fallback)) }

func (s *step) fromFront(axis int) int {
	if axis < 0 {
		return axis + s.in[0].Rank()
	}
	return axis
}

func (s *step) attribute(name string, fallback int) int {
	if value, ok := s.Attrs[name].(int64); ok {
		return int(value)
	}
	return fallback
}

// constant returns the contents of an operand, which are nil if it is omitted.
func (s *step) constant(operand int) (values []int, known bool) {
	if operand >= len(s.in) || !s.in[operand].Present() {
		return nil, true
	}
	return s.in[operand].Ints()
}

// isSingle reports whether an operand is omitted, or has one element.
func (s *step) isSingle(operand int) bool {
	return operand >= len(s.in) || s.in[operand].Shape.Size().Is(1)
}

func isNegative(n int) bool { return n < 0 }
