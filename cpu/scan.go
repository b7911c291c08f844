package cpu

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/ordering"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileArgReduce)
	device.Register(registry, nil, compileCumulative)
}

type scanned interface {
	float32 | float64 | int32 | int64
}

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

func compileArgReduce(s *session, n *graph.Node, op *reduction.ArgReduce) (*device.Kernel, error) {
	bind, found := map[tensor.DType]func(*session, *reduction.ArgReduce, lines, *device.Args) *loop{
		tensor.Float32: bindArgFloats, tensor.Float64: bindArgReduce[float64],
		tensor.Int32: bindArgReduce[int32], tensor.Int64: bindArgReduce[int64],
	}[n.Inputs[0].Type.DType]
	if !found {
		return nil, device.Refuse("the tuned kernel takes numbers of 32 or 64 bits with a sign")
	}
	return s.kernel("argmax", func(args *device.Args) (device.Launch, error) {
		var l lines
		l.outer, l.size, l.inner = op.Around(args.In[0].Shape)
		return launchOf(bind(s, op, l, args).run), nil
	}), nil
}

// replaces reports whether a value takes the place of the extreme before it. NaN beats every number.
func replaces[T scanned](op *reduction.ArgReduce, value, extreme T) bool {
	if op.Min {
		if value > extreme {
			return false
		}
	} else if value < extreme {
		return false
	}
	if math.IsNaN(float64(extreme)) {
		return op.SelectLast && math.IsNaN(float64(value))
	}
	return op.SelectLast || value != extreme
}

func bindArgReduce[T scanned](s *session, op *reduction.ArgReduce, l lines, args *device.Args) *loop {
	return s.bandLoop(l, func(_, start, line, width int) {
		x, best := device.Slice[T](args.In[0])[start:], device.Slice[int64](args.Out[0])[line:][:width]
		for j := range best {
			best[j] = int64(findExtreme(op, x[j:], l.size, l.inner))
		}
	})
}

// bindArgColumns keeps the extreme of each line of a band in a vector, and its position as a float.
func bindArgColumns(s *session, op *reduction.ArgReduce, l lines, args *device.Args) *loop {
	type memory struct {
		extremes, positions [bandWidth]float32
		position            float32
	}
	extreme, choose := vec.Max, vec.IfLess
	if op.Min {
		extreme = vec.Min
	}
	if op.SelectLast {
		choose = vec.IfLessOrEqual
	}
	runners, scratch := vec.NewRunners(s.level, s.threads), args.Scratch(s.threads*int(unsafe.Sizeof(memory{})))
	return s.bandLoop(l, func(worker, start, line, width int) {
		x, m, run := device.Slice[float32](args.In[0])[start:], &device.Slice[memory](scratch)[worker], runners[worker].Size(1, width)
		extremes, positions := vec.Matrix(m.extremes[:], 0), vec.Matrix(m.positions[:], 0)
		copy(m.extremes[:width], x)
		clear(m.positions[:width])
		for i := 1; i < l.size; i++ {
			row := vec.Matrix(x[i*l.inner:][:width], 0)
			if m.position = float32(i); op.Min {
				run.Map(choose, positions, row, extremes, vec.Scalar(&m.position), positions)
			} else {
				run.Map(choose, positions, extremes, row, vec.Scalar(&m.position), positions)
			}
			run.Map(extreme, extremes, extremes, row)
		}
		run.Forget()
		best := device.Slice[int64](args.Out[0])[line:][:width]
		for j := range best {
			if best[j] = int64(m.positions[j]); math.IsNaN(float64(m.extremes[j])) {
				best[j] = int64(findExtreme(op, x[j:], l.size, l.inner))
			}
		}
	})
}

// bindArgFloats searches a long row by the extremes of its pieces, which vectors find.
func bindArgFloats(s *session, op *reduction.ArgReduce, l lines, args *device.Args) *loop {
	const piece, leastColumns, exactIntegers = 256, 8, 1 << 24
	if l.inner >= leastColumns && l.size <= exactIntegers {
		return bindArgColumns(s, op, l, args)
	}
	if l.inner > 1 {
		return bindArgReduce[float32](s, op, l, args)
	}
	loop, extreme, pieces := s.newLoop(l.outer, l.size), vec.RowMax, l.size/piece
	if op.Min {
		extreme = vec.RowMin
	}
	runners, scratch := s.runnersFor(loop), floatScratch(args, loop.workers*(pieces+1))
	loop.body = func(worker, from, to int) {
		extremes := device.Slice[float32](scratch)[worker*(pieces+1):][:pieces+1]
		for row := from; row < to; row++ {
			x, start := device.Slice[float32](args.In[0])[row*l.size:][:l.size], 0
			if pieces > 0 {
				runners[worker].Size(pieces, piece).Fold(extreme, extremes, vec.Operand{}, vec.Matrix(x, piece))
				candidates := extremes[:pieces]
				if rest := x[pieces*piece:]; len(rest) > 0 {
					candidates = append(candidates, rest[findExtreme(op, rest, len(rest), 1)])
				}
				start = piece * findExtreme(op, candidates, len(candidates), 1)
			}
			device.Slice[int64](args.Out[0])[row] = int64(start + findExtreme(op, x[start:], min(piece, l.size-start), 1))
		}
	}
	return loop
}

func findExtreme[T scanned](op *reduction.ArgReduce, x []T, count, stride int) (best int) {
	extreme := x[0]
	for i := 1; i < count; i++ {
		if value := x[i*stride]; replaces(op, value, extreme) {
			extreme, best = value, i
		}
	}
	return best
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
func bindCumulative[T, Wide scanned](s *session, op ordering.Cumulative, l lines, args *device.Args) *loop {
	return s.bandLoop(l, func(_, at, _, width int) {
		x, y, step := device.Slice[T](args.In[0]), device.Slice[T](args.Out[0]), l.inner
		var totals [bandWidth]Wide
		for j := 0; j < width && op.Product; j++ {
			totals[j] = 1
		}
		if op.Reverse {
			at, step = at+(l.size-1)*l.inner, -l.inner
		}
		for range l.size {
			for j, value := range x[at:][:width] {
				before := totals[j]
				if op.Product {
					totals[j] *= Wide(value)
				} else {
					totals[j] += Wide(value)
				}
				if y[at+j] = T(totals[j]); op.Exclusive {
					y[at+j] = T(before)
				}
			}
			at += step
		}
	})
}
