package conv

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// Transposed is the layout of the filter of a transposed convolution.
//
// Outputs whose positions are equal modulo the stride are reached by the same
// taps. Each such phase is an ordinary convolution, so no inserted zero is multiplied.
// Neighbouring phases that read the same pixels are one convolution, with the channels of all.
type Transposed struct {
	Filter
	phases []phase
	size   int
}

type phase struct {
	Packer
	d, h, w phaseAxis
	across  [][]int // the taps of each of w's remainders
	at      int     // where its weights start
}

// phaseAxis is the outputs of one axis whose position, padding included, leaves a given remainder.
type phaseAxis struct {
	remainder int
	count     int   // of neighbouring remainders, from that one on, with the same shifts
	shifts    []int // how far back in the input each tap reads, farthest first
	taps      []int
}

func newPhaseAxis(a Axis, remainder int) phaseAxis {
	p := phaseAxis{remainder: remainder, count: 1}
	for tap := a.Kernel - 1; tap >= 0; tap-- {
		if tap*a.Dilation%a.Stride == remainder {
			p.taps, p.shifts = append(p.taps, tap), append(p.shifts, tap*a.Dilation/a.Stride)
		}
	}
	return p
}

// windows returns the phase as an axis of a convolution, and the position of its first output,
// which is negative if the first few of its remainders are cut off.
func (p phaseAxis) windows(a Axis) (axis Axis, first int) {
	first = ((p.remainder+p.count-1-a.Pad)%a.Stride+a.Stride)%a.Stride - (p.count - 1)
	axis = Axis{In: a.In, Out: gemm.CeilDiv(max(a.Out-first, 0), a.Stride), Kernel: max(len(p.taps), 1), Stride: 1, Dilation: 1}
	if len(p.taps) > 0 {
		axis.Pad = p.shifts[0] - (first+a.Pad-p.remainder)/a.Stride
	}
	if len(p.taps) > 1 {
		axis.Dilation = p.shifts[0] - p.shifts[1]
	}
	return axis, first
}

// NewTransposed lays a filter out. It reads only the kernel sizes, strides and dilations of s.
func NewTransposed(level isa.Level, f Filter, s Shape) *Transposed {
	t := &Transposed{Filter: f}
	d, h, w := s.solid().D, s.H, s.W
	for line := range d.Stride * h.Stride {
		for x := 0; x < w.Stride; {
			p := phase{d: newPhaseAxis(d, line/h.Stride), h: newPhaseAxis(h, line%h.Stride), w: newPhaseAxis(w, x)}
			neighbours := [][]int{p.w.taps}
			for x++; x < w.Stride && f.Groups == 1 && p.w.count*f.Out < phaseChannels; x++ {
				next := newPhaseAxis(w, x)
				if !slices.Equal(next.shifts, p.w.shifts) {
					break
				}
				p.w.count, neighbours = p.w.count+1, append(neighbours, next.taps)
			}
			part := Filter{Groups: f.Groups, Out: p.w.count * f.Out, In: f.In, D: len(p.d.taps), H: len(p.h.taps), W: len(p.w.taps)}
			if part.D*part.H*part.W == 0 { // a sum of nothing, which leaves the bias
				part = Filter{Groups: 1, Out: f.Groups * part.Out, H: 1, W: 1}
				p.d.taps, p.h.taps, p.w.taps = nil, nil, nil
			}
			p.Layout, p.across, p.at = NewLayout(level, part, false), neighbours, t.size
			t.size += gemm.CeilDiv(p.Size(), winogradUnit) * winogradUnit
			t.phases = append(t.phases, p)
		}
	}
	return t
}

// phaseChannels is enough output channels for a product to run at full speed.
const phaseChannels = 64

// appendTaps adds some taps of the weights to a filter, in the order of a convolution's.
func (t *Transposed) appendTaps(filter, weights []float32, inward, down, across []int) []float32 {
	for out := range t.Groups * t.Out {
		for in := range t.In {
			taps := weights[((out/t.Out*t.In+in)*t.Out+out%t.Out)*t.taps():]
			for _, z := range inward {
				for _, y := range down {
					for _, x := range across {
						filter = append(filter, taps[(z*t.H+y)*t.W+x])
					}
				}
			}
		}
	}
	return filter
}

// Size is the number of values in the packed filter.
func (t *Transposed) Size() int { return t.size }

// Pack writes weights, which are in ONNX's order (input, output, taps), to dst. It needs spare room
// for as many, serves one call at a time, and allocates nothing.
func (t *Transposed) Pack(dst, weights, spare []float32, threads int) {
	for i := range t.phases {
		p, picked := &t.phases[i], spare[:0]
		for _, across := range p.across {
			picked = t.appendTaps(picked, weights, p.d.taps, p.h.taps, across)
		}
		p.Pack(dst[p.at:], picked, threads)
	}
}

// Plan returns the kernel for one shape, in which Pad is what is cut from the
// start of the output. The kernel takes no Residual.
func (t *Transposed) Plan(s Shape, threads int) Kernel {
	s = s.solid()
	k := &transposed{shape: s, channels: t.Groups * t.Out, threads: threads}
	for _, p := range t.phases {
		part := &phaseRun{transposed: k, at: p.at, width: p.w.count * k.channels, Shape: Shape{Batch: s.Batch}}
		part.D, part.front = p.d.windows(s.D)
		part.H, part.top = p.h.windows(s.H)
		part.W, part.left = p.w.windows(s.W)
		if part.outPixels() > 0 {
			part.kernel = p.Plan(part.Shape, threads)
			k.phases = append(k.phases, part)
			k.phaseSize = max(k.phaseSize, gemm.CeilDiv(part.outPixels()*part.width, winogradUnit)*winogradUnit)
			k.biasSize = max(k.biasSize, part.width)
			k.innerScratch = max(k.innerScratch, part.kernel.Scratch())
		}
	}
	return k
}

type transposed struct {
	operands                          Operands
	shape                             Shape
	phases                            []*phaseRun
	channels, threads                 int
	phaseSize, innerScratch, biasSize int
}

// phaseRun computes one phase into scratch memory, and moves each block to its place in Y.
type phaseRun struct {
	*transposed
	Shape
	kernel           Kernel
	at               int // of its weights
	front, top, left int
	width            int // the channels of all its remainders
}

func (k *transposed) Scratch() int { return k.phaseSize + k.innerScratch + k.biasSize }

func (k *transposed) Run(o Operands) {
	k.operands = o
	inner := Operands{X: o.X, Y: o.Scratch[:k.phaseSize], Scratch: o.Scratch[k.phaseSize:], Epilogue: o.Epilogue, Stop: o.Stop}
	if len(o.Bias) > 0 {
		inner.Bias = o.Scratch[k.phaseSize+k.innerScratch:][:k.biasSize]
		for part := range slices.Chunk(inner.Bias, k.channels) {
			copy(part, o.Bias)
		}
	}
	for _, p := range k.phases {
		inner.Filter, inner.Finisher = o.Filter[p.at:], p
		p.kernel.Run(inner)
	}
	if o.Finisher != nil {
		pool.For(k.threads, gemm.CeilDiv(k.shape.outPixels(), k.chunkPixels()), k)
	}
	k.operands = Operands{}
}

func (k *transposed) chunkPixels() int { return max(leastMoved/max(k.channels, 1), 1) }

// Chunk finishes some pixels of Y, once every phase has been written.
func (k *transposed) Chunk(worker, chunk int) {
	first := chunk * k.chunkPixels()
	k.operands.finish(worker, gemm.Block{Row: first, Rows: min(k.chunkPixels(), k.shape.outPixels()-first), Cols: k.channels})
}

func (p *phaseRun) Finish(_ int, b gemm.Block) {
	d, h, w := p.shape.D, p.shape.H, p.shape.W
	for pixel, end := b.Row, b.Row+b.Rows; pixel < end; {
		line, x := pixel/p.W.Out, pixel%p.W.Out
		image := line / p.H.Out
		image = image/p.D.Out*d.Out + p.front + image%p.D.Out*d.Stride
		row := p.operands.Y[(image*h.Out+p.top+line%p.H.Out*h.Stride)*w.Out*p.channels:][:w.Out*p.channels]
		for ; x < p.W.Out && pixel < end; x, pixel = x+1, pixel+1 {
			at := (p.left+x*w.Stride)*p.channels + b.Col
			if from, to := max(at, 0), min(at+b.Cols, len(row)); from < to {
				copy(row[from:to], p.operands.Scratch[pixel*p.width+b.Col+from-at:])
			}
		}
	}
}
