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
			op := &causalConv{dilation: 1}
			if a.Choice("activation", "none", "silu", "swish") != "none" {
				op.function = activation.Named(a, "swish")
			}
			if a.Opset >= 29 {
				op.dilation = a.Int("dilation", 1)
			}
			if op.dilation < 1 {
				a.Failf("dilation is %d, want 1 or more", op.dilation)
			}
			return op
		},
	})
}

// causalConv is a depthwise convolution along time that carries its last inputs to the next run.
type causalConv struct {
	function activation.Function
	dilation int
}

func (op *causalConv) Infer(in []graph.Type) ([]graph.Type, error) {
	var c ops.OperandCheck
	c.Keep(ops.SameFloat(in...))
	x, taps := c.Dims("input", in[0], 3), c.Dims("weight", in[1], 3)[2]
	if n, _ := taps.Int(); n > 1 {
		c.Keep(ops.CheckExtent(graph.KnownShape(n-1, op.dilation)))
	}
	state := graph.Shape{x[0], x[1], taps.Plus(-1).Times(op.dilation)}
	c.That(!taps.Is(0), "the weight has no taps")
	c.Shape("weight", in[1], x[1], graph.Known(1), taps)
	c.Shape("bias", in[2], x[1])
	c.Shape("past_state", in[3], state...)
	return c.Types(in[0].Bare(), graph.TensorOf(in[0].DType, state))
}

func (op *causalConv) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	channels, length, taps := in[0].Dim(1), in[0].Dim(2), in[1].Dim(2)
	x, w, past, y := ops.Floats(in[0]), ops.Floats(in[1]), ops.Floats(in[3]), ops.BiasPlanes(in[2], in[0].Shape())
	history := (taps - 1) * op.dilation
	env.Need(8, history+length)
	line, present := make([]float64, history+length), []float64{}
	for row := range in[0].Dim(0) * channels {
		copy(line[history:], x[row*length:])
		if past != nil {
			copy(line[:history], past[row*history:])
		}
		for t := range length {
			env.Poll()
			for j, weight := range w[row%channels*taps:][:taps] {
				y[row*length+t] += weight * line[t+j*op.dilation]
			}
		}
		present = append(present, line[length:]...)
	}
	op.function.Apply(y)
	ops.Store(out[0], y)
	ops.Store(out[1], present)
	return nil
}
