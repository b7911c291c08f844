package exec

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/ops"
)

func (w walk) positions() (list []int) {
	for _, at := range ops.Positions(w.lengths) {
		list = append(list, w.offset+ops.Offset(at, w.strides))
	}
	return list
}

// randomWalk returns a transposed slice, with steps, of some shape that has so many elements.
func randomWalk(r *rand.Rand, elements int) walk {
	var shape []int
	for elements > 1 {
		if size := 2 + r.IntN(elements); elements%size == 0 {
			shape, elements = append(shape, size), elements/size
		}
	}
	view := ops.View{Strides: ops.DenseStrides(shape)}
	for axis, size := range shape {
		switch start := r.IntN(size); r.IntN(6) {
		case 0:
			view.Offset, shape[axis] = view.Offset+start*view.Strides[axis], size-start
		case 1:
			view.Offset, shape[axis] = view.Offset+start*view.Strides[axis], start+1
			view.Strides[axis] *= -1
		case 2:
			shape[axis], view.Strides[axis] = (size+1)/2, 2*view.Strides[axis]
		}
	}
	perm := r.Perm(len(shape))
	return walkOf(ops.Permute(shape, perm), ops.View{Offset: view.Offset, Strides: ops.Permute(view.Strides, perm)})
}

func TestComposedWalksVisitTheSameElements(t *testing.T) {
	r, composed := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		first := randomWalk(r, []int{24, 64, 90, 144}[r.IntN(4)])
		places := first.positions()
		second := randomWalk(r, len(places))
		both, ok := first.then(second)
		if !ok {
			continue
		}
		composed++
		if want := ops.Permute(places, second.positions()); !slices.Equal(both.positions(), want) {
			t.Fatalf("%v then %v gives %v, which does not visit %v", first, second, both, want)
		}
	}
	if composed < 2000 {
		t.Errorf("only %d pairs were composed", composed)
	}
}
