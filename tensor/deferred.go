package tensor

import (
	"slices"
	"sync"
	"unsafe"
	"weak"

	"github.com/kiln/kiln/internal/host/hostmem"
)

// deferred is storage that the collector may take whenever nothing reads it, since it can be filled again.
type deferred struct {
	sync.Mutex
	size    int
	fill    func([]byte)
	recent  weak.Pointer[byte]
	settled []byte
}

// Deferred returns a tensor of numbers whose bytes fill writes each time that they are needed and not in
// memory. It lets a load hold only the weights that it is working on. Nothing else may write to the tensor.
func Deferred(dtype DType, shape []int, fill func([]byte)) (*Tensor, error) {
	t, n, err := header(dtype, shape)
	if err != nil {
		return nil, err
	}
	if t.deferred = (&deferred{size: n * dtype.Size(), fill: fill}); t.deferred.size == 0 {
		t.deferred = nil
	}
	return t, nil
}

// Derived returns the tensor that fill makes of some others. It is deferred if any of those is.
func Derived(dtype DType, shape []int, fill func(*Tensor), from ...*Tensor) (*Tensor, error) {
	if !slices.ContainsFunc(from, func(t *Tensor) bool { return t != nil && t.deferred != nil }) {
		t, err := New(dtype, shape...)
		if err == nil {
			fill(t)
		}
		return t, err
	}
	shape = slices.Clone(shape)
	return Deferred(dtype, shape, func(data []byte) {
		t, _ := FromBytes(dtype, data, shape...) // Deferred has checked the shape
		clear(data)
		fill(t)
	})
}

// Settle makes a deferred tensor, and its views, keep their elements from now on. t may be any tensor, or nil.
func (t *Tensor) Settle() {
	if t == nil || t.deferred == nil {
		return
	}
	data := t.storage()
	t.deferred.Lock()
	defer t.deferred.Unlock()
	t.deferred.settled, t.deferred.fill = data, nil
}

// storage returns the bytes of which a host tensor is a view.
func (t *Tensor) storage() []byte {
	d := t.deferred
	if d == nil {
		return t.bytes
	}
	d.Lock()
	defer d.Unlock()
	if first := d.recent.Value(); first != nil {
		return unsafe.Slice(first, d.size)
	}
	hostmem.MakeRoom(d.size)
	data := hostmem.Dirty(d.size)
	d.fill(data)
	d.recent = weak.Make(&data[0])
	return data
}
