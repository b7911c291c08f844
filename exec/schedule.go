package exec

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// group is a stage while it is being filled.
type group struct {
	dynamic bool
	place   place
	nodes   []*graph.Node
}

func (pl *planner) plan(g *graph.Graph) (*program, error) {
	nodes := pl.liveNodes(g)
	pl.classify(g, nodes)
	var groups []*group
	for _, n := range nodes {
		if err := pl.placeNode(n); err != nil {
			return nil, err
		}
		groups = pl.schedule(groups, n)
	}
	lastRead := pl.findCrossings(g, nodes)

	prog := &program{stages: make([]stage, len(groups))}
	pl.programs[g] = prog
	for _, in := range g.Inputs {
		prog.inputs = append(prog.inputs, pl.cellOf(in.Value))
	}
	for i, gr := range groups {
		var err error
		if gr.dynamic {
			prog.stages[i].call, err = pl.buildCall(gr.nodes[0])
		} else {
			prog.stages[i].segment, err = pl.buildSegment(gr)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, out := range g.Outputs {
		from := pl.hostSource(out.Value)
		from.local = from.cell != none && out.Value.Graph == g
		prog.outputs = append(prog.outputs, from)
	}
	for v, at := range lastRead {
		prog.stages[at].release = append(prog.stages[at].release, pl.cellOf(v))
	}
	return prog, nil
}

// schedule puts n in the latest segment that can take it, so that devices alternate rarely and
// values live briefly, or else in a new stage.
func (pl *planner) schedule(groups []*group, n *graph.Node) []*group {
	np := pl.nodes[n]
	if !np.dynamic {
		for at, first := len(groups)-1, pl.earliestStage(n); at >= first; at-- {
			if gr := groups[at]; !gr.dynamic && (gr.place == np.place || np.kind == shapeStep) {
				np.stage, gr.nodes = at, append(gr.nodes, n)
				return groups
			}
		}
	}
	gr := &group{dynamic: np.dynamic, place: np.place, nodes: []*graph.Node{n}}
	if np.kind == shapeStep && pl.remote() != nil {
		gr.place = onRemote // most likely what follows wants
	}
	np.stage = len(groups)
	return append(groups, gr)
}

func (pl *planner) earliestStage(n *graph.Node) int {
	first, valueInputs := 0, ops.ValueInputs(n.Op)
	for i, v := range n.Inputs {
		if v == nil || v.Graph != n.Graph || pl.producer(v) == nil {
			continue
		}
		from := pl.producer(v)
		first = max(first, from.stage)
		// A shape that depends on computed data can be bound only once that data exists.
		if from.kind != shapeStep && slices.Contains(valueInputs, i) {
			first = max(first, from.stage+1)
		}
	}
	return first
}

// findCrossings marks the values that pass between stages, and returns the last stage to read each
// of those that g defines and does not return.
func (pl *planner) findCrossings(g *graph.Graph, nodes []*graph.Node) map[*graph.Value]int {
	lastRead := map[*graph.Value]int{}
	for _, n := range nodes {
		np := pl.nodes[n]
		for _, v := range n.Reads() {
			from := pl.producer(v)
			if v.Const() != nil || v.Graph != g || from != nil && from.stage == np.stage {
				continue
			}
			vp := pl.value(v)
			vp.crosses = true
			vp.escapes = vp.escapes || np.dynamic && np.kernel == nil && !pl.branchesInPlace(n) && slices.Contains(n.Inputs, v)
			lastRead[v] = max(lastRead[v], np.stage)
		}
	}
	for i, out := range g.Outputs {
		vp := pl.value(out.Value)
		vp.crosses, vp.escapes = true, vp.escapes || !pl.branchesInPlace(g.Owner) || pl.value(g.Owner.Outputs[i]).escapes
		delete(lastRead, out.Value)
	}
	return lastRead
}

func (pl *planner) cellOf(v *graph.Value) int {
	vp := pl.value(v)
	if vp.cell == none {
		vp.cell = pl.cells
		pl.cells++
	}
	return vp.cell
}

func (pl *planner) hostSource(v *graph.Value) source {
	if v == nil || v.Const() != nil {
		pl.weigh(v, onHost)
		return source{constant: v.Const(), cell: none}
	}
	pl.noteCopy(v, onHost)
	return source{cell: pl.cellOf(v)}
}

func (pl *planner) noteCopy(v *graph.Value, to place) {
	if from := pl.value(v).home; from != to && !pl.copyNoted[v] {
		pl.copyNoted[v] = true
		pl.report.Copies = append(pl.report.Copies, Copy{v.Name, pl.targets[from].Name, pl.targets[to].Name})
	}
}

func (pl *planner) buildCall(n *graph.Node) (*call, error) {
	c := &call{step: step{node: n, placement: pl.nodes[n].placement, kernel: pl.nodes[n].kernel}, id: pl.calls}
	if c.kernel != nil {
		pl.calls++
	}
	pl.report.Nodes = append(pl.report.Nodes, c.placement)
	for _, v := range n.Inputs {
		c.in = append(c.in, pl.hostSource(v))
	}
	for i, v := range n.Outputs {
		cell := none
		if v != nil && pl.value(v).crosses || c.kernel != nil && i == 0 { // a kernel always makes its first result
			cell = pl.cellOf(v)
		}
		c.out, c.results = append(c.out, cell), append(c.results, slot{escapes: cell != none && pl.value(v).escapes})
	}
	for _, sub := range n.Subgraphs() {
		if _, err := pl.plan(sub); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// segmentBuilder numbers the values of one segment.
type segmentBuilder struct {
	*planner
	seg    *segment
	slotOf map[*graph.Value]int
}

func (pl *planner) buildSegment(gr *group) (*segment, error) {
	seg := &segment{id: pl.segments, place: gr.place, recordable: gr.place == onRemote}
	pl.segments++
	pl.report.Segments++
	b := &segmentBuilder{pl, seg, map[*graph.Value]int{}}
	for _, n := range gr.nodes {
		np := pl.nodes[n]
		pl.report.Nodes = append(pl.report.Nodes, np.placement)
		s := step{kind: np.kind, node: n, placement: np.placement, kernel: np.kernel}
		for i, v := range n.Inputs {
			at, err := b.operand(&s, i, v)
			if err != nil {
				return nil, err
			}
			s.in = append(s.in, at)
		}
		for i, v := range n.Outputs {
			if i > 0 && s.appendsTo(i) && !ops.IsRead(n, i) {
				v = nil // as long as the cache, it would move the rest of the arena at each step
			}
			s.out = append(s.out, b.result(v))
		}
		seg.steps = append(seg.steps, s)
		// A recording would repeat the random numbers of the run that made it.
		seg.recordable = seg.recordable && !ops.IsRandom(n)
	}
	seg.findTwins()
	seg.findStrided()
	return seg, nil
}

func (s *step) appendsTo(result int) bool {
	return s.kind == kernelStep && slices.ContainsFunc(s.kernel.Appends, func(a device.Append) bool { return a.Out == result })
}

// reads reports whether the launch of a step reads an operand's memory.
func (s *step) reads(operand int) bool {
	return s.kind == viewStep && operand == 0 || s.kind == kernelStep && !slices.Contains(s.kernel.Absorbed, operand)
}

func (b *segmentBuilder) newSlot(v *graph.Value) int {
	b.slotOf[v] = len(b.seg.slots)
	b.seg.slots = append(b.seg.slots, slot{name: v.Name, static: v.Type.Bare(), cell: none, constant: v.Const() != nil})
	return b.slotOf[v]
}

func (b *segmentBuilder) operand(s *step, index int, v *graph.Value) (int, error) {
	if v == nil {
		return none, nil
	}
	at, seen := b.slotOf[v]
	if !seen {
		if at = b.newSlot(v); v.Const() == nil {
			b.seg.slots[at].cell = b.cellOf(v)
			b.seg.entries = append(b.seg.entries, at)
		}
	}
	sl := &b.seg.slots[at]
	valued := s.kind == shapeStep && !readsOnlyShapes(s.node) || slices.Contains(ops.ValueInputs(s.node.Op), index)
	firstRead := s.reads(index) && !sl.read
	sl.valued, sl.read = sl.valued || valued, sl.read || firstRead
	if !sl.constant {
		if valued {
			b.noteCopy(v, onHost)
		}
		if firstRead {
			b.noteCopy(v, b.seg.place)
		}
		return at, nil
	}
	if valued || isSmall(v) {
		sl.static.Const = v.Const()
		b.weigh(v, onHost)
	}
	if s.reads(index) {
		b.weigh(v, b.seg.place)
	} else if s.kind == kernelStep {
		b.weighAbsorbed(v, b.seg.place)
	}
	var err error
	if firstRead {
		sl.pointer, err = b.constant(v)
	}
	return at, err
}

// constant returns where a launch finds a constant. Each is uploaded once.
func (b *segmentBuilder) constant(v *graph.Value) (device.Pointer, error) {
	t := v.Const()
	if b.seg.place == onHost {
		data, err := t.Bytes()
		return device.HostPointer(data), err
	}
	pointer, done := b.uploaded[t]
	if !done {
		var err error
		if pointer, err = b.remote().Constant(t); err != nil {
			return pointer, fmt.Errorf("copying %q to %s: %w", v.Name, b.targets[onRemote].Name, err)
		}
		b.uploaded[t] = pointer
	}
	return pointer, nil
}

func (b *segmentBuilder) result(v *graph.Value) int {
	if v == nil {
		return none
	}
	if v.Const() != nil {
		v = &graph.Value{Name: v.Name, Type: v.Type.Bare()} // its readers take the constant instead
	}
	at := b.newSlot(v)
	if vp := b.value(v); vp.crosses {
		sl := &b.seg.slots[at]
		sl.cell, sl.exported, sl.escapes = b.cellOf(v), true, vp.escapes
		b.seg.exports = append(b.seg.exports, at)
	}
	return at
}
