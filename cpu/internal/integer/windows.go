package integer

import (
	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

const (
	mostWindowSums  = 1 << 12 // are finished at a time
	leastWindowWork = 1 << 16 // the fewest taps of one channel that pay for another thread
)

// windows slides over each channel by itself. A chunk is one row of the result.
type windows struct {
	shape     conv.Shape
	channels  int
	taps      int // with any that repeat the last, to fill the kernel's step
	inner     [2]int
	workers   []windowWorker
	padPixels int
}

type windowWorker struct {
	taps   []*byte
	args   windowArgs
	finish finishArgs
	_      [cacheLine]byte
}

func newWindows(shape conv.Shape, channels, taps, threads int) windows {
	w := shape.W
	s := windows{shape: shape, channels: channels, taps: taps, padPixels: max(w.In, 1)}
	// Windows from inner[0] up to inner[1] have no padding at their sides.
	s.inner[0] = gemm.CeilDiv(w.Pad, w.Stride)
	if slack := w.In + w.Pad - (w.Kernel-1)*w.Dilation; slack > 0 {
		s.inner[1] = min(w.Out, gemm.CeilDiv(slack, w.Stride))
	}
	s.hire(max(1, min(threads, s.lines()*w.Out*channels*taps/leastWindowWork)))
	return s
}

func (s *windows) hire(workers int) {
	s.workers = make([]windowWorker, workers)
	for i := range s.workers {
		s.workers[i].taps = make([]*byte, s.taps, s.taps+cacheLine/8)
	}
}

func (s *windows) lines() int { return s.shape.Batch * s.shape.H.Out }

// paddingBytes is the size of a row of padding, along which taps can move as they do along the image.
func (s *windows) paddingBytes() int { return roundUp(s.padPixels*s.channels, cacheLine) }

func (s *windows) run(stop pool.Stop, task pool.Task, padding []byte, value byte) {
	fill(padding[:s.paddingBytes()], value)
	pool.Until(stop, len(s.workers), s.lines(), task)
	s.release()
}

// release lets go of the run's memory.
func (s *windows) release() {
	for i := range s.workers {
		clear(s.workers[i].taps)
		s.workers[i].args = windowArgs{}
	}
}

// aim points a worker at as many windows of a line as are alike, from a column up to a limit.
func (s *windows) aim(worker *windowWorker, x, padding []byte, line, col, limit int) {
	h, w := &s.shape.H, &s.shape.W
	image, top, left := line/h.Out, line%h.Out*h.Stride-h.Pad, col*w.Stride-w.Pad
	taps := worker.taps[:0]
	for i := range h.Kernel {
		for j := range w.Kernel {
			if y, at := top+i*h.Dilation, left+j*w.Dilation; y < 0 || y >= h.In || at < 0 || at >= w.In {
				taps = append(taps, &padding[0])
			} else {
				taps = append(taps, &x[((image*h.In+y)*w.In+at)*s.channels])
			}
		}
	}
	for len(taps) < s.taps {
		taps = append(taps, taps[len(taps)-1])
	}
	a := &worker.args
	a.taps, a.count, a.step, a.pixels = &taps[0], s.taps, w.Stride*s.channels, 1
	if col >= s.inner[0] && col < s.inner[1] {
		a.pixels = min(s.inner[1], limit) - col
	}
}

// sweep runs a kernel on the channels of the windows that a worker is aimed at. Its result has size bytes.
func (s *windows) sweep(worker *windowWorker, kernel func(*windowArgs), whole, size int) {
	a := &worker.args
	a.channels, a.dstStride = whole, size*s.channels
	if kernel(a); whole == s.channels {
		return
	}
	last := s.channels - group
	for i, tap := range worker.taps {
		worker.taps[i] = after(tap, last)
	}
	if a.dst, a.channels = after(a.dst, size*last), group; a.weights != nil {
		a.weights = after(a.weights, 2*whole*s.taps)
	}
	kernel(a)
}

// tapsTogether is how many taps have their weights side by side.
func (w *Weights) tapsTogether() int {
	if w.Groups < group {
		return portable.tapsTogether
	}
	return w.kernels.tapsTogether
}

func (w *Weights) paddedTaps() int { return roundUp(w.Taps, w.tapsTogether()) }

// packDepthwise stores words, without their zero points, for one group of channels after another.
// The last group overlaps the one before it.
func (w *Weights) packDepthwise() {
	words, together, taps := as[int16](&w.packed[0], len(w.packed)/2), w.tapsTogether(), w.paddedTaps()
	clear(words)
	for first := 0; first < w.Groups; first += group {
		for lane := range min(group, w.Groups) {
			channel := min(first, max(w.Groups-group, 0)) + lane
			w.totals[channel] = 0
			for tap, b := range w.source[channel*w.Taps:][:w.Taps] {
				weight := flipped(Value(b, w.Signed), w.Signed, true) - w.zeros[channel]
				words[first*taps+(tap/together*group+lane)*together+tap%together] = int16(weight)
				w.totals[channel] += weight
			}
		}
	}
	w.hasZeros = false
}

type depthwise struct {
	result
	windows
	pixels int // that are finished at a time
}

func newDepthwise(w *Weights, shape conv.Shape, threads int) *depthwise {
	return &depthwise{result{weights: w}, newWindows(shape, w.Groups, w.paddedTaps(), threads), max(1, mostWindowSums/w.Groups)}
}

func (d *depthwise) sumsAt(worker int) int {
	return d.scratch() + d.paddingBytes() + worker*roundUp(4*d.pixels*d.channels, cacheLine)
}

// Scratch implements Plan.
func (d *depthwise) Scratch() int { return d.sumsAt(len(d.workers)) }

// Run implements Plan.
func (d *depthwise) Run(o Operands) {
	d.begin(o, false)
	d.run(o.Stop, d, o.Scratch[d.scratch():], byte(o.XZero))
	d.end()
}

// Chunk implements pool.Task.
func (d *depthwise) Chunk(number, line int) {
	worker, memory, width := &d.workers[number], d.Operands.Scratch, d.shape.W.Out
	sums, a := as[int32](&memory[d.sumsAt(number)], d.pixels*d.channels), &worker.args
	kernels, whole := d.weights.kernels.lanesFor(d.channels)
	for first := 0; first < width; first += d.pixels {
		end := min(width, first+d.pixels)
		for col := first; col < end; col += a.pixels {
			d.aim(worker, d.X, memory[d.scratch():], line, col, end)
			a.dst, a.weights, a.flip = start(sums[(col-first)*d.channels:]), &as[int16](&d.weights.packed[0], 1)[0], flipBits(d.XSigned, false)
			d.sweep(worker, kernels.depthwise, whole, 4)
		}
		b := gemm.Block{Row: line*width + first, Rows: end - first, Cols: d.channels}
		if d.store(&worker.finish, b, sums, d.channels, &noTerms); d.Finisher != nil {
			d.Finisher.Finish(number, b)
		}
	}
}

var noTerms rowTerms

// MaxPool takes the greatest byte of each window of images with channels last. It serves one run at a time.
type MaxPool struct {
	windows
	kernels       *Kernels
	signed        bool
	x, y, padding []byte
}

// NewMaxPool plans a pool. A window of only padding gives the lowest value.
func (k *Kernels) NewMaxPool(shape conv.Shape, channels int, signed bool, threads int) *MaxPool {
	return &MaxPool{windows: newWindows(shape, channels, shape.H.Kernel*shape.W.Kernel, threads), kernels: k, signed: signed}
}

// Scratch is the number of bytes of working memory that Run needs.
func (m *MaxPool) Scratch() int { return m.paddingBytes() }

// Run computes y, and allocates nothing.
func (m *MaxPool) Run(stop pool.Stop, y, x, scratch []byte) {
	m.x, m.y, m.padding = x, y, scratch
	m.run(stop, m, scratch, byte(Whole(0, m.signed).Low))
	m.x, m.y, m.padding = nil, nil, nil
}

// Chunk implements pool.Task.
func (m *MaxPool) Chunk(number, line int) {
	worker, width := &m.workers[number], m.shape.W.Out
	kernels, whole := m.kernels.lanesFor(m.channels)
	for col := 0; col < width; col += worker.args.pixels {
		m.aim(worker, m.x, m.padding, line, col, width)
		worker.args.dst, worker.args.flip = &m.y[(line*width+col)*m.channels], flipBits(m.signed, false)
		m.sweep(worker, kernels.maximum, whole, 1)
	}
}
