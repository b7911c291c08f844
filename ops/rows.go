package ops

import (
	"slices"

	"github.com/kiln/kiln/graph"
)

// RowKeeper is an operator that can tell when each row of a batch in its result comes from that
// row of its operands alone. Requests are batched only through these and [Elementwise] operators,
// so a wrong yes lets one request's data into another's result.
type RowKeeper interface {
	// KeepsRowsApart is asked only when just one axis of the result depends on the batch. That
	// already rules out whatever reduces the axis, and leaves what mixes rows but keeps their number.
	KeepsRowsApart(r *Rows) bool
}

// RowRole says how an operand depends on the batch.
type RowRole int

// The roles.
const (
	Shared  RowRole = iota // not at all, as one that is omitted
	Counted                // it is a shape, or the like, that holds the number of rows
	PerRow                 // one axis has an equal part for each row in turn
)

// RowOperand is how an operand depends on the batch.
type RowOperand struct {
	Role RowRole
	Axis int // of the batch, if the role is PerRow
}

// Rows is where a batch lies in a node's operands and in one of its results. All have a known rank.
type Rows struct {
	In      []graph.Type
	Of      []RowOperand
	Out     graph.Type
	Axis    int // of the batch in Out
	Outputs int // how many the node has

	// Varies reports whether a size may depend on the number of rows.
	Varies func(graph.Dim) bool
}

// KeptApartBy reports whether op is known to keep the rows apart.
func (r *Rows) KeptApartBy(op graph.Op) bool {
	switch op := op.(type) {
	case RowKeeper:
		return op.KeepsRowsApart(r)
	case Elementwise:
		return r.AllLineUp()
	default:
		return false
	}
}

// Carries reports whether an operand has the batch axis, at its size in the result.
func (r *Rows) Carries(operand int) bool {
	of := r.Of[operand]
	return of.Role == PerRow && r.In[operand].Shape[of.Axis].Equal(r.Out.Shape[r.Axis])
}

// Only reports whether an operand carries the batch, and all others are shared.
func (r *Rows) Only(operand int) bool {
	for i, of := range r.Of {
		if i != operand && of.Role != Shared {
			return false
		}
	}
	return r.Carries(operand)
}

// AreSamples reports whether only the first operand carries the batch, on its first axis and the result's.
func (r *Rows) AreSamples() bool { return r.Only(0) && r.Of[0].Axis == 0 && r.Axis == 0 }

// LinesUp reports whether broadcasting an operand to the result gives each row its own part, or else the whole.
func (r *Rows) LinesUp(operand int) bool {
	t := r.In[operand]
	at := r.Axis - r.Out.Rank() + t.Rank()
	if r.Of[operand].Role == Shared {
		return at < 0 || t.Shape[at].Is(1)
	}
	return r.Carries(operand) && r.Of[operand].Axis == at
}

// AllLineUp reports whether every operand lines up.
func (r *Rows) AllLineUp() bool {
	for i := range r.In {
		if !r.LinesUp(i) {
			return false
		}
	}
	return true
}

// AllPerRow reports whether every operand has the batch, and lines up.
func (r *Rows) AllPerRow() bool {
	return !slices.ContainsFunc(r.Of, func(of RowOperand) bool { return of.Role != PerRow }) && r.AllLineUp()
}

// FromFront counts an axis of the first operand from its start.
func (r *Rows) FromFront(axis int) int {
	if axis < 0 {
		return axis + r.In[0].Rank()
	}
	return axis
}
