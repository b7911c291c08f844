package command

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
)

// expose makes the named values the only outputs of a sorted graph, and drops the nodes that they
// do not need, supported or not. The name of a node stands for all of its results.
func expose(g *graph.Graph, names []string) error {
	var values []*graph.Value
	for _, name := range names {
		found := lookUp(g, name)
		if len(found) == 0 {
			return notExposable(g, name)
		}
		values = append(values, found...)
	}
	g.ClearOutputs()
	for i, v := range values {
		if !slices.Contains(values[:i], v) {
			g.AddOutput(v.Name, v)
		}
	}
	for _, n := range slices.Backward(g.Nodes) {
		if !slices.ContainsFunc(n.Outputs, (*graph.Value).IsUsed) {
			n.Remove()
		}
	}
	return g.Sort()
}

func lookUp(g *graph.Graph, name string) []*graph.Value {
	var values, ofNode []*graph.Value
	for _, in := range g.Inputs {
		values = append(values, in.Value)
	}
	for _, out := range g.Outputs {
		values = append(values, out.Value)
	}
	for _, n := range g.Nodes {
		if values = append(append(values, n.Inputs...), n.Outputs...); n.Name == name {
			ofNode = slices.DeleteFunc(slices.Clone(n.Outputs), func(v *graph.Value) bool { return v == nil })
		}
	}
	if at := slices.IndexFunc(values, func(v *graph.Value) bool { return v != nil && v.Name == name }); at >= 0 {
		return values[at : at+1]
	}
	return ofNode
}

func notExposable(g *graph.Graph, name string) error {
	for n := range g.AllNodes() {
		for _, sub := range n.Subgraphs() {
			if lookUp(sub, name) != nil {
				return fmt.Errorf("%q is inside a subgraph of node %s, which may run any number of times", name, n.Label())
			}
		}
	}
	return fmt.Errorf("the model has no value or node named %q", name)
}
