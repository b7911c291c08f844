package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes/rewrite"
)

var reshapes = rewrite.Pass{
	Name:    "reshapes",
	Summary: "gives Reshapes constant targets, and merges chains of Reshapes and of Transposes",
	Run: func(e *rewrite.Editor) error {
		// These look for pairs of Reshapes, which merging would take apart.
		for n := range e.Nodes() {
			if n.Kind() == "Reshape" && isRanked(n.Outputs[0]) {
				_ = unflattenTranspose(e, n) || unflattenGemm(e, n)
			}
		}
		if err := e.Settle(); err != nil {
			return err
		}
		for n := range e.Nodes() {
			switch {
			case n.Kind() == "Transpose":
				mergeTransposes(e, n)
			case isReshape(n):
				simplifyReshape(e, n)
			}
		}
		return nil
	},
}

// isReshape reports whether n gives the elements of its operand, in their order, another shape.
func isReshape(n *graph.Node) bool {
	switch n.Kind() {
	case "Reshape", "Flatten", "Squeeze", "Unsqueeze":
		return true
	case "Transpose":
		perm := permutation(n)
		return perm != nil && keepsOrder(n.Inputs[0].Type.Shape, perm)
	default:
		return false
	}
}

// maxChain is how far back a chain of Reshapes is followed.
const maxChain = 8

// simplifyReshape makes n read the earliest value of its chain from which a constant target leads
// to its shape.
func simplifyReshape(e *rewrite.Editor, n *graph.Node) {
	out := n.Outputs[0]
	if !isRanked(out) {
		return
	}
	chain := []*graph.Node{n}
	for len(chain) < maxChain {
		previous := chain[len(chain)-1].Inputs[0].Producer
		if !rewrite.Understood(previous) || !isReshape(previous) {
			break
		}
		chain = append(chain, previous)
	}
	for i, first := range slices.Backward(chain) {
		source := first.Inputs[0]
		if sameShape(source.Type, out.Type) {
			if e.Patch("same-shape", n).Require(chain[:i+1]...).Replace(out, source).Apply() {
				return
			}
			continue
		}
		target, ok := constantTarget(source.Type, out.Type.Shape, inferredAxis(n))
		switch {
		case !ok:
		case i > 0:
			if reshapeTo(e.Patch("merge-reshapes", n, chain[1:i+1]...).Require(chain[:i+1]...), out, source, target) {
				return
			}
		case hasComputedTarget(n):
			reshapeTo(e.Patch("constant-target", n).Require(n), out, source, target)
			return
		}
	}
	if hasComputedTarget(n) {
		e.Refuse("constant-target", n, "%s does not follow from %s by copying dimensions", out.Type, n.Inputs[0].Type)
	}
}

func hasComputedTarget(n *graph.Node) bool {
	return n.Kind() == "Reshape" && len(n.Inputs) > 1 && n.Inputs[1].Const() == nil
}

func reshapeTo(p *rewrite.Patch, out, source *graph.Value, target []int) bool {
	return p.Replace(out, p.Op("Reshape", nil, source, p.Ints(target...))).Apply()
}

// targetOf returns what is known of the target of a Reshape, or nil. n may be nil.
func targetOf(n *graph.Node) []graph.Dim {
	if n == nil || n.Kind() != "Reshape" || len(n.Inputs) < 2 {
		return nil
	}
	target, _ := n.Inputs[1].Type.Elements()
	return target
}

// askedShape returns the shape of the result of a Reshape, with the computed entries of its target
// as they are. Where one is 0 at run time, the result has its operand's dimension instead.
func askedShape(n *graph.Node) graph.Shape {
	shape := slices.Clone(n.Outputs[0].Type.Shape)
	for i, d := range targetOf(n) {
		if _, known := d.Int(); !known && i < len(shape) {
			shape[i] = d
		}
	}
	return shape
}

// inferredAxis returns the position of the -1 in the target of n, or else -1.
func inferredAxis(n *graph.Node) int {
	return slices.IndexFunc(targetOf(n), func(d graph.Dim) bool { return d.Is(-1) })
}

// constantTarget spells a shape with numbers, 0 for a dimension of the source, and one -1.
// A -1 has no value if another dimension is 0, so it stands beside a 0 only where it did before.
func constantTarget(source graph.Type, shape graph.Shape, inferred int) ([]int, bool) {
	target := make([]int, len(shape))
	free := -1
	for i, d := range shape {
		size, known := d.Int()
		switch {
		case known && size > 0:
			target[i] = size
		case i < source.Rank() && d.Equal(source.Shape[i]):
		case free < 0:
			target[i], free = -1, i
		default:
			return nil, false
		}
	}
	return target, free < 0 || free == inferred || !slices.Contains(target, 0)
}
