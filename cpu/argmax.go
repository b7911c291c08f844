package cpu

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileArgReduce)
	device.Register(registry, nil, compileHardmax)
}

func compileArgReduce(s *session, n *graph.Node, op *reduction.ArgReduce) (*device.Kernel, error) {
	dtype, found := foldedTypes[n.Inputs[0].Type.DType]
	if !found {
		return nil, device.Refuse("the tuned kernel does not take %s", n.Inputs[0].Type.DType)
	}
	return s.recipeKernel("argmax", func(r *recipe, in, out []shaped) {
		var l lines
		l.outer, l.size, l.inner = op.Around(in[0].dims)
		r.findExtremes(op, l, r.converted(in[0], dtype), out[0])
	}), nil
}

func (r *recipe) findExtremes(op *reduction.ArgReduce, l lines, x, positions shaped) {
	const leastSquare = 8 // a copy of shorter rows is faster as a whole, by shuffles
	if l.turnsWell(argPiece) && x.DType == tensor.Float32 {
		if l.inner == 1 && l.size >= leastSquare {
			r.then(bindArgShortRows(r, op, l, x.Buffer, positions.Buffer).run)
			return
		}
		x, l = r.turned(x, l), l.turned()
	}
	bind := map[tensor.DType]func(*recipe, *reduction.ArgReduce, lines, *device.Buffer, *device.Buffer) *loop{
		tensor.Float32: bindArgFloats, tensor.Float64: bindArgReduce[float64],
		tensor.Int32: bindArgReduce[int32], tensor.Int64: bindArgReduce[int64],
	}[x.DType]
	r.then(bind(r, op, l, x.Buffer, positions.Buffer).run)
}

func compileHardmax(s *session, n *graph.Node, op *norm.Hardmax) (*device.Kernel, error) {
	if err := needFullFloats(n.Inputs...); err != nil {
		return nil, err
	}
	return s.recipeKernel("hardmax", func(r *recipe, in, out []shaped) {
		var l lines
		l.outer, l.size, l.inner = op.Rows.Around(in[0].dims)
		positions, mark := r.scratch(tensor.Int64, l.outer, l.inner), byFloat(in[0].DType, markLines[float32], markLines[float64])
		r.findExtremes(&reduction.ArgReduce{}, l, in[0], positions)
		r.then(mark(s, l, positions.Buffer, out[0].Buffer).run)
	}), nil
}

// markLines writes a 1 at a position of each line, among zeros.
func markLines[T float32 | float64](s *session, l lines, positions, out *device.Buffer) *loop {
	if l.inner == 1 {
		rows := s.newLoop(l.outer, l.size)
		rows.body = func(_, from, to int) {
			y := device.Slice[T](out)[from*l.size : to*l.size]
			clear(y)
			for row, at := range device.Slice[int64](positions)[from:to] {
				y[row*l.size+int(at)] = 1
			}
		}
		return rows
	}
	return s.bandLoop(l, func(_, start, line, width int) {
		y := device.Slice[T](out)[start:]
		for i := range l.size {
			clear(y[i*l.inner:][:width])
		}
		for j, at := range device.Slice[int64](positions)[line:][:width] {
			y[int(at)*l.inner+j] = 1
		}
	})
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

func bindArgReduce[T scanned](r *recipe, op *reduction.ArgReduce, l lines, in, out *device.Buffer) *loop {
	if l.inner == 1 {
		rows := r.newLoop(l.outer, l.size)
		rows.body = func(_, from, to int) {
			x, best := device.Slice[T](in), device.Slice[int64](out)
			for row := from; row < to; row++ {
				best[row] = int64(findExtreme(op, x[row*l.size:], l.size, 1))
			}
		}
		return rows
	}
	scratch := r.args.Scratch(r.threads * bandWidth * in.DType.Size())
	return r.bandLoop(l, func(worker, start, line, width int) {
		x, best := device.Slice[T](in)[start:], device.Slice[int64](out)[line:][:width]
		extremes := device.Slice[T](scratch)[worker*bandWidth:][:width]
		copy(extremes, x)
		clear(best)
		for i := 1; i < l.size; i++ {
			for j, value := range x[i*l.inner:][:width] {
				if replaces(op, value, extremes[j]) {
					extremes[j], best[j] = value, int64(i)
				}
			}
		}
	})
}

// argBand keeps the extreme of each line of a band in a vector, and its position as a float.
type argBand struct {
	extremes, positions [bandWidth]float32
	position            float32
}

// search finds the extremes of the columns of x, whose rows start stride apart.
func (m *argBand) search(run *vec.Runner, op *reduction.ArgReduce, best []int64, x []float32, rows, stride int) {
	extreme, choose, width := vec.Max, vec.IfLess, len(best)
	if op.Min {
		extreme = vec.Min
	}
	if op.SelectLast {
		choose = vec.IfLessOrEqual
	}
	run.Size(1, width)
	extremes, positions := vec.Matrix(m.extremes[:], 0), vec.Matrix(m.positions[:], 0)
	copy(m.extremes[:width], x)
	clear(m.positions[:width])
	for i := 1; i < rows; i++ {
		row := vec.Matrix(x[i*stride:][:width], 0)
		if m.position = float32(i); op.Min {
			run.Map(choose, positions, row, extremes, vec.Scalar(&m.position), positions)
		} else {
			run.Map(choose, positions, extremes, row, vec.Scalar(&m.position), positions)
		}
		run.Map(extreme, extremes, extremes, row)
	}
	run.Forget()
	for j := range best {
		if best[j] = int64(m.positions[j]); math.IsNaN(float64(m.extremes[j])) {
			best[j] = int64(findExtreme(op, x[j:], rows, stride))
		}
	}
}

func bindArgColumns(r *recipe, op *reduction.ArgReduce, l lines, in, out *device.Buffer) *loop {
	runners, bands := vec.NewRunners(r.level, r.threads), r.args.Scratch(r.threads*int(unsafe.Sizeof(argBand{})))
	return r.bandLoop(l, func(worker, start, line, width int) {
		best := device.Slice[int64](out)[line:][:width]
		device.Slice[argBand](bands)[worker].search(&runners[worker], op, best, device.Slice[float32](in)[start:], l.size, l.inner)
	})
}

// bindArgShortRows makes columns of a band of rows at a time, so that the copy stays in its thread's cache.
func bindArgShortRows(r *recipe, op *reduction.ArgReduce, l lines, in, out *device.Buffer) *loop {
	const stride = bandWidth + 16 // or the rows would share a few sets of the cache
	runners, bands := vec.NewRunners(r.level, r.threads), r.args.Scratch(r.threads*int(unsafe.Sizeof(argBand{})))
	copies := floatScratch(r.args, r.threads*l.size*stride)
	return r.bandLoop(l.turned(), func(worker, _, row, rows int) {
		x := device.Slice[float32](copies)[worker*l.size*stride:]
		strided.TransposeFloats(r.level, x, stride, device.Slice[float32](in)[row*l.size:], l.size, l.size, rows)
		device.Slice[argBand](bands)[worker].search(&runners[worker], op, device.Slice[int64](out)[row:][:rows], x, l.size, stride)
	})
}

// argPiece is the length of the pieces of a long row.
const argPiece = 128

// bindArgFloats searches a long row by the extremes of its pieces, which vectors find.
func bindArgFloats(r *recipe, op *reduction.ArgReduce, l lines, in, out *device.Buffer) *loop {
	const exactIntegers = 1 << 24
	if l.inner >= leastColumns && l.size <= exactIntegers {
		return bindArgColumns(r, op, l, in, out)
	}
	if l.inner > 1 || l.size < argPiece {
		return bindArgReduce[float32](r, op, l, in, out)
	}
	loop, extreme, pieces := r.newLoop(l.outer, l.size), vec.RowMax, l.size/argPiece
	if op.Min {
		extreme = vec.RowMin
	}
	runners, scratch := r.runnersFor(loop), floatScratch(r.args, loop.workers*(pieces+1))
	loop.body = func(worker, from, to int) {
		extremes := device.Slice[float32](scratch)[worker*(pieces+1):][:pieces+1]
		for row := from; row < to; row++ {
			x := device.Slice[float32](in)[row*l.size:][:l.size]
			runners[worker].Size(pieces, argPiece).Fold(extreme, extremes, vec.Operand{}, vec.Matrix(x, argPiece))
			candidates := extremes[:pieces]
			if rest := x[pieces*argPiece:]; len(rest) > 0 {
				candidates = append(candidates, rest[findExtreme(op, rest, len(rest), 1)])
			}
			start := argPiece * findExtreme(op, candidates, len(candidates), 1)
			device.Slice[int64](out)[row] = int64(start + findExtreme(op, x[start:], min(argPiece, l.size-start), 1))
		}
	}
	return loop
}

// findExtreme passes over most values with one comparison.
func findExtreme[T scanned](op *reduction.ArgReduce, x []T, count, stride int) (best int) {
	extreme, least := x[0], op.Min
	for i := 1; i < count; i++ {
		if stride == 1 {
			i = count - len(skipLosers(x[i:count], extreme, least))
		}
		value := x[i*stride]
		if least && value > extreme || !least && value < extreme {
			continue
		}
		if replaces(op, value, extreme) {
			extreme, best = value, i
		}
	}
	return best
}

// skipLosers drops fours of values that cannot replace the extreme. It leaves at least one value.
func skipLosers[T scanned](x []T, extreme T, least bool) []T {
	for least && len(x) > 4 && x[0] > extreme && x[1] > extreme && x[2] > extreme && x[3] > extreme {
		x = x[4:]
	}
	for !least && len(x) > 4 && x[0] < extreme && x[1] < extreme && x[2] < extreme && x[3] < extreme {
		x = x[4:]
	}
	return x
}
