package onnx

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
)

type functionID struct{ domain, name, overload string }

// call is one use of a model's own function.
type call struct {
	name       string
	function   *onnxpb.Function
	opsets     map[string]int
	attributes map[string]boundAttribute
	caller     *call
}

func (r *reader) indexFunctions(functions []*onnxpb.Function) error {
	r.functions = map[functionID]*onnxpb.Function{}
	for _, f := range functions {
		id := functionID{graph.CanonicalDomain(f.GetDomain()), f.GetName(), f.GetOverload()}
		if r.functions[id] != nil {
			return fmt.Errorf("function %q of domain %q is defined twice", id.name, id.domain)
		}
		r.functions[id] = f
	}
	return nil
}

// callee returns the function that a node calls, or nil. An operator of the same name comes first.
func (r *reader) callee(n *graph.Node, overload string) *onnxpb.Function {
	f := r.functions[functionID{n.Domain, n.OpType, overload}]
	if f != nil && overload == "" {
		if _, known := r.definition(n); known {
			return nil
		}
	}
	return f
}

// inline puts the body of f in place of the node n that calls it.
func (r *reader) inline(f *onnxpb.Function, n *graph.Node, attributes []*onnxpb.Attribute, caller *scope) error {
	body, err := enter(f, n, attributes, caller)
	if err != nil {
		return err
	}
	results := map[string]*graph.Value{}
	for i, v := range n.Outputs {
		if v != nil {
			results[f.Outputs[i]] = v
		}
	}
	if err := body.declare(f.Nodes, results); err != nil {
		return err
	}
	if err := r.nodes(f.Nodes, body); err != nil {
		return err
	}
	for i, v := range n.Outputs {
		source := body.values[f.Outputs[i]]
		switch {
		case v == nil:
		case source == nil:
			return fmt.Errorf("the function does not define its output %q", f.Outputs[i])
		case source != v || slices.Contains(f.Inputs, f.Outputs[i]): // it returns an input, or one value twice
			if err := r.forward(source, v, body); err != nil {
				return err
			}
		}
	}
	return nil
}

// newBody returns the scope of a function's body, with its attributes bound.
func newBody(f *onnxpb.Function, n *graph.Node, attributes []*onnxpb.Attribute, caller *scope) (*scope, error) {
	for c := caller.call; c != nil; c = c.caller {
		if c.function == f {
			return nil, fmt.Errorf("function %s is recursive", n.Kind())
		}
	}
	given, err := caller.bind(attributes)
	if err != nil {
		return nil, err
	}
	body := &scope{
		graph: caller.graph,
		call:  &call{name: n.Name, function: f, opsets: opsetsOf(f.Opsets), attributes: given, caller: caller.call},
	}
	for _, fallback := range f.Defaults {
		if _, ok := given[fallback.GetName()]; !ok {
			given[fallback.GetName()] = boundAttribute{fallback, body}
		}
	}
	return body, nil
}

// enter is newBody with the function's inputs bound too.
func enter(f *onnxpb.Function, n *graph.Node, attributes []*onnxpb.Attribute, caller *scope) (*scope, error) {
	if len(n.Inputs) > len(f.Inputs) || len(n.Outputs) > len(f.Outputs) {
		return nil, fmt.Errorf("has %d inputs and %d outputs, but the function has %d and %d",
			len(n.Inputs), len(n.Outputs), len(f.Inputs), len(f.Outputs))
	}
	body, err := newBody(f, n, attributes, caller)
	if err != nil {
		return nil, err
	}
	body.values = map[string]*graph.Value{}
	for i, name := range f.Inputs {
		var v *graph.Value
		if i < len(n.Inputs) {
			v = n.Inputs[i]
		}
		if err := body.define(name, v); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// forward defines result as a copy of source.
func (r *reader) forward(source, result *graph.Value, body *scope) error {
	opset, err := r.opset("", body)
	if err != nil {
		return err
	}
	return r.add(&graph.Node{
		Name: r.uniqueName(body.qualify("Identity")), OpType: "Identity", Opset: opset,
		Inputs: []*graph.Value{source}, Outputs: []*graph.Value{result},
	}, nil, body)
}
