package ops

import "github.com/kiln/kiln/graph"

// The interfaces of this file are optional. An operator without them gives the same results, but
// passes do less with it.

// Multiplier is an operator whose cost is in its products.
type Multiplier interface {
	// MultiplyAdds counts those of the plain formula, whatever a kernel does. It gets the known
	// types that Infer accepted and returned.
	MultiplyAdds(in, out []graph.Type) float64
}

// MultiplyAdds returns the count of a [Multiplier], and 0 for any other operator.
func MultiplyAdds(op graph.Op, in, out []graph.Type) float64 {
	if op, ok := op.(Multiplier); ok {
		return op.MultiplyAdds(in, out)
	}
	return 0
}

// Commuter is an operator whose two operands may be swapped, if it says so.
type Commuter interface {
	Commutes() bool
}

// Carrier is an operator that only picks, moves or averages the elements of its first operands, and
// so can work on them in the type that they are stored in. A [Viewer] need not say so.
type Carrier interface {
	// Carries returns how many of so many operands those are, and whether no element is changed.
	Carries(operands int) (count int, exactly bool)
}

// Carries returns what a [Carrier] or a [Viewer] carries, and 0 for any other operator.
func Carries(op graph.Op, operands int) (count int, exactly bool) {
	switch op := op.(type) {
	case Carrier:
		return op.Carries(operands)
	case Viewer:
		return 1, true
	default:
		return 0, false
	}
}

// HalfProduct is a product that runs in float16 when that precision is asked for.
type HalfProduct interface {
	// Factors returns how many leading operands share the product's type.
	Factors() int
}

// EpilogueTaker marks an operator whose kernels can apply an elementwise program as they store its result.
type EpilogueTaker interface {
	TakesEpilogue()
}

// FloatRole is how the results of an operator depend on the width of its floats.
type FloatRole int

// The roles.
const (
	ByResult  FloatRole = iota // Computes if the first result is a float, and otherwise Decides
	Computes                   // only by rounding
	Decides                    // by steps, which the last bit of an operand can cross
	Moves                      // not at all
	Selects                    // not at all, and it may read only a part of its operand
	TypeBound                  // the type is part of its meaning
)

// FloatUser is an operator that states its role. Without it, a [Viewer] Moves, a [ShapeReader]
// Selects, and any other goes ByResult.
type FloatUser interface {
	FloatRole(in []graph.Type) FloatRole
}

// CacheKeeper is an operator that can extend a cache in a narrower type than it computes in.
type CacheKeeper interface {
	// KeepsNarrow reports whether an operand of this type is such a cache.
	KeepsNarrow(operand int, t graph.Type) bool
}

// Layout is what an operator needs of the order of its operands' axes.
type Layout int

// The layouts.
const (
	AsGiven      Layout = iota
	ChannelsLast        // it runs best with axis 1 of the first operand and of the result stored last
	FirstOrLast         // it can run like ChannelsLast, but gains nothing by it
	AnyShared           // any order that its operands, broadcast together, share with its result
	AnyOfFirst          // any order that its first operand and first result share; the others have none
)

// LayoutUser is an operator that states its layout. Without it, an [Elementwise] one takes
// AnyShared, and any other AsGiven.
type LayoutUser interface {
	Layout(in []graph.Type) Layout
}

// LayoutOf returns the layout that n needs.
func LayoutOf(n *graph.Node) Layout {
	switch op := n.Op.(type) {
	case LayoutUser:
		return op.Layout(n.InputTypes())
	case Elementwise:
		return AnyShared
	default:
		return AsGiven
	}
}
