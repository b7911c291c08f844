package cpu

import (
	"math/bits"
	"math/cmplx"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/fft"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/signal"
)

func init() {
	device.Register(registry, nil, compileDFT)
	device.Register(registry, nil, compileSTFT)
}

const complexBytes = 16

// spectra describes the lines of a signal that are transformed. Places count samples, of one or two parts.
type spectra struct {
	x, y, window      *device.Buffer
	n, bins           int // the length of a transform, and how much of it is kept
	count, inner      int // how many lines there are, and how far apart their samples lie in both x and y
	given             int // the samples that a line has; the others are 0
	start             func(line int) int
	parts, outParts   int
	inverse, mirrored bool // if mirrored, the second half of a line is the conjugate of the first
}

func compileDFT(s *session, n *graph.Node, op *signal.DFT) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs[0]); err != nil {
		return nil, err
	}
	return s.kernel("fourier", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		axis, length := op.Resolve(args.Types)
		last := len(x.Shape) - 1
		outer, size, inner := ops.Around(x.Shape[:last], axis)
		return s.bindSpectra(args, &spectra{
			x: x, y: y, n: length, bins: y.Shape[axis], count: outer * inner, inner: inner, given: min(size, length),
			start: func(line int) int { return line/inner*size*inner + line%inner },
			parts: x.Shape[last], outParts: y.Shape[last], inverse: op.Inverse, mirrored: op.Inverse && op.OneSided,
		}), nil
	}), nil
}

func compileSTFT(s *session, n *graph.Node, _ *signal.STFT) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs[0]); err != nil {
		return nil, err
	}
	return s.kernel("fourier", func(args *device.Args) (device.Launch, error) {
		x, window, y := args.In[0], args.In[2], args.Out[0]
		samples, frames, step := x.Shape[1], y.Shape[1], int(ops.Ints(args.Types[1].Const)[0])
		length := samples
		if window != nil {
			length = window.Len()
		} else if args.Types[3].Present() {
			length = int(ops.Ints(args.Types[3].Const)[0])
		}
		return s.bindSpectra(args, &spectra{
			x: x, y: y, window: window, n: length, bins: y.Shape[2], count: x.Shape[0] * frames, inner: 1, given: length,
			start: func(line int) int { return line/frames*samples + line%frames*step },
			parts: ops.Product(x.Shape[2:]), outParts: 2,
		}), nil
	}, 1, 3), nil
}

func (s *session) bindSpectra(args *device.Args, p *spectra) device.Launch {
	load, store := byFloat(p.x.DType, loadSignal[float32], loadSignal[float64]), byFloat(p.x.DType, storeSpectrum[float32], storeSpectrum[float64])
	halved, room := p.parts == 1 && p.n%2 == 0, fft.Room(p.n)
	if halved {
		room = fft.Room(p.n/2) + 1
	}
	l := s.newLoop(p.count, p.n*bits.Len(uint(p.n)))
	scratch := args.Scratch(l.workers * 2 * room * complexBytes)
	var forward func(x, spare []complex128) []complex128
	l.body = func(worker, from, to int) {
		own := device.Slice[complex128](scratch)[worker*2*room:]
		for line := from; line < to; line++ {
			load(p, own[:room], line, halved)
			store(p, forward(own[:room], own[room:2*room]), line, halved)
		}
	}
	return func(env *ops.Env) error {
		if forward == nil { // a length comes from the model, and only a run knows its limits
			if err := env.Room(4 * float64(room) * complexBytes); err != nil {
				return err
			}
			forward = newTransform(p.n, halved)
		}
		return l.untilStopped(env)
	}
}

func newTransform(n int, halved bool) func(x, spare []complex128) []complex128 {
	if halved {
		return fft.NewRealPlan(n).Forward
	}
	plan := fft.NewPlan(n)
	return func(x, spare []complex128) []complex128 {
		x, _ = plan.Forward(x, spare)
		return x
	}
}

// loadSignal writes a line, with its real samples side by side if halved. An inverse transform is the
// forward one between two conjugations.
func loadSignal[T float32 | float64](p *spectra, to []complex128, line int, halved bool) {
	x, window, width := device.Slice[T](p.x), device.Slice[T](p.window), 2
	if halved {
		width = 1
	}
	parts := unsafe.Slice((*float64)(unsafe.Pointer(&to[0])), width*p.n)
	if p.given < p.n || p.parts < width {
		clear(parts)
	}
	for part := range p.parts {
		at, step := p.start(line)*p.parts+part, p.inner*p.parts
		for k, end := part, p.given*width; k < end; k, at = k+width, at+step {
			parts[k] = float64(x[at])
		}
		for k, weight := range window {
			parts[k*width+part] *= float64(weight)
		}
	}
	for k := 0; p.inverse && !halved && k < p.n; k++ {
		if p.mirrored && k > p.n/2 {
			to[k] = to[p.n-k]
		}
		to[k] = cmplx.Conj(to[k])
	}
}

func storeSpectrum[T float32 | float64](p *spectra, spectrum []complex128, line int, halved bool) {
	y, onReal, onImaginary := device.Slice[T](p.y), 1.0, 1.0
	if p.inverse {
		onReal, onImaginary = 1/float64(p.n), -1/float64(p.n)
	}
	known, at, step := p.bins, (line/p.inner*p.bins*p.inner+line%p.inner)*p.outParts, p.inner*p.outParts
	if halved {
		known = p.n/2 + 1
	}
	for _, z := range spectrum[:known] {
		if y[at] = T(real(z) * onReal); p.outParts == 2 {
			y[at+1] = T(imag(z) * onImaginary)
		}
		at += step
	}
	for k := known; k < p.bins; k, at = k+1, at+step {
		z := spectrum[p.n-k]
		y[at], y[at+1] = T(real(z)*onReal), T(-imag(z)*onImaginary)
	}
}
