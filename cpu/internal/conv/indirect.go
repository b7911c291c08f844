package conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// indirect is convolution as a product whose rows of A are the windows, read in place.
type indirect struct {
	Layout
	Operands
	padding padding
	blocks  []regionBlock
	grids   []gemm.Grid
	stager  *gemm.Stager
	threads int
	spare   int // values of a block's results or residual, where those lie apart in Y
}

// region is the windows that take the same taps.
type region struct {
	number    int
	rowStarts []int // nil when window i is pixel i
	pixels    []int // of Y; nil when the region is all of it
	spans     []gemm.Span
	spanRows  []int
}

type regionBlock struct {
	*region
	gemm.Block
}

func newIndirect(l Layout, s Shape, threads int) *indirect {
	k := &indirect{Layout: l, threads: 1}
	stored, runs := s.axes(), clip(s, l.In*l.taps())
	for i, a := range stored {
		// With the padding in memory, all the windows along an axis have one form.
		if len(runs[i]) != 1 || runs[i][0].taps < a.Kernel || a.Pad == 0 && a.reach() <= a.In {
			stored[i] = Axis{In: a.In, Out: a.In, Kernel: 1, Stride: 1, Dilation: 1}
		}
	}
	k.padding = padding{Shape: Shape{s.Batch, stored[0], stored[1], stored[2]}, channels: l.Groups * l.In}
	if !stored[0].isIdentity() || !stored[1].isIdentity() || !stored[2].isIdentity() {
		k.padding.size = s.Batch * stored[0].reach() * stored[1].reach() * stored[2].reach() * k.padding.channels
	}
	for _, d := range runs[0] {
		for _, h := range runs[1] {
			for _, w := range runs[2] {
				k.addRegion(s, d, h, w, threads)
			}
		}
	}
	k.stager = gemm.NewStager(l.level, l.form, l.In*l.taps(), k.threads)
	k.stager.Plan(l.Groups, k.grids...)
	return k
}

func (k *indirect) addRegion(s Shape, d, h, w tapRun, threads int) {
	r, rows := &region{number: len(k.grids)}, s.Batch*d.count*h.count*w.count
	if !s.D.isIdentity() || !s.H.isIdentity() || !s.W.isIdentity() {
		k.findWindows(r, s, d, h, w)
		k.findTaps(r, s, d, h, w)
	}
	grid := gemm.NewGrid(k.level, k.Groups, rows, k.Out, k.In*d.taps*h.taps*w.taps, threads)
	k.grids, k.threads = append(k.grids, grid), max(k.threads, grid.Threads)
	for i := range grid.Blocks() {
		k.blocks = append(k.blocks, regionBlock{r, grid.Block(i)})
		if r.pixels != nil {
			k.spare = max(k.spare, gemm.PackedSize(k.level, grid.Block(i).Rows, k.Out))
		}
	}
}

// findWindows lists where each window of a region starts in the stored image, and where its result goes.
func (k *indirect) findWindows(r *region, s Shape, d, h, w tapRun) {
	p, rows := &k.padding, s.Batch*d.count*h.count*w.count
	if r.rowStarts = make([]int, 0, rows); rows < s.outPixels() {
		r.pixels = make([]int, 0, rows)
	}
	step := min(d.taps*h.taps*w.taps, 1) * p.channels
	for image := range s.Batch * d.count {
		batch, z := image/d.count, d.out+image%d.count
		slice := batch*p.D.reach() + z*s.D.Stride + d.tap*s.D.Dilation + p.D.Pad - s.D.Pad
		for y := h.out; y < h.out+h.count; y++ {
			line := slice*p.H.reach() + y*s.H.Stride + h.tap*s.H.Dilation + p.H.Pad - s.H.Pad
			first := line*p.W.reach() + w.tap*s.W.Dilation + p.W.Pad - s.W.Pad
			for x := w.out; x < w.out+w.count; x++ {
				if r.rowStarts = append(r.rowStarts, (first+x*s.W.Stride)*step); r.pixels != nil {
					r.pixels = append(r.pixels, ((batch*s.D.Out+z)*s.H.Out+y)*s.W.Out+x)
				}
			}
		}
	}
}

// findTaps lists a region's taps. A row of them is one run of memory where it can be.
func (k *indirect) findTaps(r *region, s Shape, d, h, w tapRun) {
	p, joined := &k.padding, 1
	if k.Groups == 1 && s.W.Dilation == 1 {
		joined = w.taps
	}
	pieces := gemm.Spans([]int{0}, joined*k.In)
	for line := range d.taps * h.taps {
		z, y := line/h.taps, line%h.taps
		for x := 0; x < w.taps; x += joined {
			pixel := (z*s.D.Dilation*p.H.reach()+y*s.H.Dilation)*p.W.reach() + x*s.W.Dilation
			tap := ((d.tap+z)*s.H.Kernel+h.tap+y)*s.W.Kernel + w.tap + x
			for _, piece := range pieces {
				r.spans = append(r.spans, gemm.Span{Offset: pixel*p.channels + piece.Offset, Len: piece.Len})
				r.spanRows = append(r.spanRows, tap*k.In+piece.Offset)
			}
		}
	}
	if r.spans == nil { // a sum of nothing
		r.spans, r.spanRows = []gemm.Span{{}}, []int{0}
	}
}

func (k *indirect) Scratch() int { return k.stager.Scratch() + 2*k.threads*k.spare + k.padding.size }

func (k *indirect) Run(o Operands) {
	k.Operands = o
	k.stager.Start()
	if p := &k.padding; p.size > 0 {
		p.src, p.dst = o.X, o.Scratch[k.stager.Scratch()+2*k.threads*k.spare:][:p.size]
		pool.For(min(k.threads, p.size/leastMoved), gemm.CeilDiv(p.size, leastMoved), p)
		k.X = p.dst
	}
	pool.Until(o.Stop, k.threads, k.Groups*len(k.blocks), k)
	k.Operands, k.padding.src, k.padding.dst = Operands{}, nil, nil
}

func (k *indirect) Chunk(worker, chunk int) {
	group, b := chunk%k.Groups, k.blocks[chunk/k.Groups]
	first := group * k.Out
	p := gemm.Product{
		A: k.X[min(group*k.In, len(k.X)):], AStride: k.Groups * k.In, RowStarts: b.rowStarts, Spans: b.spans, SpanRows: b.spanRows,
		B: k.group(k.Operands.Filter, group), C: k.Y[first:], CStride: k.Groups * k.Out, Epilogue: k.From(0, first),
	}
	if b.pixels != nil {
		k.multiplyApart(worker, &p, b, first)
		return
	}
	k.stager.Multiply(&p, k.Operands.Scratch, worker, b.number*k.Groups+group, b.Block)
	b.Col += first
	k.finish(worker, b.Block)
}

// multiplyApart computes a block whose pixels lie apart in Y, by way of scratch memory.
func (k *indirect) multiplyApart(worker int, p *gemm.Product, b regionBlock, firstChannel int) {
	pixels, y, channels := b.pixels[b.Row:][:b.Rows], p.C, p.CStride
	p.RowStarts, p.C, p.CStride = b.rowStarts[b.Row:], k.Operands.Scratch[k.stager.Scratch()+2*worker*k.spare:], k.Out
	if residual := p.Residual; residual != nil {
		p.Residual, p.ResidualStride = p.C[k.spare:], k.Out
		for row, pixel := range pixels {
			copy(p.Residual[row*k.Out+b.Col:][:b.Cols], residual[pixel*k.ResidualStride+b.Col:])
		}
	}
	product := (b.Row*len(k.grids)+b.number)*k.Groups + firstChannel/k.Out // p starts at the block's row
	k.stager.Multiply(p, k.Operands.Scratch, worker, product, gemm.Block{Rows: b.Rows, Col: b.Col, Cols: b.Cols})
	start := 0
	for row, pixel := range pixels {
		copy(y[pixel*channels+b.Col:][:b.Cols], p.C[row*k.Out+b.Col:])
		if row+1 == len(pixels) || pixels[row+1] != pixel+1 {
			k.finish(worker, gemm.Block{Row: pixels[start], Rows: row + 1 - start, Col: firstChannel + b.Col, Cols: b.Cols})
			start = row + 1
		}
	}
}

// padding copies images into a border of zeros.
type padding struct {
	Shape
	channels, size int
	src, dst       []float32
}

// Chunk writes leastMoved values of the copy.
func (p *padding) Chunk(_, chunk int) {
	depth, height, length := p.D.reach(), p.H.reach(), p.W.reach()*p.channels
	left, inLength := p.W.Pad*p.channels, p.W.In*p.channels
	for at, end := chunk*leastMoved, min((chunk+1)*leastMoved, p.size); at < end; {
		row, from := at/length, at%length
		out := p.dst[at:min(end, at+length-from)]
		at += len(out)
		if z, y := row/height%depth-p.D.Pad, row%height-p.H.Pad; z >= 0 && z < p.D.In && y >= 0 && y < p.H.In {
			in := p.src[((row/height/depth*p.D.In+z)*p.H.In+y)*inLength:][:inLength]
			before := min(max(left-from, 0), len(out))
			clear(out[:before])
			out = out[before+copy(out[before:], in[min(max(from-left, 0), inLength):]):]
		}
		clear(out)
	}
}
