// Package lower has the passes that turn a graph into what a device's kernels take. Each asks the device.
// None of its names is promised.
package lower

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// ChannelsLast returns the pass that runs convolutions and pools with their channels last, and
// keeps that layout for as long as it can. accept is asked about each [compound.Lowered] that would
// result, which has typed operands and outputs but is not yet in the graph.
func ChannelsLast(accept func(*graph.Node) bool) rewrite.Pass {
	return rewrite.Pass{
		Name:     "channels-last",
		Summary:  "runs convolutions and pools with channels last, and cancels the Transposes between them",
		Required: true,
		Run: func(e *rewrite.Editor) error {
			l := &layout{editor: e, accept: accept, copies: map[placement]*graph.Value{}}
			lowered := false
			for n := range e.Nodes() {
				if ops.LayoutOf(n) == ops.ChannelsLast {
					lowered = l.lower(n) || lowered
				}
			}
			if err := e.Settle(); err != nil || !lowered {
				return err
			}
			for n := range e.Nodes() {
				l.sink(n)
			}
			return nil
		},
	}
}

type layout struct {
	editor *rewrite.Editor
	accept func(*graph.Node) bool
	copies map[placement]*graph.Value // values with their channels last, so that each is made once
}

type placement struct {
	value *graph.Value
	graph *graph.Graph
	rank  int
}

// lower puts n between two Transposes.
func (l *layout) lower(n *graph.Node) bool {
	const rule = "lower"
	switch {
	case !query.IsRanked(n.Inputs[0]) || !query.IsRanked(n.Outputs[0]):
		l.editor.Refuse(rule, n, "the rank is not known")
		return false
	case slices.ContainsFunc(n.Outputs[1:], (*graph.Value).IsUsed):
		l.editor.Refuse(rule, n, "its indices are read")
		return false
	}
	p, rank := l.editor.Patch(rule, n), n.Inputs[0].Type.Rank()
	y := addLowered(p, n, l.last(p, n, n.Inputs[0], rank))
	return p.Replace(n.Outputs[0], query.Transpose(p, y, ops.ToChannelsFirst(rank))).ApplyIf(l.accept, y.Producer)
}

// addLowered adds n in the form that takes x, its first operand with the channels last.
func addLowered(p *rewrite.Patch, n *graph.Node, x *graph.Value) *graph.Value {
	lowered := compound.AsLowered(n)
	lowered.ChannelsLast = true
	return p.Add(lowered.Node(n, query.WithFirst(n, x)), 1)[0]
}

// storedLast returns the value with its channels last of which v is the transpose, or nil.
func storedLast(v *graph.Value) *graph.Value {
	if perm := query.Permutation(query.Producer(v, "Transpose")); len(perm) >= 3 && slices.Equal(perm, ops.ToChannelsFirst(len(perm))) {
		return v.Producer.Inputs[0]
	}
	return nil
}

// copyOf returns an operand of n with its channels last, if the graph has that already.
func (l *layout) copyOf(n *graph.Node, v *graph.Value, rank int) *graph.Value {
	if stored := storedLast(v); stored != nil && query.HasRank(v, rank) {
		return stored
	}
	if made := l.copies[placement{v, n.Graph, rank}]; made != nil && (made.Producer == nil || made.Producer.Graph != nil) {
		return made
	}
	return nil
}

// last returns an operand of n, given axes of size 1 in front up to a rank, with its channels last.
func (l *layout) last(p *rewrite.Patch, n *graph.Node, v *graph.Value, rank int) *graph.Value {
	made := l.copyOf(n, v, rank)
	if made != nil {
		return made
	}
	perm, missing := ops.ToChannelsLast(rank), rank-v.Type.Rank()
	switch t := v.Const(); {
	case t != nil:
		padded := ops.Must(t.Reshape(append(slices.Repeat([]int{1}, missing), t.Shape()...)...))
		made = p.Const(ops.Transposed(padded, perm))
	case missing > 0:
		made = query.Transpose(p, p.OpAt(13, "Unsqueeze", nil, v, p.Ints(query.Sequence(0, missing)...)), perm)
	default:
		made = query.Transpose(p, v, perm)
	}
	l.copies[placement{v, n.Graph, rank}] = made
	return made
}
