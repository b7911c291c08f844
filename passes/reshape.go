package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

var reshapes = rewrite.Pass{
	Name:    "reshapes",
	Summary: "gives Reshapes constant targets, and merges chains of Reshapes and of Transposes",
	Run: func(e *rewrite.Editor) error {
		// These look for pairs of Reshapes, which merging would take apart.
		for n := range e.Nodes() {
			if n.Kind() == "Reshape" && query.IsRanked(n.Outputs[0]) {
				_ = unflattenTranspose(e, n) || unflattenGemm(e, n)
			}
		}
		if err := e.Settle(); err != nil {
			return err
		}
		for n := range e.Nodes() {
			switch {
			case n.Kind() == "Transpose":
				MergeTransposes(e, n)
			case n.Kind() == "Concat":
				rejoinParts(e, n)
			case query.IsReshape(n):
				SimplifyReshape(e, n)
			}
		}
		return nil
	},
}

// SimplifyReshape makes n read the earliest value of its chain from which a constant target leads
// to its shape.
func SimplifyReshape(e *rewrite.Editor, n *graph.Node) {
	out := n.Outputs[0]
	if !query.IsRanked(out) {
		return
	}
	chain := []*graph.Node{n}
	for len(chain) < query.MaxChain {
		previous := chain[len(chain)-1].Inputs[0].Producer
		if !rewrite.Understood(previous) || !query.IsReshape(previous) {
			break
		}
		chain = append(chain, previous)
	}
	for i, first := range slices.Backward(chain) {
		source := first.Inputs[0]
		if query.SameShape(source.Type, out.Type) {
			if e.Patch("same-shape", n).Require(chain[:i+1]...).Replace(out, source).Apply() {
				return
			}
			continue
		}
		target, ok := ConstantTarget(source.Type, out.Type.Shape, query.InferredAxis(n))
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

// ConstantTarget spells a shape with numbers, 0 for a dimension of the source, and one -1.
// A -1 has no value if another dimension is 0, so it stands beside a 0 only where it did before.
func ConstantTarget(source graph.Type, shape graph.Shape, inferred int) ([]int, bool) {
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
