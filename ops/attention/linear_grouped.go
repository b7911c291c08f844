package attention

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "LinearAttention", Since: 1, Inputs: ops.Range{Min: 3, Max: 6}, Outputs: ops.Range{Min: 1, Max: 2},
		Build: func(a *ops.Attrs) graph.Op {
			a.Only("state_window", 0)
			return &groupedLinear{buildUpdateRule(a), headCount(a, "q_num_heads", true), headCount(a, "kv_num_heads", true)}
		},
	})
}

// updateRule is the recurrence of ONNX Runtime's linear attentions, on a state of a row for each element of a key.
type updateRule struct {
	scale          float64
	decays, learns bool
}

func buildUpdateRule(a *ops.Attrs) updateRule {
	a.Ignore("chunk_size")
	rule := a.Choice("update_rule", "gated_delta", "linear", "gated", "delta")
	return updateRule{a.Float("scale", 0), strings.Contains(rule, "gated"), strings.Contains(rule, "delta")}
}

// groupedLinear is com.microsoft's LinearAttention. It is the standard one, but its attribute counts the
// heads of values, the keys' width tells theirs, and a gate that the rule does not use may be given.
type groupedLinear struct {
	updateRule
	queryHeads, states int
}

func (op *groupedLinear) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	x, states, results := c.Dims("query", in[0], 3), graph.Known(op.states), graph.Known(max(op.queryHeads, op.states))
	keys, values := c.Dims("key", in[1], 3)[2], c.Dims("value", in[2], 3)[2]
	c.Shape("key", in[1], x[0], x[1], keys)
	c.Shape("value", in[2], x[0], x[1], values)
	depth, size := c.Divide("query's last dimension", x[2], graph.Known(op.queryHeads)), c.Divide("value's last dimension", values, states)
	c.Divide("the greater number of heads", results, graph.Known(min(op.queryHeads, op.states)))
	c.Divide("kv_num_heads", states, c.Divide("key's last dimension", keys, depth))
	state := graph.Shape{x[0], states, depth, size}
	c.Shape("past_state", in[3], state...)
	gate := func(name string, t graph.Type, needed bool, otherWidth graph.Dim) {
		width := c.Dims(name, t, 3)[2]
		c.That(t.Present() || !needed, "this update_rule needs %s", name)
		c.That(!width.Differs(states) || !width.Differs(otherWidth), "%s must end in a dimension of %s or %s", name, states, otherWidth)
		c.Shape(name, t, x[0], x[1], width)
	}
	gate("decay", in[4], op.decays, states.Mul(depth))
	gate("beta", in[5], op.learns, graph.Known(1))
	return c.Types(graph.TensorOf(in[0].DType, graph.Shape{x[0], x[1], results.Mul(size)}), graph.TensorOf(in[0].DType, state))
}

func (op *groupedLinear) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	keyHeads := in[1].Dim(2) / (in[0].Dim(2) / op.queryHeads)
	in = slices.Clone(in)
	if !op.decays {
		in[4] = nil
	}
	if !op.learns {
		in[5] = nil
	}
	standard := linear{queryHeads: op.queryHeads, keyHeads: keyHeads, valueHeads: op.states, scale: op.scale}
	return standard.Eval(env, in, []*tensor.Tensor{out[0], out[1], nil})
}
