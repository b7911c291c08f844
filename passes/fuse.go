package passes

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

// Limits of a fused region.
const (
	maxOperands     = 16
	maxResults      = 8
	maxInstructions = 128
	maxReaders      = 64 // of a node that joins one; it keeps the search linear
	maxRepeated     = 3  // cheap instructions on a smaller shape, which are redone for every element
)

// A region grows from its last node, the root, towards its operands, and runs in the root's place.
// A node joins only together with all its descendants that come before the root. So the order of
// the nodes stays one that runs, and no path can leave a region and come back.
var elementwiseFusion = rewrite.Pass{
	Name:    "elementwise-fusion",
	Summary: "joins connected elementwise nodes into one program",
	Run: func(e *rewrite.Editor) error {
		for _, g := range e.Graphs() {
			for _, root := range slices.Backward(arrange(g)) {
				if root.program != nil && root.group == nil {
					grow(e, root).fuse(e)
				}
			}
		}
		return nil
	},
}

// vertex is a node with its neighbours in its own graph.
type vertex struct {
	node      *graph.Node
	program   *region.Program // nil if it cannot be fused
	producers []*vertex
	readers   []*vertex
	phase     int
	position  int
	group     *group
}

// arrange orders the nodes of g so that elementwise neighbours have as little as possible between them.
func arrange(g *graph.Graph) []*vertex {
	vertices := make([]*vertex, len(g.Nodes))
	of := make(map[*graph.Node]*vertex, len(g.Nodes))
	for i, n := range g.Nodes {
		v := &vertex{node: n, program: FusibleProgram(n)}
		for _, operand := range n.Reads() {
			source := of[operand.Producer]
			if source == nil {
				continue
			}
			v.producers, source.readers = append(v.producers, source), append(source.readers, v)
			if v.program != nil && source.program != nil {
				v.phase = max(v.phase, source.phase)
			} else {
				v.phase = max(v.phase, source.phase+1)
			}
		}
		vertices[i], of[n] = v, v
	}
	slices.SortStableFunc(vertices, func(a, b *vertex) int { return cmp.Compare(a.phase, b.phase) })
	for i, v := range vertices {
		v.position = i
	}
	return vertices
}

// FusibleProgram returns the program of n, or nil.
func FusibleProgram(n *graph.Node) *region.Program {
	if Unfusible(n) != "" {
		return nil
	}
	return ops.ProgramOf(n)
}

// Unfusible says what keeps n out of every region and epilogue, if anything does. It completes a
// sentence whose subject is the node.
func Unfusible(n *graph.Node) string {
	switch _, elementwise := n.Op.(ops.Elementwise); {
	case !elementwise:
		return "is not elementwise"
	case !rewrite.Understood(n):
		return "is a user's own kernel, or has operands whose types are not known"
	case rewrite.IsDead(n) || n.Outputs[0] == nil:
		return "has a result that nothing reads"
	case ops.IsRandom(n):
		return "draws random numbers"
	case n.Outputs[0].Type.Tracked != nil:
		return "is arithmetic on shapes, which inference must be able to follow"
	case len(n.Inputs) > maxOperands:
		return "has more operands than a region may"
	case ops.MayDivideByZero(n):
		return "may divide integers by zero, and must be named by that error"
	default:
		return ""
	}
}

// group is a region being grown.
type group struct {
	root    *vertex
	members []*vertex
	load
}

// load is what a region uses of its limits.
type load struct {
	operands                        []*graph.Value
	results, instructions, repeated int
}

func grow(e *rewrite.Editor, root *vertex) *group {
	g := &group{root: root, members: []*vertex{root}}
	root.group = g
	g.load, _ = g.loadWith(g.members)
	for i := 0; i < len(g.members); i++ {
		for _, source := range g.members[i].producers {
			if source.program == nil || source.group != nil {
				continue
			}
			if reason := g.admit(source); reason != "" {
				e.RefusePair("join-region", source.node, g.members[i].node, "not joined to %q: %s", root.node.Name, reason)
			}
		}
	}
	return g
}

// admit adds v and its descendants before the root, or says why not.
func (g *group) admit(v *vertex) string {
	size := len(g.members)
	reason := g.enlist(v)
	if reason == "" {
		var grown load
		if grown, reason = g.loadWith(g.members[size:]); reason == "" {
			g.load = grown
			return ""
		}
	}
	for _, member := range g.members[size:] {
		member.group = nil
	}
	g.members = g.members[:size]
	return reason
}

func (g *group) enlist(v *vertex) string {
	switch {
	case v.program == nil:
		return "its result is needed before that, by " + v.node.Label()
	case len(v.readers) > maxReaders || len(g.members) >= maxInstructions:
		return "the region would be too large"
	}
	v.group, g.members = g, append(g.members, v)
	for _, reader := range v.readers {
		if reader.group != nil || reader.position > g.root.position {
			continue // a reader in another region runs in the place of that region's root, which is later
		}
		if reason := g.enlist(reader); reason != "" {
			return reason
		}
	}
	return ""
}

// loadWith returns the load once the newest members are counted, and any limit that it breaks.
func (g *group) loadWith(newest []*vertex) (load, string) {
	l := g.load
	l.operands = slices.Clone(l.operands)
	shape := g.root.node.Outputs[0].Type
	for _, v := range newest {
		for _, operand := range v.node.Inputs {
			if operand != nil && !query.IsLiteral(operand, v.node) && !slices.Contains(l.operands, operand) {
				l.operands = append(l.operands, operand)
			}
		}
		own := v.node.Outputs[0].Type
		if g.exports(v) {
			if l.results += len(v.node.Outputs); v != g.root && !query.SameShape(own, shape) {
				return l, "a result that is read elsewhere may have another shape"
			}
		}
		steps, costly := weigh(v.program)
		if l.instructions += steps; query.IsSmaller(own, shape) {
			if l.repeated += steps; costly || l.repeated > maxRepeated {
				return l, "it would be computed again for every element of a larger shape"
			}
		}
	}
	l.operands = slices.DeleteFunc(l.operands, func(operand *graph.Value) bool {
		return slices.ContainsFunc(g.members, func(v *vertex) bool { return v.node == operand.Producer })
	})
	if len(l.operands) > maxOperands || l.results > maxResults || l.instructions > maxInstructions {
		return l, "the region would be too large"
	}
	return l, ""
}

// exports reports whether anything outside the region reads v.
func (g *group) exports(v *vertex) bool {
	return slices.ContainsFunc(v.readers, func(reader *vertex) bool { return reader.group != g }) ||
		slices.ContainsFunc(v.node.Outputs, func(out *graph.Value) bool { return out != nil && out.IsOutput() })
}

// weigh counts the arithmetic of a program, and reports whether any costs more than an addition.
func weigh(p *region.Program) (steps int, costly bool) {
	for _, in := range p.Instrs {
		switch in.Func {
		case region.Input, region.Const:
			continue
		case region.Cast, region.Add, region.Sub, region.Mul, region.Min, region.Max, region.Neg, region.Abs,
			region.And, region.Or, region.Xor, region.Not, region.Equal, region.Less, region.LessOrEqual, region.Where:
		default:
			costly = true
		}
		steps++
	}
	return steps, costly
}

func (g *group) fuse(e *rewrite.Editor) {
	if len(g.members) == 1 && g.root.node.Kind() != "Pow" {
		return
	}
	slices.SortFunc(g.members, func(a, b *vertex) int { return a.position - b.position })
	p := e.Patch("join-region", g.root.node)
	var j query.Joiner
	var results []*graph.Value
	for _, v := range g.members {
		p.Also(v.node)
		j.Add(v.node, v.program)
		if g.exports(v) {
			results = append(results, slices.DeleteFunc(slices.Clone(v.node.Outputs), isUnused)...)
		}
	}
	program, err := j.Finish(results...)
	if err != nil {
		e.Refuse("join-region", g.root.node, "%v", err)
		return
	}
	if len(g.members) == 1 && slices.ContainsFunc(program.Instrs, func(in region.Instr) bool { return in.Func == region.Pow }) {
		return
	}
	fused := &graph.Node{Domain: ops.KilnDomain, OpType: "Fused", Opset: 1, Attrs: graph.Attrs{"program": program}, Inputs: j.Operands}
	for i, v := range p.Add(fused, len(results)) {
		p.Replace(results[i], v)
	}
	p.Apply()
}

func isUnused(v *graph.Value) bool { return !v.IsUsed() }
