package opkit

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Recipe is an operator that is defined as a few others. The one function gives its shape rule,
// its reference kernel and its expansion, so the three cannot disagree.
type Recipe struct {
	ops.AnyRank
	// Steps adds the nodes that compute the outputs. An operand may be of unknown rank.
	Steps func(x ops.Expansion, in []*graph.Value) ([]*graph.Value, error)
}

// Graph returns the definition, whose inputs are the operands that are present.
func (op *Recipe) Graph(in []graph.Type) (*graph.Graph, error) {
	b, operands := ops.NewBuilder(), make([]*graph.Value, len(in))
	for i, t := range in {
		if t.Present() {
			operands[i] = b.Graph.AddInput(fmt.Sprint("x", i), t.Bare())
		}
	}
	out, err := op.Steps(ops.Expansion{NodeAdder: b}, operands)
	if err != nil {
		return nil, err
	}
	g, err := b.Finish(out...)
	return g, withoutNode(err)
}

// withoutNode takes the name of a recipe's step off an error, so that it is blamed on the file's node.
func withoutNode(err error) error {
	if step, ok := errors.AsType[*ops.NodeError](err); ok {
		return fmt.Errorf("in its %s: %w", step.Node.OpType, step.Err)
	}
	return err
}

// Infer implements graph.Op.
func (op *Recipe) Infer(in []graph.Type) ([]graph.Type, error) {
	g, err := op.Graph(in)
	if err != nil {
		return nil, err
	}
	types := make([]graph.Type, len(g.Outputs))
	for i, output := range g.Outputs {
		types[i] = output.Value.Type.Bare()
	}
	return types, nil
}

// Eval implements Kernel.
func (op *Recipe) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	var given []tensor.Value
	for _, t := range in {
		if t != nil {
			given = append(given, t)
		}
	}
	results, err := ops.Interpret(*env, ops.Must(op.Graph(ops.TypesOfTensors(in))), given)
	for i, result := range results {
		if out[i] != nil {
			ops.Must0(out[i].CopyFrom(result.(*tensor.Tensor)))
		}
	}
	return withoutNode(err)
}

// Expand implements Composite.
func (op *Recipe) Expand(x ops.Expansion, n *graph.Node) ([]*graph.Value, error) {
	return op.Steps(x, n.Inputs)
}

// MultiplyAdds implements ops.Multiplier.
func (op *Recipe) MultiplyAdds(in, _ []graph.Type) float64 {
	total := 0.0
	for _, n := range ops.Must(op.Graph(in)).Nodes {
		if step, ok := n.Op.(ops.Multiplier); ok && !slices.ContainsFunc(n.InputTypes(), ops.IsUnranked) {
			total += step.MultiplyAdds(n.InputTypes(), ops.Must(ops.Infer(n, n.InputTypes())))
		}
	}
	return total
}
