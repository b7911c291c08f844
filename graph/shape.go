package graph

import (
	"fmt"
	"slices"
	"strings"
)

// Shape is a list of dimensions. Shapes are shared, so clone one before changing it.
type Shape []Dim

// KnownShape returns the Shape of known dimensions.
func KnownShape(dims ...int) Shape {
	shape := make(Shape, len(dims))
	for i, d := range dims {
		shape[i] = Known(d)
	}
	return shape
}

// UnknownShape returns a Shape of new symbols.
func UnknownShape(rank int) Shape {
	shape := make(Shape, rank)
	for i := range shape {
		shape[i] = Unknown()
	}
	return shape
}

// Ints returns the dimensions, if all are known.
func (s Shape) Ints() ([]int, bool) {
	dims := make([]int, len(s))
	for i, d := range s {
		var ok bool
		if dims[i], ok = d.Int(); !ok {
			return nil, false
		}
	}
	return dims, true
}

// Size returns the product of the dimensions.
func (s Shape) Size() Dim {
	size := Known(1)
	for _, d := range s {
		size = size.Mul(d)
	}
	return size
}

// Equal reports whether the shapes are the same on every run.
func (s Shape) Equal(t Shape) bool { return slices.EqualFunc(s, t, Dim.Equal) }

// Differs reports whether the shapes are known not to be the same.
func (s Shape) Differs(t Shape) bool {
	return !slices.EqualFunc(s, t, func(a, b Dim) bool { return !a.Differs(b) })
}

// String returns the shape as "[batch,3]".
func (s Shape) String() string {
	parts := make([]string, len(s))
	for i, d := range s {
		parts[i] = d.String()
	}
	return "[" + strings.Join(parts, ",") + "]"
}

// Broadcast returns the shape that the given shapes broadcast to, by NumPy's rule.
func Broadcast(shapes ...Shape) (Shape, error) {
	rank := 0
	for _, s := range shapes {
		rank = max(rank, len(s))
	}
	result := make(Shape, rank)
	for i := range result {
		result[i] = Known(1)
	}
	for _, s := range shapes {
		tail := result[rank-len(s):]
		for i, d := range s {
			merged, ok := tail[i].Broadcast(d)
			if !ok {
				return nil, fmt.Errorf("dimensions %s and %s do not broadcast", tail[i], d)
			}
			tail[i] = merged
		}
	}
	return result, nil
}
