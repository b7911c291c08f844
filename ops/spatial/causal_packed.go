package spatial

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "VarlenCausalConvWithState", Since: 1, Inputs: ops.Range{Min: 3, Max: 8}, Outputs: ops.Range{Min: 1, Max: 3},
		Build: func(a *ops.Attrs) graph.Op {
			a.Ignore("delta_offset", "group_size") // they go with refused operands
			return &packedConv{dilatedFilter(a), opkit.BuildCapture(a)}
		},
	})
}

// packedConv is a causalConv on sequences that lie end to end in [tokens, channels]. Its operands
// are input, weight, cumulative_sequence_length, bias, initial_state and capture_count.
type packedConv struct {
	causalFilter
	capture opkit.Capture
}

func (op *packedConv) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0], in[1], in[3], in[4]))
	c.That(in[4].Present(), "initial_state must be given")
	c.That(!in[6].Present() && !in[7].Present(), "kernel_delta and previous_mask are not supported")
	channels, batch := c.Dims("input", in[0], 2)[1], c.CountSequences("cumulative_sequence_length", in[2])
	c.Shape("initial_state", in[4], batch, channels, op.check(&c, in[1], in[3], channels))
	op.capture.Check(&c, in[5], batch)
	return c.Types(in[0].Bare(), in[4].Bare(), graph.TensorOf(in[0].DType, graph.Shape{batch, graph.Known(int(op.capture)), channels}))
}

func (op *packedConv) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	tokens, channels, taps, kept := in[0].Dim(0), in[0].Dim(1), in[1].Dim(2), in[4].Dim(2)
	starts, err := opkit.SequenceStarts("cumulative_sequence_length", in[2], tokens)
	if err != nil {
		return err
	}
	x, w, bias, state := ops.Floats(ops.Must(in[0].Transpose(1, 0))), ops.Floats(in[1]), orZeros(in[3], channels), ops.Floats(in[4])
	counts, updates := ops.Ints(in[5]), make([]float64, in[4].Dim(0)*int(op.capture)*channels)
	for row := range in[4].Dim(0) * channels {
		b, channel := row/channels, row%channels
		line := x[channel*tokens:][starts[b]:starts[b+1]]
		for t := range op.capture.Count(counts, b, len(line)) {
			updates[(b*int(op.capture)+t)*channels+channel] = line[t]
		}
		op.apply(env, line, state[row*kept:][:kept], w[channel*taps:][:taps], bias[channel])
	}
	ops.Store(ops.Must(out[0].Transpose(1, 0)), x)
	ops.Store(out[1], state)
	ops.Store(out[2], updates)
	return nil
}
