// Package signal has the Fourier transforms, their windows and the mel filter bank.
// None of its names is promised.
package signal

import (
	"cmp"
	"errors"
	"fmt"
	"math/cmplx"
	"slices"

	"gonum.org/v1/gonum/dsp/fourier"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// planBytes is what a transform keeps for each of its points.
const planBytes = 64

func init() {
	ops.Register(
		ops.Def{Name: "DFT", Since: 17, Inputs: ops.Range{Min: 1, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return buildDFT(a, a.Int("axis", 1))
		}},
		ops.Def{Name: "DFT", Since: 20, Inputs: ops.Range{Min: 1, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
			return buildDFT(a, -2)
		}},
		ops.Def{Name: "STFT", Since: 17, Inputs: ops.Range{Min: 2, Max: 4}, Build: func(a *ops.Attrs) graph.Op {
			return &STFT{OneSided: a.Bool("onesided", true)}
		}},
	)
}

// positiveOperand reads an operand that is a length, or is omitted and stands for the fallback.
func positiveOperand(c *opkit.OperandCheck, name string, t graph.Type, fallback graph.Dim) graph.Dim {
	length := fallback
	if t.Present() {
		var err error
		length, err = opkit.IntOperand(name, t, 0)
		c.Keep(err)
	}
	if n, known := length.Int(); known {
		c.That(n > 0, "%s is %d, want 1 or more", name, n)
		c.Keep(opkit.CheckExtent(graph.Shape{length}))
	}
	return length
}

// uniqueBins is how many frequencies determine the spectrum of a real signal.
func uniqueBins(length graph.Dim) graph.Dim { return length.Div(graph.Known(2)).Plus(1) }

func checkComponents(c *opkit.OperandCheck, components graph.Dim) {
	n, known := components.Int()
	c.That(!known || n == 1 || n == 2, "the last dimension is %d, want 1 for a real signal or 2 for a complex one", n)
}

// complexes reads a tensor whose samples each have one or two components.
func complexes(t *tensor.Tensor, components int) []complex128 {
	parts := ops.Floats(t)
	samples := make([]complex128, len(parts)/components)
	for i := range samples {
		if samples[i] = complex(parts[i*components], 0); components == 2 {
			samples[i] = complex(parts[2*i], parts[2*i+1])
		}
	}
	return samples
}

// storeComplexes writes samples, or only their real parts if the last dimension of dst is 1.
func storeComplexes(dst *tensor.Tensor, samples []complex128) {
	parts, both := make([]float64, 0, dst.Len()), dst.Dim(dst.Rank()-1) == 2
	for _, sample := range samples {
		if parts = append(parts, real(sample)); both {
			parts = append(parts, imag(sample))
		}
	}
	ops.Store(dst, parts)
}

// DFT transforms along one axis. One-sided, it goes from a real signal to half its spectrum, or back.
type DFT struct {
	axis              int // unless an operand gives it
	Inverse, OneSided bool
}

func buildDFT(a *ops.Attrs, axis int) graph.Op {
	return &DFT{axis: axis, Inverse: a.Bool("inverse", false), OneSided: a.Bool("onesided", false)}
}

// ValueInputs implements ops.ValueReader.
func (*DFT) ValueInputs() []int { return []int{1, 2} }

// resolve returns the axis and the length of the transform, unless the axis is not yet known.
func (op *DFT) resolve(c *opkit.OperandCheck, in []graph.Type) (axis int, length graph.Dim, known bool) {
	given, err := opkit.IntOperand("axis", append(slices.Clip(in), graph.Type{})[2], op.axis)
	c.Keep(err)
	if axis, known = given.Int(); !known {
		return 0, length, false
	}
	if axis, err = ops.Axis(axis, in[0].Rank()); err != nil || axis == in[0].Rank()-1 {
		c.Keep(fmt.Errorf("axis %s is not one of the signal's", given))
		return 0, length, false
	}
	if length = in[0].Shape[axis]; op.Inverse && op.OneSided {
		length = length.Plus(-1).Times(2)
	}
	return axis, positiveOperand(c, "dft_length", in[1], length), true
}

// Resolve returns the axis and the length of the transform, for known operands that Infer accepted.
func (op *DFT) Resolve(in []graph.Type) (axis, length int) {
	axis, known, _ := op.resolve(&opkit.OperandCheck{}, in)
	length, _ = known.Int()
	return axis, length
}

// Infer implements graph.Op.
func (op *DFT) Infer(in []graph.Type) ([]graph.Type, error) {
	last := in[0].Rank() - 1
	if last < 1 {
		return nil, errors.New("the input must have rank 2 or more")
	}
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0]))
	checkComponents(&c, in[0].Shape[last])
	shape := graph.UnknownShape(last + 1)
	if axis, length, known := op.resolve(&c, in); known {
		copy(shape, in[0].Shape)
		if shape[axis] = length; op.OneSided && !op.Inverse {
			shape[axis] = uniqueBins(length)
		}
	}
	shape[last] = graph.Known(2)
	if op.OneSided && op.Inverse {
		shape[last] = graph.Known(1)
		c.That(!in[0].Shape[last].Is(1), "a one-sided inverse transform needs a complex input")
	} else if op.OneSided {
		c.That(!in[0].Shape[last].Is(2), "a one-sided transform needs a real input")
	}
	return c.Types(graph.TensorOf(in[0].DType, shape))
}

// Eval implements ops.Kernel.
func (op *DFT) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	axis, n := op.Resolve(ops.TypesOfTensors(in))
	last := in[0].Rank() - 1
	outer, size, inner := ops.Around(in[0].Shape()[:last], axis)
	bins := out[0].Dim(axis)
	x, y := complexes(in[0], in[0].Dim(last)), make([]complex128, outer*bins*inner)
	env.Need(planBytes, n)
	fft, line := fourier.NewCmplxFFT(n), make([]complex128, n)
	for i := range outer * inner {
		env.Poll()
		from, to := i/inner*size*inner+i%inner, i/inner*bins*inner+i%inner
		clear(line)
		for k := range min(size, n) {
			line[k] = x[from+k*inner]
		}
		op.transform(fft, line)
		for k, sample := range line[:bins] {
			y[to+k*inner] = sample
		}
	}
	storeComplexes(out[0], y)
	return nil
}

func (op *DFT) transform(fft *fourier.CmplxFFT, line []complex128) {
	if !op.Inverse {
		fft.Coefficients(line, line)
		return
	}
	n := len(line)
	for k := n/2 + 1; op.OneSided && k < n; k++ {
		line[k] = cmplx.Conj(line[n-k])
	}
	for k, sample := range fft.Sequence(line, line) {
		line[k] = complex(real(sample)/float64(n), imag(sample)/float64(n))
	}
}

// STFT transforms overlapping frames of a signal [batch,samples,components]. PyTorch's exporter
// leaves out the last axis of a real signal.
type STFT struct{ OneSided bool }

// ValueInputs implements ops.ValueReader.
func (*STFT) ValueInputs() []int { return []int{1, 3} }

// Infer implements graph.Op.
func (op *STFT) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[0], in[2]))
	signal := in[0].Shape
	if in[0].Rank() != 2 {
		signal = c.Dims("the signal", in[0], 3)
		checkComponents(&c, signal[2])
		c.That(!op.OneSided || !signal[2].Is(2), "a one-sided transform needs a real signal")
	}
	length := signal[1]
	if in[2].Present() {
		length = c.Dims("the window", in[2], 1)[0]
	}
	length = positiveOperand(&c, "frame_length", in[3], length)
	c.Shape("the window", in[2], length)
	step, spare := positiveOperand(&c, "frame_step", in[1], graph.Dim{}), signal[1].Sub(length)
	n, known := spare.Int()
	c.That(!known || n >= 0, "the signal is shorter than a frame of %s", length)
	if op.OneSided {
		length = uniqueBins(length)
	}
	return c.Types(graph.TensorOf(in[0].DType, graph.Shape{signal[0], spare.Div(step).Plus(1), length, graph.Known(2)}))
}

// Eval implements ops.Kernel.
func (*STFT) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	samples, step, window := in[0].Dim(1), int(ops.Ints(in[1])[0]), ops.Floats(in[2])
	n := cmp.Or(len(window), samples)
	if in[3] != nil {
		n = int(ops.Ints(in[3])[0])
	}
	frames, bins := out[0].Dim(1), out[0].Dim(2)
	x, y := complexes(in[0], ops.Product(in[0].Shape()[2:])), make([]complex128, out[0].Len()/2)
	env.Need(planBytes, n)
	fft, line := fourier.NewCmplxFFT(n), make([]complex128, n)
	for i := range in[0].Dim(0) * frames {
		env.Poll()
		copy(line, x[i/frames*samples+i%frames*step:])
		for k, weight := range window {
			line[k] *= complex(weight, 0)
		}
		copy(y[i*bins:][:bins], fft.Coefficients(line, line))
	}
	storeComplexes(out[0], y)
	return nil
}
