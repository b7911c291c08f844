package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

func init() { register(compileGather) }

func compileGather(s *session, _ *graph.Node, op *ops.Gather) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		x, indices := args.In[0], args.In[1]
		axis, checked := op.AxisIn(len(x.Shape)), scratchLike(args, tensor.Int64, indices.Shape)
		check := checkIndices[int64]
		if indices.DType == tensor.Int32 {
			check = checkIndices[int32]
		}
		count := indices.Len()
		take := s.takeLoop(args.Out[0], x, axis, count, func() []int { return device.Slice[int](checked)[:count] })
		return func(*ops.Env) error {
			if err := check(device.Slice[int](checked), indices, x.Shape[axis]); err != nil {
				return err
			}
			take.run()
			return nil
		}, nil
	}), nil
}

// checkIndices writes each index counted from the start of an axis, or fails if one is outside it.
func checkIndices[T int32 | int64](checked []int, indices *device.Buffer, size int) (err error) {
	for i, index := range device.Slice[T](indices) {
		if checked[i] = int(index); index < 0 || int64(index) >= int64(size) {
			if checked[i], err = ops.Index(int64(index), size); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeLoop copies to y the slices of x at count valid positions along an axis.
func (s *session) takeLoop(y, x *device.Buffer, axis, count int, positions func() []int) *loop {
	outer, size, inner := ops.Around(x.Shape, axis)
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
