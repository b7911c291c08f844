package recurrent

import (
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Product sets into to some rows times one direction's weights, with a value for each gate's unit.
type Product func(rows, into []float64)

// EvalLSTM is Eval for an LSTM with time as its first axis, whose products the caller supplies for
// each direction. It does not read W or R. It asks for the product of the whole input at once, up
// to the longest sequence, and for that of the whole batch's last output at each step.
func (op *Layer) EvalLSTM(env *ops.Env, in, out []*tensor.Tensor, input, recurrent []Product) error {
	steps, batch, width := in[inX].Dim(0), in[inX].Dim(1), in[inX].Dim(2)
	directions, size := out[0].Dim(1), out[0].Dim(3)
	lengths, err := sequenceLengths(in[inLengths], steps, batch)
	if err != nil || batch == 0 {
		return err
	}
	longest, units := int(slices.Max(lengths)), op.gates*size
	x, y := ops.Floats(in[inX])[:longest*batch*width], make([]float64, out[0].Len())
	hiddens, memories := floatsOrZeros(in[inHidden], directions*batch*size), floatsOrZeros(in[inCell], directions*batch*size)
	biases, peepholes := floatsOrZeros(in[inBias], directions*2*units), floatsOrZeros(in[inPeepholes], directions*3*size)
	fromInput, fromHidden := make([]float64, longest*batch*units), make([]float64, batch*units)
	for d := range directions {
		c := &cell{Layer: op, peepholes: peepholes[d*3*size:], functions: op.activations[d]}
		input[d](x, fromInput)
		last := slices.Clone(hiddens[d*batch*size:][:batch*size])
		for step := range longest {
			env.Poll()
			recurrent[d](last, fromHidden)
			clear(last)
			for b, length := range lengths {
				t := step
				if op.reversed[d] {
					t = int(length) - 1 - step
				}
				if step >= int(length) {
					continue
				}
				from, to, state := op.rows(t, d, b, steps, batch)
				c.fromInput, c.fromHidden = fromInput[from*units:][:units], fromHidden[b*units:][:units]
				floats.Add(c.fromInput, biases[2*d*units:][:units])
				floats.Add(c.fromHidden, biases[(2*d+1)*units:][:units])
				hidden := hiddens[state*size:][:size]
				c.updateLSTM(hidden, memories[state*size:][:size])
				copy(y[to*size:], hidden)
				copy(last[b*size:], hidden)
			}
		}
	}
	for state := range directions * batch {
		if lengths[state%batch] == 0 { // as in Eval
			clear(hiddens[state*size:][:size])
			clear(memories[state*size:][:size])
		}
	}
	for i, values := range [][]float64{y, hiddens, memories} {
		ops.Store(out[i], values)
	}
	return nil
}
