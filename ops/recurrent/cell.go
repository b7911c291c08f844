package recurrent

import (
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/activation"
	"github.com/kiln/kiln/tensor"
)

// affine is a matrix with a row and a bias for each gate's unit.
type affine struct{ weights, bias []float64 }

// apply sets y to the rows from first on, applied to x.
func (m affine) apply(y, x []float64, first int) {
	for i := range y {
		sum := m.bias[first+i]
		for j, w := range m.weights[(first+i)*len(x):][:len(x)] {
			sum += w * x[j]
		}
		y[i] = sum
	}
}

// cell is one direction of a layer. Its steps update the hidden state and the memory in place.
type cell struct {
	*Layer
	input, recurrent      affine
	peepholes             []float64 // nil if there are none
	functions             []activation.Function
	fromInput, fromHidden []float64 // working space, a value for each gate's unit
}

func (op *Layer) cells(in []*tensor.Tensor) []*cell {
	cells, units := make([]*cell, len(op.reversed)), in[inR].Dim(1)
	w, r, p := ops.Floats(in[inW]), ops.Floats(in[inR]), ops.Floats(in[inPeepholes])
	bias := floatsOrZeros(in[inBias], len(cells)*2*units)
	for d := range cells {
		part := func(all []float64) []float64 { return all[d*len(all)/len(cells):] }
		cells[d] = &cell{
			Layer: op, input: affine{part(w), part(bias)}, recurrent: affine{part(r), part(bias)[units:]},
			peepholes: part(p), functions: op.activations[d],
			fromInput: make([]float64, units), fromHidden: make([]float64, units),
		}
	}
	return cells
}

// gate applies one of the cell's functions to a unit's sum, clipped.
func (c *cell) gate(function, unit int, extra float64) float64 {
	sum := c.fromInput[unit] + c.fromHidden[unit] + extra
	return c.functions[function].At(min(max(sum, -c.clip), c.clip))
}

func (c *cell) project(input, hidden []float64) {
	c.input.apply(c.fromInput, input, 0)
	c.recurrent.apply(c.fromHidden, hidden, 0)
}

func (c *cell) stepRNN(input, hidden, _ []float64) {
	c.project(input, hidden)
	for i := range hidden {
		hidden[i] = c.gate(0, i, 0)
	}
}

// stepGRU has the gates update, reset and candidate. It uses the memory as working space.
func (c *cell) stepGRU(input, hidden, reset []float64) {
	n := len(hidden)
	c.input.apply(c.fromInput, input, 0)
	c.recurrent.apply(c.fromHidden[:2*n], hidden, 0)
	candidate := c.fromHidden[2*n:]
	if c.linearBeforeReset {
		c.recurrent.apply(candidate, hidden, 2*n)
		for i := range candidate {
			candidate[i] *= c.gate(0, n+i, 0)
		}
	} else {
		for i, h := range hidden {
			reset[i] = h * c.gate(0, n+i, 0)
		}
		c.recurrent.apply(candidate, reset, 2*n)
	}
	for i, h := range hidden {
		update := c.gate(0, i, 0)
		hidden[i] = (1-update)*c.gate(1, 2*n+i, 0) + update*h
	}
}

// stepLSTM has the gates input, output, forget and candidate. The clip bounds those four but not
// the memory, as in ONNX Runtime.
func (c *cell) stepLSTM(input, hidden, memory []float64) {
	c.project(input, hidden)
	c.updateLSTM(hidden, memory)
}

func (c *cell) updateLSTM(hidden, memory []float64) {
	n := len(hidden)
	peeping := func(gate, i int) float64 {
		if c.peepholes == nil {
			return c.gate(0, gate*n+i, 0)
		}
		return c.gate(0, gate*n+i, c.peepholes[gate*n+i]*memory[i])
	}
	for i := range hidden {
		admit := peeping(0, i)
		retain := 1 - admit
		if !c.inputForget {
			retain = peeping(2, i)
		}
		memory[i] = retain*memory[i] + admit*c.gate(1, 3*n+i, 0)
		hidden[i] = peeping(1, i) * c.functions[2].At(memory[i])
	}
}
