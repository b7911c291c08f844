package exec

import (
	"slices"

	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
)

// walk lists the elements of a value, in order, as nested loops over some memory. It has no loop of length 1.
type walk struct {
	offset           int
	lengths, strides []int
}

func walkOf(shape []int, view ops.View) walk {
	if view.Strides == nil {
		view.Strides = ops.DenseStrides(shape)
	}
	w := walk{offset: view.Offset}
	for _, axis := range nest.Merge(shape, view.Strides) {
		w.lengths, w.strides = append(w.lengths, axis.Len), append(w.strides, axis.Strides[0])
	}
	return w
}

func (w walk) view() ops.View { return ops.View{Offset: w.offset, Strides: w.strides} }

func (w walk) equal(other walk) bool {
	return w.offset == other.offset && slices.Equal(w.lengths, other.lengths) && slices.Equal(w.strides, other.strides)
}

func (w walk) isContiguous() bool {
	return len(w.strides) == 0 || len(w.strides) == 1 && w.strides[0] == 1
}

// then returns the walk over the memory of w that does what next does over the elements of w, if
// there is one. It takes a position among those elements as a number with a digit for each loop of
// w. Each loop of next must count in one digit, perhaps once it is split, and no digit may carry.
func (w walk) then(next walk) (walk, bool) {
	places := ops.DenseStrides(w.lengths)
	both, lowest := walk{offset: w.offset}, make([]int, len(places))
	for d, place := range places {
		lowest[d] = next.offset / place % w.lengths[d]
		both.offset += lowest[d] * w.strides[d]
	}
	highest := slices.Clone(lowest)
	for i, length := range next.lengths {
		at := len(both.lengths)
		for stride := next.strides[i]; length > 1; {
			count, moved := length, 0
			if stride != 0 {
				d := slices.IndexFunc(places, func(place int) bool { return place <= max(stride, -stride) })
				step := stride / places[d]
				size := max(step, -step)
				if (length-1)*size >= w.lengths[d] {
					count = w.lengths[d] / size
					if w.lengths[d]%size != 0 || count < 2 || length%count != 0 {
						return walk{}, false
					}
				}
				lowest[d], highest[d] = lowest[d]+min(step, 0)*(count-1), highest[d]+max(step, 0)*(count-1)
				if stride%places[d] != 0 || lowest[d] < 0 || highest[d] >= w.lengths[d] {
					return walk{}, false
				}
				moved = step * w.strides[d]
			}
			both.lengths, both.strides = slices.Insert(both.lengths, at, count), slices.Insert(both.strides, at, moved)
			length, stride = length/count, stride*count
		}
	}
	return walkOf(both.lengths, both.view()), true
}

// stridesFor returns a stride for each axis of a shape with as many elements, if no axis spans two loops.
func (w walk) stridesFor(shape []int) ([]int, bool) {
	strides, loop, done := make([]int, len(shape)), len(w.lengths)-1, 1
	for axis, size := range slices.Backward(shape) {
		if size == 1 {
			continue
		}
		if w.lengths[loop]%(done*size) != 0 {
			return nil, false
		}
		strides[axis] = done * w.strides[loop]
		if done *= size; done == w.lengths[loop] {
			loop, done = loop-1, 1
		}
	}
	return strides, true
}
