package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
)

// permutation returns that of a Transpose of known rank, or nil. n may be nil.
func permutation(n *graph.Node) []int {
	if n == nil || !isRanked(n.Inputs[0]) {
		return nil
	}
	rank := n.Inputs[0].Type.Rank()
	perm, _ := intList(n, "perm", 1)
	if len(perm) == 0 {
		perm = sequence(0, rank)
		slices.Reverse(perm)
	}
	perm, _ = ops.Axes(perm, rank)
	return perm
}

// untransposed returns the value and the permutation that give the same as transposing v by perm,
// looking through a Transpose that makes v.
func untransposed(v *graph.Value, perm []int) (*graph.Value, []int) {
	if inner := permutation(producer(v, "Transpose")); inner != nil {
		return v.Producer.Inputs[0], ops.Permute(inner, perm)
	}
	return v, perm
}

// transpose adds what it takes to permute the axes of v, which may be nothing.
func transpose(p *rewrite.Patch, v *graph.Value, perm []int) *graph.Value {
	if v, perm = untransposed(v, perm); slices.IsSorted(perm) {
		return v
	}
	return p.Op("Transpose", graph.Attrs{"perm": rewrite.Int64s(perm)}, v)
}

// keepsOrder reports whether transposing a shape moves only axes of size 1, and so no element.
func keepsOrder(shape graph.Shape, perm []int) bool {
	return slices.IsSorted(slices.DeleteFunc(slices.Clone(perm), func(axis int) bool { return shape[axis].Is(1) }))
}

// mergeTransposes makes one Transpose, or none, of n and a Transpose that it reads.
func mergeTransposes(e *rewrite.Editor, n *graph.Node) bool {
	perm, inner := permutation(n), producer(n.Inputs[0], "Transpose")
	if perm == nil || inner == nil {
		return false
	}
	p := e.Patch("merge-transposes", n, inner)
	return p.Replace(n.Outputs[0], transpose(p, n.Inputs[0], perm)).Apply()
}
