package conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// indirect is convolution as a product whose rows of A are the windows, read in place.
type indirect struct {
	Layout
	Operands
	shape     Shape
	padding   padding
	rowStarts []int // nil when window i is pixel i
	spans     []gemm.Span
	grid      gemm.Grid
}

func newIndirect(l Layout, s Shape, threads int) *indirect {
	channels := l.Groups * l.In
	k := &indirect{Layout: l, shape: s, grid: gemm.NewGrid(l.level, l.Groups, s.outPixels(), l.Out, l.In*l.taps(), threads)}
	height, width := s.H.In, s.W.In
	if s.H.Pad != 0 || s.W.Pad != 0 || s.H.reach() > height || s.W.reach() > width {
		// With the padding in memory all windows have one form, and a row of taps is one span.
		height, width = s.H.reach(), s.W.reach()
		k.padding = padding{Shape: s, channels: channels, size: s.Batch * height * width * channels}
	}
	if l.taps() == 1 && height == s.H.Out && width == s.W.Out {
		return k
	}
	k.rowStarts = make([]int, 0, s.outPixels())
	for image := range s.Batch {
		for y := range s.H.Out {
			for x := range s.W.Out {
				k.rowStarts = append(k.rowStarts, ((image*height+y*s.H.Stride)*width+x*s.W.Stride)*channels)
			}
		}
	}
	joined := 1
	if l.Groups == 1 && s.W.Dilation == 1 {
		joined = l.W
	}
	var offsets []int
	for tap := 0; tap < l.taps(); tap += joined {
		offsets = append(offsets, (tap/l.W*s.H.Dilation*width+tap%l.W*s.W.Dilation)*channels)
	}
	k.spans = gemm.Spans(offsets, joined*l.In)
	return k
}

func (k *indirect) Scratch() int { return k.padding.size }

func (k *indirect) Run(o Operands) {
	k.Operands = o
	if p := &k.padding; p.size > 0 {
		p.src, p.dst = o.X, o.Scratch[:p.size]
		pool.For(min(k.grid.Threads, p.size/leastMoved), gemm.CeilDiv(p.size, leastMoved), p)
		k.X = p.dst
	}
	pool.Until(o.Stop, k.grid.Threads, k.Groups*k.grid.Blocks(), k)
	k.Operands, k.padding.src, k.padding.dst = Operands{}, nil, nil
}

func (k *indirect) Chunk(worker, chunk int) {
	group, block := chunk%k.Groups, k.grid.Block(chunk/k.Groups)
	first := group * k.Out
	p := gemm.Product{
		A: k.X[group*k.In:], AStride: k.Groups * k.In, RowStarts: k.rowStarts, Spans: k.spans,
		B: k.group(k.Operands.Filter, group), C: k.Y[first:], CStride: k.Groups * k.Out, Epilogue: k.From(0, first),
	}
	p.Multiply(block)
	block.Col += first
	k.finish(worker, block)
}

// padding copies images into a border of zeros.
type padding struct {
	Shape
	channels, size int
	src, dst       []float32
}

// Chunk writes leastMoved values of the copy.
func (p *padding) Chunk(_, chunk int) {
	height, length := p.H.reach(), p.W.reach()*p.channels
	left, inLength := p.W.Pad*p.channels, p.W.In*p.channels
	for at, end := chunk*leastMoved, min((chunk+1)*leastMoved, p.size); at < end; {
		row, from := at/length, at%length
		out := p.dst[at:min(end, at+length-from)]
		at += len(out)
		if y := row%height - p.H.Pad; y >= 0 && y < p.H.In {
			in := p.src[(row/height*p.H.In+y)*inLength:][:inLength]
			before := min(max(left-from, 0), len(out))
			clear(out[:before])
			out = out[before+copy(out[before:], in[min(max(from-left, 0), inLength):]):]
		}
		clear(out)
	}
}
