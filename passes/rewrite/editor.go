// Package rewrite edits graphs, and records every edit.
// Only the names that docs/graph.md shows are promised.
package rewrite

import (
	"fmt"
	"iter"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Editor is the one way in which a pass changes a graph.
type Editor struct {
	Graph *graph.Graph

	log       *PassRecord
	watcher   Watcher
	ledger    *ledger // nil unless the passes are verified
	patches   int
	limit     int
	admit     func(*graph.Node) error
	names     int
	weights   float64 // the bytes of constants at the last count, and of those made since
	unsettled bool
	typeError error // from the last inference of the whole graph
	checkers  map[*graph.Graph]*checker
	positives positives
}

// Nodes yields the nodes that a pass may rewrite, in subgraphs too, each after those it reads.
// It leaves out the nodes added since the last Settle.
func (e *Editor) Nodes() iter.Seq[*graph.Node] {
	return func(yield func(*graph.Node) bool) {
		for n := range e.Graph.AllNodes() {
			if e.stopped() || Typed(n) && !yield(n) {
				return
			}
		}
	}
}

// Graphs returns the graph and its subgraphs at any depth.
func (e *Editor) Graphs() []*graph.Graph {
	graphs := []*graph.Graph{e.Graph}
	for n := range e.Graph.AllNodes() {
		graphs = append(graphs, n.Subgraphs()...)
	}
	return graphs
}

// Understood is Typed for a neighbour of the node that a pass has come to. A very wide one does not
// count, since each of its neighbours would look through all the others.
func Understood(n *graph.Node) bool {
	const widest = 512
	return n != nil && len(n.Inputs)+len(n.Outputs) <= widest && Typed(n)
}

// Typed reports whether n, which may be nil, has one of Kiln's operators, and the kind of
// each operand and result is known. Inference does not reach the subgraphs of every node.
// No pass may touch a check of shapes.
func Typed(n *graph.Node) bool {
	opaque := func(v *graph.Value) bool { return v != nil && (v.Type.Kind == graph.Opaque || !v.Type.Present()) }
	return n != nil && n.Op != nil && !n.Custom && !ops.ChecksShapes(n) &&
		!slices.ContainsFunc(n.Inputs, opaque) && !slices.ContainsFunc(n.Outputs, opaque)
}

// Settle sorts the graph and infers its types again, if it has changed. That happens after each
// pass; one that walks the graph twice calls it in between.
func (e *Editor) Settle() error {
	if !e.unsettled {
		return nil
	}
	e.unsettled, e.positives.current = false, false
	if err := e.Graph.Sort(); err != nil {
		return err
	}
	// A node that has come to be known as invalid is left Opaque, and reports that when it runs.
	e.typeError = ops.InferGraph(e.Graph)
	return nil
}

// charge ends the pass if new constants of some size take the graph's past the memory limit. Many
// nodes may share one weight, and a pass may give each a copy.
func (e *Editor) charge(bytes float64) {
	if e.weights += bytes; e.weights <= float64(e.Graph.Limits.MaxMemory()) {
		return
	}
	e.weights = bytes + WeightBytes(e.Graph)
	ops.Must0(e.Graph.Limits.CheckMemory(e.weights))
}

// WeightBytes returns the size of the constants that the nodes of g and its subgraphs read.
func WeightBytes(g *graph.Graph) float64 {
	total := 0.0
	seen := map[*tensor.Tensor]bool{nil: true}
	for n := range g.AllNodes() {
		for _, v := range n.Inputs {
			if !seen[v.Const()] {
				total, seen[v.Const()] = total+v.Type.Bytes(), true
			}
		}
	}
	return total
}

// Refuse records why a rule that matched n leaves it alone.
func (e *Editor) Refuse(rule string, n *graph.Node, format string, args ...any) {
	e.RefusePair(rule, n, nil, format, args...)
}

// RefusePair is Refuse for a rule that would have joined n with a partner.
func (e *Editor) RefusePair(rule string, n, partner *graph.Node, format string, args ...any) {
	refusal := Refusal{Pass: e.log.Name, Rule: rule, Node: describe(n), Reason: fmt.Sprintf(format, args...)}
	e.log.Refusals = append(e.log.Refusals, refusal)
	if e.watcher != nil {
		e.watcher.Refused(n, partner, refusal)
	}
}

// Forward applies the patch that makes the readers of the first output of n read v.
func (e *Editor) Forward(rule string, n *graph.Node, v *graph.Value) bool {
	return e.Patch(rule, n).Replace(n.Outputs[0], v).Apply()
}

func (e *Editor) stopped() bool { return e.limit != 0 && e.patches >= e.limit }
