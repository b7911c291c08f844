package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
)

// producer returns the node that makes v, which may be nil, if it is of a kind and understood.
func producer(v *graph.Value, kind string) *graph.Node {
	if v == nil || !rewrite.Understood(v.Producer) || v.Producer.Kind() != kind {
		return nil
	}
	return v.Producer
}

// soleReader returns the one node that reads v, if it is of a kind and understood.
func soleReader(v *graph.Value, kind string) *graph.Node {
	if n := rewrite.SoleReader(v); rewrite.Understood(n) && n.Kind() == kind {
		return n
	}
	return nil
}

// otherOperand returns the operand of a binary node that is not v, or nil if both are.
func otherOperand(n *graph.Node, v *graph.Value) *graph.Value {
	if at := slices.IndexFunc(n.Inputs, func(operand *graph.Value) bool { return operand != v }); at >= 0 && broadcasts(n) {
		return n.Inputs[at]
	}
	return nil
}

// broadcasts reports whether n aligns its operands as NumPy does, which old opsets need not.
func broadcasts(n *graph.Node) bool {
	_, ok := n.Op.(ops.Elementwise)
	return ok
}

func isRanked(v *graph.Value) bool {
	return v != nil && v.Type.Kind == graph.TensorKind && v.Type.Ranked
}

func hasRank(v *graph.Value, rank int) bool { return isRanked(v) && v.Type.Rank() == rank }

// sameShape reports whether two tensors have one shape on every run.
func sameShape(a, b graph.Type) bool { return a.Ranked && b.Ranked && a.Shape.Equal(b.Shape) }

// isSmaller reports whether a is repeated along some axis when it is broadcast to b.
func isSmaller(a, b graph.Type) bool {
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

// neverExceeds reports whether each dimension of small is at most that of big, unless that is 0.
func neverExceeds(small, big graph.Shape) bool {
	return fitsIn(small, big) && slices.EqualFunc(small, big, func(s, b graph.Dim) bool {
		_, sKnown := s.Int()
		_, bKnown := b.Int()
		return sKnown || !bKnown // any symbol fits in a number, since only a broadcast that runs counts
	})
}

// fitsIn reports whether broadcasting with small, if it succeeds, leaves big as it is.
func fitsIn(small, big graph.Shape) bool {
	both, err := graph.Broadcast(small, big)
	return err == nil && both.Equal(big)
}

// intAttr returns an integer attribute.
func intAttr(n *graph.Node, name string, fallback int) int {
	if value, ok := n.Attrs[name].(int64); ok {
		return int(value)
	}
	return fallback
}

// intList returns a list that is an attribute in old opsets and an operand in new ones, and whether
// it is known. A list that is left out is known, and nil.
func intList(n *graph.Node, name string, operand int) ([]int, bool) {
	if values, ok := n.Attrs[name].([]int64); ok {
		list := make([]int, len(values))
		for i, v := range values {
			list[i] = int(v)
		}
		return list, true
	}
	if operand >= len(n.Inputs) || n.Inputs[operand] == nil {
		return nil, true
	}
	return n.Inputs[operand].Type.Ints()
}

// reducedAxes returns the axes that a reduction names, sorted, if it names any and they are known.
func reducedAxes(n *graph.Node) ([]int, bool) {
	given, known := intList(n, "axes", 1)
	if !known || len(given) == 0 || !isRanked(n.Inputs[0]) {
		return nil, false
	}
	axes, err := ops.Axes(given, n.Inputs[0].Type.Rank())
	slices.Sort(axes)
	return axes, err == nil
}

// sequence returns the integers from start up to end.
func sequence(start, end int) []int {
	list := make([]int, 0, max(end-start, 0))
	for i := start; i < end; i++ {
		list = append(list, i)
	}
	return list
}
