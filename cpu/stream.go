package cpu

import (
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// stream has no queue: a launch is done when it returns.
type stream struct{ session *session }

func (st stream) BindView(dst, src *device.Buffer, view ops.View) (device.Launch, error) {
	return launchOf(st.session.bindCopy(dst.Shape, whole(dst), place{src, view})), nil
}

func (stream) Close() error { return nil }

// place is a view of a buffer.
type place struct {
	buffer *device.Buffer
	view   ops.View
}

func whole(b *device.Buffer) place { return place{b, ops.View{Strides: b.Strides}} }

func (p place) strides(shape []int) []int {
	if p.view.Strides == nil {
		return ops.DenseStrides(shape)
	}
	return p.view.Strides
}

// bindCopy returns the function that copies between two places of a shape, which may be empty.
func (s *session) bindCopy(shape []int, dst, src place) func() {
	if ops.Product(shape) == 0 {
		return func() {}
	}
	size := dst.buffer.DType.Size()
	move := strided.NewCopy(s.level, size, shape, dst.strides(shape), src.strides(shape))
	return func() {
		move.Run(s.threads, dst.buffer.Add(dst.view.Offset*size).Host, src.buffer.Add(src.view.Offset*size).Host)
	}
}

// bindFill returns the function that repeats the first element of value over a place.
func (s *session) bindFill(shape []int, dst place, value *device.Buffer) func() {
	return s.bindCopy(shape, dst, place{value, ops.View{Strides: make([]int, len(shape))}})
}

// constantBuffer returns a buffer over a contiguous tensor.
func constantBuffer(t *tensor.Tensor) *device.Buffer {
	return &device.Buffer{Pointer: device.HostPointer(ops.Must(t.Bytes())), DType: t.DType(), Shape: t.Shape()}
}

// scratchLike returns scratch memory as a tensor.
func scratchLike(args *device.Args, dtype tensor.DType, shape []int) *device.Buffer {
	b := args.Scratch(ops.Product(shape) * dtype.Size())
	b.DType, b.Shape = dtype, shape
	return b
}
