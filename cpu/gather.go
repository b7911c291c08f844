package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileGather)
	device.Register(registry, nil, compileGatherND)
}

func compileGather(s *session, _ *graph.Node, op *indexing.Gather) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		shape, count := args.In[0].Shape, args.In[1].Len()
		axis := op.AxisIn(len(shape))
		outer, _, inner := ops.Around(shape, axis)
		return s.bindGather(args, outer, inner, sliceIndices{batches: 1, count: count, sizes: shape[axis : axis+1]}), nil
	}), nil
}

func compileGatherND(s *session, _ *graph.Node, op *indexing.GatherND) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		shape, indices := args.In[0].Shape, args.In[1].Shape
		last := len(indices) - 1
		end := op.BatchDims + indices[last]
		by := sliceIndices{batches: ops.Product(shape[:op.BatchDims]), count: ops.Product(indices[:last]), sizes: shape[op.BatchDims:end]}
		return s.bindGather(args, 1, ops.Product(shape[end:]), by), nil
	}), nil
}

// sliceIndices describes count indices, shared evenly among batches, with a coordinate for each of some axes.
type sliceIndices struct {
	batches, count int
	sizes          []int
}

func (by sliceIndices) locator(indices *device.Buffer) locator {
	locate := locateSlices[int64]
	if indices.DType == tensor.Int32 {
		locate = locateSlices[int32]
	}
	return func(positions []int) error { return locate(positions, indices, by) }
}

func (s *session) bindGather(args *device.Args, outer, inner int, by sliceIndices) device.Launch {
	return s.bindTake(args, outer, by.batches*ops.Product(by.sizes), inner, by.count, by.locator(args.In[1]))
}

// bindTake checks every index before it copies anything. Its sizes are those of takeLoop.
func (s *session) bindTake(args *device.Args, outer, size, inner, count int, locate locator) device.Launch {
	scratch := scratchLike(args, tensor.Int64, []int{count})
	positions := func() []int { return device.Slice[int](scratch)[:count] }
	take := s.takeLoop(args.Out[0], args.In[0], outer, size, inner, count, positions)
	return func(*ops.Env) error {
		if err := locate(positions()); err != nil {
			return err
		}
		take.run()
		return nil
	}
}

// locateSlices numbers the slice that each index names, or fails if one is out of range.
func locateSlices[T int32 | int64](positions []int, indices *device.Buffer, by sliceIndices) (err error) {
	coordinates, perBatch := device.Slice[T](indices), by.count/by.batches
	for batch := range by.batches {
		for i := batch * perBatch; i < (batch+1)*perBatch; i++ {
			position := batch
			for axis, size := range by.sizes {
				index := int64(coordinates[i*len(by.sizes)+axis])
				at := int(index)
				if index < 0 || index >= int64(size) {
					if at, err = opkit.Index(index, size); err != nil {
						return err
					}
				}
				position = position*size + at
			}
			positions[i] = position
		}
	}
	return nil
}

// takeLoop sees x as outer matrices of size rows, and copies the rows at count valid positions in each to y.
func (s *session) takeLoop(y, x *device.Buffer, outer, size, inner, count int, positions func() []int) *loop {
	take, run := takeRuns, inner*x.DType.Size()
	switch run {
	case 1:
		take = takeEach[[1]byte]
	case 2:
		take = takeEach[[2]byte]
	case 4:
		take = takeEach[[4]byte]
	case 8:
		take = takeEach[[8]byte]
	}
	l := s.newLoop(outer*count, inner)
	l.body = func(_, from, to int) {
		dst, src, all := device.Slice[byte](y), device.Slice[byte](x), positions()
		for matrix, first := from/count, from%count; from < to; matrix, first = matrix+1, 0 {
			part := all[first:min(count, first+to-from)]
			take(dst[from*run:][:len(part)*run], src[matrix*size*run:][:size*run], part, run)
			from += len(part)
		}
	}
	return l
}

func takeRuns(dst, src []byte, positions []int, run int) {
	for i, at := range positions {
		copy(dst[i*run:], src[at*run:][:run])
	}
}

func takeEach[T any](dst, src []byte, positions []int, run int) {
	to, from := unsafe.Slice((*T)(unsafe.Pointer(&dst[0])), len(positions)), unsafe.Slice((*T)(unsafe.Pointer(&src[0])), len(src)/run)
	for i, at := range positions {
		to[i] = from[at]
	}
}
