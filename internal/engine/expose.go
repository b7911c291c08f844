package engine

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Accept checks inputs as Run does, and returns them in the graph's order, with defaults filled in.
// They must be on the host.
func (e *Engine) Accept(in map[string]tensor.Value) ([]tensor.Value, error) {
	f := &frame{in: make([]tensor.Value, len(e.Model.Graph.Inputs))}
	if err := e.bindInputs(f, in); err != nil {
		return nil, err
	}
	for i, v := range f.in {
		if t, ok := v.(*tensor.Tensor); ok {
			if err := e.checkStorage(t, false); err != nil {
				return nil, &ValueError{e.Model.Graph.Inputs[i].Value.Name, err, "input"}
			}
		}
	}
	return f.in, nil
}

// Expose makes the named values the only outputs of a sorted graph, and drops the nodes that they
// do not need, supported or not. The name of a node stands for all of its results.
func Expose(g *graph.Graph, names []string) error {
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
