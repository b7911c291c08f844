// Package query answers the questions about nodes and values that several passes ask.
package query

import (
	"maps"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Producer returns the node that makes v, which may be nil, if it is of a kind and understood.
func Producer(v *graph.Value, kind string) *graph.Node {
	if v == nil || !rewrite.Understood(v.Producer) || v.Producer.Kind() != kind {
		return nil
	}
	return v.Producer
}

// SoleReader returns the one node that reads v, if it is of a kind and understood.
func SoleReader(v *graph.Value, kind string) *graph.Node {
	if n := rewrite.SoleReader(v); rewrite.Understood(n) && n.Kind() == kind {
		return n
	}
	return nil
}

// OtherOperand returns the operand of a binary node that is not v, or nil if both are.
func OtherOperand(n *graph.Node, v *graph.Value) *graph.Value {
	if at := slices.IndexFunc(n.Inputs, func(operand *graph.Value) bool { return operand != v }); at >= 0 && Broadcasts(n) {
		return n.Inputs[at]
	}
	return nil
}

// Broadcasts reports whether n aligns its operands as NumPy does, which old opsets need not.
func Broadcasts(n *graph.Node) bool {
	_, ok := n.Op.(ops.Elementwise)
	return ok
}

// IsRanked reports whether v, which may be nil, is a tensor of known rank.
func IsRanked(v *graph.Value) bool {
	return v != nil && v.Type.Kind == graph.TensorKind && v.Type.Ranked
}

// HasRank reports whether v, which may be nil, is a tensor of this rank.
func HasRank(v *graph.Value, rank int) bool { return IsRanked(v) && v.Type.Rank() == rank }

// SameShape reports whether two tensors have one shape on every run.
func SameShape(a, b graph.Type) bool { return a.Ranked && b.Ranked && a.Shape.Equal(b.Shape) }

// IsSmaller reports whether a is repeated along some axis when it is broadcast to b.
func IsSmaller(a, b graph.Type) bool {
	if !a.Ranked || !b.Ranked {
		return false
	}
	for i, d := range b.Shape {
		if at := i + a.Rank() - b.Rank(); !d.Is(1) && (at < 0 || a.Shape[at].Is(1)) {
			return true
		}
	}
	return false
}

// NeverExceeds reports whether each dimension of small is at most that of big, unless that is 0.
func NeverExceeds(small, big graph.Shape) bool {
	return FitsIn(small, big) && slices.EqualFunc(small, big, func(s, b graph.Dim) bool {
		_, sKnown := s.Int()
		_, bKnown := b.Int()
		return sKnown || !bKnown // any symbol fits in a number, since only a broadcast that runs counts
	})
}

// FitsIn reports whether broadcasting with small, if it succeeds, leaves big as it is.
func FitsIn(small, big graph.Shape) bool {
	both, err := graph.Broadcast(small, big)
	return err == nil && both.Equal(big)
}

// ReducedAxes returns the axes that a reduction names, sorted, if it names any and they are known.
func ReducedAxes(n *graph.Node) ([]int, bool) {
	op := n.Op.(*reduction.Reduce)
	named := len(op.Axes) > 0 || n.Inputs[1] != nil && !n.Inputs[1].Type.Shape.Size().Is(0)
	axes, known := op.ResolveAxes(n.InputTypes())
	return axes, named && known
}

// Sequence returns the integers from start up to end.
func Sequence(start, end int) []int {
	list := make([]int, 0, max(end-start, 0))
	for i := start; i < end; i++ {
		list = append(list, i)
	}
	return list
}

// IsZeros reports whether every element of v is 0, as in the mask that exporters give a model without one.
func IsZeros(v *graph.Value) bool {
	number, ok := uniform(v, MaxChain)
	return ok && number == 0
}

// uniform returns the one number that fills v.
func uniform(v *graph.Value, depth int) (float64, bool) {
	switch n := v.Producer; {
	case v.Const() != nil && v.Const().Len() > 0 && v.Type.DType != tensor.String:
		values := ops.Floats(v.Const())
		return values[0], !math.IsNaN(values[0]) && slices.Min(values) == slices.Max(values)
	case depth == 0 || !rewrite.Understood(n):
		return 0, false
	case n.Kind() == "Expand" || IsReshape(n):
		return uniform(n.Inputs[0], depth-1)
	case n.Kind() == "Where":
		condition, ok := uniform(n.Inputs[0], depth-1)
		if !ok {
			return 0, false
		}
		return uniform(n.Inputs[2-int(condition)], depth-1)
	default:
		return 0, false
	}
}

// ProjectedWidth returns the inner dimension of the product by a constant matrix that alone reads v.
func ProjectedWidth(v *graph.Value) (int, bool) {
	n := ProductAfter(v)
	if n == nil || n.Inputs[1].Const() == nil || !HasRank(n.Inputs[1], 2) {
		return 0, false
	}
	width := n.Inputs[1].Const().Dim(0)
	return width, width > 0
}

// IsFloat32 reports whether v, which may be nil, is a tensor of float32.
func IsFloat32(v *graph.Value) bool {
	return v != nil && v.Type.Kind == graph.TensorKind && v.Type.DType == tensor.Float32
}

// WithFirst returns the operands of n, with x in place of the first.
func WithFirst(n *graph.Node, x *graph.Value) []*graph.Value {
	return append([]*graph.Value{x}, n.Inputs[1:]...)
}

// IsReshape reports whether n gives the elements of its operand, in their order, another shape.
func IsReshape(n *graph.Node) bool {
	switch n.Kind() {
	case "Reshape", "Flatten", "Squeeze", "Unsqueeze":
		return true
	case "Transpose":
		perm := Permutation(n)
		return perm != nil && keepsOrder(n.Inputs[0].Type.Shape, perm)
	default:
		return false
	}
}

// MaxChain is how far back a chain of Reshapes is followed.
const MaxChain = 8

// TargetOf returns what is known of the target of a Reshape, or nil. n may be nil.
func TargetOf(n *graph.Node) []graph.Dim {
	if n == nil || n.Kind() != "Reshape" || len(n.Inputs) < 2 {
		return nil
	}
	target, _ := n.Inputs[1].Type.Elements()
	return target
}

// InferredAxis returns the position of the -1 in the target of n, or else -1.
func InferredAxis(n *graph.Node) int {
	return slices.IndexFunc(TargetOf(n), func(d graph.Dim) bool { return d.Is(-1) })
}

// WithAttr returns a copy of the attributes of n, with one of them set.
func WithAttr(n *graph.Node, name string, value any) graph.Attrs {
	attrs := graph.Attrs{}
	maps.Copy(attrs, n.Attrs)
	attrs[name] = value
	return attrs
}

// Permutation returns that of a Transpose of known rank, or nil. n may be nil.
func Permutation(n *graph.Node) []int {
	if n == nil || !IsRanked(n.Inputs[0]) {
		return nil
	}
	op, ok := n.Op.(*rearrange.Transpose)
	if !ok {
		return nil
	}
	rank := n.Inputs[0].Type.Rank()
	perm, _ := ops.Axes(op.Permutation(rank), rank)
	return perm
}

// Transpose adds what it takes to permute the axes of v, which may be nothing.
func Transpose(p *rewrite.Patch, v *graph.Value, perm []int) *graph.Value {
	if v, perm = Untransposed(v, perm); slices.IsSorted(perm) {
		return v
	}
	return p.Op("Transpose", graph.Attrs{"perm": rewrite.Int64s(perm)}, v)
}

// keepsOrder reports whether transposing a shape moves only axes of size 1, and so no element.
func keepsOrder(shape graph.Shape, perm []int) bool {
	return slices.IsSorted(slices.DeleteFunc(slices.Clone(perm), func(axis int) bool { return shape[axis].Is(1) }))
}

// SwapLast returns the permutation that swaps the last two axes.
func SwapLast(rank int) []int { return append(Sequence(0, rank-2), rank-1, rank-2) }

// IsNarrow reports whether v, which may be nil, is a tensor of float16 or bfloat16.
func IsNarrow(v *graph.Value) bool {
	return v != nil && v.Type.Kind == graph.TensorKind && (v.Type.DType == tensor.Float16 || v.Type.DType == tensor.BFloat16)
}

// ProductAfter returns the product that alone reads v, perhaps quantised, or nil.
func ProductAfter(v *graph.Value) *graph.Node {
	if q := SoleReader(v, "DynamicQuantizeLinear"); q != nil && q.Outputs[0] != nil {
		_ = ops.InferNode(q) // the shape of v may be newer than that of its result
		return SoleReader(q.Outputs[0], "MatMulInteger")
	}
	return SoleReader(v, "MatMul")
}

// MaxCompared is the most elements of a constant or an attribute that is compared by its contents.
const MaxCompared = 4096

// AskedShape returns the shape of the result of a Reshape, with the computed entries of its target
// as they are. Where one is 0 at run time, the result has its operand's dimension instead.
func AskedShape(n *graph.Node) graph.Shape {
	shape := slices.Clone(n.Outputs[0].Type.Shape)
	for i, d := range TargetOf(n) {
		if _, known := d.Int(); !known && i < len(shape) {
			shape[i] = d
		}
	}
	return shape
}

// Untransposed returns the value and the permutation that give the same as transposing v by perm,
// looking through a Transpose that makes v.
func Untransposed(v *graph.Value, perm []int) (*graph.Value, []int) {
	if inner := Permutation(Producer(v, "Transpose")); inner != nil {
		return v.Producer.Inputs[0], ops.Permute(inner, perm)
	}
	return v, perm
}

// HasOneElement reports whether v is a tensor of one element on every run.
func HasOneElement(v *graph.Value) bool { return IsRanked(v) && v.Type.Shape.Size().Is(1) }
