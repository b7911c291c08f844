package exec

import (
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/ops"
)

// Layout describes a segment that is bound to some shapes.
type Layout struct {
	Segment int
	Device  string
	Arena   int // bytes
	Steps   []StepLayout
}

// StepLayout is the work of one node, and the memory that it writes.
type StepLayout struct {
	Node       *Placement
	Operations float64 // as Event.Operations counts them
	Buffers    []BufferLayout
}

// BufferLayout is a result, or scratch memory, which has no name.
type BufferLayout struct {
	Value, Type string
	Storage     Storage
	Offset      int // in the arena
	Bytes       int
	First       *Placement // the node at which the memory is taken: a view may be copied late, a Concat filled early
	Last        *Placement // the last node of the segment to need the memory
}

// Storage is where a result lies.
type Storage string

// The storages.
const (
	InArena  Storage = "arena"
	OnItsOwn Storage = "own"   // it outlives the segment
	Aliased  Storage = "alias" // a view of an earlier value
	Nowhere  Storage = "none"  // it is empty, or is known once the shapes are
)

// Layout describes the binding of an Event that has no Node.
func (e Event) Layout() Layout { return e.binder.layout() }

func (b *binder) layout() Layout {
	steps := b.seg.steps
	l := Layout{Segment: b.seg.id, Arena: b.arena, Steps: make([]StepLayout, len(steps))}
	operations := map[*step]float64{}
	for i := range b.launches {
		operations[b.launches[i].step] += Event{launch: &b.launches[i]}.Operations()
	}
	named := map[*block]bool{}
	for i := range steps {
		s := &steps[i]
		if l.Device == "" || s.kind != shapeStep {
			l.Device = s.placement.Device
		}
		l.Steps[i] = StepLayout{Node: s.placement, Operations: operations[s]}
		for _, at := range s.out {
			if at == none {
				continue
			}
			buffer := BufferLayout{Storage: Nowhere, First: s.placement, Last: s.placement}
			switch blk := b.locations[at].block; {
			case blk == nil && b.stridedAt(at) != nil:
				buffer.Storage = Aliased
			case s.kind == shapeStep || blk == nil:
			case blk.bytes == 0 || named[blk]:
				buffer.Storage = Aliased
			default:
				buffer, named[blk] = b.blockLayout(blk), true
			}
			buffer.Value, buffer.Type = b.seg.slots[at].name, b.types[at].String()
			l.Steps[i].Buffers = append(l.Steps[i].Buffers, buffer)
		}
	}
	for _, blk := range b.blocks {
		if !named[blk] {
			scratch := b.blockLayout(blk)
			scratch.Type = fmt.Sprintf("uint8[%d]", blk.bytes)
			l.Steps[blk.first].Buffers = append(l.Steps[blk.first].Buffers, scratch)
		}
	}
	return l
}

func (b *binder) blockLayout(blk *block) BufferLayout {
	layout := BufferLayout{Storage: OnItsOwn, Bytes: blk.bytes, First: b.seg.steps[blk.first].placement, Last: b.seg.steps[blk.last].placement}
	if blk.base == arenaBase {
		layout.Storage, layout.Offset = InArena, blk.offset
	}
	return layout
}

// Layouts binds the segments of the main graph to inputs of some types, and runs nothing.
// It returns those that it can bind, and if that is not all of the model, an error that says why.
func (p *Plan) Layouts(inputs []graph.Type) (layouts []Layout, incomplete error) {
	w, err := p.borrow(context.Background())
	if err != nil {
		return nil, err
	}
	defer p.pool.giveBack(w)
	if w.remote != nil {
		if err := w.remote.Enter(); err != nil {
			return nil, err
		}
		defer w.remote.Leave()
	}
	known := make(cellTypes, p.cells)
	for i, cell := range p.main.inputs {
		known[cell] = inputs[i]
	}
	for _, st := range p.main.stages {
		if st.call != nil {
			err = known.call(st.call)
		} else if b, failure := known.bind(st.segment, w.streams[st.segment.place], p.limits); b != nil {
			layouts = append(layouts, b.layout())
		} else {
			err = failure
		}
		if incomplete == nil {
			incomplete = err
		}
	}
	return layouts, incomplete
}

// cellTypes is what is known of each cell without a run.
type cellTypes []graph.Type

func isSized(t graph.Type) bool {
	_, known := t.Shape.Ints()
	return t.Ranked && known
}

func (known cellTypes) call(c *call) error {
	if c.node.Subgraphs() != nil {
		return fmt.Errorf("only a run shows what node %s does", c.node.Label())
	}
	if c.node.Op == nil {
		return fmt.Errorf("node %s is unsupported", c.node.Label())
	}
	in := c.node.InputTypes()
	for i, from := range c.in {
		if from.cell != none && known[from.cell].Present() {
			in[i] = known[from.cell]
		} else if in[i].Const.IsReleased() {
			in[i] = in[i].Bare()
		}
	}
	out, err := ops.Infer(c.node, in)
	for i, cell := range c.out {
		if err == nil && cell != none {
			known[cell] = out[i]
		}
	}
	return err
}

func (known cellTypes) bind(seg *segment, stream device.Stream, limits *limit.Limits) (*binder, error) {
	entries := make([]graph.Type, len(seg.entries))
	for i, at := range seg.entries {
		sl := &seg.slots[at]
		if entries[i] = known[sl.cell]; !isSized(entries[i]) {
			entries[i] = sl.static
		}
		switch {
		case !isSized(entries[i]):
			return nil, fmt.Errorf("only a run shows the shape of %q", sl.name)
		case !sl.valued:
			entries[i] = entries[i].Bare()
		case entries[i].Const == nil:
			return nil, fmt.Errorf("only a run shows the contents of %q, on which shapes depend", sl.name)
		}
	}
	b := newBinder(seg, stream, &ops.Env{Context: context.Background(), Limits: limits})
	if err := b.bind(entries); err != nil {
		return nil, err
	}
	for _, at := range seg.exports {
		known[seg.slots[at].cell] = b.types[at]
	}
	return b, nil
}

// PlainLayouts is Layouts for a sorted, typed graph on the reference kernels. It packs no weight,
// and leaves the graph as it is.
func PlainLayouts(g *graph.Graph, inputs []graph.Type) (layouts []Layout, incomplete error) {
	p, err := New(g, Target{Name: "cpu", Session: paperSession{}}, Target{})
	if err != nil {
		return nil, err
	}
	layouts, incomplete = p.Layouts(inputs)
	return layouts, errors.Join(incomplete, p.Close())
}

// paperSession is a device without kernels, for a plan that never runs. It has no passes to ask for.
type paperSession struct{ device.Session }

func (paperSession) Compile(*graph.Node) (*device.Kernel, error) {
	return nil, device.Refuse("no kernels")
}

func (s paperSession) NewStream() (device.Stream, error) { return s, nil }

func (paperSession) BindView(_, _ *device.Buffer, _ ops.View) (device.Launch, error) { return nil, nil }

func (paperSession) Close() error { return nil }
