// Package training has the optimiser steps of ai.onnx.preview.training.
// None of its names is promised.
package training

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	for name, build := range map[string]func(*ops.Attrs) graph.Op{"Adagrad": buildAdagrad, "Adam": buildAdam, "Momentum": buildMomentum} {
		ops.Register(ops.Def{
			Domain: "ai.onnx.preview.training", Name: name, Since: 1, Build: build,
			Inputs: ops.Range{Min: 3, Max: ops.Variadic}, Outputs: ops.Range{Min: 1, Max: ops.Variadic},
		})
	}
}

// rule updates one element and its state in place, given its regularised gradient.
type rule func(x *float64, gradient float64, state []float64)

// optimizer takes a rate, a count of updates, and then lists of equal length: the tensors, their
// gradients, and each kind of state. It returns the same lists without the gradients.
type optimizer struct {
	states int
	decay  float64 // of the weights, added to the gradient
	ruleAt func(rate, count float64) rule
}

func buildAdagrad(a *ops.Attrs) graph.Op {
	slowing, epsilon := a.Float("decay_factor", 0), a.Float("epsilon", 1e-6)
	return &optimizer{1, a.Float("norm_coefficient", 0), func(rate, count float64) rule {
		rate /= 1 + count*slowing
		return func(x *float64, gradient float64, squares []float64) {
			squares[0] += gradient * gradient
			*x -= rate * gradient / (math.Sqrt(squares[0]) + epsilon)
		}
	}}
}

func buildAdam(a *ops.Attrs) graph.Op {
	alpha, beta := a.Float("alpha", 0.9), a.Float("beta", 0.999)
	epsilon, shrinkage := a.Float("epsilon", 1e-6), a.Float("norm_coefficient_post", 0)
	return &optimizer{2, a.Float("norm_coefficient", 0), func(rate, count float64) rule {
		if count > 0 {
			rate *= math.Sqrt(1-math.Pow(beta, count)) / (1 - math.Pow(alpha, count))
		}
		return func(x *float64, gradient float64, moments []float64) {
			moments[0] = alpha*moments[0] + (1-alpha)*gradient
			moments[1] = beta*moments[1] + (1-beta)*gradient*gradient
			*x = (1 - shrinkage) * (*x - rate*moments[0]/(math.Sqrt(moments[1])+epsilon))
		}
	}}
}

func buildMomentum(a *ops.Attrs) graph.Op {
	a.Require("alpha", "beta", "mode", "norm_coefficient")
	alpha, beta, nesterov := a.Float("alpha", 0), a.Float("beta", 0), a.Choice("mode", "standard", "nesterov") == "nesterov"
	return &optimizer{1, a.Float("norm_coefficient", 0), func(rate, count float64) rule {
		share := 1.0
		if count > 0 {
			share = beta
		}
		return func(x *float64, gradient float64, velocity []float64) {
			if velocity[0] = alpha*velocity[0] + share*gradient; nesterov {
				*x -= rate * (gradient + alpha*velocity[0])
			} else {
				*x -= rate * velocity[0]
			}
		}
	}}
}

func (op *optimizer) Infer(in []graph.Type) ([]graph.Type, error) {
	lists, operands := 2+op.states, in[2:]
	if len(operands)%lists != 0 || slices.ContainsFunc(in, func(t graph.Type) bool { return !t.Present() }) {
		return nil, fmt.Errorf("it needs R, T and %d operands for each tensor", lists)
	}
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0]))
	c.Integer("T", in[1])
	c.Keep(opkit.CheckOneElement("R", in[0]))
	c.Keep(opkit.CheckOneElement("T", in[1]))
	tensors := len(operands) / lists
	for i, t := range operands {
		c.Keep(ops.SameFloat(operands[i%tensors], t))
		c.Broadcasts("a gradient or state", t, operands[i%tensors].Shape...)
	}
	out := make([]graph.Type, tensors*(lists-1))
	for i := range out {
		out[i] = operands[i%tensors].Bare()
	}
	return c.Types(out...)
}

func (op *optimizer) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	update, operands := op.ruleAt(ops.Floats(in[0])[0], ops.Floats(in[1])[0]), in[2:]
	tensors := len(operands) / (2 + op.states)
	for t := range tensors {
		lists := make([][]float64, 2+op.states)
		for i := range lists {
			lists[i] = ops.Floats(ops.BroadcastTo(operands[i*tensors+t], operands[t].Shape()))
		}
		x, gradients, states, state := lists[0], lists[1], lists[2:], make([]float64, op.states)
		for i := range x {
			for s := range state {
				state[s] = states[s][i]
			}
			update(&x[i], gradients[i]+op.decay*x[i], state)
			for s := range state {
				states[s][i] = state[s]
			}
		}
		for i, list := range slices.Delete(lists, 1, 2) {
			ops.Store(out[i*tensors+t], list)
		}
	}
	return nil
}
