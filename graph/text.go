package graph

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// String returns the graph as text, a node to a line.
func (g *Graph) String() string {
	var b strings.Builder
	inputs := make([]string, len(g.Inputs))
	for i, in := range g.Inputs {
		inputs[i] = definition(in.Value)
	}
	fmt.Fprintf(&b, "graph(%s) {\n", strings.Join(inputs, ", "))
	for _, n := range g.Nodes {
		if n.Graph == g {
			fmt.Fprintf(&b, "  %s\n", strings.ReplaceAll(n.String(), "\n", "\n  "))
		}
	}
	outputs := make([]string, len(g.Outputs))
	for i, out := range g.Outputs {
		if outputs[i] = reference(out.Value); out.Name != out.Value.Name {
			outputs[i] += " as " + out.Name
		}
	}
	fmt.Fprintf(&b, "  return %s\n}", strings.Join(outputs, ", "))
	return b.String()
}

// String returns the node as "%y: float32[2] = Relu(%x)", followed by any attributes.
func (n *Node) String() string {
	text := fmt.Sprintf("%s = %s(%s)", joinValues(n.Outputs, definition), n.Kind(), joinValues(n.Inputs, reference))
	for _, name := range slices.Sorted(maps.Keys(n.Attrs)) {
		text += fmt.Sprintf(" %s=%v", name, n.Attrs[name])
	}
	return text
}

func joinValues(values []*Value, spell func(*Value) string) string {
	var parts []string
	given := 0
	for i, v := range values {
		if v == nil {
			parts = append(parts, "_")
		} else {
			parts, given = append(parts, spell(v)), i+1
		}
	}
	return strings.Join(parts[:given], ", ")
}

func reference(v *Value) string { return "%" + v.Name }

func definition(v *Value) string { return reference(v) + ": " + v.Type.String() }
