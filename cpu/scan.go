package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/rowwise"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/ordering"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileCumulative) }

type scanned = rowwise.Number

// lines describes the elements of a tensor along one axis, and around it.
type lines struct{ outer, size, inner int }

// bandWidth is how many neighbouring lines advance together, so that memory is read in order.
const bandWidth = 256

// bandLoop returns the loop that visits bands of width lines, each by the position of its first
// element in the tensor and of its first line among all.
func (s *session) bandLoop(l lines, visit func(worker, start, line, width int)) *loop {
	bands := (l.inner + bandWidth - 1) / bandWidth
	loop := s.newLoop(l.outer*bands, l.size*min(l.inner, bandWidth))
	loop.body = func(worker, from, to int) {
		for band := from; band < to; band++ {
			matrix, col := band/bands, band%bands*bandWidth
			visit(worker, matrix*l.size*l.inner+col, matrix*l.inner+col, min(bandWidth, l.inner-col))
		}
	}
	return loop
}

func compileCumulative(s *session, n *graph.Node, op ordering.Cumulative) (*device.Kernel, error) {
	bind, found := map[tensor.DType]func(*session, ordering.Cumulative, lines, *device.Args) *loop{
		tensor.Float32: bindCumulative[float32, float64], tensor.Float64: bindCumulative[float64, float64],
		tensor.Int32: bindCumulative[int32, int64], tensor.Int64: bindCumulative[int64, int64],
	}[n.Inputs[0].Type.DType]
	if !found {
		return nil, device.Refuse("the tuned kernel takes numbers of 32 or 64 bits with a sign")
	}
	return s.kernel("cumulative", func(args *device.Args) (device.Launch, error) {
		var l lines
		l.outer, l.size, l.inner = op.Lines(args.In[0].Shape, args.Types[1].Const)
		return launchOf(bind(s, op, l, args).run), nil
	}, 1), nil
}

// bindCumulative keeps its totals in a wider type, so that their error does not grow with the length.
// An exclusive scan is the other kind moved one place on.
func bindCumulative[T, Wide scanned](s *session, op ordering.Cumulative, l lines, args *device.Args) *loop {
	identity, first, step, count, ahead := Wide(0), 0, l.inner, l.size, 0
	if op.Product {
		identity = 1
	}
	if op.Reverse {
		first, step = (l.size-1)*l.inner, -l.inner
	}
	if op.Exclusive {
		count, ahead = l.size-1, step
	}
	if l.inner == 1 {
		rows := s.newLoop(l.outer, l.size)
		rows.body = func(_, from, to int) {
			x, y := device.Slice[T](args.In[0]), device.Slice[T](args.Out[0])
			for at := from*l.size + first; at < to*l.size; at += l.size {
				y[at] = T(identity)
				scanRow(op.Product, identity, x, y, at, step, ahead, count)
			}
		}
		return rows
	}
	// Wide bands read and write memory in long runs. No result depends on their width.
	const mostCols = 1024
	width := min(l.inner, max(leastTypedCols, min(mostCols, gemm.EvenPart(l.inner, gemm.CeilDiv(l.inner*l.outer, s.threads), leastTypedCols))))
	bands := gemm.CeilDiv(l.inner, width)
	columns := s.newLoop(l.outer*bands, l.size*width)
	room := mostCols + min(l.inner, 4*mostCols) // with a gap, or prefetching a row on would take another worker's lines
	runners, scratch := s.runnersFor(columns), args.Scratch(columns.workers*room*8)
	advance := columnScanner[T, Wide](s, op, args.In[0].DType, width)
	if vec.AheadFor(args.In[0].Size()) > 0 && l.inner <= 4*mostCols {
		columns.lookAhead(step * args.In[0].DType.Size())
	}
	columns.body = func(worker, from, to int) {
		x, y, own := device.Slice[T](args.In[0]), device.Slice[T](args.Out[0]), device.Slice[Wide](scratch)[worker*room:]
		for band := from; band < to; band++ {
			col := band % bands * width
			totals, at := own[:min(width, l.inner-col)], band/bands*l.size*l.inner+col+first
			for j := range totals {
				totals[j], y[at+j] = identity, T(identity)
			}
			for range count {
				advance(&runners[worker], totals, x[at:], y[at+ahead:])
				at += step
			}
		}
	}
	return columns
}

// columnScanner returns the function that takes one row of x into the totals, and writes those to y.
func columnScanner[T, Wide scanned](s *session, op ordering.Cumulative, dtype tensor.DType, width int) func(r *vec.Runner, totals []Wide, x, y []T) {
	kind, wide := reduction.ReduceSum, totalType(dtype)
	if op.Product {
		kind = reduction.ReduceProd
	}
	combine := s.totaller(kind, dtype)
	if combine == nil || width < leastTypedCols {
		return func(_ *vec.Runner, totals []Wide, x, y []T) { scanColumns(op.Product, totals, x, y) }
	}
	narrow := vec.Typed(s.level, region.Cast.String(), nil, dtype, wide)
	return func(r *vec.Runner, totals []Wide, x, y []T) {
		if r.Size(1, len(totals)).Apply(combine, vec.Line(totals), vec.Line(totals), vec.Line(x)); wide == dtype {
			copy(y, unsafe.Slice((*T)(unsafe.Pointer(&totals[0])), len(totals)))
		} else {
			r.Apply(narrow, vec.Line(y), vec.Line(totals))
		}
	}
}

func combined[T scanned](product bool, a, b T) T {
	if product {
		return a * b
	}
	return a + b
}

func scanRow[T, Wide scanned](product bool, total Wide, x, y []T, at, step, ahead, count int) {
	for range count {
		total = combined(product, total, Wide(x[at]))
		y[at+ahead] = T(total)
		at += step
	}
}

func scanColumns[T, Wide scanned](product bool, totals []Wide, x, y []T) {
	x, y = x[:len(totals)], y[:len(totals)]
	for j, total := range totals {
		total = combined(product, total, Wide(x[j]))
		totals[j], y[j] = total, T(total)
	}
}
