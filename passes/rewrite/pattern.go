package rewrite

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/elementwise"
)

// Pattern describes how a value is computed. It calls rest for each way in which v fits, until
// that returns true, and undoes its bindings if none does.
type Pattern func(m *Match, v *graph.Value, rest func() bool) bool

// Match is what a pattern found.
type Match struct {
	// Nodes are the nodes that Op patterns matched, the root first.
	Nodes []*graph.Node
	bound []binding
}

type binding struct {
	name  string
	value *graph.Value
}

// Value returns the value bound to a name, or nil.
func (m *Match) Value(name string) *graph.Value {
	for _, b := range m.bound {
		if b.name == name {
			return b.value
		}
	}
	return nil
}

// Node returns the producer of the value bound to a name, or nil.
func (m *Match) Node(name string) *graph.Node {
	if v := m.Value(name); v != nil {
		return v.Producer
	}
	return nil
}

// Any matches every value, and binds it. A name that occurs twice stands for one value.
func Any(name string) Pattern {
	return func(m *Match, v *graph.Value, rest func() bool) bool {
		if earlier := m.Value(name); v == nil || earlier != nil {
			return v != nil && v == earlier && rest()
		}
		m.bound = append(m.bound, binding{name, v})
		if rest() {
			return true
		}
		m.bound = m.bound[:len(m.bound)-1]
		return false
	}
}

// Scalar matches a floating-point constant of one element, and binds it.
func Scalar(name string) Pattern {
	return Any(name).Where(func(v *graph.Value) bool {
		_, ok := ScalarOf(v)
		return ok && v.Type.DType.IsFloat()
	})
}

// Number matches a constant of one element that is exactly this.
func Number(want float64) Pattern {
	return func(_ *Match, v *graph.Value, rest func() bool) bool {
		got, ok := ScalarOf(v)
		return ok && got == want && rest()
	}
}

// ScalarOf returns the number in a constant of one element, whatever its rank.
func ScalarOf(v *graph.Value) (float64, bool) {
	t := v.Const()
	if t == nil || t.Len() != 1 || !t.DType().IsFloat() && !t.DType().IsInteger() {
		return 0, false
	}
	return ops.Floats(t)[0], true
}

// Op matches the first output of a node of a kind, in the root's graph, whose first operands fit.
// The operands of a commutative operator may come in either order.
func Op(kind string, operands ...Pattern) Pattern {
	return func(m *Match, v *graph.Value, rest func() bool) bool {
		if v == nil || v.Producer == nil {
			return false
		}
		n := v.Producer
		if n.Kind() != kind || n.Outputs[0] != v || len(n.Inputs) < len(operands) || !Understood(n) ||
			len(m.Nodes) > 0 && n.Graph != m.Nodes[0].Graph {
			return false
		}
		if _, aligned := n.Op.(*elementwise.AxisAligned); aligned { // it does not broadcast as NumPy does
			return false
		}
		op, ok := n.Op.(ops.Commuter)
		commutes := ok && op.Commutes() && len(operands) == 2
		m.Nodes = append(m.Nodes, n)
		if each(m, operands, n.Inputs, rest) || commutes && each(m, operands, []*graph.Value{n.Inputs[1], n.Inputs[0]}, rest) {
			return true
		}
		m.Nodes = m.Nodes[:len(m.Nodes)-1]
		return false
	}
}

func each(m *Match, patterns []Pattern, values []*graph.Value, rest func() bool) bool {
	if len(patterns) == 0 {
		return rest()
	}
	return patterns[0](m, values[0], func() bool { return each(m, patterns[1:], values[1:], rest) })
}

// Either matches the first of the choices that fits.
func Either(choices ...Pattern) Pattern {
	return func(m *Match, v *graph.Value, rest func() bool) bool {
		return slices.ContainsFunc(choices, func(p Pattern) bool { return p(m, v, rest) })
	}
}

// As also binds the value that p matches.
func (p Pattern) As(name string) Pattern {
	bind := Any(name)
	return func(m *Match, v *graph.Value, rest func() bool) bool {
		return bind(m, v, func() bool { return p(m, v, rest) })
	}
}

// Where narrows p to the values that pass a test.
func (p Pattern) Where(test func(*graph.Value) bool) Pattern {
	return func(m *Match, v *graph.Value, rest func() bool) bool {
		return p(m, v, func() bool { return test(v) && rest() })
	}
}

// Match returns the first way in which the first output of root fits p, such that nothing else
// reads what the matched nodes pass to each other. If it fits only otherwise, that is a refusal.
func (e *Editor) Match(rule string, p Pattern, root *graph.Node) *Match {
	m := &Match{}
	var shared *graph.Value
	if len(root.Outputs) > 0 && p(m, root.Outputs[0], func() bool { shared = m.shared(); return shared == nil }) {
		return m
	}
	if shared != nil {
		e.Refuse(rule, root, "%q is also read elsewhere", shared.Name)
	}
	return nil
}

// shared returns a value inside the match that is needed outside it, or nil.
func (m *Match) shared() *graph.Value {
	outside := func(use graph.Use) bool { return !slices.Contains(m.Nodes, use.Node) }
	for _, n := range m.Nodes {
		for _, v := range n.Outputs {
			if v != nil && v != m.Nodes[0].Outputs[0] && (v.IsOutput() || slices.ContainsFunc(v.Uses(), outside)) {
				return v
			}
		}
	}
	return nil
}

// SoleReader returns the node that alone reads v, in the graph that defines v, or nil.
func SoleReader(v *graph.Value) *graph.Node {
	uses := v.Uses()
	if v.IsOutput() || len(uses) == 0 || uses[0].Node.Graph != v.Graph ||
		slices.ContainsFunc(uses, func(use graph.Use) bool { return use.Node != uses[0].Node }) {
		return nil
	}
	return uses[0].Node
}
