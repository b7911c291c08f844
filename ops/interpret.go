package ops

import (
	"fmt"
	"maps"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/philox"
	"github.com/kiln/kiln/tensor"
)

// Interpret runs a sorted graph node by node on the reference kernels, with no plan and no reuse of
// memory. It is the oracle for passes and for the executor. A nil input takes its default.
func Interpret(env Env, g *graph.Graph, in []tensor.Value) ([]tensor.Value, error) {
	return Trace(env, g, in, nil)
}

// Visitor sees a node after each time that it has run. Its error ends the run.
type Visitor func(env Env, n *graph.Node, in, out []tensor.Value) error

// Trace is Interpret with a visitor, which may be nil. That sees the nodes of subgraphs too.
func Trace(env Env, g *graph.Graph, in []tensor.Value, visit Visitor) ([]tensor.Value, error) {
	return Steer(env, g, in, Run, visit)
}

// Runner evaluates a node, as [Run] does.
type Runner func(env *Env, n *graph.Node, in []tensor.Value) ([]tensor.Value, error)

// Steer is Trace with another way to run each node.
func Steer(env Env, g *graph.Graph, in []tensor.Value, runner Runner, visit Visitor) ([]tensor.Value, error) {
	env.Limits = g.Limits
	return (&interpreter{env: env, values: map[*graph.Value]tensor.Value{}, runner: runner, visit: visit}).run(g, in)
}

type interpreter struct {
	env    Env
	values map[*graph.Value]tensor.Value
	runner Runner
	visit  Visitor
}

// RunGraph implements GraphRunner.
func (it *interpreter) RunGraph(g *graph.Graph, iteration int, in []tensor.Value) ([]tensor.Value, error) {
	inner := &interpreter{env: it.env, values: maps.Clone(it.values), runner: it.runner, visit: it.visit}
	inner.env.Nonce = IterationNonce(it.env.Nonce, g, iteration)
	return inner.run(g, in)
}

// IterationNonce returns the nonce inside one run of a subgraph. A branch of an If keeps the nonce
// around it, so that inlining the branch changes no random number.
func IterationNonce(outer uint64, g *graph.Graph, iteration int) uint64 {
	if len(g.Inputs) == 0 {
		return outer
	}
	return philox.Mix(outer, uint64(iteration))
}

func (it *interpreter) run(g *graph.Graph, in []tensor.Value) ([]tensor.Value, error) {
	if len(in) != len(g.Inputs) {
		return nil, fmt.Errorf("graph %q takes %d inputs, got %d", g.Name, len(g.Inputs), len(in))
	}
	it.env.Graphs = it
	for i, input := range g.Inputs {
		if it.values[input.Value] = in[i]; in[i] == nil && input.Default != nil {
			it.values[input.Value] = input.Default
		}
	}
	for _, n := range g.Nodes {
		operands := make([]tensor.Value, len(n.Inputs))
		for i, v := range n.Inputs {
			operands[i] = it.value(v)
		}
		results, err := it.runner(&it.env, n, operands)
		if err == nil && it.visit != nil {
			err = it.visit(it.env, n, operands, results)
		}
		if err != nil {
			return nil, err
		}
		for i, v := range n.Outputs {
			if v != nil {
				it.values[v] = results[i]
			}
		}
	}
	out := make([]tensor.Value, len(g.Outputs))
	for i, output := range g.Outputs {
		out[i] = it.value(output.Value)
	}
	return out, nil
}

func (it *interpreter) value(v *graph.Value) tensor.Value {
	if v != nil && v.Graph == nil {
		return v.Const()
	}
	return it.values[v]
}
