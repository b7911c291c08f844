package conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// bandValues is about how much of the image between the two layers a worker holds. It fits any L2 cache.
const bandValues = 1 << 16

// WorthBanding reports whether an image of so many values would leave the caches of its threads.
// With fewer, the lines that two threads both need would be too large a share of the work.
func WorthBanding(values, threads int) bool { return values >= 2*bandValues*threads }

// Banded is a pointwise convolution and the depthwise one that reads it. It takes a few lines of
// the image through both, so the wide image between them never reaches main memory.
type Banded struct {
	pointwise Layout
	first     Operands
	shape     Shape // of the depthwise layer
	lines     int   // of Y in a chunk
	held      int   // the most pixels that a band has
	grid      gemm.Grid
	bands     []band
}

// band is a worker's part of the image between the layers. Lines count through the whole batch.
type band struct {
	windows
	from, to int
}

// NewBanded plans the pair, for a pointwise layout of one group. It takes images, not volumes, and none that is empty.
func NewBanded(pointwise Layout, s Shape, threads int) *Banded {
	s = s.solid()
	span := (s.H.Kernel-1)*s.H.Dilation + 1
	room := bandValues / (s.W.In * pointwise.Out)
	k := &Banded{pointwise: pointwise, shape: s}
	k.lines = gemm.EvenPart(s.H.Out, max((room-span)/s.H.Stride+1, gemm.CeilDiv(span, s.H.Stride)), 1)
	k.held = min((k.lines-1)*s.H.Stride+span, s.H.In) * s.W.In
	k.bands = make([]band, min(threads, k.chunks()))
	depthwise := newWindows(pointwise.level, depthwise, s, pointwise.Out, 1)
	for i := range k.bands {
		k.bands[i].windows = *depthwise
		k.bands[i].together = 0 // only Run repeats the filter
	}
	k.grid = gemm.NewGrid(pointwise.level, 1, k.held, pointwise.Out, pointwise.In, 1)
	return k
}

func (k *Banded) chunks() int { return k.shape.Batch * gemm.CeilDiv(k.shape.H.Out, k.lines) }

// Pixels is how many pixels the first layer's Y needs. They are the rows that its Finisher sees.
func (k *Banded) Pixels() int { return len(k.bands) * k.held }

// Scratch is the number of values of working memory that the first layer needs.
func (k *Banded) Scratch() int { return len(k.bands) * k.workerScratch() }

func (k *Banded) workerScratch() int {
	return k.pointwise.form.Scratch(k.pointwise.level, k.grid.Block(0).Rows, k.pointwise.In)
}

// Run computes second.Y from first.X, with first.Y as working memory. The first epilogue has no residual.
func (k *Banded) Run(first, second Operands) {
	k.first = first
	size := k.held * k.pointwise.Out
	for i := range k.bands {
		b := &k.bands[i]
		b.Operands, b.from, b.to = second, 0, 0
		b.X = first.Y[i*size:][: size : len(first.Y)-i*size]
		b.checkResult()
	}
	pool.Until(first.Stop, len(k.bands), k.chunks(), k)
	k.first = Operands{}
	for i := range k.bands {
		k.bands[i].Operands = Operands{}
	}
}

// Chunk implements pool.Task.
func (k *Banded) Chunk(worker, chunk int) {
	h, w, channels := k.shape.H, k.shape.W, k.pointwise.Out
	perImage := gemm.CeilDiv(h.Out, k.lines)
	image, top := chunk/perImage, chunk%perImage*k.lines
	h.Out = min(top+k.lines, h.Out)
	from := image*h.In + min(max(top*h.Stride-h.Pad, 0), h.In)
	to := image*h.In + min(max(h.reach()-h.Pad, 0), h.In)

	b, kept := &k.bands[worker], 0
	if line := w.In * channels; b.from <= from && from < b.to {
		kept = min(b.to, to) - from
		copy(b.X, b.X[(from-b.from)*line:][:kept*line])
	}
	b.from, b.to, b.origin = from, to, from*w.In
	k.widen(worker, (from+kept)*w.In, kept*w.In, (to-from-kept)*w.In)
	b.compute(worker, gemm.Block{Row: (image*k.shape.H.Out + top) * w.Out, Rows: (h.Out - top) * w.Out, Cols: channels})
}

// widen runs the pointwise layer on some pixels of X, into a worker's band.
func (k *Banded) widen(worker, from, to, pixels int) {
	l := k.pointwise
	p := gemm.Product{
		A: k.first.X[from*l.In:], AStride: l.In, B: l.group(k.first.Filter, 0),
		C: k.bands[worker].X[to*l.Out:], CStride: l.Out, Scratch: k.first.Scratch[worker*k.workerScratch():], Epilogue: k.first.Epilogue,
	}
	for i := range k.grid.Blocks() {
		block := k.grid.Block(i)
		if block.Rows = min(block.Rows, pixels-block.Row); block.Rows > 0 {
			p.Multiply(block)
			block.Row += worker*k.held + to
			k.first.finish(worker, block)
		}
	}
}
