package graph

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/tensor"
)

// ElementBytes is the memory of one element, without a string's text.
func ElementBytes(dtype tensor.DType) int {
	if dtype == tensor.String {
		return int(unsafe.Sizeof(""))
	}
	return dtype.Size()
}

// Span multiplies the dimensions without overflow, taking 1 for any that is 0 or unknown.
// So it bounds every product of some of them, even for an empty tensor.
func (s Shape) Span() float64 {
	span := 1.0
	for _, d := range s {
		if n, _ := d.Int(); n > 1 {
			span = min(span*float64(n), math.MaxFloat32)
		}
	}
	return span
}

// IsEmpty reports whether a dimension is known to be 0.
func (s Shape) IsEmpty() bool {
	for _, d := range s {
		if d.Is(0) {
			return true
		}
	}
	return false
}

// Bytes returns the least memory that a tensor of this type takes if it has the dimensions' Span.
func (t Type) Bytes() float64 {
	if t.Kind != TensorKind || t.Shape.IsEmpty() {
		return 0
	}
	return t.Shape.Span() * float64(ElementBytes(t.DType))
}

// Limits returns those of the node's model, or nil for a node that no file made.
func (n *Node) Limits() *limit.Limits {
	if n.Graph == nil {
		return nil
	}
	return n.Graph.Limits
}
