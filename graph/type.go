package graph

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/tensor"
)

// Kind is the sort of value that a Type describes.
type Kind uint8

// The kinds.
const (
	Absent Kind = iota // an omitted operand
	Opaque             // nothing is known until run time
	TensorKind
	SequenceKind
	MapKind
	OptionalKind
)

// MaxTracked is the most elements of an integer tensor that shape inference follows.
const MaxTracked = 64

// Type is all that is known about a value. At load it is symbolic; when a plan is bound to
// inputs, the same shape rules see Types in which every dimension is known.
type Type struct {
	Kind   Kind
	Ranked bool         // Shape is valid
	DType  tensor.DType // of a tensor's elements, or a map's keys
	Shape  Shape
	Elem   *Type // of a sequence, an optional, or a map's values

	// Const is the contents, if known. It is contiguous and must not be written. Once a model is
	// compiled, the large constants of its graph are released: see [tensor.Tensor.Released].
	Const *tensor.Tensor
	// Tracked is the contents of a small integer or boolean tensor as far as they are known, or nil.
	Tracked []Dim
}

// TensorOf returns the type of a tensor of known rank.
func TensorOf(dtype tensor.DType, shape Shape) Type {
	return Type{Kind: TensorKind, DType: dtype, Shape: shape, Ranked: true}
}

// Unranked returns the type of a tensor of unknown rank.
func Unranked(dtype tensor.DType) Type { return Type{Kind: TensorKind, DType: dtype} }

// TypeOf returns the exact type of a value, with a tensor as its own Const. Nil is Absent.
func TypeOf(v tensor.Value) Type {
	elem := Type{Kind: Opaque}
	switch v := v.(type) {
	case *tensor.Tensor:
		t := TensorOf(v.DType(), KnownShape(v.Shape()...))
		t.Const = v
		return t
	case tensor.Sequence:
		if len(v) > 0 {
			elem = TypeOf(v[0]).Loose()
		}
		return Type{Kind: SequenceKind, Elem: &elem}
	case tensor.Map:
		elem = TensorOf(v.Values.DType(), nil)
		return Type{Kind: MapKind, DType: v.Keys.DType(), Elem: &elem}
	case tensor.Optional:
		if v.Value != nil {
			elem = TypeOf(v.Value).Bare()
		}
		return Type{Kind: OptionalKind, Elem: &elem}
	default:
		return Type{}
	}
}

// Present reports whether the operand was given.
func (t Type) Present() bool { return t.Kind != Absent }

// Contradicts reports whether no value can have both types.
func (t Type) Contradicts(other Type) bool {
	switch {
	case t.Kind <= Opaque || other.Kind <= Opaque:
		return false
	case t.Kind != other.Kind || t.DType != other.DType:
		return true
	case !t.Ranked || !other.Ranked:
		return false
	}
	return !slices.EqualFunc(t.Shape, other.Shape, func(a, b Dim) bool {
		x, knownX := a.Int()
		y, knownY := b.Int()
		return !knownX || !knownY || x == y
	})
}

// Loosens reports whether t leaves open the rank, or a dimension, that another type fixes.
func (t Type) Loosens(other Type) bool {
	return other.Ranked && !(t.Ranked && slices.EqualFunc(t.Shape, other.Shape, func(a, b Dim) bool {
		_, knownX := a.Int()
		_, knownY := b.Int()
		return knownX || !knownY
	}))
}

// Rank returns the number of dimensions of a ranked tensor.
func (t Type) Rank() int { return len(t.Shape) }

// Bare returns t without what is known of its contents.
func (t Type) Bare() Type {
	t.Const, t.Tracked = nil, nil
	return t
}

// Loose returns t without its contents and shapes.
func (t Type) Loose() Type {
	loose := Type{Kind: t.Kind, DType: t.DType}
	if t.Elem != nil {
		elem := t.Elem.Loose()
		loose.Elem = &elem
	}
	return loose
}

// As returns the type of a tensor with t's shape and another element type.
func (t Type) As(dtype tensor.DType) Type {
	t.DType = dtype
	return t.Bare()
}

// Elements returns the contents of an integer or boolean tensor, as far as they are known.
func (t Type) Elements() ([]Dim, bool) {
	if t.Tracked != nil {
		return t.Tracked, true
	}
	if t.Const == nil || t.Const.IsReleased() || !t.DType.IsInteger() && t.DType != tensor.Bool {
		return nil, false
	}
	wide := t.Const
	if t.DType != tensor.Int64 {
		wide, _ = wide.Convert(tensor.Int64) // integers and booleans always convert
	}
	values, err := tensor.Data[int64](wide)
	elements := make([]Dim, len(values))
	for i, v := range values {
		elements[i] = Known(int(v))
	}
	return elements, err == nil
}

// Ints returns the contents of an integer or boolean tensor, if all are known.
func (t Type) Ints() ([]int, bool) {
	elements, ok := t.Elements()
	if !ok {
		return nil, false
	}
	return Shape(elements).Ints()
}

// Contents returns the tensor that t describes, if shape and contents are known in full, or nil.
func (t Type) Contents() *tensor.Tensor {
	if t.Const != nil || t.Tracked == nil {
		return t.Const
	}
	values, known := Shape(t.Tracked).Ints()
	shape, static := t.Shape.Ints()
	if !known || !static {
		return nil
	}
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	contents, err := tensor.FromSlice(wide, shape...)
	if err == nil && t.DType != tensor.Int64 {
		contents, _ = contents.Convert(t.DType)
	}
	return contents
}

// IsSmall reports whether t is a tensor known to have at most MaxTracked elements.
func (t Type) IsSmall() bool {
	size, known := t.Shape.Size().Int()
	return t.Kind == TensorKind && t.Ranked && known && size <= MaxTracked
}

// String returns the type as "float32[batch,3]", or "float32[...]" if the rank is unknown.
func (t Type) String() string {
	switch t.Kind {
	case Absent:
		return "none"
	case TensorKind:
		if !t.Ranked {
			return t.DType.String() + "[...]"
		}
		return t.DType.String() + t.Shape.String()
	case SequenceKind:
		return fmt.Sprintf("sequence<%v>", t.Elem)
	case MapKind:
		return fmt.Sprintf("map<%v,%v>", t.DType, t.Elem)
	case OptionalKind:
		return fmt.Sprintf("optional<%v>", t.Elem)
	default:
		return "unknown"
	}
}
