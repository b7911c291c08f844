// Package recurrent has RNN, GRU and LSTM.
// None of its names is promised.
package recurrent

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/activation"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "RNN", Since: 1, Inputs: ops.Range{Min: 3, Max: 6}, Outputs: ops.Range{Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return build(a, &Layer{gates: 1, step: (*cell).stepRNN}, "Tanh")
		}},
		ops.Def{Name: "GRU", Since: 1, Inputs: ops.Range{Min: 3, Max: 6}, Outputs: ops.Range{Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			op := &Layer{gates: 3, step: (*cell).stepGRU, linearBeforeReset: a.Bool("linear_before_reset", false)}
			return build(a, op, "Sigmoid", "Tanh")
		}},
		ops.Def{Name: "LSTM", Since: 1, Inputs: ops.Range{Min: 3, Max: 8}, Outputs: ops.Range{Max: 3}, Build: func(a *ops.Attrs) graph.Op {
			op := &Layer{gates: 4, step: (*cell).stepLSTM, inputForget: a.Bool("input_forget", false)}
			return build(a, op, "Sigmoid", "Tanh", "Tanh")
		}},
	)
}

// The positions of the operands. Only LSTM has the last two.
const (
	inX = iota
	inW
	inR
	inBias
	inLengths
	inHidden
	inCell
	inPeepholes
	operandCount
)

// Layer runs a cell along sequences, in one direction or both.
type Layer struct {
	gates       int
	step        func(c *cell, input, hidden, memory []float64)
	reversed    []bool                  // for each direction
	activations [][]activation.Function // likewise
	hidden      int                     // 0 if only the weights say
	clip        float64
	batchFirst  bool

	defaultActivations bool
	linearBeforeReset  bool // of a GRU
	inputForget        bool // of an LSTM
}

func build(a *ops.Attrs, op *Layer, defaults ...string) graph.Op {
	direction := a.Choice("direction", "forward", "reverse", "bidirectional")
	if op.reversed = []bool{direction == "reverse"}; direction == "bidirectional" {
		op.reversed = append(op.reversed, true)
	}
	op.hidden, op.clip = a.Int("hidden_size", 0), a.Float("clip", float32(math.Inf(1)))
	if op.hidden < 0 || op.clip <= 0 {
		a.Failf("hidden_size and clip must be positive")
	}
	op.batchFirst = a.Opset >= 14 && a.Bool("layout", false)
	if a.Opset < 7 {
		a.Ignore("output_sequence") // it only said whether Y may be left out
	}
	// RNN's schema lists two activations whatever the direction, so a second set may be spare.
	names := ops.Attr(a, "activations", slices.Repeat(defaults, 2))
	if len(names) != 2*len(defaults) && len(names) != len(op.reversed)*len(defaults) {
		a.Failf("has %d activations, want %d", len(names), len(op.reversed)*len(defaults))
	}
	op.defaultActivations = slices.EqualFunc(names, slices.Repeat(defaults, len(names)/len(defaults)), strings.EqualFold)
	params := [][]float64{a.Floats("activation_alpha"), a.Floats("activation_beta")}
	functions := make([]activation.Function, len(names))
	for i, name := range names {
		functions[i] = activation.Named(a, name)
		for p := range functions[i].Params {
			if len(params[p]) > 0 {
				functions[i].Params[p], params[p] = params[p][0], params[p][1:]
			}
		}
	}
	op.activations = slices.Collect(slices.Chunk(functions, len(defaults)))
	return op
}

func padOperands[T any](in []T) []T { return slices.Concat(in, make([]T, operandCount-len(in))) }

// Infer implements graph.Op.
func (op *Layer) Infer(in []graph.Type) ([]graph.Type, error) {
	in = padOperands(in)
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(slices.Concat(in[:inLengths], in[inHidden:])...))
	x, hidden, directions := c.Dims("X", in[inX], 3), c.Dims("R", in[inR], 3)[2], graph.Known(len(op.reversed))
	if op.hidden > 0 {
		hidden = graph.Known(op.hidden)
	}
	batch := x[1]
	state, y := graph.Shape{directions, batch, hidden}, graph.Shape{x[0], directions, batch, hidden}
	if op.batchFirst {
		batch = x[0]
		state, y = graph.Shape{batch, directions, hidden}, graph.Shape{batch, x[1], directions, hidden}
	}
	c.Shape("W", in[inW], directions, hidden.Times(op.gates), x[2])
	c.Shape("R", in[inR], directions, hidden.Times(op.gates), hidden)
	c.Shape("B", in[inBias], directions, hidden.Times(2*op.gates))
	c.Integer("sequence_lens", in[inLengths])
	c.Shape("sequence_lens", in[inLengths], batch)
	c.Shape("initial_h", in[inHidden], state...)
	c.Shape("initial_c", in[inCell], state...)
	c.Shape("P", in[inPeepholes], directions, hidden.Times(3))
	final := graph.TensorOf(in[inX].DType, state)
	return c.Types(graph.TensorOf(in[inX].DType, y), final, final)
}

func floatsOrZeros(t *tensor.Tensor, n int) []float64 {
	if t == nil {
		return make([]float64, n)
	}
	return ops.Floats(t)
}

func sequenceLengths(given *tensor.Tensor, steps, batch int) ([]int64, error) {
	if given == nil {
		return slices.Repeat([]int64{int64(steps)}, batch), nil
	}
	lengths := ops.Ints(given)
	for b, length := range lengths {
		if length < 0 || length > int64(steps) {
			return nil, fmt.Errorf("sequence_lens[%d] is %d, want 0 to %d", b, length, steps)
		}
	}
	return lengths, nil
}

// Eval implements ops.Kernel.
func (op *Layer) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	in = padOperands(in)
	steps, batch, width := in[inX].Dim(0), in[inX].Dim(1), in[inX].Dim(2)
	directions, size := len(op.reversed), in[inR].Dim(2)
	if op.batchFirst {
		steps, batch = batch, steps
	}
	lengths, err := sequenceLengths(in[inLengths], steps, batch)
	if err != nil {
		return err
	}
	x, y := ops.Floats(in[inX]), make([]float64, out[0].Len())
	hiddens, memories := floatsOrZeros(in[inHidden], directions*batch*size), floatsOrZeros(in[inCell], directions*batch*size)
	for d, cell := range op.cells(in) {
		for b, length := range lengths {
			_, _, state := op.rows(0, d, b, steps, batch)
			hidden, memory := hiddens[state*size:][:size], memories[state*size:][:size]
			for t := range int(length) {
				env.Poll()
				if op.reversed[d] {
					t = int(length) - 1 - t
				}
				from, to, _ := op.rows(t, d, b, steps, batch)
				op.step(cell, x[from*width:][:width], hidden, memory)
				copy(y[to*size:], hidden)
			}
			if length == 0 { // as in ONNX Runtime
				clear(hidden)
				clear(memory)
			}
		}
	}
	for i, values := range [][]float64{y, hiddens, memories} {
		ops.Store(out[i], values)
	}
	return nil
}

// rows returns the row of X, of Y and of the states for a time, a direction and a sequence.
func (op *Layer) rows(t, d, b, steps, batch int) (x, y, state int) {
	directions := len(op.reversed)
	if op.batchFirst {
		return b*steps + t, (b*steps+t)*directions + d, b*directions + d
	}
	return t*batch + b, (t*directions+d)*batch + b, d*batch + b
}
