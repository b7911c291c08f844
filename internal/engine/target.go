package engine

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// acceptTarget checks a tensor that an output is to be written into. given has the inputs as the
// caller holds them, since the frame has copies of the strided ones.
func (e *Engine) acceptTarget(t *tensor.Tensor, f *frame, given map[string]tensor.Value) error {
	if err := e.checkStorage(t, true); err != nil {
		return err
	}
	var target extent
	target.cover(t)
	if target.repeats() {
		return fmt.Errorf("%s is a view that repeats its own elements", t)
	}
	for i, v := range f.in {
		if name := e.Model.Graph.Inputs[i].Value.Name; target.touches(v) || isCopy(v, given[name]) && target.touches(given[name]) {
			return fmt.Errorf("it shares memory with input %q", name)
		}
	}
	for i, v := range f.out {
		if target.touches(v) {
			return fmt.Errorf("it shares memory with output %q", e.Model.Graph.Outputs[i].Name)
		}
	}
	return nil
}

// isCopy reports whether accepting an input may have made another value of it.
func isCopy(accepted, given tensor.Value) bool {
	t, isTensor := accepted.(*tensor.Tensor)
	return !isTensor || given != tensor.Value(t)
}

// extent is the memory that a tensor covers.
type extent struct {
	onDevice   bool
	start, end uint64 // the addresses of all elements lie between these
	size       uint64 // of an element

	// Only a view with gaps has these. The steps are in bytes, and lead away from start.
	shape []int
	steps []uint64
}

// cover makes a zero extent that of t. It works in place, since a small model would notice the copies.
func (x *extent) cover(t *tensor.Tensor) {
	if t.Len() == 0 {
		return
	}
	if t.IsContiguous() {
		x.coverContiguous(t)
		return
	}
	x.coverContiguous(ops.Must(t.Strided(0, nil, nil)))
	x.shape = t.Shape()
	for axis, stride := range t.Strides() {
		step := uint64(max(stride, -stride)) * x.size
		if reach := step * uint64(x.shape[axis]-1); stride < 0 {
			x.start -= reach
		} else {
			x.end += reach
		}
		x.steps = append(x.steps, step)
	}
}

func (x *extent) coverContiguous(t *tensor.Tensor) {
	x.size = uint64(t.DType().Size())
	switch memory, offset := t.DeviceMemory(); {
	case memory != nil:
		x.onDevice, x.start = true, memory.Address()+uint64(offset)
	case t.DType() == tensor.String:
		x.start, x.size = addressOf(ops.Must(tensor.Data[string](t))), uint64(unsafe.Sizeof(""))
	default:
		x.start = addressOf(ops.Must(t.Bytes()))
	}
	x.end = x.start + uint64(t.Len())*x.size
}

func addressOf[T any](data []T) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(data))))
}

// touches reports whether any tensor in v, which has been accepted or is nil, has a byte in x.
func (x *extent) touches(v tensor.Value) bool {
	switch v := v.(type) {
	case *tensor.Tensor:
		var y extent
		y.cover(v)
		return x.overlaps(&y)
	case tensor.Sequence:
		return slices.ContainsFunc(v, x.touches)
	case tensor.Map:
		return x.touches(v.Keys) || x.touches(v.Values)
	case tensor.Optional:
		return x.touches(v.Value)
	default:
		return false
	}
}

func (x *extent) overlaps(y *extent) bool {
	start, end := max(x.start, y.start), min(x.end, y.end)
	if x.onDevice != y.onDevice || start >= end {
		return false
	}
	if x.shape == nil && y.shape == nil {
		return true
	}
	// Views such as two bands of columns interleave without meeting.
	covered := make([]bool, end-start)
	within := func(from, to uint64) []bool {
		return covered[min(max(from, start), end)-start : min(max(to, start), end)-start]
	}
	x.anyRun(0, x.start, func(from, to uint64) bool {
		part := within(from, to)
		for i := range part {
			part[i] = true
		}
		return false
	})
	return y.anyRun(0, y.start, func(from, to uint64) bool { return slices.Contains(within(from, to), true) })
}

// repeats reports whether two elements lie at one address.
func (x *extent) repeats() bool {
	if x.shape == nil {
		return false
	}
	seen := make([]bool, (x.end-x.start)/x.size)
	return x.anyRun(0, x.start, func(from, _ uint64) (again bool) {
		at := (from - x.start) / x.size
		again, seen[at] = seen[at], true
		return again
	})
}

// anyRun reports whether a test holds for the range of a contiguous tensor, or that of any element
// of a view. It visits the axes from the given one on, starting at an address.
func (x *extent) anyRun(axis int, at uint64, test func(from, to uint64) bool) bool {
	switch {
	case x.shape == nil:
		return test(x.start, x.end)
	case axis == len(x.shape):
		return test(at, at+x.size)
	}
	for i := range uint64(x.shape[axis]) {
		if x.anyRun(axis+1, at+i*x.steps[axis], test) {
			return true
		}
	}
	return false
}
