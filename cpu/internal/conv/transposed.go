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
	picked  [][]int // the taps of each of its remainders
	at      int     // where its weights start
}

// phaseAxis is the outputs of one axis whose position, padding included, leaves a given remainder.
type phaseAxis struct {
	remainder int
	count     int     // of neighbouring remainders, from that one on, with the same shifts
	shifts    []int   // how far back in the input each tap reads, farthest first
	taps      [][]int // for each of those remainders
}

func newPhaseAxis(a Axis, remainder int) phaseAxis {
	p := phaseAxis{remainder: remainder, count: 1, taps: [][]int{nil}}
	for tap := a.Kernel - 1; tap >= 0; tap-- {
		if tap*a.Dilation%a.Stride == remainder {
			p.taps[0], p.shifts = append(p.taps[0], tap), append(p.shifts, tap*a.Dilation/a.Stride)
		}
	}
	return p
}

// phasesOf returns an axis's phases. Each joins neighbours until they have phaseChannels, at so many each.
func phasesOf(a Axis, channels int) (phases []phaseAxis) {
	for remainder := range a.Stride {
		p, last := newPhaseAxis(a, remainder), len(phases)-1
		if last >= 0 && phases[last].count*channels < phaseChannels && slices.Equal(phases[last].shifts, p.shifts) {
			phases[last].count, phases[last].taps = phases[last].count+1, append(phases[last].taps, p.taps[0])
		} else {
			phases = append(phases, p)
		}
	}
	return phases
}

// windows returns the phase as an axis of a convolution, and the position of its first output,
// which is negative if the first few of its remainders are cut off.
func (p phaseAxis) windows(a Axis) (axis Axis, first int) {
	first = ((p.remainder+p.count-1-a.Pad)%a.Stride+a.Stride)%a.Stride - (p.count - 1)
	axis = Axis{In: a.In, Out: gemm.CeilDiv(max(a.Out-first, 0), a.Stride), Kernel: max(len(p.shifts), 1), Stride: 1, Dilation: 1}
	if len(p.shifts) > 0 {
		axis.Pad = p.shifts[0] - (first+a.Pad-p.remainder)/a.Stride
	}
	if len(p.shifts) > 1 {
		axis.Dilation = p.shifts[0] - p.shifts[1]
	}
	return axis, first
}

// NewTransposed lays a filter out. It reads only the kernel sizes, strides and dilations of s.
func NewTransposed(level isa.Level, f Filter, s Shape) *Transposed {
	t := &Transposed{Filter: f}
	channels := f.Out
	if f.Groups > 1 { // whose channels would not be neighbours
		channels = phaseChannels
	}
	for _, w := range phasesOf(s.W, channels) {
		for _, h := range phasesOf(s.H, w.count*channels) {
			for _, d := range phasesOf(s.solid().D, h.count*w.count*channels) {
				t.addPhase(level, phase{d: d, h: h, w: w})
			}
		}
	}
	return t
}

func (t *Transposed) addPhase(level isa.Level, p phase) {
	for _, inward := range p.d.taps {
		for _, down := range p.h.taps {
			for _, across := range p.w.taps {
				p.picked = append(p.picked, t.tapList(inward, down, across))
			}
		}
	}
	part := Filter{Groups: t.Groups, Out: len(p.picked) * t.Out, In: t.In, D: len(p.d.shifts), H: len(p.h.shifts), W: len(p.w.shifts)}
	if len(p.picked[0]) == 0 { // a sum of nothing, which leaves the bias
		part = Filter{Groups: 1, Out: t.Groups * part.Out, H: 1, W: 1}
		p.d.shifts, p.h.shifts, p.w.shifts = nil, nil, nil
	}
	p.Layout, p.at = NewLayout(level, part, false), t.size
	t.size += gemm.CeilDiv(p.Size(), winogradUnit) * winogradUnit
	t.phases = append(t.phases, p)
}

// phaseChannels is enough output channels for a product to run at full speed.
const phaseChannels = 64

// tapList returns the taps that a phase takes along each axis as places in the filter, in the order of a convolution's.
func (t *Transposed) tapList(inward, down, across []int) (taps []int) {
	for _, z := range inward {
		for _, y := range down {
			for _, x := range across {
				taps = append(taps, (z*t.H+y)*t.W+x)
			}
		}
	}
	return taps
}

// pick writes some taps of the weights as the filter of a convolution, and returns how many values that is.
func (t *Transposed) pick(filter, weights []float32, taps []int) int {
	const together = 8 // inputs, so that both sides use whole cache lines
	count, size := len(taps), t.taps()
	for group := range t.Groups {
		for first := 0; first < t.In; first += together {
			for out := range t.Out {
				from, to := ((group*t.In+first)*t.Out+out)*size, ((group*t.Out+out)*t.In+first)*count
				for range min(together, t.In-first) {
					for i, tap := range taps {
						filter[to+i] = weights[from+tap]
					}
					from, to = from+t.Out*size, to+count
				}
			}
		}
	}
	return t.Groups * t.Out * t.In * count
}

// Size is the number of values in the packed filter.
func (t *Transposed) Size() int { return t.size }

// Pack writes weights, which are in ONNX's order (input, output, taps), to dst. It needs spare room
// for as many, serves one call at a time, and allocates nothing.
func (t *Transposed) Pack(dst, weights, spare []float32, threads int) {
	for i := range t.phases {
		p, picked := &t.phases[i], 0
		for _, taps := range p.picked {
			picked += t.pick(spare[picked:], weights, taps)
		}
		p.Pack(dst[p.at:], spare[:picked], threads)
	}
}

// Plan returns the kernel for one shape, in which Pad is what is cut from the
// start of the output. The kernel takes no Residual.
func (t *Transposed) Plan(s Shape, threads int) Kernel {
	s = s.solid()
	k := &transposed{shape: s, channels: t.Groups * t.Out, threads: threads}
	for _, p := range t.phases {
		part := &phaseRun{transposed: k, at: p.at, width: len(p.picked) * k.channels, run: p.w.count * k.channels, lines: p.h.count, Shape: Shape{Batch: s.Batch}}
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
	run, lines       int // those of them that are neighbours in Y, and how many lines of a slice have such a run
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
	for col, end := b.Col, b.Col+b.Cols; col < end; col += b.Cols {
		b.Col, b.Cols = col, min(end-col, p.run-col%p.run)
		p.move(b)
	}
}

// move takes a block that lies within one run.
func (p *phaseRun) move(b gemm.Block) {
	d, h, w := &p.shape.D, &p.shape.H, &p.shape.W
	front, top, start := p.front+b.Col/p.run/p.lines, p.top+b.Col/p.run%p.lines, b.Col%p.run
	for pixel, end := b.Row, b.Row+b.Rows; pixel < end; {
		line, x := pixel/p.W.Out, pixel%p.W.Out
		image := line / p.H.Out
		var row []float32
		if z, y := front+image%p.D.Out*d.Stride, top+line%p.H.Out*h.Stride; z >= 0 && z < d.Out && y >= 0 && y < h.Out {
			row = p.operands.Y[((image/p.D.Out*d.Out+z)*h.Out+y)*w.Out*p.channels:][:w.Out*p.channels]
		}
		for ; x < p.W.Out && pixel < end; x, pixel = x+1, pixel+1 {
			at := (p.left+x*w.Stride)*p.channels + start
			if from, to := max(at, 0), min(at+b.Cols, len(row)); from < to {
				copy(row[from:to], p.operands.Scratch[pixel*p.width+b.Col+from-at:])
			}
		}
	}
}
