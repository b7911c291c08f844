package exec

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// A value need not be contiguous while its readers can do without. A view is copied only when one
// of them asks, so that a chain of views costs one copy or none. And a part of a Concat may be
// written where it belongs in the result.

// strided is a value that lies in another's memory, with gaps or in another order.
type strided struct {
	walk
	whole *device.Buffer // what the walk counts in
	at    location       // of whole; it has no block unless the value is strided in this binding
	step  *step          // that makes the value
	types []graph.Type   // of that step's operands

	// These last from binding to binding, while they hold.
	buffer         *device.Buffer // for a kernel that takes it as it lies
	copy           device.Launch
	copied, target *device.Buffer // the value's contiguous buffer, and the same in the shape of the walk
}

// home is the place of a value among the columns of a later Concat's result.
type home struct{ slot, column, pitch int }

// findStrided marks the views that can wait for their readers, and gives the parts of Concats their homes.
func (seg *segment) findStrided() {
	pitched := map[int]bool{}
	for i := range seg.steps {
		s := &seg.steps[i]
		for operand, at := range s.in {
			if at != none && s.reads(operand) {
				sl := &seg.slots[at]
				sl.readers++
				sl.waits = sl.waits || !sl.exported && (s.kind == viewStep || s.kernel.TakesStrided != nil)
			}
		}
		if s.kind == kernelStep && s.kernel.GivesPitched != nil && s.result(0) != none {
			pitched[s.result(0)] = !seg.slots[s.result(0)].exported
		}
	}
	for _, s := range slices.Backward(seg.steps) {
		if s.kind != kernelStep || s.kernel.Widths == nil || s.result(0) == none {
			continue
		}
		next := home{slot: s.result(0)}
		for _, width := range s.kernel.Widths {
			next.pitch += width
		}
		if outer := seg.slots[next.slot].home; outer != nil {
			next = *outer
		}
		for operand, at := range s.in {
			if pitched[at] && seg.slots[at].home == nil {
				seg.slots[at].home = new(next)
			}
			next.column += s.kernel.Widths[operand]
		}
	}
}

// forgetStrided starts a binding, in which nothing has a place yet.
func (b *binder) forgetStrided() {
	for _, st := range b.strided {
		if st != nil {
			st.at = location{}
		}
	}
	for _, st := range b.homes {
		st.at = location{}
	}
}

// stridedAt returns the value in a slot, if it is strided.
func (b *binder) stridedAt(at int) *strided {
	if st := b.strided[at]; st != nil && st.at.block != nil {
		return st
	}
	return nil
}

// setStrided says where the current step's result in a slot lies.
func (b *binder) setStrided(at int, w walk, whole *device.Buffer, loc location) *strided {
	st := b.strided[at]
	if st == nil || st.whole != whole || !st.equal(w) {
		st = &strided{walk: w, whole: whole}
		b.strided[at] = st
	}
	st.at, st.step, st.types = loc, &b.seg.steps[b.now], b.steps[b.now].in
	return st
}

// bindStridedView binds a view as a strided value, if it can. That is never of a constant, nor of
// much more memory than its own, which it would keep alive.
func (b *binder) bindStridedView(at, from int, view ops.View) (bound bool, err error) {
	const mostKept = 8
	dst, source := b.buffer(at), b.stridedAt(from)
	if source == nil || b.locations[from].block != nil {
		if !b.seg.slots[at].waits || view.IsContiguous(dst.Shape) {
			return false, nil
		}
		whole, err := b.read(from)
		loc := b.locations[from]
		if err != nil || loc.block.base == fixed || loc.block.bytes > mostKept*dst.Size() {
			return false, err
		}
		b.setStrided(at, walkOf(dst.Shape, view), whole, loc)
		return true, nil
	}
	next, size := walkOf(dst.Shape, view), b.buffer(from).Len()
	w, composed := source.then(next)
	if !composed || dst.Len() > size || dst.Len() == size && next.isContiguous() && b.seg.slots[from].readers > 1 {
		return false, nil // or the same elements would be gathered more than once
	}
	if w.isContiguous() && b.alias(dst, at, source.at, w.offset) {
		return true, nil
	}
	st := b.setStrided(at, w, source.whole, source.at)
	if !b.seg.slots[at].waits {
		err = b.gather(at, st)
	}
	return true, err
}

// gather makes the contiguous copy of a strided value.
func (b *binder) gather(at int, st *strided) (err error) {
	dst := b.buffer(at)
	if st.copied != dst {
		st.copied, st.target = dst, &device.Buffer{DType: dst.DType, Shape: st.lengths}
		if st.copy, err = b.stream.BindView(st.target, st.whole, st.view()); err != nil {
			return err
		}
	}
	st.at.block.last = b.now
	b.allocate(dst, at)
	b.put(st.target, none, b.locations[at])
	b.launches = append(b.launches, launch{st.copy, st.step, st.types})
	return nil
}

// asItLies returns the buffer of a strided value that has these strides.
func (b *binder) asItLies(st *strided, like *device.Buffer, strides []int) *device.Buffer {
	if st.buffer == nil || !slices.Equal(st.buffer.Shape, like.Shape) {
		st.buffer = &device.Buffer{DType: like.DType, Shape: like.Shape, Strides: strides}
	}
	st.at.block.last = b.now
	b.put(st.buffer, none, location{st.at.block, st.at.offset + st.offset*like.DType.Size()})
	return st.buffer
}

// readAnyway is read for an operand that the step's kernel may take as it lies.
func (b *binder) readAnyway(s *step, operand int) (*device.Buffer, error) {
	at := s.in[operand]
	if st := b.stridedAt(at); st != nil && s.kernel.TakesStrided != nil && (b.locations[at].block == nil || s.kernel.Widths != nil) {
		like := b.buffer(at)
		strides, found := st.stridesFor(like.Shape)
		if found && !slices.ContainsFunc(strides, func(stride int) bool { return stride < 0 }) && s.kernel.TakesStrided(operand, like.Shape, strides) {
			return b.asItLies(st, like, strides), nil
		}
	}
	return b.read(at)
}

// homeOf returns the memory of a Concat's result, which the first part to be written allocates.
func (b *binder) homeOf(h *home, part *device.Buffer, rows int) *strided {
	if st := b.homes[h.slot]; st == nil || st.whole.Len() != rows*h.pitch {
		b.homes[h.slot] = &strided{whole: &device.Buffer{DType: part.DType, Shape: []int{rows * h.pitch}}}
	}
	st := b.homes[h.slot]
	if st.at.block == nil {
		st.at = b.newBlock(block{base: b.baseOf(h.slot), bytes: st.whole.Size(), first: b.now, last: b.now})
		b.blocks = append(b.blocks, st.at.block)
		b.put(st.whole, none, st.at)
	}
	return st
}

// write gives a kernel's first result its memory, and returns the buffer that the kernel sees.
func (b *binder) write(s *step, bound *boundStep, dense *device.Buffer) *device.Buffer {
	at := s.result(0)
	if dense.Len() == 0 {
		return dense
	}
	if whole := b.homes[at]; whole != nil && whole.at.block != nil {
		whole.at.block.last, b.locations[at] = b.now, whole.at
		return dense
	}
	h := b.seg.slots[at].home
	if h == nil || !s.kernel.GivesPitched(bound.in, dense.Shape) {
		b.allocate(dense, at)
		return dense
	}
	width := dense.Shape[len(dense.Shape)-1]
	rows := dense.Len() / width
	whole := b.homeOf(h, dense, rows)
	st := b.setStrided(at, walkOf([]int{rows, width}, ops.View{Offset: h.column, Strides: []int{h.pitch, 1}}), whole.whole, whole.at)
	return b.asItLies(st, dense, ops.DenseStrides(append(slices.Clone(dense.Shape[:len(dense.Shape)-1]), h.pitch)))
}

// partsInPlace returns the operands of a Concat that were written in their part of its result.
func (b *binder) partsInPlace(s *step) (operands []int) {
	if s.result(0) == none {
		return nil
	}
	next := home{slot: s.result(0)}
	if b.stridedAt(next.slot) != nil {
		next = *b.seg.slots[next.slot].home
	}
	for operand, at := range s.in {
		if h := b.seg.slots[at].home; h != nil && b.stridedAt(at) != nil && h.slot == next.slot && h.column == next.column {
			operands = append(operands, operand)
		}
		next.column += s.kernel.Widths[operand]
	}
	return operands
}
