package spatial

import (
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/ops/activation"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Name: "CausalConvWithState", Since: 27, Inputs: ops.Range{Min: 2, Max: 4}, Outputs: ops.Range{Min: 1, Max: 2},
		Build: func(a *ops.Attrs) graph.Op {
			if a.Choice("activation", "none", "silu", "swish") == "none" {
				return &causalConv{}
			}
			return &causalConv{activation.Named(a, "swish")}
		},
	})
}

// causalConv is a depthwise convolution along time that carries its last inputs to the next run.
type causalConv struct{ function activation.Function }

func (*causalConv) Infer(in []graph.Type) ([]graph.Type, error) {
	var c ops.OperandCheck
	c.Keep(ops.SameFloat(in...))
	x, taps := c.Dims("input", in[0], 3), c.Dims("weight", in[1], 3)[2]
	state := graph.Shape{x[0], x[1], taps.Plus(-1)}
	c.That(!taps.Is(0), "the weight has no taps")
	c.Shape("weight", in[1], x[1], graph.Known(1), taps)
	c.Shape("bias", in[2], x[1])
	c.Shape("past_state", in[3], state...)
	return c.Types(in[0].Bare(), graph.TensorOf(in[0].DType, state))
}

func (op *causalConv) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	channels, length, taps := in[0].Dim(1), in[0].Dim(2), in[1].Dim(2)
	x, w, past, y := ops.Floats(in[0]), ops.Floats(in[1]), ops.Floats(in[3]), ops.BiasPlanes(in[2], in[0].Shape())
	line, present := make([]float64, taps-1+length), []float64{}
	for row := range in[0].Dim(0) * channels {
		copy(line[taps-1:], x[row*length:])
		if past != nil {
			copy(line[:taps-1], past[row*(taps-1):])
		}
		for t := range length {
			ops.MultiplyAdd(env, y[row*length+t:], w[row%channels*taps:], line[t:], 1, 1, taps)
		}
		present = append(present, line[length:]...)
	}
	op.function.Apply(y)
	ops.Store(out[0], y)
	ops.Store(out[1], present)
	return nil
}
