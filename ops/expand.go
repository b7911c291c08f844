package ops

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Composite is an operator that can be written as others, which devices have kernels for.
type Composite interface {
	// Expand adds nodes that compute the outputs of n, whose operands all have a known rank. It
	// returns at least the outputs that are read, or says why this form has no expansion.
	Expand(x Expansion, n *graph.Node) ([]*graph.Value, error)
}

// NodeAdder takes new nodes and constants, and keeps the first error for later.
type NodeAdder interface {
	Add(n *graph.Node, outputs int) []*graph.Value
	Const(t *tensor.Tensor) *graph.Value
}

// Expansion adds the nodes of a [Composite], at the newest opset.
type Expansion struct{ NodeAdder }

// Op adds a node of ai.onnx, and returns its first output.
func (x Expansion) Op(opType string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	return x.Add(&graph.Node{OpType: opType, Opset: MaxOpset, Attrs: attrs, Inputs: inputs}, 1)[0]
}

// Ints returns a constant list of int64.
func (x Expansion) Ints(values ...int) *graph.Value {
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	return x.Const(Make(tensor.Int64, wide, len(wide)))
}

// Number returns a constant of rank 0.
func (x Expansion) Number(dtype tensor.DType, value float64) *graph.Value {
	return x.Const(Make(dtype, []float64{value}))
}

// Sum adds the values that are not nil. It returns nil if all are.
func (x Expansion) Sum(values ...*graph.Value) (sum *graph.Value) {
	for _, v := range values {
		if sum == nil {
			sum = v
		} else if v != nil {
			sum = x.Op("Add", nil, sum, v)
		}
	}
	return sum
}

// Cast converts v to an element type.
func (x Expansion) Cast(v *graph.Value, to tensor.DType) *graph.Value {
	return x.Op("Cast", graph.Attrs{"to": int64(to)}, v)
}

// Transpose permutes the axes of v.
func (x Expansion) Transpose(v *graph.Value, perm ...int) *graph.Value {
	return x.Op("Transpose", graph.Attrs{"perm": Ints(x.Ints(perm...).Const())}, v)
}

// Length returns a dimension of v, with rank 0. It asks an earlier value that has that dimension
// where it can, since one more reader of a projection would keep it from being fused.
func (x Expansion) Length(v *graph.Value, axis int) *graph.Value {
	const maxSteps = 4
	for range maxSteps {
		if axis < 0 || axis >= v.Type.Rank() || v.Producer == nil || len(v.Producer.Inputs) == 0 || v.Producer.Inputs[0] == nil {
			break
		}
		source := v.Producer.Inputs[0]
		at := slices.IndexFunc(source.Type.Shape, v.Type.Shape[axis].Equal)
		if at < 0 {
			break
		}
		v, axis = source, at
	}
	return x.Op("Gather", nil, x.Op("Shape", nil, v), x.Number(tensor.Int64, float64(axis)))
}

// Positions returns the list of the indices along an axis of v.
func (x Expansion) Positions(v *graph.Value, axis int) *graph.Value {
	return x.Op("Range", nil, x.Number(tensor.Int64, 0), x.Length(v, axis), x.Number(tensor.Int64, 1))
}

// IsRead reports whether n has an output at an index, and something reads it.
func IsRead(n *graph.Node, output int) bool {
	return output < len(n.Outputs) && n.Outputs[output].IsUsed()
}
