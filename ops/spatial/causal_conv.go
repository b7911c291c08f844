package spatial

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/activation"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	inputs, outputs := ops.Range{Min: 2, Max: 4}, ops.Range{Min: 1, Max: 2}
	ops.Register(
		ops.Def{Name: "CausalConvWithState", Since: 27, Inputs: inputs, Outputs: outputs, Build: func(a *ops.Attrs) graph.Op {
			if a.Opset >= 29 {
				return &causalConv{causalFilter: dilatedFilter(a)}
			}
			return &causalConv{causalFilter: causalFilter{causalActivation(a), 1}}
		}},
		ops.Def{Domain: ops.MicrosoftDomain, Name: "CausalConvWithState", Since: 1, Inputs: inputs, Outputs: outputs, Build: func(a *ops.Attrs) graph.Op {
			a.Only("ndim", 1)
			a.Only("state_channels_last", -1)
			for _, name := range []string{"state_window", "state_update_capacity", "state_length", "input_channel_offset", "input_channels"} {
				a.Only(name, 0)
			}
			return &causalConv{dilatedFilter(a), a.Bool("channels_last", false)}
		}},
	)
}

// causalFilter is a depthwise convolution along time.
type causalFilter struct {
	function activation.Function
	dilation int
}

func causalActivation(a *ops.Attrs) activation.Function {
	if a.Choice("activation", "none", "silu", "swish") == "none" {
		return activation.Function{}
	}
	return activation.Named(a, "swish")
}

func dilatedFilter(a *ops.Attrs) causalFilter {
	f := causalFilter{causalActivation(a), a.Int("dilation", 1)}
	if f.dilation < 1 {
		a.Failf("dilation is %d, want 1 or more", f.dilation)
	}
	return f
}

// check returns how many earlier inputs the filter needs.
func (f causalFilter) check(c *opkit.OperandCheck, weight, bias graph.Type, channels graph.Dim) graph.Dim {
	taps := c.Dims("weight", weight, 3)[2]
	c.That(!taps.Is(0), "the weight has no taps")
	if n, _ := taps.Int(); n > 1 {
		c.Keep(opkit.CheckExtent(graph.KnownShape(n-1, f.dilation)))
	}
	c.Shape("weight", weight, channels, graph.Known(1), taps)
	c.Shape("bias", bias, channels)
	return taps.Plus(-1).Times(f.dilation)
}

// apply replaces the inputs of one channel with its results, and the state with the last inputs.
func (f causalFilter) apply(env *ops.Env, x, state, taps []float64, bias float64) {
	line := slices.Concat(state, x)
	for t := range x {
		env.Poll()
		sum := bias
		for j, tap := range taps {
			sum += tap * line[t+j*f.dilation]
		}
		x[t] = f.function.At(sum)
	}
	copy(state, line[len(x):])
}

// orZeros returns the elements of an optional operand that has n of them.
func orZeros(t *tensor.Tensor, n int) []float64 {
	if t == nil {
		return make([]float64, n)
	}
	return ops.Floats(t)
}

// causalConv applies a filter to a batch, and carries its last inputs to the next run.
type causalConv struct {
	causalFilter
	channelsLast bool // the channels are then any number of axes after time
}

func (op *causalConv) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	x, time := in[0].Shape, 1
	if !op.channelsLast || len(x) < 3 {
		x, time = c.Dims("input", in[0], 3), 2
	}
	state := slices.Clone(x)
	state[time] = op.check(&c, in[1], in[2], slices.Concat(x[1:time], x[time+1:]).Size())
	c.Shape("past_state", in[3], state...)
	return c.Types(in[0].Bare(), graph.TensorOf(in[0].DType, state))
}

// channelsFirst views an operand or a result, which may be nil, as [batch, channels, time].
func (op *causalConv) channelsFirst(t *tensor.Tensor) *tensor.Tensor {
	if t == nil || !op.channelsLast {
		return t
	}
	return ops.Must(ops.Must(t.Reshape(t.Dim(0), t.Dim(1), ops.Product(t.Shape()[2:]))).Transpose(0, 2, 1))
}

func (op *causalConv) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	input, channels, taps := op.channelsFirst(in[0]), in[1].Dim(0), in[1].Dim(2)
	rows, length, kept := input.Dim(0)*channels, input.Dim(2), (taps-1)*op.dilation
	env.Need(16, rows, kept)
	x, w, bias, state := ops.Floats(input), ops.Floats(in[1]), orZeros(in[2], channels), orZeros(op.channelsFirst(in[3]), rows*kept)
	for row := range rows {
		op.apply(env, x[row*length:][:length], state[row*kept:][:kept], w[row%channels*taps:][:taps], bias[row%channels])
	}
	ops.Store(op.channelsFirst(out[0]), x)
	ops.Store(op.channelsFirst(out[1]), state)
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (*causalConv) MultiplyAdds(in, out []graph.Type) float64 {
	return opkit.Count(out[0].Shape) * opkit.Count(in[1].Shape[1:])
}
