package rewrite

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/rearrange"
)

// positives has the dimensions that are never 0 in a run that succeeds, because some Reshape would
// fail. That stays true through rewrites, since one that removes such a Reshape requires it.
type positives struct {
	byGraph   map[*graph.Graph]graph.Positives
	witnesses map[*graph.Node]bool
	current   bool // all Reshapes have been seen since the last inference
}

func (e *Editor) positivesIn(g *graph.Graph) graph.Positives {
	p := &e.positives
	if p.byGraph == nil {
		p.byGraph, p.witnesses = map[*graph.Graph]graph.Positives{}, map[*graph.Node]bool{}
	}
	if !p.current {
		p.current = true
		p.learn(e.Graph)
	}
	return p.byGraph[g]
}

func (p *positives) learn(g *graph.Graph) {
	if p.byGraph[g] == nil {
		p.byGraph[g] = graph.Positives{}
	}
	known := p.byGraph[g]
	maps.Copy(known, p.byGraph[outer(g)])
	for _, n := range g.Nodes {
		if n.Graph != g {
			continue
		}
		for _, d := range neverZero(n, known) {
			if !known.Has(d) {
				known.Learn(d)
				p.witnesses[n] = true
			}
		}
		for _, sub := range n.Subgraphs() {
			p.learn(sub)
		}
	}
}

// reshapeOf returns the operator and the target of n, if it is a Reshape of which those and the ranks are known.
func reshapeOf(n *graph.Node) (*rearrange.Reshape, graph.Shape) {
	op, ok := n.Op.(*rearrange.Reshape)
	if !ok || !Typed(n) || n.Outputs[0] == nil || !n.Inputs[0].Type.Ranked || !n.Outputs[0].Type.Ranked {
		return nil, nil
	}
	target, _ := op.Target(n.InputTypes()) // inference has accepted it
	return op, target.Dims
}

func isInferred(d graph.Dim) bool { return d.Is(-1) }

// neverZero returns the dimensions that n fails without.
func neverZero(n *graph.Node, known graph.Positives) (dims []graph.Dim) {
	op, target := reshapeOf(n)
	if op == nil || IsDead(n) {
		return nil
	}
	in, out, filled := n.Inputs[0].Type.Shape, n.Outputs[0].Type.Shape, true
	for i, d := range target {
		// A -1 has no value beside a 0, and a 0 past the operand's rank has nothing to copy.
		if !isInferred(d) && (slices.ContainsFunc(target, isInferred) || !op.AllowZero && i >= len(in) && d.NonNegative()) {
			dims = append(dims, out[i])
		} else {
			filled = filled && known.Has(out[i])
		}
	}
	if filled || !slices.ContainsFunc(in, func(d graph.Dim) bool { return !known.Has(d) }) { // both have as many elements
		return slices.Concat(in, out)
	}
	return dims
}

// NeverEmpty notes that a run fails if v has no elements, by the rules that a patch has required.
func (e *Editor) NeverEmpty(g *graph.Graph, v *graph.Value) {
	for _, d := range v.Type.Shape {
		e.positivesIn(g).Learn(d)
	}
}

// ShapeOf returns the shape of the result of n in any run that succeeds. For a Reshape that is
// simpler than inference has it where a computed entry of the target cannot be 0, and so cannot
// copy another dimension.
func (e *Editor) ShapeOf(n *graph.Node) graph.Shape {
	shape := slices.Clone(n.Outputs[0].Type.Shape)
	_, target := reshapeOf(n)
	for i, d := range target {
		if e.positivesIn(n.Graph).Has(d) {
			shape[i] = d
		}
	}
	return shape
}
