package conv

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// This file has the convolutions whose groups have too few output channels to fill a vector.

// mixedPicks returns the table of the mixed kernel, or nil if that does not suit the filter. The kernel
// loads a vector of a pixel's inputs, and moves to each lane one of its group's. For each vector of
// outputs, the table has the lane of each one's first input, and then a word for the byte to load from.
func mixedPicks(level isa.Level, f Filter) (picks []int32) {
	lanes, inputs, outputs := gemm.Lanes(level), f.Groups*f.In, f.Groups*f.Out
	if level == isa.Generic || f.W != 3 || !f.Steady || f.depthwise() || f.Out >= lanes || min(inputs, outputs) < lanes {
		return nil
	}
	for vector := range gemm.CeilDiv(outputs, lanes) {
		first := min(vector*lanes, outputs-lanes)
		start := min(first/f.Out*f.In, inputs-lanes)
		for lane := range lanes {
			pick := int32((first+lane)/f.Out*f.In - start)
			if int(pick)+f.In > lanes {
				return nil
			}
			if level == isa.NEON { // which picks bytes
				pick = pick*0x04040404 + 0x03020100
			}
			picks = append(picks, pick)
		}
		picks = append(picks, int32(4*start), 0)
	}
	return picks
}

// repeats reports whether each group turns one channel into a few.
func (l Layout) repeats() bool {
	return l.Groups > 1 && l.In == 1 && l.Out > 1 && l.Out < gemm.Lanes(l.level)
}

// repeated is a depthwise convolution of an image whose channels are each copied several times.
type repeated struct {
	Kernel
	src, dst             []float32
	times, size, threads int
}

func newRepeated(l Layout, s Shape, threads int) *repeated {
	channels := l.Groups * l.Out
	return &repeated{
		Kernel: newWindows(l.level, depthwise, s, channels, threads),
		times:  l.Out, size: s.inPixels() * channels, threads: threads,
	}
}

func (k *repeated) Scratch() int { return k.size }

func (k *repeated) Run(o Operands) {
	k.src, k.dst = o.X[:k.size/k.times], o.Scratch[:k.size]
	pool.For(k.threads, gemm.CeilDiv(len(k.src), leastMoved), k)
	o.X, k.src, k.dst = k.dst, nil, nil
	k.Kernel.Run(o)
}

func (k *repeated) Chunk(_, chunk int) {
	first, times := chunk*leastMoved, k.times
	src := k.src[first:min(first+leastMoved, len(k.src))]
	for at := range times {
		dst := k.dst[first*times+at:]
		for i, x := range src {
			dst[i*times] = x
		}
	}
}

// splitsTaps reports whether the filter makes a few channels of many, as a last layer does.
func (l Layout) splitsTaps() bool {
	const leastInputs, mostColumns = 8, 64
	return !l.dense && l.Groups == 1 && l.In >= leastInputs && l.taps() > 1 && 4*l.Out <= gemm.Lanes(l.level) && l.taps()*l.Out <= mostColumns
}

// tapStack describes the weights as a matrix with a column for each output channel of each tap.
func (l Layout) tapStack() gemm.Stack { return gemm.Stack{Count: 1, K: l.In, N: l.Out * l.taps()} }

func (l Layout) packTaps(dst, weights []float32) {
	taps := l.taps()
	b := gemm.NewPacked(l.level, dst, l.In, l.Out*taps)
	clear(dst[:l.Size()])
	for i, w := range weights {
		b.Set(i/taps%l.In, i%taps*l.Out+i/(taps*l.In), w)
	}
}

// tapSums fills the vectors with taps instead. One product gives what each input pixel adds through
// each tap, and each output then sums those of its window.
type tapSums struct {
	product *gemm.Batch
	sums    *windows
	ones    []float32
	size    int
}

func newTapSums(l Layout, s Shape, threads int) *tapSums {
	pixels, b := s.inPixels(), l.tapStack()
	sums := &windows{Shape: s, level: l.level, kind: depthwise, channels: l.Out, inChannels: b.N, inputs: 1, byTaps: 1}
	return &tapSums{
		product: gemm.NewBatch(l.level, pixels, b, true, []gemm.Pair{{}}, threads),
		sums:    sums.plan(threads), ones: slices.Repeat([]float32{1}, b.N), size: pixels * b.N,
	}
}

func (k *tapSums) Scratch() int { return k.size }

func (k *tapSums) Run(o Operands) {
	k.product.Run(gemm.Operands{A: o.X, B: o.Filter, C: o.Scratch, Stop: o.Stop})
	o.X, o.Filter = o.Scratch, k.ones
	k.sums.Run(o)
}
