// Package gate has the small gated operators that ONNX Runtime puts around linear attention and
// shared experts. Each is a recipe, so it runs as fused elementwise kernels, and its operands may broadcast.
// None of its names is promised.
package gate

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

type value = *graph.Value

func init() {
	ops.Register(
		ops.Def{Domain: ops.MicrosoftDomain, Name: "GatedAdd", Since: 1, Inputs: ops.Range{Min: 3, Max: 4},
			Build: func(*ops.Attrs) graph.Op { return &opkit.Recipe{Steps: gatedAdd} }},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "GatedRMSNorm", Since: 1, Inputs: ops.Range{Min: 3, Max: 3},
			Build: func(a *ops.Attrs) graph.Op {
				norm := gatedNorm{float32(a.Float("epsilon", 1e-5)), a.Choice("activation", "silu", "swish", "sigmoid") != "sigmoid"}
				return &opkit.Recipe{Steps: norm.steps}
			}},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "LinearAttentionGate", Since: 1, Inputs: ops.Range{Min: 3, Max: 4}, Outputs: ops.Range{Min: 1, Max: 2},
			Build: func(*ops.Attrs) graph.Op { return &opkit.Recipe{Steps: decayAndRate} }},
	)
}

// lastDim returns the size of the last axis, which an operand must have.
func lastDim(c *opkit.OperandCheck, name string, t graph.Type) graph.Dim {
	if t.Rank() > 0 {
		return t.Shape[t.Rank()-1]
	}
	c.That(!t.Ranked, "%s must have rank 1 or more", name)
	return graph.Unknown()
}

// wide converts 16-bit floats to float32, in which these operators compute.
func wide(x ops.Expansion, v value) value {
	if v.Type.DType.Bits() < 32 {
		return x.Cast(v, tensor.Float32)
	}
	return v
}

func gatedAdd(x ops.Expansion, in []value) ([]value, error) {
	var c opkit.OperandCheck
	c.That(in[3] == nil, "gate_weight is not supported")
	c.Keep(ops.SameFloat(in[0].Type, in[1].Type, in[2].Type))
	return []value{x.Op("Add", nil, in[0], x.Op("Mul", nil, in[1], in[2]))}, c.Err()
}

// gatedNorm normalises each run of as many elements as the scale has.
type gatedNorm struct {
	epsilon float32
	silu    bool
}

func (g gatedNorm) steps(x ops.Expansion, in []value) ([]value, error) {
	var c opkit.OperandCheck
	t, scale := in[0].Type, in[1].Type
	c.Keep(ops.SameFloat(t, scale, in[2].Type))
	c.That(!scale.Ranked || scale.Rank() == 1, "scale must have rank 1")
	c.Divide("the last dimension of X", lastDim(&c, "X", t), lastDim(&c, "scale", scale))
	if c.Err() != nil {
		return nil, c.Err()
	}
	length, keepZeros := x.Op("Shape", nil, in[1]), graph.Attrs{"allowzero": int64(1)}
	count := x.Op("Div", nil, x.Op("Shape", graph.Attrs{"start": int64(-1)}, in[0]), length)
	split := x.Op("Concat", graph.Attrs{"axis": int64(0)}, x.Op("Shape", graph.Attrs{"end": int64(-1)}, in[0]), count, length)
	runs := x.Op("Reshape", keepZeros, wide(x, in[0]), split)
	normalised := x.Op("RMSNormalization", graph.Attrs{"epsilon": g.epsilon}, runs, wide(x, in[1]))
	z := wide(x, in[2])
	gate := x.Op("Sigmoid", nil, z)
	if g.silu {
		gate = x.Op("Mul", nil, z, gate)
	}
	y := x.Op("Reshape", keepZeros, normalised, x.Op("Shape", nil, in[0]))
	return []value{x.Cast(x.Op("Mul", nil, y, gate), t.DType)}, nil
}

// decayAndRate takes a, dt_bias, decay_scale and b.
func decayAndRate(x ops.Expansion, in []value) ([]value, error) {
	var c opkit.OperandCheck
	t := in[0].Type
	c.Keep(ops.SameFloat(t))
	c.That(in[1].Type.DType == tensor.Float32 && in[2].Type.DType == tensor.Float32, "dt_bias and decay_scale must hold float32")
	decay := x.Op("Mul", nil, in[2], x.Op("Softplus", nil, x.Op("Add", nil, wide(x, in[0]), in[1])))
	out := []value{x.Cast(decay, t.DType)}
	if in[3] != nil {
		c.Keep(ops.SameFloat(t, in[3].Type))
		out = append(out, x.Op("Sigmoid", nil, in[3]))
	}
	return out, c.Err()
}
