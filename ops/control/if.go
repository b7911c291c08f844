package control

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "If", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Outputs: ops.Range{Min: 1, Max: ops.Variadic}, Build: func(a *ops.Attrs) graph.Op {
		a.Require("then_branch", "else_branch")
		op := &If{Then: ops.Attr[*graph.Graph](a, "then_branch", nil), Else: ops.Attr[*graph.Graph](a, "else_branch", nil)}
		for _, branch := range []*graph.Graph{op.Then, op.Else} {
			if branch != nil && (len(branch.Inputs) != 0 || len(branch.Outputs) != a.Outputs) {
				a.Failf("each branch must have no inputs and %d outputs, but one has %d and %d",
					a.Outputs, len(branch.Inputs), len(branch.Outputs))
			}
		}
		return op
	}})
}

// If runs one of two subgraphs.
type If struct {
	ops.AnyRank
	Then, Else *graph.Graph
}

// Taken returns the branch that runs, or nil if the condition is not known.
func (op *If) Taken(condition graph.Type) *graph.Graph {
	switch values, known := condition.Ints(); {
	case !known || len(values) != 1 || condition.DType != tensor.Bool:
		return nil
	case values[0] != 0:
		return op.Then
	default:
		return op.Else
	}
}

// CheckCondition rejects a condition that is present and is known not to be one boolean.
func CheckCondition(t graph.Type) error {
	if t.Present() && t.Kind != graph.Opaque && (t.Kind != graph.TensorKind || t.DType != tensor.Bool) {
		return fmt.Errorf("the condition must be a boolean tensor, got %s", t)
	}
	return opkit.CheckOneElement("the condition", t)
}

// Infer implements graph.Op.
func (op *If) Infer(in []graph.Type) ([]graph.Type, error) {
	thenFails, elseFails := ops.InferGraph(op.Then) != nil, ops.InferGraph(op.Else) != nil
	taken := op.Taken(in[0])
	out := make([]graph.Type, len(op.Then.Outputs))
	for i := range out {
		// A failure that does not reach the output may be in dead code, and so may never happen.
		switch a, b := op.Then.Outputs[i].Value.Type, op.Else.Outputs[i].Value.Type; {
		case taken == op.Then || taken == nil && elseFails && ops.IsOpaque(b):
			out[i] = a.Bare()
		case taken == op.Else || thenFails && ops.IsOpaque(a):
			out[i] = b.Bare()
		default:
			out[i] = opkit.Either(a, b)
		}
	}
	return out, CheckCondition(in[0])
}

// Compute implements Dynamic.
func (op *If) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	condition := graph.TypeOf(in[0])
	if err := CheckCondition(condition); err != nil {
		return nil, err
	}
	return env.Graphs.RunGraph(op.Taken(condition), 0, nil)
}
