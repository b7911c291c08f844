// Package opkit has what the families share for reading attributes, checking operands and moving elements.
// None of its names is promised.
package opkit

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// maxList is the longest list of sizes or axes that a shape rule reads from an operand.
const maxList = 1 << 22

// IntList is an operand or attribute that lists integers, as far as it is known.
type IntList struct {
	Given bool        // the node has it
	Sized bool        // its length is known, and Dims has that length
	Dims  []graph.Dim // an element that is not known is a new symbol
}

// ListOperand reads an operand that is omitted, or is an integer tensor of rank at most 1.
func ListOperand(name string, t graph.Type) (IntList, error) {
	if !t.Present() {
		return IntList{}, nil
	}
	if !t.DType.IsInteger() || t.Rank() > 1 {
		return IntList{}, fmt.Errorf("%s must be a list of integers, got %s", name, t)
	}
	if t.Shape.Span() > maxList {
		return IntList{}, fmt.Errorf("%s is %s, longer than the limit of %d for a list", name, t, maxList)
	}
	elements, sized := t.Elements()
	if !sized {
		elements, sized = ElementsOrSymbols(t)
	}
	return IntList{Given: true, Sized: sized, Dims: elements}, nil
}

// ListAt reads a list that is an attribute at old opsets and an operand at later ones.
func ListAt(name string, attribute []int, in []graph.Type, index int) (IntList, error) {
	if attribute != nil || index >= len(in) {
		return IntList{Given: attribute != nil, Sized: attribute != nil, Dims: graph.KnownShape(attribute...)}, nil
	}
	return ListOperand(name, in[index])
}

// AsIntegers takes an operand of floats for int64. At opset 1, counts had the data's element type.
func AsIntegers(t graph.Type) graph.Type {
	switch {
	case !t.DType.IsFloat():
		return t
	case t.Const == nil:
		return t.As(tensor.Int64)
	default:
		return graph.TypeOf(ops.Must(t.Const.Convert(tensor.Int64)))
	}
}

// Ints returns the elements, if all are known.
func (l IntList) Ints() ([]int, bool) {
	if !l.Sized {
		return nil, false
	}
	return graph.Shape(l.Dims).Ints()
}

// CheckOneElement rejects an operand that is present and is known not to have exactly one element.
func CheckOneElement(name string, t graph.Type) error {
	if slices.ContainsFunc(t.Shape, graph.Known(1).Differs) {
		return fmt.Errorf("%s must have one element, got %s", name, t)
	}
	return nil
}

// IntOperand reads an operand that is one integer, or is omitted and stands for the fallback.
func IntOperand(name string, t graph.Type, fallback int) (graph.Dim, error) {
	if !t.Present() {
		return graph.Known(fallback), nil
	}
	if !t.DType.IsInteger() {
		return graph.Dim{}, fmt.Errorf("%s must be an integer, got %s", name, t)
	}
	if err := CheckOneElement(name, t); err != nil {
		return graph.Dim{}, err
	}
	if elements, known := t.Elements(); known {
		return elements[0], nil
	}
	return graph.UnknownInt(), nil
}

// CheckExtent rejects a shape, made from an operand's values, that no tensor can have.
func CheckExtent(shape graph.Shape) error {
	if slices.ContainsFunc(shape, ops.IsNegative) {
		return fmt.Errorf("shape %s has a negative dimension", shape)
	}
	return ops.CheckSize(shape)
}

// Agree returns the dimension that a and b both are, if the operands are valid. It prefers a known
// one, and fails only if they are known to differ.
func Agree(a, b graph.Dim) (graph.Dim, bool) {
	if _, known := b.Int(); known {
		return b, !a.Differs(b)
	}
	return a, true
}

// IsTrackable reports whether shape inference follows the contents of a tensor of this type.
func IsTrackable(t graph.Type) bool {
	if !t.DType.IsInteger() && t.DType != tensor.Bool {
		return false
	}
	_, static := t.Shape.Ints()
	return static && t.Shape.Span() <= ops.MaxExtent && !slices.ContainsFunc(t.Shape, ops.IsNegative) && t.IsSmall()
}

// TrackedElements is Type.Elements for small tensors only.
func TrackedElements(t graph.Type) ([]graph.Dim, bool) {
	if t.Tracked == nil && (t.Const == nil || !IsTrackable(t)) {
		return nil, false
	}
	return t.Elements()
}

// ElementsOrSymbols returns the contents of a small integer tensor, with new symbols if they are unknown.
func ElementsOrSymbols(t graph.Type) ([]graph.Dim, bool) {
	elements, known := TrackedElements(t)
	if known || !IsTrackable(t) {
		return elements, known
	}
	elements = make([]graph.Dim, ops.Product(KnownDims(t)))
	for i := range elements {
		elements[i] = graph.UnknownInt()
	}
	return elements, true
}

// KnownDims returns the dimensions of a type that has no symbol.
func KnownDims(t graph.Type) []int {
	dims, _ := t.Shape.Ints()
	return dims
}

// TrackView gives out, which is a view of in, the part of in's tracked contents that it shows.
func TrackView(in, out graph.Type, view func() ops.View) graph.Type {
	elements, known := TrackedElements(in)
	if !known || !IsTrackable(out) {
		return out
	}
	shape, v := KnownDims(out), view()
	if v.Strides == nil {
		v.Strides = ops.DenseStrides(shape)
	}
	out.Tracked = make([]graph.Dim, ops.Product(shape))
	for i, at := range ops.Positions(shape) {
		out.Tracked[i] = elements[v.Offset+ops.Offset(at, v.Strides)]
	}
	return out
}

// TrackViews is trackView for every output of a Viewer whose other operands are known.
func TrackViews(op ops.Viewer, in []graph.Type, out ...graph.Type) ([]graph.Type, error) {
	for i := range out {
		out[i] = TrackView(in[0], out[i], func() ops.View { return op.Views(in, out)[i] })
	}
	return out, nil
}

// Validate applies the shape rule of a Dynamic operator to the operands that it is to run on.
func Validate(op graph.Op, in []tensor.Value) error {
	types := make([]graph.Type, len(in))
	for i, v := range in {
		types[i] = graph.TypeOf(v)
	}
	_, err := op.Infer(types)
	return err
}

// RequireTensors rejects operands of other kinds, for a Dynamic operator that takes only tensors.
func RequireTensors(in ...graph.Type) error {
	if !ops.AllTensors(in) {
		return errors.New("the operands must be tensors")
	}
	return nil
}

// At returns entry i, or the fallback if the list is not given.
func (l IntList) At(i, fallback int) graph.Dim {
	switch {
	case l.Sized:
		return l.Dims[i]
	case l.Given:
		return graph.UnknownInt()
	default:
		return graph.Known(fallback)
	}
}

// Count returns the number of elements of a known shape, as a float so that products of counts do not overflow.
func Count(shape graph.Shape) float64 {
	n, _ := shape.Size().Int()
	return float64(n)
}
