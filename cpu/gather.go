package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileGather)
	device.Register(registry, nil, compileGatherND)
	device.Register(registry, nil, compileGatherElements)
	device.Register(registry, nil, compileReverseSequence)
}

func compileGather(s *session, _ *graph.Node, op *indexing.Gather) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		shape, count := args.In[0].Shape, args.In[1].Len()
		axis := op.AxisIn(len(shape))
		outer, size, inner := ops.Around(shape, axis)
		return s.bindTake(args, outer, size, inner, count, sliceIndices{1, count, shape[axis : axis+1]}.locator(args.In[1])), nil
	}), nil
}

func compileGatherND(s *session, _ *graph.Node, op *indexing.GatherND) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		shape, indices := args.In[0].Shape, args.In[1].Shape
		last := len(indices) - 1
		end := op.BatchDims + indices[last]
		by := sliceIndices{batches: ops.Product(shape[:op.BatchDims]), count: ops.Product(indices[:last]), sizes: shape[op.BatchDims:end]}
		return s.bindTake(args, 1, ops.Product(shape[:end]), ops.Product(shape[end:]), by.count, by.locator(args.In[1])), nil
	}), nil
}

func compileGatherElements(s *session, _ *graph.Node, op *indexing.GatherElements) (*device.Kernel, error) {
	return takesExpanded(s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		x, axis := args.In[0], op.AxisIn(len(args.In[0].Shape))
		indices, compact := s.compactIndices(args, axis)
		shape, run := x.Shape[:len(indices.Shape)], ops.Product(x.Shape[len(indices.Shape):])
		w, pick := newElementWalk(shape, indices, axis), pickElements[uint32]
		switch size := x.DType.Size(); {
		case indices.DType != tensor.Int64 || run > 1 || size != 4 && size != 8:
			return after(compact, s.bindTake(args, 1, ops.Product(shape), run, indices.Len(), w.locator())), nil
		case size == 8:
			pick = pickElements[uint64]
		}
		var failure firstError
		l := s.newLoop(indices.Len(), 2)
		l.body = func(_, from, to int) { failure.note(from, pick(w, args.Out[0], x, from, to)) }
		return func(*ops.Env) error {
			compact()
			l.run()
			return failure.take()
		}, nil
	})), nil
}

// pickElements locates and takes in one step, for the usual types.
func pickElements[T uint32 | uint64](w *elementWalk, y, x *device.Buffer, from, to int) error {
	dst, indices := device.Slice[T](y), device.Slice[int64](w.indices)
	for from < to {
		rows, cols, start := w.next(from, to)
		for r := range rows {
			if bad := pickRow(dst[from:][:cols], indices[from:], x.Host, w.size, start+r*w.down, w.across, w.step); bad >= 0 {
				return opkit.IndexError(indices[from+bad], w.size)
			}
			from += cols
		}
	}
	return nil
}

// pickRow returns the place of an index that is out of range, or -1.
func pickRow[T uint32 | uint64](dst []T, indices []int64, src unsafe.Pointer, size, start, across, step int) int {
	done := 0
	if across == 0 && step == 1 {
		done = pickFours(dst, indices, unsafe.Slice((*T)(src), start+size)[start:])
	}
	for i := done; i < len(dst); i++ {
		at := indices[i]
		if uint64(at) >= uint64(size) {
			if at += int64(size); uint64(at) >= uint64(size) {
				return i
			}
		}
		dst[i], start = *(*T)(unsafe.Add(src, (start+int(at)*step)*int(unsafe.Sizeof(dst[0])))), start+across
	}
	return -1
}

// pickFours picks from one row until an index is negative or out of range, and returns how far it came.
func pickFours[T uint32 | uint64](dst []T, indices []int64, row []T) (done int) {
	for size := uint64(len(row)); done+4 <= len(dst); done += 4 {
		at, to := (*[4]int64)(indices[done:done+4]), (*[4]T)(dst[done:done+4])
		a, b, c, d := uint64(at[0]), uint64(at[1]), uint64(at[2]), uint64(at[3])
		if a >= size || b >= size || c >= size || d >= size {
			break
		}
		to[0], to[1], to[2], to[3] = row[a], row[b], row[c], row[d]
	}
	return done
}

func compileReverseSequence(s *session, n *graph.Node, op rearrange.ReverseSequence) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		shape := args.In[0].Shape
		lengths, convert := s.converted(args, args.In[1], tensor.Int64)
		count, strides := shape[0]*shape[1], ops.DenseStrides(shape[:2])
		take := s.bindTake(args, 1, count, ops.Product(shape[2:]), count, func(positions []int, first int) error {
			all, at := device.Slice[int64](lengths), [2]int{first / shape[1], first % shape[1]}
			for i := range positions {
				positions[i] = first + i
				if time, length := at[op.TimeAxis], int(all[at[op.BatchAxis]]); time < length {
					positions[i] += (length - 1 - 2*time) * strides[op.TimeAxis]
				}
				if at[1]++; at[1] == shape[1] {
					at = [2]int{at[0] + 1, 0}
				}
			}
			return nil
		})
		return func(env *ops.Env) error {
			convert()
			for _, length := range device.Slice[int64](lengths) {
				if err := op.CheckLength(length, shape[op.TimeAxis]); err != nil {
					return err
				}
			}
			return take(env)
		}, nil
	}), needCasts(n.Inputs[1])
}

// bindTake sees the first operand as outer matrices of size rows, and takes count rows of each.
func (s *session) bindTake(args *device.Args, outer, size, inner, count int, locate locator) device.Launch {
	x, y := args.In[0], args.Out[0]
	if outer > 1 || inner > chunkValues {
		positions, find := s.locateAll(args, count, locate)
		take := s.taker(y, x, outer, size, inner, positions)
		return func(*ops.Env) error {
			err := find()
			if err == nil {
				take()
			}
			return err
		}
	}
	run := inner * x.DType.Size()
	return s.bindLocated(args, count, inner+2, locate, func(positions []int, first int) {
		strided.Take(unsafe.Add(y.Host, first*run), x.Host, run, positions, strided.Single)
	})
}

// taker sees x as outer matrices of size rows, and copies the rows at some valid positions in each to y.
func (s *session) taker(y, x *device.Buffer, outer, size, inner int, positions func() []int) func() {
	// A long row is shared among threads in pieces.
	run, pieces := inner*x.DType.Size(), max(1, inner/chunkValues)
	piece, l := gemm.CeilDiv(run, pieces), &loop{}
	l.body = func(_, from, to int) {
		all := positions()
		count := len(all)
		for pieces > 1 && from < to {
			row, skip := from/pieces, from%pieces*piece
			src := (row/count*size+all[row%count])*run + skip
			strided.Move(unsafe.Add(y.Host, row*run+skip), unsafe.Add(x.Host, src), min(piece, run-skip), strided.Single, strided.Single)
			from++
		}
		for from < to {
			matrix, first := from/count, from%count
			part, down := all[first:min(count, first+to-from)], strided.Axis{Len: 1, To: count * run, From: size * run}
			if first == 0 {
				down.Len = max(1, (to-from)/count)
			}
			strided.Take(unsafe.Add(y.Host, from*run), unsafe.Add(x.Host, matrix*size*run), run, part, down)
			from += down.Len * len(part)
		}
	}
	return func() {
		if count := len(positions()); run > 0 {
			l.plan(s.threads, outer*count*pieces, inner/pieces+1)
			l.run()
		}
	}
}
