package batch

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/constants"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/tensor"
)

// followRowNumbers covers how exporters write mask[arange(rows), positions]. A row's number may
// serve to look up that same row, and for nothing else.
func (s *step) followRowNumbers() (fact, bool) {
	r := s.placed()
	switch op := s.Op.(type) {
	case *constants.RangeOp:
		return fact{role: numbered, stride: graph.Known(1)},
			s.out.DType == tensor.Int64 && s.out.Shape[0].Equal(s.rows) && s.holds(0, 0) && s.holds(2, 1)
	case *rearrange.Concat:
		return fact{role: addressed}, s.isRowNumber(0) && s.in[0].Shape[s.out.Rank()-1].Is(1) && r.FromFront(op.Axis) == s.out.Rank()-1 &&
			!slices.ContainsFunc(s.of[1:], func(f fact) bool { return f.role != rowwise }) && r.AllLineUp()
	case *indexing.GatherND:
		return fact{role: rowwise}, s.of[0].role == rowwise && s.in[0].Shape[0].Equal(s.rows) &&
			s.of[1].role == addressed && r.Carries(1) && op.BatchDims == 0
	case *indexing.Gather:
		// An offset of a whole stride would reach the next row. But it takes the last row out of
		// range, so the run fails, in a batch as it does alone.
		return fact{role: rowwise}, s.of[0].role == rowwise && s.of[1].role == numbered && r.Carries(1) &&
			s.in[0].Shape[r.FromFront(op.Axis)].Equal(s.rows.Mul(s.of[1].stride)) && r.FromFront(op.Axis) == s.of[0].axis
	}
	if s.movesElements() {
		return s.of[0], s.of[0].role == numbered && s.keepsRowsApart()
	}
	op, ok := s.Op.(ops.Elementwise)
	if !ok || !s.all(shared, numbered) || !r.AllLineUp() {
		return fact{}, false
	}
	program, _ := op.Program(s.in)
	return s.computeOnRowNumbers(), program != nil && program.Divisors() == nil // a division fails on some numbers
}

func (s *step) computeOnRowNumbers() fact {
	at := slices.IndexFunc(s.of, func(f fact) bool { return f.role == numbered })
	if len(s.of) == 2 && s.of[1-at].role == shared && !s.of[at].offset { // more arithmetic on an offset could wrap
		f := s.of[at]
		switch factor, _ := s.in[1-at].Elements(); {
		case s.Kind() == "Add" && s.isNaturalOperand(1-at):
			f.offset = true
			return f
		case s.Kind() == "Mul" && len(factor) == 1 && factor[0].NonNegative():
			f.stride = f.stride.Mul(factor[0])
			return f
		}
	}
	return fact{role: shapeOnly}
}

func (s *step) isRowNumber(operand int) bool {
	f := s.of[operand]
	return f.role == numbered && f.stride.Is(1) && !f.offset
}

// movesElements reports whether each element of the result is one of the first operand's.
func (s *step) movesElements() bool {
	switch s.Kind() {
	case "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand":
		return true
	default:
		return s.Kind() == "Cast" && s.out.DType == s.in[0].DType
	}
}

// isNatural reports whether a step on shared operands gives no negative element.
func (s *step) isNatural() bool {
	switch {
	case s.Kind() == "Range":
		return s.isNaturalOperand(0) && s.isNaturalOperand(2)
	case s.Kind() == "Add": // of the length of an empty cache
		return s.of[0].natural && s.holds(1, 0) || s.of[1].natural && s.holds(0, 0)
	default:
		return s.movesElements() && s.isNaturalOperand(0)
	}
}

func (s *step) isNaturalOperand(operand int) bool {
	if s.of[operand].natural || !s.in[operand].IsSmall() {
		return s.of[operand].natural
	}
	elements, known := s.in[operand].Elements()
	return known && !slices.ContainsFunc(elements, func(d graph.Dim) bool { return !d.NonNegative() })
}

func (s *step) holds(operand, value int) bool {
	values, _ := s.in[operand].Ints()
	return len(values) == 1 && values[0] == value
}
