package tensor

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// Clone returns a contiguous copy of a host tensor.
func (t *Tensor) Clone() (*Tensor, error) { return t.Convert(t.dtype) }

// Convert returns a contiguous copy of a host tensor with another element type.
// The rules are those of [Tensor.CopyFrom].
func (t *Tensor) Convert(dtype DType) (*Tensor, error) {
	if err := t.checkHeld(); err != nil {
		return nil, err
	}
	out, err := New(dtype, t.shape...)
	if err != nil {
		return nil, err
	}
	if err := out.CopyFrom(t); err != nil {
		return nil, err
	}
	return out, nil
}

// CopyFrom writes the elements of src, which has t's shape, through the view t.
//
// Numbers and booleans convert as in ONNX's Cast: floats round to nearest, floats become integers
// by dropping the fraction, and integers wrap. Strings and complex numbers do not convert.
func (t *Tensor) CopyFrom(src *Tensor) error {
	if err := errors.Join(t.checkHost(), src.checkHost()); err != nil {
		return err
	}
	if !slices.Equal(t.shape, src.shape) || t.dtype != src.dtype && (!t.dtype.isReal() || !src.dtype.isReal()) {
		return fmt.Errorf("cannot copy %s into %s", src, t)
	}
	if t.Len() == 0 {
		return nil
	}
	if t.dtype == src.dtype && !t.sharesStorage(src) {
		t.copyElements(src)
		return nil
	}
	if t.IsContiguous() && src.IsContiguous() && !t.sharesStorage(src) {
		convert(t.dtype, t.flatBytes(), src.dtype, src.flatBytes())
		return nil
	}
	staged, err := src.Clone()
	if err == nil && staged.dtype != t.dtype {
		staged, err = staged.Convert(t.dtype)
	}
	if err != nil {
		return err
	}
	t.copyElements(staged)
	return nil
}

func (t *Tensor) sharesStorage(u *Tensor) bool {
	return overlap(t.bytes, u.bytes) || overlap(t.strings, u.strings)
}

func overlap[T any](a, b []T) bool {
	address := func(p *T) uintptr { return uintptr(unsafe.Pointer(p)) }
	return len(a) > 0 && len(b) > 0 &&
		address(&a[0]) <= address(&b[len(b)-1]) && address(&b[0]) <= address(&a[len(a)-1])
}

func (t *Tensor) copyElements(src *Tensor) {
	switch t.dtype.Size() {
	case 0:
		copyView(t, t.strings, src, src.strings)
	case 1:
		copyView(t, t.bytes, src, src.storage())
	case 2:
		copyView(t, reinterpret[uint16](t.bytes), src, reinterpret[uint16](src.storage()))
	case 4:
		copyView(t, reinterpret[uint32](t.bytes), src, reinterpret[uint32](src.storage()))
	case 8:
		copyView(t, reinterpret[uint64](t.bytes), src, reinterpret[uint64](src.storage()))
	default:
		copyView(t, reinterpret[[2]uint64](t.bytes), src, reinterpret[[2]uint64](src.storage()))
	}
}

func copyView[T any](dst *Tensor, to []T, src *Tensor, from []T) {
	// The trailing axes that are dense in both views move as one run.
	outer, run := len(dst.shape), 1
	for outer > 0 && (dst.shape[outer-1] == 1 || dst.strides[outer-1] == run && src.strides[outer-1] == run) {
		outer--
		run *= dst.shape[outer]
	}
	var walk func(axis, d, s int)
	walk = func(axis, d, s int) {
		if axis == outer {
			copy(to[d:d+run], from[s:s+run])
			return
		}
		dStep, sStep := dst.strides[axis], src.strides[axis]
		if run == 1 && axis == outer-2 {
			// A band of columns at a time, so that a transpose uses all of each cache line it loads.
			const band = 32
			columns, dNext, sNext := dst.shape[axis+1], dst.strides[axis+1], src.strides[axis+1]
			for first := 0; first < columns; first += band {
				for i := range dst.shape[axis] {
					for j := first; j < min(first+band, columns); j++ {
						to[d+i*dStep+j*dNext] = from[s+i*sStep+j*sNext]
					}
				}
			}
			return
		}
		for i := range dst.shape[axis] {
			if run == 1 && axis == outer-1 {
				to[d+i*dStep] = from[s+i*sStep]
			} else {
				walk(axis+1, d+i*dStep, s+i*sStep)
			}
		}
	}
	walk(0, dst.offset, src.offset)
}
