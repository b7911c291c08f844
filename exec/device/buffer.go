package device

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Alignment is that of every allocation and scratch buffer. On the host, views and callers'
// tensors are aligned only for their element type.
const Alignment = 256

// RemoteAlignment is that of every buffer on a device with memory of its own, whose kernels can
// therefore use wide accesses. The executor copies a view or a caller's tensor that lacks it.
const RemoteAlignment = 16

// Pointer is a place in host memory, or else in a device's.
type Pointer struct {
	Host   unsafe.Pointer
	Device uint64
}

// HostPointer returns the start of a slice.
func HostPointer(data []byte) Pointer { return Pointer{Host: unsafe.Pointer(unsafe.SliceData(data))} }

// AllocHost returns aligned host memory, which the garbage collector frees.
func AllocHost(bytes int) Pointer {
	p := HostPointer(hostmem.Bytes(bytes + Alignment))
	return p.Add(int(-uintptr(p.Host) % Alignment))
}

// Add returns the place some bytes on, which must be inside the same allocation.
func (p Pointer) Add(bytes int) Pointer {
	if p.Host != nil {
		return Pointer{Host: unsafe.Add(p.Host, bytes)}
	}
	return Pointer{Device: p.Device + uint64(bytes)}
}

// Buffer is a tensor as a kernel sees it: contiguous, unless the kernel allows Strides or a Room.
type Buffer struct {
	Pointer
	DType   tensor.DType
	Shape   []int
	Strides []int // in elements, and never negative; nil if it is contiguous
	Room    *Room // nil, unless the kernel allows it; like the Pointer, it is set before each run
}

func bytesBuffer(bytes int) *Buffer { return &Buffer{DType: tensor.Uint8, Shape: []int{bytes}} }

// Len returns the number of elements.
func (b *Buffer) Len() int { return ops.Product(b.Shape) }

// Steps returns the stride of each axis, which is 0 where its length is 1.
func (b *Buffer) Steps() []int {
	steps := slices.Clone(b.Strides)
	if steps == nil {
		steps = ops.DenseStrides(b.Shape)
	}
	for axis, size := range b.Shape {
		if size == 1 {
			steps[axis] = 0
		}
	}
	return steps
}

// Pitch returns the elements from one row, along the last axis, to the next, if that is even.
func Pitch(shape, strides []int) (pitch int, even bool) {
	last := len(shape) - 1
	if strides == nil {
		return shape[last], true
	}
	rows := nest.Merge(shape[:last], strides)
	if pitch = shape[last]; len(rows) > 0 {
		pitch = rows[0].Strides[0]
	}
	return pitch, len(rows) <= 1 && pitch >= shape[last] && (strides[last] == 1 || shape[last] == 1)
}

// Size returns the number of bytes.
func (b *Buffer) Size() int { return b.Len() * b.DType.Size() }

// Slice returns the memory of a host buffer as elements of T, or nil for a nil or empty buffer.
func Slice[T any](b *Buffer) []T {
	if b == nil || b.Host == nil {
		return nil
	}
	size := b.Size()
	if b.Strides != nil {
		size = b.DType.Size()
		for axis, stride := range b.Strides {
			size += (b.Shape[axis] - 1) * stride * b.DType.Size()
		}
	}
	if b.Room != nil {
		size = b.Span()
	}
	return unsafe.Slice((*T)(b.Host), size/int(unsafe.Sizeof(*new(T))))
}

// Tensor returns a tensor over a host buffer, valid while the launch runs, or nil for a nil buffer.
func (b *Buffer) Tensor() *tensor.Tensor {
	if b == nil {
		return nil
	}
	return ops.Must(tensor.FromBytes(b.DType, Slice[byte](b), b.Shape...))
}
