package rewrite

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// mayFail reports whether the shape rule of n may refuse operands that all other nodes accept.
func (e *Editor) mayFail(n *graph.Node) bool {
	if isSettled(n) {
		return false
	}
	switch n.Kind() {
	case "Flatten", "Transpose":
		return false
	case "Squeeze", "Unsqueeze":
		return !hasKnownValues(n) || !n.Inputs[0].Type.Ranked || !n.Outputs[0].Type.Ranked ||
			!n.Inputs[0].Type.Shape.Size().Equal(n.Outputs[0].Type.Shape.Size())
	case "Reshape":
		return !e.alwaysReshapes(n)
	case "Expand":
		return !alwaysExpands(n)
	case "Add":
		return !alwaysBroadcasts(n)
	default:
		return true
	}
}

// isSettled reports whether inference has already applied the shape rule of n to all that it reads.
func isSettled(n *graph.Node) bool {
	return hasKnownValues(n) && !slices.ContainsFunc(n.InputTypes(), func(t graph.Type) bool {
		_, known := t.Shape.Ints()
		return t.Present() && (!known || !t.Ranked)
	})
}

func hasKnownValues(n *graph.Node) bool {
	return !slices.ContainsFunc(ops.ValueInputs(n.Op), func(i int) bool {
		return i < len(n.Inputs) && n.Inputs[i] != nil && n.Inputs[i].Type.Contents() == nil
	})
}

func (e *Editor) alwaysReshapes(n *graph.Node) bool {
	op, target := reshapeOf(n)
	known := e.positivesIn(n.Graph)
	if op == nil || e.positives.witnesses[n] {
		return false
	}
	in, out := n.Inputs[0].Type.Shape, e.ShapeOf(n)
	for i, d := range target {
		switch {
		case isInferred(d):
		case !d.NonNegative() && !slices.ContainsFunc(in, d.Equal):
			return false
		case !known.Has(out[i]) && (slices.ContainsFunc(target, isInferred) || !op.AllowZero && i >= len(in)):
			return false
		}
	}
	return in.Size().Equal(out.Size())
}

func alwaysBroadcasts(n *graph.Node) bool {
	_, aligned := n.Op.(ops.Elementwise)
	out := n.Outputs[0].Type.Shape
	return aligned && n.Outputs[0].Type.Ranked && !slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool {
		return !slices.EqualFunc(v.Type.Shape, out[len(out)-v.Type.Rank():], func(d, e graph.Dim) bool { return d.Is(1) || d.Equal(e) })
	})
}

func alwaysExpands(n *graph.Node) bool {
	in := n.Inputs[0].Type
	target, known := n.Inputs[1].Type.Elements()
	for i, d := range target {
		have := graph.Known(1)
		if axis := i + in.Rank() - len(target); axis >= 0 {
			have = in.Shape[axis]
		}
		known = known && (d.Is(1) || d.Equal(have) || have.Is(1) && d.NonNegative())
	}
	return known && in.Ranked
}
