package device

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/hostmem"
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

// Buffer is a tensor as a kernel sees it: contiguous, apart from its Room.
type Buffer struct {
	Pointer
	DType tensor.DType
	Shape []int
	Room  *Room // nil, unless the kernel allows it; like the Pointer, it is set before each run
}

func bytesBuffer(bytes int) *Buffer { return &Buffer{DType: tensor.Uint8, Shape: []int{bytes}} }

// Len returns the number of elements.
func (b *Buffer) Len() int { return ops.Product(b.Shape) }

// Size returns the number of bytes.
func (b *Buffer) Size() int { return b.Len() * b.DType.Size() }

// Slice returns the memory of a host buffer as elements of T, or nil for a nil or empty buffer.
func Slice[T any](b *Buffer) []T {
	if b == nil || b.Host == nil {
		return nil
	}
	size := b.Size()
	if b.Room != nil {
		size = b.Extent(0) * b.Stride(0) * b.DType.Size()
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
