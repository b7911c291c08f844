// Package tensor holds the values that models take and return: tensors, which are strided views
// of host or device memory, and sequences, maps and optionals of them.
package tensor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/kiln/kiln/internal/host/hostmem"
)

// Tensor is a view of typed elements. Views of one storage share its elements.
// A Tensor may be read from many goroutines at once, but not while it is written.
type Tensor struct {
	dtype    DType
	released bool // it has no storage
	shape    []int
	strides  []int // in elements
	offset   int   // in elements

	// One of these is the storage.
	bytes    []byte
	deferred *deferred
	strings  []string
	device   DeviceMemory
}

// maxElements keeps every byte count within an int, and within what Go will try to allocate.
const maxElements = min(math.MaxInt/16, 1<<43)

func countElements(shape []int) (int, error) {
	n, bound := 1, 1
	for _, d := range shape {
		if d < 0 {
			return 0, fmt.Errorf("shape %s has a negative dimension", formatShape(shape))
		}
		if d > maxElements/bound {
			return 0, fmt.Errorf("shape %s has too many elements", formatShape(shape))
		}
		n, bound = n*d, bound*max(d, 1)
	}
	return n, nil
}

// header returns a dense tensor without storage, and its number of elements.
func header(dtype DType, shape []int) (*Tensor, int, error) {
	if !dtype.Valid() {
		return nil, 0, fmt.Errorf("unknown element type %d", int32(dtype))
	}
	n, err := countElements(shape)
	if err != nil {
		return nil, 0, err
	}
	t := &Tensor{dtype: dtype}
	t.setDense(shape)
	return t, n, nil
}

func (t *Tensor) setDense(shape []int) {
	rank := len(shape)
	both := make([]int, 2*rank)
	t.shape, t.strides = both[:rank:rank], both[rank:]
	copy(t.shape, shape)
	for i, stride := rank-1, 1; i >= 0; i-- {
		t.strides[i] = stride
		stride *= shape[i]
	}
}

// New returns a tensor of zeros. With no shape it has rank 0 and one element.
// One that is larger than the machine's memory is an error.
func New(dtype DType, shape ...int) (*Tensor, error) {
	t, n, err := header(dtype, shape)
	if err != nil {
		return nil, err
	}
	size := dtype.Size()
	if dtype == String {
		size = int(unsafe.Sizeof(""))
	}
	if err := hostmem.Check(n * size); err != nil {
		return nil, fmt.Errorf("%s is too large: %w", t, err)
	}
	t.allocate(n)
	return t, nil
}

func (t *Tensor) allocate(n int) {
	if t.dtype == String {
		t.strings = make([]string, n)
		return
	}
	t.bytes = hostmem.Bytes(n * t.dtype.Size())
}

// FromSlice returns a tensor over data, in row-major order, without copying it.
func FromSlice[T Element](data []T, shape ...int) (*Tensor, error) {
	t, n, err := header(dtypeOf[T](), shape)
	if err != nil {
		return nil, err
	}
	if n != len(data) {
		return nil, fmt.Errorf("shape %s needs %d elements, got %d", formatShape(shape), n, len(data))
	}
	if t.dtype == String {
		t.strings = reinterpret[string](data)
	} else {
		t.bytes = reinterpret[byte](data)
	}
	return t, nil
}

// Scalar returns a tensor of rank 0.
func Scalar[T Element](value T) *Tensor {
	t, _ := FromSlice([]T{value}) // one element always fits rank 0
	return t
}

// FromBytes returns a tensor over little-endian data, [DType.Size] bytes for each element.
// It copies data only if its address is not aligned for the type.
func FromBytes(dtype DType, data []byte, shape ...int) (*Tensor, error) {
	t, n, err := header(dtype, shape)
	if err != nil {
		return nil, err
	}
	if dtype == String {
		return nil, errors.New("strings have no byte form")
	}
	if n*dtype.Size() != len(data) {
		return nil, fmt.Errorf("%s needs %d bytes, got %d", t, n*dtype.Size(), len(data))
	}
	t.bytes = data
	if uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(min(dtype.Size(), 8)) != 0 {
		t.allocate(n)
		copy(t.bytes, data)
	}
	return t, nil
}

// Data returns the elements of a contiguous host tensor, without copying them.
func Data[T Element](v Value) ([]T, error) {
	t, ok := v.(*Tensor)
	if !ok || t == nil {
		return nil, fmt.Errorf("want a tensor, got %v", v)
	}
	if want := dtypeOf[T](); t.dtype != want {
		return nil, fmt.Errorf("tensor holds %s, not %s", t.dtype, want)
	}
	if err := t.checkFlat(); err != nil {
		return nil, err
	}
	if t.dtype == String {
		return reinterpret[T](t.strings[t.offset:][:t.Len()]), nil
	}
	return reinterpret[T](t.flatBytes()), nil
}

// Bytes returns the memory of a contiguous host tensor, without copying it.
func (t *Tensor) Bytes() ([]byte, error) {
	if t.dtype == String {
		return nil, errors.New("strings have no byte form")
	}
	if err := t.checkFlat(); err != nil {
		return nil, err
	}
	return t.flatBytes(), nil
}

func (t *Tensor) flatBytes() []byte {
	size := t.dtype.Size()
	return slices.Clip(t.storage()[t.offset*size:][:t.Len()*size]) // so that an append stays out of other views
}

func (t *Tensor) checkFlat() error {
	if err := t.checkHost(); err != nil {
		return err
	}
	if !t.IsContiguous() {
		return fmt.Errorf("%s is a strided view: Clone it first", t)
	}
	return nil
}

func reinterpret[To, From any](from []From) []To {
	size := len(from) * int(unsafe.Sizeof(*new(From)))
	if size == 0 {
		return []To{}
	}
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), size/int(unsafe.Sizeof(*new(To))))
}

// DType returns the element type.
func (t *Tensor) DType() DType { return t.dtype }

// Shape returns a copy of the dimensions.
func (t *Tensor) Shape() []int { return slices.Clone(t.shape) }

// Rank returns the number of dimensions.
func (t *Tensor) Rank() int { return len(t.shape) }

// Dim returns the size of an axis, which must be below [Tensor.Rank].
func (t *Tensor) Dim(axis int) int { return t.shape[axis] }

// Len returns the number of elements.
func (t *Tensor) Len() int {
	n := 1
	for _, d := range t.shape {
		n *= d
	}
	return n
}

// String returns the type and shape, such as "float32[1,3]".
func (t *Tensor) String() string {
	if t.released {
		return "released " + t.dtype.String() + formatShape(t.shape)
	}
	return t.dtype.String() + formatShape(t.shape)
}

func formatShape(shape []int) string {
	parts := make([]string, len(shape))
	for i, d := range shape {
		parts[i] = strconv.Itoa(d)
	}
	return "[" + strings.Join(parts, ",") + "]"
}
