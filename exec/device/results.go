package device

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// IsCall reports whether a node runs as a stage of its own, on the host: its operator is
// [ops.Dynamic], or it has a value that is not a tensor of numbers.
func IsCall(n *graph.Node) bool {
	isOther := func(v *graph.Value) bool {
		return v != nil && (v.Type.Kind != graph.TensorKind || v.Type.DType == tensor.String)
	}
	return !ops.IsStatic(n.Op) || slices.ContainsFunc(n.Inputs, isOther) || slices.ContainsFunc(n.Outputs, isOther)
}

// Results is how the launch of an [ops.Dynamic] operator makes its outputs.
type Results interface {
	// Make gives memory to Args.Out[i], once the launch has filled in the dimensions that the shape
	// rule left open. It does nothing for an omitted output.
	Make(i int) error
	// Set makes a value that is not a tensor the first output. Nothing else may refer to its memory.
	Set(v tensor.Value) error
}

// Strings returns the elements of a buffer of strings, which only a call has.
func Strings(b *Buffer) []string { return unsafe.Slice((*string)(b.Host), b.Len()) }
