package exec

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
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
	launches  []launch
	refs      []ref
	constants []constantView
	cells     []*device.Buffer // of the entries, then the exports
	bases     []device.Pointer
	exports   []export
	literals  []byte // the results of shape arithmetic that launches read
	literal   int    // where they go in a remote arena
	arena     int
	needs     float64 // the host memory of a run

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

// constantView is a part of a constant. Bindings share buffers, so its memory too is set before each run.
type constantView struct {
	buffer  *device.Buffer
	pointer device.Pointer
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

// binder works through the steps of a segment with known shapes. Used again, it binds only the
// steps whose operands have changed, and the new binding shares the other launches with the last.
type binder struct {
	*binding
	seg    *segment
	stream device.Stream
	env    *ops.Env
	steps  []boundStep

	accepted map[*ops.CheckShapes][]int // the sizes that each saw last

	// By slot.
	types     []graph.Type
	buffers   []*device.Buffer
	changed   []bool // since the last binding
	locations []location
	strided   []*strided
	homes     map[int]*strided // of the Concats whose parts are written in place

	now     int
	bytes   float64  // of the tables and constants of the steps so far
	unnamed []placed // the buffers that have no slot
	blocks  []*block
	slab    []block
}

type placed struct {
	buffer *device.Buffer
	location
}

// boundStep is what follows from the types of a step's operands. Where its memory lies does not.
type boundStep struct {
	in, out  []graph.Type
	contents []*tensor.Tensor // of shape arithmetic
	args     *device.Args     // of a kernel
	run      device.Launch
	views    []ops.View
	copies   []device.Launch  // of the views that have needed one
	bytes    float64          // of its tables or contents
	check    *ops.CheckShapes // kept here, since most steps are bound without a look at their nodes
}

func newBinder(seg *segment, stream device.Stream, env *ops.Env) *binder {
	n := len(seg.slots)
	b := &binder{
		binding: &binding{}, seg: seg, stream: stream, env: env, steps: make([]boundStep, len(seg.steps)), accepted: map[*ops.CheckShapes][]int{},
		types: make([]graph.Type, n), buffers: make([]*device.Buffer, n), changed: make([]bool, n), locations: make([]location, n),
		strided: make([]*strided, n), homes: map[int]*strided{},
	}
	for at := range seg.slots {
		if sl := &seg.slots[at]; sl.constant {
			b.types[at] = sl.static
		}
	}
	return b
}

// bind specialises the segment. entries has the type of each value that enters it.
func (b *binder) bind(entries []graph.Type) error {
	seg, last, cells := b.seg, b.binding, len(b.seg.entries)+len(b.seg.exports)
	b.binding = &binding{
		bases: make([]device.Pointer, firstCellBase+cells), cells: make([]*device.Buffer, 0, cells), exports: make([]export, 0, len(seg.exports)),
		launches: make([]launch, 0, len(last.launches)), refs: make([]ref, 0, len(last.refs)),
	}
	b.unnamed, b.blocks, b.slab = b.unnamed[:0], b.blocks[:0], b.slab[:0]
	b.bytes = 0
	clear(b.changed)
	clear(b.locations)
	b.forgetStrided()
	for i, at := range seg.entries {
		if sl := &seg.slots[at]; entries[i].DType != sl.static.DType {
			return fmt.Errorf("value %q is %s, but the model says %s", sl.name, entries[i], sl.static)
		}
		b.setType(at, entries[i])
		b.locations[at] = b.newBlock(block{base: firstCellBase + i})
		b.cells = append(b.cells, b.buffer(at))
	}
	for b.now = range seg.steps {
		if err := b.bindStep(&seg.steps[b.now], &b.steps[b.now]); err != nil {
			return err
		}
		b.bytes += b.steps[b.now].bytes
	}
	b.finish()
	b.needs = b.hostBytes()
	return nil
}

// newBlock returns the start of a block. Those in a slab that has been outgrown stay where they are.
func (b *binder) newBlock(blk block) location {
	b.slab = append(b.slab, blk)
	return location{block: &b.slab[len(b.slab)-1]}
}

// setType gives a slot a new buffer, unless it has that type and those contents already.
func (b *binder) setType(at int, t graph.Type) {
	if !sameType(&b.types[at], &t) {
		b.types[at], b.buffers[at], b.changed[at] = t, nil, true
	}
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

func (b *binder) bindStep(s *step, bound *boundStep) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = ops.Recovered(cause)
		}
		if err != nil {
			err = ops.Blame(s.node, bound.in, err)
		}
	}()
	if s.kind == shapeStep && bound.check != nil {
		b.accepted[bound.check], err = bound.check.Check(func(operand int) *graph.Type { return &b.types[s.in[operand]] }, b.accepted[bound.check])
		return err
	}
	if bound.out == nil || slices.ContainsFunc(s.in, func(at int) bool { return at != none && b.changed[at] }) {
		if twin := b.twinOf(s); twin != nil {
			*bound = boundStep{in: twin.in, out: twin.out, contents: twin.contents, views: twin.views}
		} else if err := b.infer(s, bound); err != nil {
			return err
		}
		b.setResults(s, bound)
	}
	switch s.kind {
	case viewStep:
		return b.bindViews(s, bound)
	case kernelStep:
		return b.bindKernel(s, bound)
	default:
		return nil
	}
}

// twinOf returns the step's twin, if their operands have the same types.
func (b *binder) twinOf(s *step) *boundStep {
	if s.twin == none || len(b.steps[s.twin].in) != len(s.in) {
		return nil
	}
	twin := &b.steps[s.twin]
	for i, at := range s.in {
		if at == none && twin.in[i].Present() || at != none && !sameType(&twin.in[i], &b.types[at]) {
			return nil
		}
	}
	return twin
}

// infer starts a step afresh with the types of its results, and their contents if it is shape arithmetic.
func (b *binder) infer(s *step, bound *boundStep) (err error) {
	*bound = boundStep{in: make([]graph.Type, len(s.in))}
	for i, at := range s.in {
		if at != none {
			bound.in[i] = b.types[at]
		}
	}
	if bound.out, err = ops.Infer(s.node, bound.in); err != nil {
		return err
	}
	for i, at := range s.out {
		if at != none {
			if err := b.checkResult(bound.out[i], &b.seg.slots[at]); err != nil {
				return err
			}
		}
	}
	if s.kind == shapeStep {
		bound.check, _ = s.node.Op.(*ops.CheckShapes)
		if err := b.reserve(bound, bound.out[0].Bytes()); err != nil {
			return err
		}
		bound.contents, err = ops.Evaluate(b.env, s.node, bound.in, bound.out)
	}
	return err
}

func (b *binder) setResults(s *step, bound *boundStep) {
	for i, at := range s.out {
		if at != none {
			t := bound.out[i].Bare()
			if bound.contents != nil {
				t.Const = bound.contents[i]
			}
			b.setType(at, t)
		}
	}
}

// maxBytes keeps sums of sizes from overflowing.
const maxBytes = min(math.MaxInt/4, 1<<46)

func (b *binder) checkResult(t graph.Type, sl *slot) error {
	if t.DType != sl.static.DType || !t.Ranked {
		return fmt.Errorf("internal error: %q is %s, but was planned as %s", sl.name, t, sl.static)
	}
	for _, d := range t.Shape {
		if _, known := d.Int(); !known {
			return fmt.Errorf("internal error: the shape of %q is not determined: %s", sl.name, t)
		}
	}
	if bytes := t.Bytes(); b.seg.place == onHost || bytes > maxBytes {
		if err := b.env.Limits.CheckMemory(bytes); err != nil {
			return fmt.Errorf("the result %s is too large: %w", t, err)
		}
	}
	return nil
}

// read returns the contiguous buffer of an operand, and keeps its memory alive until the current step.
func (b *binder) read(at int) (*device.Buffer, error) {
	buffer := b.buffer(at)
	switch sl, loc := &b.seg.slots[at], b.locations[at]; {
	case loc.block != nil:
		loc.block.last = b.now
	case b.stridedAt(at) != nil:
		return buffer, b.gather(at, b.strided[at])
	case sl.constant:
		b.locations[at] = b.newBlock(block{base: fixed, pointer: sl.pointer})
	case buffer.Len() > 0: // an empty result has no memory, and no contents either
		b.addLiteral(buffer, at, b.types[at].Const)
	}
	return buffer, nil
}

// put says where a buffer lies. at is its slot, or none.
func (b *binder) put(buffer *device.Buffer, at int, loc location) {
	if at == none {
		b.unnamed = append(b.unnamed, placed{buffer, loc})
	} else {
		b.locations[at] = loc
	}
}

func (b *binder) addLiteral(buffer *device.Buffer, at int, t *tensor.Tensor) {
	if t.Len() > 0 {
		b.literals = append(b.literals, make([]byte, -len(b.literals)&(device.RemoteAlignment-1))...)
		b.put(buffer, at, b.newBlock(block{base: literalBase, offset: len(b.literals)}))
		b.literals = append(b.literals, ops.Must(t.Bytes())...)
	}
}

// allocate gives a buffer memory of its own from the current step on.
func (b *binder) allocate(buffer *device.Buffer, at int) {
	if size := buffer.Size(); size > 0 {
		loc := b.newBlock(block{base: b.baseOf(at), bytes: size, first: b.now, last: b.now})
		b.blocks = append(b.blocks, loc.block)
		b.put(buffer, at, loc)
	}
}

func (b *binder) baseOf(at int) int {
	if at == none || !b.seg.slots[at].exported {
		return arenaBase
	}
	index, _ := slices.BinarySearch(b.seg.exports, at)
	return firstCellBase + len(b.seg.entries) + index
}

func (b *binder) bindViews(s *step, bound *boundStep) error {
	if bound.views == nil {
		bound.views = s.node.Op.(ops.Viewer).Views(bound.in, bound.out)
	}
	for i, at := range s.out {
		if at == none || b.buffer(at).Len() == 0 {
			continue
		}
		dst, view := b.buffer(at), bound.views[i]
		if done, err := b.bindStridedView(at, s.in[0], view); err != nil {
			return err
		} else if done {
			continue
		}
		src, err := b.read(s.in[0])
		if err != nil {
			return err
		}
		if view.IsContiguous(dst.Shape) && b.alias(dst, at, b.locations[s.in[0]], view.Offset) {
			continue
		}
		b.allocate(dst, at)
		if bound.copies == nil {
			bound.copies = make([]device.Launch, len(s.out))
		}
		if bound.copies[i] == nil {
			if bound.copies[i], err = b.stream.BindView(dst, src, view); err != nil {
				return err
			}
		}
		b.launches = append(b.launches, launch{bound.copies[i], s, bound.in})
	}
	return nil
}

// alias makes dst a part of what is at loc. An export can be one only by taking over a whole arena block.
func (b *binder) alias(dst *device.Buffer, at int, loc location, elements int) bool {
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
	b.locations[at] = loc
	return true
}

// newArgs returns the buffers of a kernel's operands and results.
func (b *binder) newArgs(s *step, bound *boundStep) *device.Args {
	buffers := make([]*device.Buffer, len(bound.in)+len(bound.out))
	args := &device.Args{Stream: b.stream, Types: bound.in, In: slices.Clip(buffers[:len(s.in)]), Out: buffers[len(s.in):]}
	for i, at := range s.in {
		if at != none {
			args.In[i] = b.buffer(at)
		}
	}
	for i, t := range bound.out {
		if at := s.result(i); at != none {
			args.Out[i] = b.buffer(at)
		} else if i == 0 {
			args.Out[i] = newBuffer(t)
		}
	}
	return args
}

func (s *step) result(i int) int {
	if i < len(s.out) {
		return s.out[i]
	}
	return none
}

func operandsOf(args *device.Args) []*device.Buffer { return args.In }
func resultsOf(args *device.Args) []*device.Buffer  { return args.Out }

func (b *binder) bindKernel(s *step, bound *boundStep) (err error) {
	fresh := bound.args == nil
	if fresh {
		bound.args = b.newArgs(s, bound)
	}
	// A kernel that has been bound keeps its buffers, so other ones need new Args.
	use := func(list func(*device.Args) []*device.Buffer, i int, buffer *device.Buffer) {
		if list(bound.args)[i] != buffer {
			if old := bound.args; !fresh {
				fresh, bound.args = true, &device.Args{Stream: old.Stream, Types: old.Types, In: slices.Clone(old.In), Out: slices.Clone(old.Out)}
			}
			list(bound.args)[i] = buffer
		}
	}
	for i, at := range s.in {
		if at != none && s.reads(i) {
			buffer, err := b.readAnyway(s, i)
			if err != nil {
				return err
			}
			use(operandsOf, i, buffer)
		}
	}
	empty := true
	for i, buffer := range bound.args.Out {
		if i == 0 && s.result(0) != none {
			use(resultsOf, 0, b.write(s, bound, b.buffer(s.result(0))))
		} else if buffer != nil {
			b.allocate(buffer, s.result(i))
		}
		empty = empty && (buffer == nil || buffer.Len() == 0)
	}
	args := bound.args
	if fresh && s.kernel.Widths != nil {
		args.InPlace = b.partsInPlace(s)
	}
	if empty {
		return nil
	}
	if fresh {
		if err := b.reserve(bound, ops.TableBytes(s.node.Op, bound.in, bound.out)); err != nil {
			return err
		}
		if bound.run, err = s.kernel.Bind(args); err != nil {
			return err
		}
	}
	for _, scratch := range args.Scratches {
		if size := scratch.Size(); size < 0 || size > maxBytes {
			return fmt.Errorf("its scratch memory is too large: %w", b.env.Limits.CheckMemory(math.MaxInt))
		}
		b.allocate(scratch, none)
	}
	for buffer, t := range args.Literals {
		b.addLiteral(buffer, none, t)
	}
	b.launches = append(b.launches, launch{bound.run, s, bound.in})
	return nil
}

func (b *binder) finish() {
	b.arena = packArena(b.blocks)
	if b.seg.place == onRemote && len(b.literals) > 0 {
		b.literal = aligned(b.arena)
		b.arena = b.literal + len(b.literals)
	}
	for at, loc := range b.locations {
		switch buffer := b.buffers[at]; {
		case loc.block == nil || buffer.Len() == 0:
		case b.seg.slots[at].constant:
			buffer.Pointer = loc.block.pointer
		case loc.block.base == fixed:
			b.constants = append(b.constants, constantView{buffer, loc.block.pointer.Add(loc.offset)})
		default:
			b.refs = append(b.refs, ref{buffer, loc.block.base, loc.block.offset + loc.offset})
		}
	}
	for _, p := range b.unnamed {
		b.refs = append(b.refs, ref{p.buffer, p.block.base, p.block.offset + p.offset})
	}
	for _, at := range b.seg.exports {
		buffer := b.buffer(at)
		b.cells, b.exports = append(b.cells, buffer), append(b.exports, export{buffer.DType, buffer.Shape, b.types[at].Const})
	}
}
