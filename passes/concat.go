package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// rejoinParts has a Concat read a whole in place of all its parts: what a Split took apart, or what
// an earlier Concat joined, as in DenseNet. The whole can then be written where it belongs.
func rejoinParts(e *rewrite.Editor, n *graph.Node) {
	out := n.Outputs[0]
	if !query.IsRanked(out) || out.Type.Tracked != nil || !rewrite.Understood(n) {
		return
	}
	rank := out.Type.Rank()
	axis := n.Op.(*rearrange.Concat).AxisIn(rank)
	var inputs []*graph.Value
	for rest := n.Inputs; len(rest) > 0; {
		whole, parts := wholeOf(n, rest, axis, rank)
		inputs, rest = append(inputs, whole), rest[parts:]
	}
	if len(inputs) < len(n.Inputs) {
		p := e.Patch("rejoin-parts", n).Require(n)
		p.Replace(out, p.Copy(n, inputs...)[0]).Apply()
	}
}

// wholeOf returns the value that the most of some first operands of n make up, and how many those are.
func wholeOf(n *graph.Node, rest []*graph.Value, axis, rank int) (whole *graph.Value, parts int) {
	const mostReaders = 64 // keeps the search linear
	leads := func(list []*graph.Value) bool { return len(list) <= len(rest) && slices.Equal(list, rest[:len(list)]) }
	whole, parts = rest[0], 1
	if split := query.Producer(whole, "Split"); split != nil && leads(split.Outputs) && (split.Op.(*rearrange.Split).Axis+rank)%rank == axis {
		return split.Inputs[0], len(split.Outputs)
	}
	// An earlier Concat has been through this too, so each leads to the next. Being shorter, none reads n.
	for grown := true; grown && len(whole.Uses()) <= mostReaders; {
		grown = false
		for _, use := range whole.Uses() {
			other := use.Node
			more := len(other.Inputs) - 1
			if use.Index == 0 && other.Graph == n.Graph && other.Kind() == "Concat" && rewrite.Understood(other) && other.Outputs[0].IsUsed() &&
				more > 0 && parts+more <= len(rest) && parts+more < len(n.Inputs) && slices.Equal(other.Inputs[1:], rest[parts:parts+more]) &&
				other.Op.(*rearrange.Concat).AxisIn(rank) == axis {
				whole, parts, grown = other.Outputs[0], parts+more, true
				break
			}
		}
	}
	return whole, parts
}
