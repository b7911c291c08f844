package tensor

import (
	"cmp"
	"fmt"
	"slices"
)

// Strides returns the distance in elements between neighbours along each axis.
func (t *Tensor) Strides() []int { return slices.Clone(t.strides) }

// IsContiguous reports whether the elements lie side by side in row-major order.
func (t *Tensor) IsContiguous() bool {
	dense := 1
	for i := len(t.shape) - 1; i >= 0; i-- {
		if t.shape[i] != 1 && t.strides[i] != dense {
			return t.Len() == 0
		}
		dense *= t.shape[i]
	}
	return true
}

// Reshape returns a view of a contiguous tensor with another shape.
func (t *Tensor) Reshape(shape ...int) (*Tensor, error) {
	n, err := countElements(shape)
	if err = cmp.Or(t.checkHeld(), err); err != nil {
		return nil, err
	}
	if n != t.Len() {
		return nil, fmt.Errorf("cannot reshape %s to %s", t, formatShape(shape))
	}
	if !t.IsContiguous() {
		return nil, fmt.Errorf("cannot reshape the strided view %s: Clone it first", t)
	}
	view := *t
	view.setDense(shape)
	return &view, nil
}

// Slice returns the view of positions start up to but excluding end along an axis.
func (t *Tensor) Slice(axis, start, end int) (*Tensor, error) {
	if axis < 0 || axis >= t.Rank() || start < 0 || end < start || end > t.shape[axis] {
		return nil, fmt.Errorf("cannot slice %d:%d on axis %d of %s", start, end, axis, t)
	}
	shape := t.Shape()
	shape[axis] = end - start
	return t.Strided(start*t.strides[axis], shape, t.strides)
}

// Transpose returns the view whose axis i is axis perm[i] of t.
func (t *Tensor) Transpose(perm ...int) (*Tensor, error) {
	shape, strides := make([]int, len(perm)), make([]int, len(perm))
	valid := len(perm) == t.Rank()
	for i := 0; valid && i < len(perm); i++ {
		if valid = perm[i] >= 0 && perm[i] < len(perm) && slices.Index(perm, perm[i]) == i; valid {
			shape[i], strides[i] = t.shape[perm[i]], t.strides[perm[i]]
		}
	}
	if !valid {
		return nil, fmt.Errorf("%s is not a permutation of the axes of %s", formatShape(perm), t)
	}
	return t.Strided(0, shape, strides)
}

// Strided returns any view of t's storage that starts offset elements from t's first element.
// Strides may be zero or negative.
func (t *Tensor) Strided(offset int, shape, strides []int) (*Tensor, error) {
	n, err := countElements(shape)
	if err = cmp.Or(t.checkHeld(), err); err != nil {
		return nil, err
	}
	if len(strides) != len(shape) {
		return nil, fmt.Errorf("shape %s and strides %s differ in rank", formatShape(shape), formatShape(strides))
	}
	view := *t
	view.shape, view.strides = slices.Clone(shape), slices.Clone(strides)
	if n == 0 {
		return &view, nil
	}
	view.offset += offset
	if !view.withinStorage() {
		return nil, fmt.Errorf("view %s with offset %d and strides %s reaches outside its storage",
			formatShape(shape), offset, formatShape(strides))
	}
	return &view, nil
}

func (t *Tensor) withinStorage() bool {
	capacity := len(t.strings)
	if size := t.dtype.Size(); t.device != nil {
		capacity = t.device.Size() / size
	} else if t.deferred != nil {
		capacity = t.deferred.size / size
	} else if size > 0 {
		capacity = len(t.bytes) / size
	}
	low, high := t.offset, t.offset
	for i, d := range t.shape {
		if d == 1 {
			continue
		}
		if limit := capacity / (d - 1); t.strides[i] > limit || t.strides[i] < -limit {
			return false
		}
		reach := t.strides[i] * (d - 1)
		low, high = low+min(reach, 0), high+max(reach, 0)
	}
	return t.offset >= 0 && t.offset < capacity && low >= 0 && high < capacity
}
