// Package batch runs several sets of inputs as one, where that cannot change their results.
package batch

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// role says how a value depends on the batch.
type role int

// From rowwise on, one axis has an equal part for each row in turn, and no other axis depends on the batch.
const (
	shared    role = iota // not at all
	counted               // a shape, or the like, that holds the number of rows
	rowwise               // each part comes from that row of the inputs alone
	numbered              // each part is its row's number times a stride, plus offsets that all parts share
	addressed             // its last axis has coordinates: the row's number, and then rowwise ones
	shapeOnly             // nothing is known of its contents
)

// fact is what a proof knows of a value.
type fact struct {
	role role
	axis int // of the batch

	stride  graph.Dim // of a numbered value
	offset  bool      // a numbered value has offsets, none of them negative
	natural bool      // a shared value has no negative element
}

// proof follows the batch axis through a graph, with types of its own in which all inputs share that axis.
type proof struct {
	rows    graph.Dim
	types   map[*graph.Value]graph.Type
	facts   map[*graph.Value]fact
	renamed map[string][][2]graph.Dim
}

// Check returns nil if each row of every output comes from the same row of the required inputs and
// from no other, and otherwise what is in the way. It takes the graph as the file has it. What it
// cannot prove, it refuses.
func Check(g *graph.Graph) error {
	p := &proof{positive(rowsName), map[*graph.Value]graph.Type{}, map[*graph.Value]fact{}, map[string][][2]graph.Dim{}}
	for _, in := range g.Inputs {
		if in.Required() {
			if err := p.addInput(in); err != nil {
				return err
			}
		}
	}
	for _, n := range g.Nodes {
		if !p.addNode(n) {
			return fmt.Errorf("node %s is not known to keep the rows of a batch apart", n.Label())
		}
	}
	for _, out := range g.Outputs {
		if p.facts[out.Value].role != rowwise || !p.types[out.Value].Shape[0].Equal(p.rows) {
			return fmt.Errorf("output %q has no row for each row of the inputs", out.Name)
		}
	}
	return nil
}

func (p *proof) addInput(in graph.Input) error {
	t := in.Declared
	if t.Kind != graph.TensorKind || !t.Ranked || t.Rank() == 0 || isFixed(t.Shape[0]) {
		return fmt.Errorf("input %q (%s) has no dynamic first dimension", in.Value.Name, t)
	}
	shape := graph.Shape{p.rows}
	for _, d := range t.Shape[1:] {
		if !isFixed(d) {
			d = positive(otherName)
		}
		shape = append(shape, d)
	}
	p.types[in.Value], p.facts[in.Value] = graph.TensorOf(t.DType, shape), fact{role: rowwise}
	return nil
}

// addNode records the facts of the results of n, if they have any.
func (p *proof) addNode(n *graph.Node) bool {
	if n.Subgraphs() != nil || ops.IsRandom(n) {
		return false
	}
	s := step{proof: p, Node: n, in: n.InputTypes(), of: make([]fact, len(n.Inputs))}
	for i, v := range n.Inputs {
		if t, ok := p.types[v]; ok {
			s.in[i], s.of[i] = t, p.facts[v]
		}
	}
	out, err := ops.Infer(n, s.in)
	if err != nil {
		return false
	}
	if n.Kind() == "CastLike" { // it reads only the type of its second operand
		s.in, s.of = s.in[:1], s.of[:1]
	}
	for i, v := range n.Outputs {
		if !v.IsUsed() {
			continue
		}
		s.out = out[i]
		f, ok := s.conclude()
		if !ok {
			return false
		}
		switch {
		case f.role == shared:
			s.out.Shape, s.out.Tracked = p.renameAll(s.out.Shape, -1), p.renameAll(s.out.Tracked, -1)
		case f.role >= rowwise:
			s.out.Shape = p.renameAll(s.out.Shape, f.axis)
		}
		p.types[v], p.facts[v] = s.out, f
	}
	return true
}

// conclude returns the fact of a step's result.
func (s *step) conclude() (f fact, ok bool) {
	_, readsShapes := s.Op.(ops.ShapeReader)
	elements, isTracked := s.out.Elements()
	switch {
	case s.all(shared):
		return fact{natural: s.isNatural()}, true
	case isTracked && (readsShapes || s.all(shared, counted)):
		if slices.ContainsFunc(elements, mayCountRows) {
			return fact{role: counted}, true
		}
		return fact{}, true
	case s.out.Kind != graph.TensorKind || !s.out.Ranked || slices.ContainsFunc(s.in, isShapeless):
		return f, false
	}
	s.nameLeftover()
	if s.axis, ok = s.batchAxis(s.out.Shape); !ok {
		return f, false
	}
	if s.all(shared, counted, rowwise) && s.Kind() != "Range" {
		return fact{role: rowwise, axis: s.axis}, s.keepsRowsApart()
	}
	f, ok = s.followRowNumbers()
	f.axis = s.axis
	return f, ok
}

func isShapeless(t graph.Type) bool { return t.Present() && (t.Kind != graph.TensorKind || !t.Ranked) }
