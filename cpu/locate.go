package cpu

import (
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

// locatedAtOnce is how many positions stay in the L1 cache until they are used.
const locatedAtOnce = 512

// locator numbers the slice of the data that each index names, from the first on, or fails if one is out of range.
type locator func(positions []int, first int) error

// sliceIndices describes count indices, shared evenly among batches, with a coordinate for each of some axes.
type sliceIndices struct {
	batches, count int
	sizes          []int
}

func (by sliceIndices) locator(indices *device.Buffer) locator {
	if indices.DType == tensor.Int32 {
		return locateSlices[int32](indices, by)
	}
	return locateSlices[int64](indices, by)
}

func locateSlices[T int32 | int64](indices *device.Buffer, by sliceIndices) locator {
	depth, perBatch := len(by.sizes), by.count/max(by.batches, 1)
	return func(positions []int, first int) error {
		coordinates := device.Slice[T](indices)[first*depth:]
		if depth == 1 && by.batches == 1 {
			return locateRow(positions, coordinates, by.sizes[0], 0, 0, 1)
		}
		batch, inBatch := first/perBatch, first%perBatch
		for i := range positions {
			position := batch
			for axis, size := range by.sizes {
				index := int64(coordinates[i*depth+axis])
				at := index + index>>63&int64(size)
				if uint64(at) >= uint64(size) {
					return opkit.IndexError(index, size)
				}
				position = position*size + int(at)
			}
			if positions[i], inBatch = position, inBatch+1; inBatch == perBatch {
				batch, inBatch = batch+1, 0
			}
		}
		return nil
	}
}

// locateRow gives position i as start + i*along + index*step.
func locateRow[T int32 | int64](positions []int, indices []T, size, start, along, step int) error {
	for i, index := range indices[:len(positions)] {
		at := int64(index) + int64(index)>>63&int64(size)
		if uint64(at) >= uint64(size) {
			return opkit.IndexError(int64(index), size)
		}
		positions[i], start = start+int(at)*step, start+along
	}
	return nil
}

// elementWalk visits indices that each replace one coordinate of their own position. An index names
// the element at its row's start, plus its column times across, plus itself times step.
type elementWalk struct {
	indices       *device.Buffer
	size, step    int
	outer         []nest.Axis
	width, across int
	height, down  int // of the rows that are evenly spaced
}

func newElementWalk(shape []int, indices *device.Buffer, axis int) *elementWalk {
	strides := ops.DenseStrides(shape)
	w := &elementWalk{indices: indices, size: shape[axis], step: strides[axis]}
	strides[axis] = 0
	outer, cols := nest.Pop(nest.Merge(indices.Shape, strides), 1)
	_, rows := nest.Pop(outer, 1)
	w.outer, w.width, w.across, w.height, w.down = outer, cols.Len, cols.Strides[0], rows.Len, rows.Strides[0]
	return w
}

// next returns the rectangle of indices that starts at one and ends before another, and its first element.
func (w *elementWalk) next(first, end int) (rows, cols, start int) {
	row, col := first/w.width, first%w.width
	at := [1]int{col * w.across}
	nest.Locate(at[:], w.outer, row)
	if col > 0 || end-first < w.width {
		return 1, min(end-first, w.width-col), at[0]
	}
	return min((end-first)/w.width, w.height-row%w.height), w.width, at[0]
}

func (w *elementWalk) locator() locator {
	if w.indices.DType == tensor.Int32 {
		return func(positions []int, first int) error { return locateElements[int32](w, positions, first) }
	}
	return func(positions []int, first int) error { return locateElements[int64](w, positions, first) }
}

func locateElements[T int32 | int64](w *elementWalk, positions []int, first int) error {
	values := device.Slice[T](w.indices)
	for done := 0; done < len(positions); {
		rows, cols, start := w.next(first+done, first+len(positions))
		for r := range rows {
			if err := locateRow(positions[done:][:cols], values[first+done:], w.size, start+r*w.down, w.across, w.step); err != nil {
				return err
			}
			done += cols
		}
	}
	return nil
}

// takesExpanded lets the indices of GatherElements or ScatterElements stay a view that repeats them along the last axis.
func takesExpanded(kernel *device.Kernel) *device.Kernel {
	kernel.TakesStrided = func(operand int, _, strides []int) bool { return operand == 1 && strides[len(strides)-1] == 0 }
	return kernel
}

// compactIndices returns contiguous indices, without the last axes along which they repeat across all the data, and
// the function that makes them. Exporters expand a list so to move whole slices, such as the messages of a graph.
func (s *session) compactIndices(args *device.Args, axis int) (*device.Buffer, func()) {
	indices := args.In[1]
	if indices.Strides == nil {
		return indices, func() {}
	}
	steps, rank := indices.Steps(), len(indices.Shape)
	for rank-1 > axis && steps[rank-1] == 0 && indices.Shape[rank-1] == args.In[0].Shape[rank-1] {
		rank--
	}
	compact := scratchLike(args, indices.DType, indices.Shape[:rank])
	return compact, s.bindCopy(compact.Shape, whole(compact), place{indices, ops.View{Strides: steps[:rank]}})
}

// locateAll returns the positions of count indices, and the function that finds them.
func (s *session) locateAll(args *device.Args, count int, locate locator) (positions func() []int, find func() error) {
	var failure firstError
	scratch, l := scratchLike(args, tensor.Int64, []int{count}), s.newLoop(count, 2)
	positions = func() []int { return device.Slice[int](scratch)[:count] }
	l.body = func(_, from, to int) { failure.note(from, locate(positions()[from:to], from)) }
	return positions, func() error {
		l.run()
		return failure.take()
	}
}

// bindLocated uses the positions of count indices as it finds them. Each is worth some values of work.
func (s *session) bindLocated(args *device.Args, count, values int, locate locator, use func(positions []int, first int)) device.Launch {
	var failure firstError
	l := s.newLoop(count, values)
	room := workerScratch[int](args, l.workers, min(count, locatedAtOnce))
	l.body = func(worker, from, to int) {
		for ; from < to; from += locatedAtOnce {
			positions := room(worker)[:min(locatedAtOnce, to-from)]
			if failure.note(from, locate(positions, from)) {
				return
			}
			use(positions, from)
		}
	}
	return func(*ops.Env) error {
		l.run()
		return failure.take()
	}
}
