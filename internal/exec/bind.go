package exec

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/hostmem"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

// The bases of a binding are the arena, its literals, then the segment's entries and exports.
const (
	fixed = iota - 1
	arenaBase
	literalBase
	firstCellBase
)

// binding is a segment specialised to the shapes that enter it. It belongs to one workspace.
type binding struct {
	launches []launch
	refs     []ref
	bases    []device.Pointer
	exports  []export
	literals []byte // the results of shape arithmetic that launches read
	literal  int    // where they go in a remote arena
	arena    int

	lastUsed uint64
	recorded [maxRecordings]recorded
	oldest   int
}

type launch struct {
	run   device.Launch
	step  *step
	types []graph.Type
}

// ref is a buffer whose memory is set before each run.
type ref struct {
	buffer *device.Buffer
	base   int
	offset int
}

type export struct {
	dtype tensor.DType
	shape []int
	value *tensor.Tensor // if binding already knows it
}

// location is where a value lies within a block.
type location struct {
	block  *block
	offset int
}

// binder works through the steps of a segment with known shapes.
type binder struct {
	*binding
	seg       *segment
	stream    device.Stream
	env       *ops.Env
	now       int
	types     []graph.Type
	buffers   []*device.Buffer
	locations map[*device.Buffer]location
	blocks    []*block
}

// bind specialises a segment. entries has the type of each value that enters it.
func bind(seg *segment, entries []graph.Type, stream device.Stream, env *ops.Env) (*binder, error) {
	b := &binder{
		binding:   &binding{bases: make([]device.Pointer, firstCellBase+len(seg.entries)+len(seg.exports))},
		seg:       seg,
		stream:    stream,
		env:       env,
		types:     make([]graph.Type, len(seg.slots)),
		buffers:   make([]*device.Buffer, len(seg.slots)),
		locations: make(map[*device.Buffer]location, len(seg.slots)),
	}
	for at := range seg.slots {
		if sl := &seg.slots[at]; sl.constant {
			b.types[at] = sl.static
		}
	}
	for i, at := range seg.entries {
		if sl := &seg.slots[at]; entries[i].DType != sl.static.DType {
			return nil, fmt.Errorf("value %q is %s, but the model says %s", sl.name, entries[i], sl.static)
		}
		b.types[at] = entries[i]
		b.locations[b.buffer(at)] = location{block: &block{base: firstCellBase + i}}
	}
	for b.now = range seg.steps {
		if err := b.bindStep(&seg.steps[b.now]); err != nil {
			return nil, err
		}
	}
	b.finish()
	return b, nil
}

func newBuffer(t graph.Type) *device.Buffer {
	shape, _ := t.Shape.Ints()
	return &device.Buffer{DType: t.DType, Shape: shape}
}

func (b *binder) buffer(at int) *device.Buffer {
	if b.buffers[at] == nil {
		b.buffers[at] = newBuffer(b.types[at])
	}
	return b.buffers[at]
}

func (b *binder) bindStep(s *step) (err error) {
	in := make([]graph.Type, len(s.in))
	for i, at := range s.in {
		if at != none {
			in[i] = b.types[at]
		}
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
		err = ops.Blame(s.node, in, err)
	}()
	out, err := ops.Infer(s.node, in)
	if err != nil {
		return err
	}
	for i, at := range s.out {
		if at != none {
			if err := b.checkResult(out[i], &b.seg.slots[at]); err != nil {
				return err
			}
			b.types[at] = out[i].Bare()
		}
	}
	switch s.kind {
	case shapeStep:
		return b.evaluate(s, in, out)
	case viewStep:
		return b.bindViews(s, in, out)
	default:
		return b.bindKernel(s, in, out)
	}
}

// maxBytes keeps sums of sizes from overflowing.
const maxBytes = min(math.MaxInt/4, 1<<46)

func (b *binder) checkResult(t graph.Type, sl *slot) error {
	if t.DType != sl.static.DType || !t.Ranked {
		return fmt.Errorf("internal error: %q is %s, but was planned as %s", sl.name, t, sl.static)
	}
	bytes := t.DType.Size()
	for _, d := range t.Shape {
		n, known := d.Int()
		if !known {
			return fmt.Errorf("internal error: the shape of %q is not determined: %s", sl.name, t)
		}
		if n > maxBytes/bytes {
			return fmt.Errorf("the result %s is too large", t)
		}
		bytes *= max(n, 1)
	}
	if err := hostmem.Check(bytes); err != nil && b.seg.place == onHost && !t.Shape.Size().Is(0) {
		return fmt.Errorf("the result %s is too large: %w", t, err)
	}
	return nil
}

func (b *binder) evaluate(s *step, in, out []graph.Type) error {
	results, err := ops.Evaluate(b.env, s.node, in, out)
	if err != nil {
		return err
	}
	for i, at := range s.out {
		if at != none {
			b.types[at].Const = results[i]
		}
	}
	return nil
}

// read returns the buffer of an operand, and keeps its memory alive until the current step.
func (b *binder) read(at int) *device.Buffer {
	buffer := b.buffer(at)
	loc, placed := b.locations[buffer]
	switch sl := &b.seg.slots[at]; {
	case placed:
		loc.block.last = b.now
	case sl.constant:
		b.locations[buffer] = location{block: &block{base: fixed, pointer: sl.pointer}}
	case buffer.Len() > 0: // an empty result has no memory, and no contents either
		b.addLiteral(buffer, b.types[at].Const)
	}
	return buffer
}

func (b *binder) addLiteral(buffer *device.Buffer, t *tensor.Tensor) {
	if t.Len() > 0 {
		b.literals = append(b.literals, make([]byte, -len(b.literals)&(device.RemoteAlignment-1))...)
		b.locations[buffer] = location{block: &block{base: literalBase, offset: len(b.literals)}}
		b.literals = append(b.literals, ops.Must(t.Bytes())...)
	}
}

// allocate gives a buffer memory of its own from the current step on. at is its slot, or none.
func (b *binder) allocate(buffer *device.Buffer, at int) {
	if buffer.Len() == 0 {
		return
	}
	blk := &block{base: b.baseOf(at), bytes: buffer.Size(), first: b.now, last: b.now}
	b.blocks = append(b.blocks, blk)
	b.locations[buffer] = location{block: blk}
}

func (b *binder) baseOf(at int) int {
	if at == none || !b.seg.slots[at].exported {
		return arenaBase
	}
	index, _ := slices.BinarySearch(b.seg.exports, at)
	return firstCellBase + len(b.seg.entries) + index
}

func (b *binder) bindViews(s *step, in, out []graph.Type) error {
	src := b.read(s.in[0])
	views := s.node.Op.(ops.Viewer).Views(in, out)
	for i, at := range s.out {
		if at == none || b.buffer(at).Len() == 0 {
			continue
		}
		dst := b.buffer(at)
		if views[i].IsContiguous(dst.Shape) && b.alias(dst, at, src, views[i].Offset) {
			continue
		}
		b.allocate(dst, at)
		run, err := b.stream.BindView(dst, src, views[i])
		if err != nil {
			return err
		}
		b.launches = append(b.launches, launch{run, s, in})
	}
	return nil
}

// alias makes dst a part of src. An export can be one only by taking over a whole arena block.
func (b *binder) alias(dst *device.Buffer, at int, src *device.Buffer, elements int) bool {
	loc := b.locations[src]
	loc.offset += elements * dst.DType.Size()
	if b.seg.place == onRemote && loc.offset%device.RemoteAlignment != 0 {
		return false
	}
	if base := b.baseOf(at); base != arenaBase {
		if loc.block.base != arenaBase || loc.block.bytes != dst.Size() {
			return false
		}
		loc.block.base = base
	}
	b.locations[dst] = loc
	return true
}

func (b *binder) bindKernel(s *step, in, out []graph.Type) error {
	args := &device.Args{Stream: b.stream, Types: in, In: make([]*device.Buffer, len(in)), Out: make([]*device.Buffer, len(out))}
	for i, at := range s.in {
		if at != none && s.reads(i) {
			args.In[i] = b.read(at)
		} else if at != none {
			args.In[i] = b.buffer(at)
		}
	}
	empty := true
	for i, t := range out {
		at := none
		if i < len(s.out) {
			at = s.out[i]
		}
		switch {
		case at != none:
			args.Out[i] = b.buffer(at)
		case i == 0:
			args.Out[i] = newBuffer(t)
		default:
			continue
		}
		b.allocate(args.Out[i], at)
		empty = empty && args.Out[i].Len() == 0
	}
	if empty {
		return nil
	}
	run, err := s.kernel.Bind(args)
	if err != nil {
		return err
	}
	for _, scratch := range args.Scratches {
		b.allocate(scratch, none)
	}
	for buffer, t := range args.Literals {
		b.addLiteral(buffer, t)
	}
	b.launches = append(b.launches, launch{run, s, in})
	return nil
}

func (b *binder) finish() {
	b.arena = packArena(b.blocks)
	if b.seg.place == onRemote && len(b.literals) > 0 {
		b.literal = aligned(b.arena)
		b.arena = b.literal + len(b.literals)
	}
	for buffer, loc := range b.locations {
		switch {
		case buffer.Len() == 0:
		case loc.block.base == fixed:
			buffer.Pointer = loc.block.pointer.Add(loc.offset)
		default:
			b.refs = append(b.refs, ref{buffer, loc.block.base, loc.block.offset + loc.offset})
		}
	}
	for _, at := range b.seg.exports {
		buffer := b.buffer(at)
		b.exports = append(b.exports, export{buffer.DType, buffer.Shape, b.types[at].Const})
	}
}
