package conv

import (
	"github.com/kiln/kiln/internal/cpu/gemm"
	"github.com/kiln/kiln/internal/cpu/isa"
	"github.com/kiln/kiln/internal/cpu/pool"
)

// Transposed is the packed filter of a transposed convolution.
//
// Outputs whose positions are equal modulo the stride are reached by the same
// taps. Each such phase is an ordinary convolution, so no inserted zero is multiplied.
type Transposed struct {
	Filter
	phases []phase
}

type phase struct {
	Layout
	h, w   phaseAxis
	packed []float32
}

// phaseAxis is the outputs of one axis whose position, padding included, leaves a given remainder.
type phaseAxis struct {
	remainder int
	shifts    []int // how far back in the input each tap reads, farthest first
	taps      []int
}

func newPhaseAxis(a Axis, remainder int) phaseAxis {
	p := phaseAxis{remainder: remainder}
	for tap := a.Kernel - 1; tap >= 0; tap-- {
		if tap*a.Dilation%a.Stride == remainder {
			p.taps, p.shifts = append(p.taps, tap), append(p.shifts, tap*a.Dilation/a.Stride)
		}
	}
	return p
}

// windows returns the phase as an axis of a convolution, and the position of its first output.
func (p phaseAxis) windows(a Axis) (axis Axis, first int) {
	first = ((p.remainder-a.Pad)%a.Stride + a.Stride) % a.Stride
	axis = Axis{In: a.In, Out: gemm.CeilDiv(max(a.Out-first, 0), a.Stride), Kernel: max(len(p.taps), 1), Stride: 1, Dilation: 1}
	if len(p.taps) > 0 {
		axis.Pad = p.shifts[0] - (first+a.Pad-p.remainder)/a.Stride
	}
	if len(p.taps) > 1 {
		axis.Dilation = p.shifts[0] - p.shifts[1]
	}
	return axis, first
}

// NewTransposed packs weights that are in ONNX's order (input, output, height,
// width). It reads only the kernel sizes, strides and dilations of h and w.
func NewTransposed(level isa.Level, f Filter, h, w Axis, weights []float32, threads int) *Transposed {
	t := &Transposed{Filter: f}
	for i := range h.Stride * w.Stride {
		p := phase{h: newPhaseAxis(h, i/w.Stride), w: newPhaseAxis(w, i%w.Stride)}
		part := Filter{Groups: f.Groups, Out: f.Out, In: f.In, H: len(p.h.taps), W: len(p.w.taps)}
		if part.taps() == 0 { // a sum of nothing, which leaves the bias
			part = Filter{Groups: 1, Out: f.Groups * f.Out, H: 1, W: 1}
			p.h.taps, p.w.taps = nil, nil
		}
		picked := make([]float32, 0, part.Groups*part.Out*part.In*part.taps())
		for out := range f.Groups * f.Out {
			for in := range part.In {
				taps := weights[((out/f.Out*f.In+in)*f.Out+out%f.Out)*f.taps():]
				for _, y := range p.h.taps {
					for _, x := range p.w.taps {
						picked = append(picked, taps[y*f.W+x])
					}
				}
			}
		}
		p.Layout = NewLayout(level, part, false)
		p.packed = gemm.Aligned(p.Size())
		(&Packer{Layout: p.Layout}).Pack(p.packed, picked, threads)
		t.phases = append(t.phases, p)
	}
	return t
}

// Weights returns the memory of the packed filter.
func (t *Transposed) Weights() (parts [][]float32) {
	for _, p := range t.phases {
		parts = append(parts, p.packed)
	}
	return parts
}

// Plan returns the kernel for one shape, in which Pad is what is cut from the
// start of the output. The kernel takes neither a Filter nor a Residual.
func (t *Transposed) Plan(s Shape, threads int) Kernel {
	k := &transposed{shape: s, channels: t.Groups * t.Out, threads: threads}
	for _, p := range t.phases {
		part := &phaseRun{transposed: k, packed: p.packed, Shape: Shape{Batch: s.Batch}}
		part.H, part.top = p.h.windows(s.H)
		part.W, part.left = p.w.windows(s.W)
		if part.outPixels() > 0 {
			part.kernel = p.Plan(part.Shape, threads)
			k.phases = append(k.phases, part)
			k.phaseSize = max(k.phaseSize, gemm.CeilDiv(part.outPixels()*k.channels, winogradUnit)*winogradUnit)
			k.innerScratch = max(k.innerScratch, part.kernel.Scratch())
		}
	}
	return k
}

type transposed struct {
	operands                Operands
	shape                   Shape
	phases                  []*phaseRun
	channels, threads       int
	phaseSize, innerScratch int
}

// phaseRun computes one phase into scratch memory, and moves each block to its place in Y.
type phaseRun struct {
	*transposed
	Shape
	kernel    Kernel
	packed    []float32
	top, left int
}

func (k *transposed) Scratch() int { return k.phaseSize + k.innerScratch }

func (k *transposed) Run(o Operands) {
	k.operands = o
	inner := Operands{X: o.X, Y: o.Scratch[:k.phaseSize], Scratch: o.Scratch[k.phaseSize:], Epilogue: o.Epilogue}
	for _, p := range k.phases {
		inner.Filter, inner.Finisher = p.packed, p
		p.kernel.Run(inner)
	}
	if o.Finisher != nil {
		pool.For(k.threads, gemm.CeilDiv(k.shape.outPixels(), k.chunkPixels()), k)
	}
}

func (k *transposed) chunkPixels() int { return max(leastMoved/max(k.channels, 1), 1) }

// Chunk finishes some pixels of Y, once every phase has been written.
func (k *transposed) Chunk(worker, chunk int) {
	first := chunk * k.chunkPixels()
	k.operands.finish(worker, gemm.Block{Row: first, Rows: min(k.chunkPixels(), k.shape.outPixels()-first), Cols: k.channels})
}

func (p *phaseRun) Finish(_ int, b gemm.Block) {
	h, w := p.shape.H, p.shape.W
	for pixel, end := b.Row, b.Row+b.Rows; pixel < end; {
		line, x := pixel/p.W.Out, pixel%p.W.Out
		at := (line/p.H.Out*h.Out+p.top+line%p.H.Out*h.Stride)*w.Out + p.left
		for ; x < p.W.Out && pixel < end; x, pixel = x+1, pixel+1 {
			copy(p.operands.Y[(at+x*w.Stride)*p.channels+b.Col:][:b.Cols], p.operands.Scratch[pixel*p.channels+b.Col:])
		}
	}
}
