package conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// This file has the convolutions whose groups have too few output channels to fill a vector.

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
		times:  l.Out, size: s.Batch * s.H.In * s.W.In * channels, threads: threads,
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
	const leastInputs, mostColumns = 16, 64
	return l.Groups == 1 && l.In >= leastInputs && l.taps() > 1 && 4*l.Out <= gemm.Lanes(l.level) && l.taps()*l.Out <= mostColumns
}

// tapStack describes the weights as a matrix with a column for each tap of each output channel.
func (l Layout) tapStack() gemm.Stack { return gemm.Stack{Count: 1, K: l.In, N: l.Out * l.taps()} }

func (l Layout) packTaps(dst, weights []float32) {
	taps := l.taps()
	b := gemm.NewPacked(l.level, dst, l.In, l.Out*taps)
	clear(dst[:l.Size()])
	for i, w := range weights {
		b.Set(i/taps%l.In, i/(taps*l.In)*taps+i%taps, w)
	}
}

// tapSums fills the vectors with taps instead. One product gives what each input pixel adds through
// each tap, and each output then sums those of its window.
type tapSums struct {
	Layout
	Operands
	shape         Shape
	product       *gemm.Batch
	threads, size int
}

// sumPixels is the number of output pixels in a chunk of tapSums.
const sumPixels = 512

func newTapSums(l Layout, s Shape, threads int) *tapSums {
	pixels, b := s.Batch*s.H.In*s.W.In, l.tapStack()
	return &tapSums{Layout: l, shape: s, product: gemm.NewBatch(l.level, pixels, b, true, []gemm.Pair{{}}, threads), threads: threads, size: pixels * b.N}
}

func (k *tapSums) Scratch() int { return k.size }

func (k *tapSums) Run(o Operands) {
	k.Operands = o
	k.product.Run(gemm.Operands{A: o.X, B: o.Filter, C: o.Scratch, Stop: o.Stop})
	pool.For(k.threads, gemm.CeilDiv(k.shape.outPixels(), sumPixels), k)
	k.Operands = Operands{}
}

func (k *tapSums) Chunk(worker, chunk int) {
	h, w, taps, parts := &k.shape.H, &k.shape.W, k.taps(), k.Operands.Scratch
	block := gemm.Block{Row: chunk * sumPixels, Rows: min(sumPixels, k.shape.outPixels()-chunk*sumPixels), Cols: k.Out}
	width := k.Out * taps
	down, across := h.Dilation*w.In*width+w.Kernel, w.Dilation*width+1
	for pixel, end := block.Row, block.Row+block.Rows; pixel < end; {
		line := pixel / w.Out
		top, rows := h.taps(line%h.Out, 0, h.In)
		inLine := line/h.Out*h.In + line%h.Out*h.Stride - h.Pad
		for x := pixel % w.Out; x < w.Out && pixel < end; x, pixel = x+1, pixel+1 {
			left, cols := w.taps(x, 0, w.In)
			first, y := (inLine*w.In+x*w.Stride-w.Pad)*width+top*down+left*across, k.Y[pixel*k.Out:][:k.Out]
			for channel := range y {
				var sum float32
				for row := range rows {
					for col, at := 0, first+channel*taps+row*down; col < cols; col, at = col+1, at+across {
						sum += parts[at]
					}
				}
				y[channel] = sum
			}
		}
	}
	for pixel := block.Row; pixel < block.Row+block.Rows; pixel++ {
		k.From(pixel, 0).Apply(k.Y[pixel*k.Out:][:k.Out])
	}
	k.finish(worker, block)
}
