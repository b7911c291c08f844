package exec

import (
	"bytes"
	"hash/maphash"
	"reflect"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// findTwins gives each step an earlier one with the same operator and, most likely, operands of the
// same types. Layers repeat, so binding can infer the first and copy the rest.
func (seg *segment) findTwins() {
	const mostTried = 4
	alike, seed := map[uint64][]int{}, maphash.MakeSeed()
	for i := range seg.steps {
		s := &seg.steps[i]
		key := seg.likeness(s, seed)
		at := slices.IndexFunc(alike[key], func(earlier int) bool { return s.doesTheSameAs(&seg.steps[earlier]) })
		if s.twin = none; at >= 0 {
			s.twin = alike[key][at]
		} else if len(alike[key]) < mostTried {
			alike[key] = append(alike[key], i)
		}
	}
}

// likeness hashes a step's kind, and what is known of its operands at load.
func (seg *segment) likeness(s *step, seed maphash.Seed) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	maphash.WriteComparable(&h, s.node.OpType)
	for _, at := range s.in {
		if at == none {
			continue
		}
		t := &seg.slots[at].static
		for _, d := range t.Shape {
			size, _ := d.Int()
			maphash.WriteComparable(&h, size)
		}
		if t.Const != nil {
			_, _ = h.Write(ops.Must(t.Const.Bytes())) // it never fails
		}
	}
	return h.Sum64()
}

func (s *step) doesTheSameAs(other *step) bool {
	if _, ok := s.node.Op.(ops.Elementwise); ok && s.kind == shapeStep {
		return false // its results would be shared too, and DeepEqual takes a constant of -0 for 0
	}
	bothOrNeither := func(a, b int) bool { return (a == none) == (b == none) }
	return s.kind == other.kind && slices.EqualFunc(s.out, other.out, bothOrNeither) && reflect.DeepEqual(s.node.Op, other.node.Op)
}

// sameType reports whether two types of known shapes agree, and so do their contents if they have any.
func sameType(a, b *graph.Type) bool {
	if a.Kind != b.Kind || a.DType != b.DType || !a.Shape.Equal(b.Shape) {
		return false
	}
	return a.Const == b.Const || a.Const != nil && b.Const != nil && bytes.Equal(ops.Must(a.Const.Bytes()), ops.Must(b.Const.Bytes()))
}
