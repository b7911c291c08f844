package cpu

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileScatterElements)
	device.Register(registry, nil, compileScatterND)
	device.Register(registry, nil, compileTensorScatter)
}

// scatter is count updates of a slice each. Threads share out the result, and each applies its
// updates in order, so the last of several counts, and a sum does not depend on the thread count.
type scatter struct {
	y, updates *device.Buffer
	count      int
	locate     locator
	put        strided.Put
	how        string
}

func compileScatterElements(s *session, n *graph.Node, op indexing.ScatterElements) (*device.Kernel, error) {
	kernel, err := s.scatterKernel(n, op.Reduction, func(args *device.Args, sc *scatter) func() error {
		axis := op.Gather.AxisIn(len(sc.y.Shape))
		indices, compact := s.compactIndices(args, axis)
		shape := sc.y.Shape[:len(indices.Shape)]
		sc.count, sc.locate = indices.Len(), newElementWalk(shape, indices, axis).locator()
		var apply func() error
		if slices := ops.Product(shape); slices < sc.y.Len() {
			apply = s.bindSlices(args, sc, slices)
		} else {
			apply = s.bindElements(args, sc, indices.Shape, axis)
		}
		return func() error {
			compact()
			return apply()
		}
	})
	if err != nil {
		return nil, err
	}
	return takesExpanded(kernel), nil
}

func compileScatterND(s *session, n *graph.Node, op indexing.ScatterND) (*device.Kernel, error) {
	return s.scatterKernel(n, op.Reduction, func(args *device.Args, sc *scatter) func() error {
		indices := args.In[1].Shape
		last := len(indices) - 1
		by := sliceIndices{batches: 1, count: ops.Product(indices[:last]), sizes: sc.y.Shape[:indices[last]]}
		sc.count, sc.locate = by.count, by.locator(args.In[1])
		return s.bindSlices(args, sc, ops.Product(by.sizes))
	})
}

func (s *session) scatterKernel(n *graph.Node, reduction indexing.Reduction, bind func(*device.Args, *scatter) func() error) (*device.Kernel, error) {
	dtype, how := n.Inputs[0].Type.DType, string(reduction)
	isHalf := dtype == tensor.Float16 || dtype == tensor.BFloat16
	switch {
	case reduction == "mean" && (isHalf || dtype == tensor.Float32):
		dtype, how = tensor.Float64, "add" // in which the sum cannot overflow
	case reduction != "none" && isHalf:
		dtype = tensor.Float32
	}
	put := strided.PutOf(how, dtype)
	if put == nil || how == "mean" {
		return nil, device.Refuse("the tuned kernel has no reduction %q of %s", reduction, dtype)
	}
	return s.kernel("scatter", func(args *device.Args) (device.Launch, error) {
		y, finish := s.produced(args, args.Out[0], dtype)
		updates, convert := s.converted(args, args.In[2], dtype)
		sc, start := &scatter{y: y, updates: updates, put: put, how: how}, s.bindCast(args, y, args.In[0])
		apply, divide := bind(args, sc), func() {}
		if reduction == "mean" && sc.count > 0 {
			divide = s.bindMeans(args, sc)
		}
		return func(*ops.Env) error {
			convert()
			start()
			if err := apply(); err != nil {
				return err
			}
			divide()
			finish()
			return nil
		}, nil
	}), nil
}

// bindElements shares out the coordinates before the axis, and bands of those after it, which an update keeps.
func (s *session) bindElements(args *device.Args, sc *scatter, shape []int, axis int) func() error {
	const leastBand = 64
	if sc.count == 0 {
		return func() error { return nil }
	}
	outer, length, inner := ops.Around(shape, axis)
	band := gemm.CeilDiv(inner, max(1, min(gemm.CeilDiv(s.threads, outer), inner/leastBand)))
	bands := gemm.CeilDiv(inner, band)
	var failure firstError
	l, size := s.newLoop(outer*bands, 3*length*band), sc.y.DType.Size()
	room := workerScratch[int](args, l.workers, min(sc.count, locatedAtOnce))
	apply := func(worker, from, to int) {
		for ; from < to; from += locatedAtOnce {
			positions := room(worker)[:min(locatedAtOnce, to-from)]
			if failure.note(from, sc.locate(positions, from)) {
				return
			}
			sc.put(sc.y.Host, unsafe.Add(sc.updates.Host, from*size), positions, strided.Slices{Len: 1})
		}
	}
	l.body = func(worker, from, to int) {
		if bands == 1 {
			apply(worker, from*length*inner, to*length*inner)
			return
		}
		for part := from; part < to; part++ {
			for row, col := part/bands*length, part%bands*band; row < (part/bands+1)*length; row++ {
				apply(worker, row*inner+col, row*inner+min(col+band, inner))
			}
		}
	}
	return func() error {
		l.run()
		return failure.take()
	}
}

var vectorReductions = map[string]vec.Func{"add": vec.Add, "mul": vec.Mul, "max": vec.Max, "min": vec.Min}

// bindSlices shares out the columns of long slices, and otherwise ranges of the result's slices.
func (s *session) bindSlices(args *device.Args, sc *scatter, slices int) func() error {
	const leastShared, leastVector, leastBand = 8, 24, 1024
	positions, find := s.locateAll(args, sc.count, sc.locate)
	run, parts, size := sc.y.Len()/slices, s.threads, sc.y.DType.Size()
	if run < leastShared {
		parts = 1
	}
	l := s.newLoop(parts, sc.count*run/parts)
	f, inVectors := vectorReductions[sc.how]
	runners := s.runnersFor(l)
	l.body = func(worker, from, to int) {
		part, skip := strided.Slices{Len: run, Width: run, Low: slices * from / parts, High: slices * to / parts}, 0
		if run >= parts*leastBand {
			skip = run * from / parts
			part = strided.Slices{Len: run, Width: run*to/parts - skip, High: math.MaxInt}
		}
		if !inVectors || sc.y.DType != tensor.Float32 || run < leastVector {
			sc.put(unsafe.Add(sc.y.Host, skip*size), unsafe.Add(sc.updates.Host, skip*size), positions(), part)
			return
		}
		r, dst, src := runners[worker].Size(1, part.Width), device.Slice[float32](sc.y)[skip:], device.Slice[float32](sc.updates)[skip:]
		for i, at := range positions() {
			if at >= part.Low && at < part.High {
				slice := vec.Matrix(dst[at*run:], 0)
				r.Map(f, slice, slice, vec.Matrix(src[i*run:], 0))
			}
		}
	}
	return func() error {
		err := find()
		if err == nil && sc.count > 0 {
			l.run()
		}
		return err
	}
}

// bindMeans divides each sum by its number of terms.
func (s *session) bindMeans(args *device.Args, sc *scatter) func() {
	positions, find := s.locateAll(args, sc.count, sc.locate)
	run := sc.updates.Len() / sc.count
	room := workerScratch[int](args, 1, sc.y.Len()/run)
	return func() {
		_ = find() // the indices have been checked
		counts, sums := room(0), device.Slice[float64](sc.y)
		clear(counts)
		for _, at := range positions() {
			counts[at]++
		}
		for at, count := range counts {
			for i := at * run; count > 0 && i < (at+1)*run; i++ {
				sums[i] /= float64(count + 1)
			}
		}
	}
}

func compileTensorScatter(s *session, n *graph.Node, op indexing.TensorScatter) (*device.Kernel, error) {
	return s.kernel("scatter", func(args *device.Args) (device.Launch, error) {
		y, update := args.Out[0], args.In[1]
		start := s.bindCopy(y.Shape, whole(y), whole(args.In[0]))
		if update.Len() == 0 {
			return launchOf(start), nil
		}
		starts, convert := s.converted(args, args.In[2], tensor.Int64)
		axis := op.AxisIn(len(y.Shape))
		outer, size, inner := ops.Around(y.Shape, axis)
		length, run := update.Shape[axis], inner*y.DType.Size()
		var failure firstError
		l := s.newLoop(outer, length*inner)
		l.body = func(_, from, to int) {
			dst, src := device.Slice[byte](y), device.Slice[byte](update)
			for row := from; row < to; row++ {
				first, err := op.Start(device.Slice[int64](starts), row/(outer/y.Shape[0]), length, size)
				if failure.note(row, err) {
					return
				}
				cache, part := dst[row*size*run:][:size*run], src[row*length*run:][:length*run]
				copy(cache, part[copy(cache[first*run:], part):])
			}
		}
		return func(*ops.Env) error {
			convert()
			start()
			l.run()
			return failure.take()
		}, nil
	}), needCasts(n.Inputs[2])
}
