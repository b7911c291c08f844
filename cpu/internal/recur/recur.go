// Package recur runs RNN, GRU and LSTM layers in float32. One product applies the input weights to
// a whole sequence, and each step then multiplies only the state.
package recur

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// The kinds of cell, by their number of gates.
const (
	RNN  = 1
	GRU  = 3
	LSTM = 4
)

// Cell describes a layer with ONNX's default activations and its order of gates.
type Cell struct {
	Gates, Inputs, Hidden int
	Clip                  float32 // bounds the argument of each gate, and may be infinite
	LinearBeforeReset     bool
}

// together is the number of units whose sums one product of the state gives. A GRU's candidate has its own.
func (c *Cell) together() int {
	if c.Gates == GRU {
		return 2 * c.Hidden
	}
	return c.Gates * c.Hidden
}

func stack(k, n int) gemm.Stack { return gemm.Stack{Count: 1, K: k, N: n, Transposed: true, Scale: 1} }

// Weights is one direction of a layer, packed.
type Weights struct {
	Input, State, Candidate []float32
	Bias, CandidateBias     []float32
}

// Pack takes one direction's W, R and B as ONNX lays them out. The bias may be nil.
func (c *Cell) Pack(level isa.Level, w, r, bias []float32, threads int) Weights {
	units := c.Gates * c.Hidden
	packed := Weights{
		Input: stack(c.Inputs, units).Pack(level, w, threads),
		State: stack(c.Hidden, c.together()).Pack(level, r, threads),
		Bias:  make([]float32, units),
	}
	if c.Gates == GRU {
		packed.Candidate = stack(c.Hidden, c.Hidden).Pack(level, r[c.together()*c.Hidden:], threads)
		packed.CandidateBias = make([]float32, c.Hidden)
	}
	for i := range len(bias) / 2 {
		if packed.Bias[i] = bias[i]; i < c.together() {
			packed.Bias[i] += bias[units+i]
		} else {
			packed.CandidateBias[i-c.together()] = bias[units+i]
		}
	}
	return packed
}

// Layout places the rows of a matrix of sequences, counting in elements.
type Layout struct{ Step, Sequence int }

// Operands is the memory of one direction in one run.
type Operands struct {
	Weights  *Weights
	Reversed bool
	X, Y     []float32
	YLayout  Layout
	Lengths  []int32   // of each sequence, at most the number of steps; nil if all have that
	Scratch  []float32 // Kernel.Scratch values, with the first states set
	Stop     pool.Stop
}

// Kernel is a layer planned for one shape, which serves one run at a time.
type Kernel struct {
	Cell
	steps, batch                int
	projection                  Layout
	project, recur, candidate   *gemm.Batch
	runner                      *vec.Runner
	low                         float32
	hidden, memory, sums, spare []float32
}

// Plan returns the kernel for a batch of sequences, which is not empty.
func (c *Cell) Plan(level isa.Level, steps, batch int, batchFirst bool, threads int) *Kernel {
	units := c.Gates * c.Hidden
	product := func(rows, k, n int) *gemm.Batch {
		return gemm.NewBatch(level, rows, stack(k, n), true, []gemm.Pair{{}}, threads)
	}
	k := &Kernel{
		Cell: *c, steps: steps, batch: batch, projection: Layout{batch * units, units}, low: -c.Clip,
		project: product(steps*batch, c.Inputs, units), recur: product(batch, c.Hidden, c.together()),
		candidate: product(batch, c.Hidden, c.Hidden), runner: &vec.NewRunners(level, 1)[0],
	}
	if batchFirst {
		k.projection = Layout{units, steps * units}
	}
	return k
}

// Scratch is the number of values of working memory that Run needs.
func (k *Kernel) Scratch() int {
	return k.batch * (3*k.Hidden + k.together() + k.steps*k.Gates*k.Hidden)
}

// States returns where in the scratch memory the hidden state and the memory of an LSTM are, with a
// row for each sequence. Run takes the first ones from there, and leaves the last.
func (k *Kernel) States(scratch []float32) (hidden, memory []float32) {
	size := k.batch * k.Hidden
	return scratch[:size], scratch[size : 2*size]
}

// Run takes one direction through all steps, and allocates nothing.
func (k *Kernel) Run(o Operands) {
	size := k.batch * k.Hidden
	k.hidden, k.memory = k.States(o.Scratch)
	k.spare, k.sums = o.Scratch[2*size:3*size], o.Scratch[3*size:]
	projected := k.sums[k.batch*k.together():]
	k.project.Run(gemm.Operands{A: o.X, B: o.Weights.Input, C: projected, Epilogue: gemm.Epilogue{Bias: o.Weights.Bias}, Stop: o.Stop})
	for t := range k.steps {
		if pool.Stopped(o.Stop) {
			break
		}
		if o.Reversed {
			t = k.steps - 1 - t
		}
		inputs := projected[t*k.projection.Step:]
		k.openGates(o.Weights, inputs)
		// Each run of sequences that have a step t moves on together.
		for first, row := 0, 0; row <= k.batch; row++ {
			if row == k.batch || o.Lengths != nil && int(o.Lengths[row]) <= t {
				k.advance(first, row, o.Y[t*o.YLayout.Step:], o.YLayout.Sequence)
				if first = row + 1; row < k.batch {
					clear(o.Y[t*o.YLayout.Step+row*o.YLayout.Sequence:][:k.Hidden])
				}
			}
		}
	}
	k.hidden, k.memory, k.spare, k.sums = nil, nil, nil, nil
	k.runner.Forget()
}

// gate returns the operand that is one gate of the sequences from first on.
func (k *Kernel) gate(number, first int) vec.Operand {
	return vec.Matrix(k.sums[first*k.together()+number*k.Hidden:], k.together())
}

// openGates works out the gates of every sequence, and for a GRU the candidate in its memory.
func (k *Kernel) openGates(w *Weights, inputs []float32) {
	plusInputs := gemm.Epilogue{Residual: inputs, ResidualStride: k.projection.Sequence}
	if k.low >= -math.MaxFloat32 {
		plusInputs.Clamp = gemm.Clamp{HasLow: true, HasHigh: true, Low: k.low, High: k.Clip}
	}
	k.recur.Run(gemm.Operands{A: k.hidden, B: w.State, C: k.sums, Epilogue: plusInputs})
	if k.Gates == RNN {
		return
	}
	run, gates := k.runner, k.gate(0, 0)
	run.Size(k.batch, (k.Gates-1)*k.Hidden).Map(vec.Sigmoid, gates, gates)
	if run.Size(k.batch, k.Hidden); k.Gates == LSTM {
		run.Map(vec.Tanh, k.gate(3, 0), k.gate(3, 0))
		return
	}
	candidate, reset := vec.Matrix(k.memory, k.Hidden), k.gate(1, 0)
	product := gemm.Operands{A: k.hidden, B: w.Candidate, C: k.memory, Epilogue: gemm.Epilogue{Bias: w.CandidateBias}}
	if k.LinearBeforeReset {
		k.candidate.Run(product)
		run.Map(vec.MulAdd, candidate, candidate, reset, vec.Matrix(inputs[k.together():], k.projection.Sequence))
		if plusInputs.Clamp.HasLow {
			run.Map(vec.Clamp, candidate, candidate, vec.Scalar(&k.low), vec.Scalar(&k.Clip))
		}
	} else {
		run.Map(vec.Mul, vec.Matrix(k.spare, k.Hidden), vec.Matrix(k.hidden, k.Hidden), reset)
		product.A, product.Epilogue = k.spare, plusInputs.From(0, k.together())
		product.Bias = w.CandidateBias
		k.candidate.Run(product)
	}
	run.Map(vec.Tanh, candidate, candidate)
}

// advance updates the states of the sequences from first to end, and writes them to y.
func (k *Kernel) advance(first, end int, y []float32, stride int) {
	if first == end {
		return
	}
	run := k.runner.Size(end-first, k.Hidden)
	hidden, memory := vec.Matrix(k.hidden[first*k.Hidden:], k.Hidden), vec.Matrix(k.memory[first*k.Hidden:], k.Hidden)
	switch k.Gates {
	case RNN:
		run.Map(vec.Tanh, hidden, k.gate(0, first))
	case GRU:
		run.Map(vec.SubMul, hidden, hidden, memory, k.gate(0, first))
		run.Map(vec.Add, hidden, hidden, memory)
	default: // the gates are input, output, forget and candidate
		run.Map(vec.Lerp, memory, k.gate(2, first), memory, k.gate(0, first), k.gate(3, first))
		run.Map(vec.Tanh, hidden, memory)
		run.Map(vec.Mul, hidden, hidden, k.gate(1, first))
	}
	run.Map(vec.Copy, vec.Matrix(y[first*stride:], stride), hidden)
}
