package opkit

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// CountSteps returns how many of start, start+step and so on come before limit.
func CountSteps(start, limit graph.Dim, step int) graph.Dim {
	stride := uint64(step)
	if step < 0 {
		start, limit, stride = limit, start, -stride
	}
	low, knownLow := start.Int()
	high, knownHigh := limit.Int()
	switch {
	case knownLow && knownHigh && high <= low:
		return graph.Known(0)
	case knownLow && knownHigh: // unsigned, because the distance may not fit an int
		return graph.Known(int(min((uint64(high)-uint64(low)-1)/stride+1, math.MaxInt)))
	case stride > ops.MaxExtent || min(low, high) < -ops.MaxExtent || max(low, high) > ops.MaxExtent:
		return graph.Unknown()
	default:
		return limit.Sub(start).AtLeastZero().Plus(int(stride) - 1).Div(graph.Known(int(stride)))
	}
}

// ElementClass is the element types that an operator takes.
type ElementClass struct {
	Name string
	Has  func(tensor.DType) bool
}

// The classes that several operators take.
var (
	OnFloats   = ElementClass{"floating-point", tensor.DType.IsFloat}
	OnIntegers = ElementClass{"integer", tensor.DType.IsInteger}
	OnBooleans = ElementClass{"boolean", func(d tensor.DType) bool { return d == tensor.Bool }}
	OnNumbers  = ElementClass{"numeric", func(d tensor.DType) bool { return d.IsFloat() || d.IsInteger() }}
	OnReals    = ElementClass{"numeric or boolean", func(d tensor.DType) bool { return OnNumbers.Has(d) || d == tensor.Bool }}
)

// Check refuses a type outside the class.
func (c ElementClass) Check(dtype tensor.DType) error {
	if !c.Has(dtype) {
		return fmt.Errorf("needs %s operands, got %s", c.Name, dtype)
	}
	return nil
}

// CheckFits checks that a shape may broadcast to another without enlarging it.
func CheckFits(what string, shape, to graph.Shape) error {
	fits := len(shape) <= len(to)
	for i := 0; fits && i < len(shape); i++ {
		fits = shape[i].Is(1) || !shape[i].Differs(to[len(to)-len(shape)+i])
	}
	if !fits {
		return fmt.Errorf("%s has shape %s, which does not broadcast to %s", what, shape, to)
	}
	return nil
}

// Either returns the type of a value that has one of two types, without its contents.
func Either(a, b graph.Type) graph.Type {
	if a.Kind != b.Kind || a.DType != b.DType {
		return graph.Type{Kind: graph.Opaque}
	}
	either := graph.Type{Kind: a.Kind, DType: a.DType, Ranked: a.Ranked && b.Ranked && a.Rank() == b.Rank()}
	if a.Elem != nil && b.Elem != nil {
		elem := Either(*a.Elem, *b.Elem)
		either.Elem = &elem
	}
	if either.Ranked {
		either.Shape = make(graph.Shape, a.Rank())
		for i, d := range a.Shape {
			if either.Shape[i] = d; !d.Equal(b.Shape[i]) {
				either.Shape[i] = graph.Unknown()
			}
		}
	}
	return either
}

// SameNumeric is SameDType for operands that must be floats or integers.
func SameNumeric(in ...graph.Type) error {
	if dtype := in[0].DType; !dtype.IsFloat() && !dtype.IsInteger() {
		return fmt.Errorf("needs numeric operands, got %s", dtype)
	}
	return ops.SameDType(in...)
}

// CheckInner refuses the inner dimensions of a product if they are known to differ.
func CheckInner(left, right graph.Dim) error {
	if left.Differs(right) {
		return fmt.Errorf("the inner dimensions %s and %s differ", left, right)
	}
	return nil
}

// WithDim returns the type of a tensor like t, but for the size of one axis.
func WithDim(t graph.Type, axis int, size graph.Dim) graph.Type {
	shape := slices.Clone(t.Shape)
	shape[axis] = size
	return graph.TensorOf(t.DType, shape)
}
