package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// Operator is a user's operator. Nothing that its functions return is trusted.
type Operator struct {
	Infer func(attributes map[string]any, in []graph.Type) ([]graph.Type, error) // may be nil
	Run   func(ctx context.Context, attributes map[string]any, in []tensor.Value) ([]tensor.Value, error)

	Formula func(b *region.Builder, attributes map[string]any, in []region.Ref) ([]region.Ref, error) // in place of both
}

// Def returns the definition for [Config.Custom], which holds at every opset.
func (o Operator) Def(domain, name string) ops.Def {
	return ops.Def{
		Domain: domain, Name: name, Inputs: ops.Range{Max: ops.Variadic}, Outputs: ops.Range{Min: 1, Max: ops.Variadic},
		Build: func(a *ops.Attrs) graph.Op {
			if o.Run == nil && o.Formula == nil {
				a.Failf("the registered operator has no Run function")
			}
			if o.Formula != nil && (o.Run != nil || o.Infer != nil) {
				a.Failf("the registered operator has Elementwise, so it takes neither Run nor Infer")
			}
			attributes := a.All()
			for _, name := range slices.Sorted(maps.Keys(attributes)) {
				switch attributes[name].(type) {
				case *graph.Graph, graph.Type, []graph.Type:
					a.Failf("attribute %q is a graph or a type, which a registered operator cannot take", name)
				}
			}
			if o.Formula != nil {
				return &userFormula{user: o, attributes: attributes}
			}
			return &userOp{user: o, attributes: attributes, promised: slices.Repeat([]graph.Type{opaque}, a.Outputs)}
		},
	}
}

// userOp is one node of an Operator.
type userOp struct {
	ops.AnyRank
	user       Operator
	attributes map[string]any
	promised   []graph.Type // what the plan relies on for each output; Absent where it is omitted
	engine     *Engine
}

// IsRandom implements ops.Random: nothing says that the function gives the same results twice.
func (*userOp) IsRandom([]graph.Type) bool { return true }

// Infer implements graph.Op.
func (op *userOp) Infer(in []graph.Type) (out []graph.Type, err error) {
	if op.user.Infer == nil {
		return slices.Repeat([]graph.Type{opaque}, len(op.promised)), nil
	}
	defer blameUser(&err)
	return op.user.Infer(op.attributes, in)
}

// Compute implements ops.Dynamic.
func (op *userOp) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	results, err := op.call(env.Context, in)
	if err != nil {
		return nil, err
	}
	if len(results) < len(op.promised) {
		return nil, fmt.Errorf("has %d outputs, but the registered operator returned %d", len(op.promised), len(results))
	}
	out := make([]tensor.Value, len(op.promised))
	for i := range out {
		if want := &op.promised[i]; want.Present() {
			if out[i], err = op.engine.accept(results[i], want, false); err != nil {
				return nil, fmt.Errorf("output %d of the registered operator: %w", i, err)
			}
		}
	}
	return out, nil
}

func (op *userOp) call(ctx context.Context, in []tensor.Value) (out []tensor.Value, err error) {
	defer blameUser(&err)
	return op.user.Run(ctx, op.attributes, in)
}

func blameUser(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the registered operator panicked: %v", cause)
	}
}

// hideReplacements moves a user's version of one of Kiln's operators to another domain, since the
// passes know operators by their names. After that, a formula is like any other to them.
func hideReplacements(g *graph.Graph) {
	for n := range g.AllNodes() {
		_, isFormula := n.Op.(*userFormula)
		if _, isUsers := n.Op.(*userOp); isUsers || isFormula {
			if _, known := ops.Lookup(n.Domain, n.OpType, ops.MaxOpset); known {
				n.Domain = strings.TrimSuffix("registered."+n.Domain, ".")
			}
			n.Custom = isUsers
		}
	}
}

// notePromises tells users' operators the types that the passes and the plan took their outputs to have.
func (e *Engine) notePromises() {
	for n := range e.Model.Graph.AllNodes() {
		if op, isUsers := n.Op.(*userOp); isUsers {
			op.engine = e
			clear(op.promised)
			for i, v := range n.Outputs {
				if v != nil {
					op.promised[i] = v.Type
				}
			}
		}
	}
}
