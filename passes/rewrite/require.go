package rewrite

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// requirement is the shape rule of a node, on the operands that it had.
type requirement struct {
	node    *graph.Node
	in      []graph.Type
	sources []source
}

// source is a value that has a Dim as a dimension, or as an element.
type source struct {
	dim     graph.Dim
	value   *graph.Value
	index   int
	element bool
}

// checker is the one node of a graph that holds the requirements of its rewrites.
type checker struct {
	op       *ops.CheckShapes
	node     *graph.Node // nil until there is a requirement
	operands map[*graph.Value]int
}

// Require keeps the shape rules of some nodes in force, though the patch removes them or gives them
// other operands: a run still fails with their errors. So a rewrite has to be right only for shapes
// that they accept. It costs nothing for a node that accepts all.
func (p *Patch) Require(nodes ...*graph.Node) *Patch {
	for _, n := range nodes {
		if !p.editor.mayFail(n) {
			continue
		}
		r, err := p.editor.requirementOf(n, p.matched[0].Graph)
		if p.keep(err); p.editor.admit != nil {
			p.keep(p.editor.admit(newCheckNode(nil)))
		}
		p.required = append(p.required, r)
	}
	return p
}

func newCheckNode(op *ops.CheckShapes) *graph.Node {
	return &graph.Node{Domain: ops.KilnDomain, OpType: "CheckShapes", Opset: 1, Op: op}
}

func (e *Editor) checkerOf(g *graph.Graph) *checker {
	if e.checkers == nil {
		e.checkers = map[*graph.Graph]*checker{}
	}
	if e.checkers[g] == nil {
		e.checkers[g] = &checker{op: &ops.CheckShapes{}, operands: map[*graph.Value]int{}}
	}
	return e.checkers[g]
}

// requirementOf finds the values from whose shapes those of the operands of n follow, for a patch in g.
func (e *Editor) requirementOf(n *graph.Node, g *graph.Graph) (r requirement, err error) {
	unknown := fmt.Errorf("only running node %s shows whether it accepts its operands", n.Label())
	if n.Graph != g { // it runs whether or not g does
		return r, unknown
	}
	r = requirement{node: n, in: n.InputTypes()}
	formulas := &e.checkerOf(g).op.Formulas
	trace := func(d graph.Dim, from *graph.Value) bool {
		var found []source
		for _, symbol := range formulas.Missing(d) {
			s, ok := sourceOf(symbol, from, g)
			if !ok {
				return false
			}
			found = append(found, s)
		}
		r.sources = append(r.sources, found...)
		return true
	}
	for i, v := range n.Inputs {
		if v == nil {
			continue
		}
		if r.in[i] = v.Type.Bare(); !v.Type.Ranked {
			return r, unknown
		}
		for axis, d := range v.Type.Shape {
			if !trace(d, v) {
				r.sources = append(r.sources, source{dim: d, value: v, index: axis})
			}
		}
		if slices.Contains(ops.ValueInputs(n.Op), i) {
			elements, known := v.Type.Elements()
			switch _, expands := n.Op.(ops.Composite); {
			case known && !slices.ContainsFunc(elements, func(d graph.Dim) bool { return !trace(d, v) }):
				r.in[i].Tracked = elements
			case !expands: // the node is as cheap as its check would be
				return r, unknown
			case v.Type.IsSmall() && v.Type.DType.IsInteger():
				count, _ := v.Type.Shape.Size().Int()
				for index := range count {
					d := graph.UnknownInt()
					r.in[i].Tracked, r.sources = append(r.in[i].Tracked, d), append(r.sources, source{dim: d, value: v, index: index, element: true})
				}
			}
		}
	}
	return r, nil
}

// sourceOf returns a value that has a symbol as a dimension. It prefers an input, or else the
// earliest that it finds on the way to v, since one more reader may keep a value from being fused.
func sourceOf(symbol graph.Dim, v *graph.Value, g *graph.Graph) (found source, ok bool) {
	const maxVisited = 256
	has := func(v *graph.Value) bool {
		axis := slices.IndexFunc(v.Type.Shape, symbol.Equal)
		if axis >= 0 {
			found, ok = source{dim: symbol, value: v, index: axis}, true
		}
		return axis >= 0
	}
	for g != nil {
		if slices.ContainsFunc(g.Inputs, func(in graph.Input) bool { return has(in.Value) }) {
			return found, true
		}
		g = outer(g)
	}
	visited := []*graph.Value{v}
	for i := 0; i < len(visited); i++ {
		if v = visited[i]; (has(v) || !ok) && v.Producer != nil {
			for _, operand := range v.Producer.Inputs {
				if operand != nil && len(visited) < maxVisited && !slices.Contains(visited, operand) {
					visited = append(visited, operand)
				}
			}
		}
	}
	return found, ok
}

// outer returns the graph around g, or nil.
func outer(g *graph.Graph) *graph.Graph {
	if g.Owner == nil {
		return nil
	}
	return g.Owner.Graph
}

// addRequirements hands the patch's requirements to the checker of g.
func (p *Patch) addRequirements(g *graph.Graph) {
	for _, r := range p.required {
		c := p.editor.checkerOf(g)
		if c.node == nil {
			c.node = newCheckNode(c.op)
			c.node.Name = p.name("CheckShapes")
			c.node.Outputs, c.node.Origins = []*graph.Value{{Name: p.name("checked")}}, originsOf(r.node)
			g.Add(c.node)
			p.added = append(p.added, c.node)
		}
		for _, s := range r.sources {
			if c.op.Formulas.Has(s.dim) {
				continue
			}
			if _, has := c.operands[s.value]; !has {
				c.operands[s.value] = len(c.node.Inputs)
				c.node.AppendInput(s.value)
			}
			c.op.Give(s.dim, c.operands[s.value], s.index, s.element)
		}
		c.op.Add(r.node, r.in)
		if !c.node.Outputs[0].Type.Present() {
			_ = ops.InferNode(c.node) // a failure shows when the graph runs
		}
	}
}
