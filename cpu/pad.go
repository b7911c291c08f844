package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compilePad)
	device.Register(registry, nil, compileCenterCropPad)
}

func compilePad(s *session, _ *graph.Node, op *rearrange.Pad) (*device.Kernel, error) {
	return s.kernel("pad", func(args *device.Args) (device.Launch, error) {
		before, after, _ := op.Amounts(args.Types)
		if len(args.In) > 2 && args.In[2] != nil && args.In[2].Len() > 0 {
			return s.bindPad(args, op, args.In[2], before, after), nil
		}
		return s.bindPad(args, op, constantBuffer(op.Fill(args.Types)), before, after), nil
	}, op.ValueInputs()...), nil
}

func compileCenterCropPad(s *session, _ *graph.Node, op rearrange.CenterCropPad) (*device.Kernel, error) {
	return s.kernel("pad", func(args *device.Args) (device.Launch, error) {
		x := args.In[0]
		before, after := make([]int, len(x.Shape)), make([]int, len(x.Shape))
		for axis, size := range x.Shape {
			more := args.Out[0].Shape[axis] - size
			before[axis], after[axis] = more/2, more-more/2
		}
		return s.bindPad(args, &rearrange.Pad{Mode: rearrange.PadConstant}, constantBuffer(ops.Must(tensor.New(x.DType))), before, after), nil
	}, op.ValueInputs()...), nil
}

// stretch is the positions of the result's axis up to end. They copy the operand's from a first one on
// in even steps, or with a first of -1 take the fill.
type stretch struct{ start, end, first, step int }

func stretchesOf(sources []int) (all []stretch) {
	for at := 0; at < len(sources); {
		st := stretch{start: at, end: at + 1, first: sources[at]}
		if st.end < len(sources) && st.first >= 0 && sources[st.end] >= 0 {
			st.step = min(max(sources[st.end]-st.first, -1), 1)
		}
		for st.end < len(sources) && sources[st.end] == st.first+(st.end-at)*st.step && (sources[st.end] < 0) == (st.first < 0) {
			st.end++
		}
		all, at = append(all, st), st.end
	}
	return all
}

// within returns the part of a stretch from one position to below another, which may be empty.
func (st stretch) within(from, to int) stretch {
	start := max(st.start, from)
	return stretch{start, min(st.end, to), st.first + (start-st.start)*st.step, st.step}
}

// padding makes a result in one pass. Its columns are the last axis that changes, and its rows the one before.
// A stretch of the rows and one of the columns make one strided copy.
type padding struct {
	x, y, fill    *device.Buffer
	outer         [][]int // the sources of each axis before the rows
	rows, cols    []stretch
	height, width [2]int // of x and y
	item          int    // the bytes of the axes after the columns
}

func (s *session) bindPad(args *device.Args, op *rearrange.Pad, fill *device.Buffer, before, after []int) device.Launch {
	x, y := args.In[0], args.Out[0]
	last := len(x.Shape) - 1
	for last >= 0 && before[last] == 0 && after[last] == 0 {
		last--
	}
	switch {
	case x.Len() == 0:
		return launchOf(s.bindFill(y.Shape, whole(y), fill))
	case last < 0:
		return launchOf(s.bindCopy(y.Shape, whole(y), whole(x)))
	}
	sources := func(axis int) []int { return op.Sources(x.Shape[axis], before[axis], after[axis]) }
	outer, width, inner := ops.Around(y.Shape, last)
	p := &padding{
		x: x, y: y, fill: fill, rows: []stretch{{end: 1}}, cols: stretchesOf(sources(last)),
		height: [2]int{1, 1}, width: [2]int{x.Shape[last], width}, item: inner * y.DType.Size(),
	}
	if last > 0 {
		p.rows, p.height = stretchesOf(sources(last-1)), [2]int{x.Shape[last-1], y.Shape[last-1]}
	}
	for axis := range last - 1 {
		p.outer = append(p.outer, sources(axis))
	}
	band := gemm.EvenPart(width, max(1, chunkValues/inner), 1)
	bands, block := gemm.CeilDiv(width, band), max(1, (16<<10)/(width*p.item))
	l := s.newLoop(outer*bands, band*inner)
	l.body = func(_, from, to int) {
		for from < to {
			row, col := from/bands, from%bands*band
			rows := min(block, to-from, p.height[1]-row%p.height[1])
			if bands > 1 {
				rows = 1
			}
			p.write(row/p.height[1], row%p.height[1], rows, col, col+band)
			from += rows
		}
	}
	return launchOf(l.run)
}

// source returns the operand's plane that one of the result copies, or -1.
func (p *padding) source(plane int) (source int) {
	for axis, stride := len(p.outer)-1, 1; axis >= 0; axis-- {
		sources := p.outer[axis]
		at := sources[plane%len(sources)]
		if at < 0 {
			return -1
		}
		source, plane, stride = source+at*stride, plane/len(sources), stride*p.x.Shape[axis]
	}
	return source
}

// write makes some rows of a plane, between two columns.
func (p *padding) write(plane, row, rows, left, right int) {
	source, size := p.source(plane), p.y.DType.Size()
	for _, r := range p.rows {
		if r = r.within(row, row+rows); r.start >= r.end {
			continue
		}
		for _, c := range p.cols {
			if c = c.within(left, right); c.start >= c.end {
				continue
			}
			dst := unsafe.Add(p.y.Host, ((plane*p.height[1]+r.start)*p.width[1]+c.start)*p.item)
			down := strided.Axis{Len: r.end - r.start, To: p.width[1] * p.item}
			if source < 0 || r.first < 0 || c.first < 0 {
				strided.Move(dst, p.fill.Host, size, down, strided.Axis{Len: (c.end - c.start) * p.item / size, To: size})
				continue
			}
			down.From = r.step * p.width[0] * p.item
			src := unsafe.Add(p.x.Host, ((source*p.height[0]+r.first)*p.width[0]+c.first)*p.item)
			strided.Move(dst, src, p.item, down, strided.Axis{Len: c.end - c.start, To: p.item, From: c.step * p.item})
		}
	}
}
