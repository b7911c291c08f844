package ops

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
)

// NodeError is a failure of one node.
type NodeError struct {
	Node     *graph.Node
	Operands []graph.Type // nil if they had no part in it
	Err      error
}

func (e *NodeError) Error() string {
	var operands []string
	for _, t := range e.Operands {
		if t.Present() {
			operands = append(operands, t.String())
		}
	}
	if operands == nil {
		return fmt.Sprintf("node %s: %v", e.Node.Label(), e.Err)
	}
	return fmt.Sprintf("node %s on %s: %v", e.Node.Label(), strings.Join(operands, ", "), e.Err)
}

func (e *NodeError) Unwrap() error { return e.Err }

// Blame attributes an error to a node, unless it already names one.
func Blame(n *graph.Node, operands []graph.Type, err error) error {
	if _, named := errors.AsType[*NodeError](err); err == nil || named {
		return err
	}
	bare := make([]graph.Type, len(operands))
	for i, t := range operands {
		bare[i] = t.Bare()
	}
	return &NodeError{Node: n, Operands: bare, Err: err}
}

// contain turns a panic in an operator into an error of its node.
func contain(n *graph.Node, operands []graph.Type, err *error) {
	switch cause := recover().(type) {
	case nil:
	case interruption:
		*err = cause.err
	default:
		*err = Recovered(cause)
	}
	*err = Blame(n, operands, *err)
}

// Infer applies the shape rule of n to operand types, and returns at least one type for each output.
// The outputs of an unsupported operator, or of operands of which nothing is known, are Opaque.
func Infer(n *graph.Node, in []graph.Type) (out []graph.Type, err error) {
	defer contain(n, in, &err)
	_, dynamic := n.Op.(Dynamic)
	_, anyRank := n.Op.(interface{ acceptsAnyRank() })
	switch {
	case n.Op == nil || slices.ContainsFunc(in, IsOpaque) && n.Subgraphs() == nil:
		return slices.Repeat([]graph.Type{{Kind: graph.Opaque}}, len(n.Outputs)), nil
	case !dynamic && !AllTensors(in):
		return nil, errors.New("the operands must be tensors")
	case !anyRank && slices.ContainsFunc(in, IsUnranked):
		return slices.Repeat([]graph.Type{graph.Unranked(in[0].DType)}, len(n.Outputs)), nil
	}
	if out, err = n.Op.Infer(in); err != nil {
		return nil, err
	}
	if len(out) < len(n.Outputs) {
		return nil, fmt.Errorf("has %d outputs, but these operands give %d", len(n.Outputs), len(out))
	}
	for i, t := range out {
		if err := n.Limits().CheckRank(t.Rank()); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(t.Shape, IsNegative) {
			return nil, fmt.Errorf("output %d would have shape %s", i, t.Shape)
		}
		if err := CheckSize(t.Shape); err != nil && i < len(n.Outputs) && n.Outputs[i] != nil {
			return nil, err
		}
	}
	return out, nil
}

// IsOpaque reports whether nothing is known of a value, not even its kind.
func IsOpaque(t graph.Type) bool { return t.Kind == graph.Opaque }

// IsUnranked reports whether t is a tensor of unknown rank.
func IsUnranked(t graph.Type) bool { return t.Kind == graph.TensorKind && !t.Ranked }

// IsNegative reports whether d is a known number below 0.
func IsNegative(d graph.Dim) bool {
	n, known := d.Int()
	return known && n < 0
}

// InferNode sets the types of the outputs of n from its operands. On failure they become Opaque.
func InferNode(n *graph.Node) error {
	out, err := Infer(n, n.InputTypes())
	for i, v := range n.Outputs {
		switch {
		case v == nil:
		case err != nil:
			v.Type = graph.Type{Kind: graph.Opaque}
		default:
			v.Type = out[i]
		}
	}
	return err
}

// InferGraph sets the type of every value in a sorted graph, and returns the first failure.
// Control-flow operators call it on their subgraphs, and drop the error: it counts only if they run.
func InferGraph(g *graph.Graph) error {
	var first error
	for _, n := range g.Nodes {
		if err := InferNode(n); first == nil {
			first = err
		}
	}
	return first
}
