// Package batch runs several sets of inputs as one, where that cannot change their results.
package batch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
)

// role says how a value depends on the batch.
type role int

const (
	shared  role = iota // not at all
	counted             // a shape, or the like, that holds the number of rows
	rowwise             // its first axis is the batch, and each row comes from that row of the inputs alone
)

// The names of the symbols in a proof. Inference calls "?" those that it cannot express.
const (
	rowsName  = "#"
	otherName = "d"
)

// proof follows the batch axis through a graph, with types of its own in which all inputs share that axis.
type proof struct {
	rows  graph.Dim
	types map[*graph.Value]graph.Type
	roles map[*graph.Value]role
}

// Check returns nil if each row of every output comes from the same row of the required inputs and
// from no other, and otherwise what is in the way. It takes the graph as the file has it. What it
// cannot prove, it refuses.
func Check(g *graph.Graph) error {
	p := proof{graph.Named(rowsName), map[*graph.Value]graph.Type{}, map[*graph.Value]role{}}
	for _, in := range g.Inputs {
		if feed.Required(in) {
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
	if slices.ContainsFunc(g.Outputs, func(out graph.Output) bool { return p.roles[out.Value] != rowwise }) {
		return errors.New("an output has no row for each row of the inputs")
	}
	return nil
}

func (p proof) addInput(in graph.Input) error {
	t := in.Declared
	if t.Kind != graph.TensorKind || !t.Ranked || t.Rank() == 0 || isFixed(t.Shape[0]) {
		return fmt.Errorf("input %q (%s) has no dynamic first dimension", in.Value.Name, t)
	}
	shape := graph.Shape{p.rows}
	for _, d := range t.Shape[1:] {
		if !isFixed(d) {
			d = graph.Named(otherName)
		}
		shape = append(shape, d)
	}
	p.types[in.Value], p.roles[in.Value] = graph.TensorOf(t.DType, shape), rowwise
	return nil
}

func isFixed(d graph.Dim) bool {
	_, fixed := d.Int()
	return fixed
}

func mayCountRows(d graph.Dim) bool { return strings.ContainsAny(d.String(), rowsName+"?") }

// addNode gives the results of n their roles, if they have any.
func (p proof) addNode(n *graph.Node) bool {
	if n.Subgraphs() != nil || ops.IsRandom(n) {
		return false
	}
	s := step{Node: n, in: n.InputTypes(), roles: make([]role, len(n.Inputs))}
	for i, v := range n.Inputs {
		if t, ok := p.types[v]; ok {
			s.in[i], s.roles[i] = t, p.roles[v]
		}
	}
	var err error
	if s.out, err = ops.Infer(n, s.in); err != nil {
		return false
	}
	for i, v := range n.Outputs {
		if v.IsUsed() {
			var ok bool
			if p.roles[v], ok = p.roleOf(s, s.out[i]); !ok {
				return false
			}
			p.types[v] = s.out[i]
		}
	}
	return true
}

func (p proof) roleOf(s step, result graph.Type) (role, bool) {
	_, readsShapes := s.Op.(ops.ShapeReader)
	elements, isTracked := result.Elements()
	switch {
	case !slices.Contains(s.roles, rowwise) && !slices.Contains(s.roles, counted):
		return shared, true
	case isTracked && (readsShapes || !slices.Contains(s.roles, rowwise)):
		if slices.ContainsFunc(elements, mayCountRows) {
			return counted, true
		}
		return shared, true
	default:
		return rowwise, p.hasRows(result) && s.keepsRowsApart()
	}
}

// hasRows reports whether the batch is a tensor's first axis, and has no part in the others.
func (p proof) hasRows(t graph.Type) bool {
	return t.Kind == graph.TensorKind && t.Ranked && t.Rank() > 0 &&
		t.Shape[0].Equal(p.rows) && !slices.ContainsFunc(t.Shape[1:], mayCountRows)
}
