package inspect

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/ops/compound"
)

// Step is a node in the schedule. One whose shapes are not known has no segment and no buffers.
type Step struct {
	Placement
	Layout    string   `json:"layout,omitempty"`  // "channels-last", or empty for the file's
	Segment   int      `json:"segment,omitempty"` // counts from 1
	FLOPs     float64  `json:"flops,omitempty"`
	Millis    float64  `json:"ms,omitempty"`      // its mean time in a run, after a profile
	OwnMillis float64  `json:"own_ms,omitempty"`  // the same without the nodes of its subgraphs
	Alone     string   `json:"alone,omitempty"`   // why it did not join its neighbours, if it is no fusion
	Buffers   []Buffer `json:"buffers,omitempty"` // its results, and any scratch memory
}

// Buffer is a result of a step, or its scratch memory.
type Buffer struct {
	Value     string `json:"value,omitempty"` // empty for scratch memory
	Type      string `json:"type"`
	Storage   string `json:"storage"`
	Offset    int    `json:"offset"` // in the arena
	Bytes     int    `json:"bytes"`
	FirstStep int    `json:"first_step"` // the first to need the memory
	LastStep  int    `json:"last_step"`  // the last to need the memory, counting from 0
}

func (r *Report) stepOf(id int) *Step {
	if at, runs := r.steps[id]; runs {
		return &r.Placement[at]
	}
	return nil
}

func (r *Report) addSchedule(nodes []*exec.Placement) {
	for i, node := range nodes {
		step, id := Step{Placement: placementOf(node)}, r.history.idOf(node.Source)
		if compound.AsLowered(node.Source).ChannelsLast {
			step.Layout = "channels-last"
		}
		r.steps[id], r.scheduled, r.Placement = i, append(r.scheduled, id), append(r.Placement, step)
	}
}

func (r *Report) addLayouts(nodes []*exec.Placement, layouts []exec.Layout, incomplete error) {
	r.After.Cost = costOf(layouts, incomplete)
	places := make(map[*exec.Placement]int, len(nodes))
	for i, node := range nodes {
		places[node] = i
		r.Placement[i] = Step{Placement: r.Placement[i].Placement, Layout: r.Placement[i].Layout, Alone: r.Placement[i].Alone}
	}
	for _, layout := range layouts {
		for _, bound := range layout.Steps {
			step := &r.Placement[places[bound.Node]]
			step.Segment, step.FLOPs = layout.Segment+1, bound.Operations
			step.Buffers = mapped(bound.Buffers, func(b exec.BufferLayout) Buffer {
				return Buffer{b.Value, b.Type, string(b.Storage), b.Offset, b.Bytes, places[b.First], places[b.Last]}
			})
		}
	}
}

// Profile runs the model that the report is of. It adds the time of each node, and replaces the
// buffers and the cost with those of a real run, which knows the shapes that depend on data.
// Nothing may read the report meanwhile.
func (r *Report) Profile(ctx context.Context, model *kiln.Model, inputs kiln.Values) error {
	return r.profile(ctx, model, inputs, 1000)
}

func (r *Report) profile(ctx context.Context, model *kiln.Model, inputs kiln.Values, mostRuns int) error {
	run := func(observer exec.Observer, rebind bool) error {
		return model.RunInto(ctx, inputs, kiln.Values{}, kiln.WithObserver(observer, rebind))
	}
	var layouts []exec.Layout
	operations := map[*exec.Placement]float64{}
	err := run(func(e exec.Event) {
		if e.Node == nil {
			layouts = append(layouts, e.Layout())
		}
		operations[e.Node] += e.Operations()
	}, true)
	times, runs := map[*exec.Placement]time.Duration{}, 0
	for start := time.Now(); err == nil && runs < mostRuns && (runs == 0 || time.Since(start) < minDuration); runs++ {
		err = run(func(e exec.Event) { times[e.Node] += e.Elapsed }, false)
	}
	if err != nil {
		return err
	}
	nodes := model.Plan().Report().Nodes
	r.addLayouts(nodes, layouts, nil)
	r.After.FLOPs, r.profiled = 0, true
	own := ownTimes(nodes, times)
	for i, node := range nodes { // a node in a loop counts once for each iteration
		r.Placement[i].FLOPs, r.Placement[i].Millis = operations[node], milliseconds(times[node])/float64(runs)
		r.Placement[i].OwnMillis = milliseconds(own[node]) / float64(runs)
		r.After.FLOPs += operations[node]
	}
	r.addMemory()
	r.addFindings()
	return nil
}

// WritePlan writes the schedule: each node's kernel and layout, and where its results lie.
func (r *Report) WritePlan(w io.Writer) error {
	t := newTable()
	t.line("%s%s: peak of %s, arena of %s, %s FLOPs", plural(len(r.Placement), "step"), r.sizing(), r.Memory.peak(),
		r.After.bound(byteSize(r.After.ArenaBytes)), r.After.bound(amount(r.After.FLOPs)))
	r.writeAssumed(t)
	writeIncomplete(t, r.After.Incomplete)
	r.writeProblems(t)
	timeColumn := func(text string) string {
		if !r.profiled {
			return ""
		}
		return fmt.Sprintf("  %9s", text)
	}
	t.heading("  step\tsegment\toperator\tkernel\tlayout\t FLOPs%s\t     live\tresult\tmemory\tnode", timeColumn("ms"))
	for i, step := range r.Placement {
		var segment, flops, result, memory string
		if step.Segment > 0 {
			segment = strconv.Itoa(step.Segment)
		}
		if step.FLOPs > 0 {
			flops = amount(step.FLOPs)
		}
		if len(step.Buffers) > 0 {
			result, memory = step.Buffers[0].cells()
		}
		t.row("%4d\t%7s\t%s\t%s %s\t%s\t%6s%s\t%9s\t%s\t%s\t%s", i, segment, step.Op, step.Device, step.Kernel, step.Layout,
			flops, timeColumn(fmt.Sprintf("%.4f", step.OwnMillis)), byteSize(r.Memory.LiveBytes[i]), result, memory, step.Name)
		for _, b := range step.Buffers[min(1, len(step.Buffers)):] {
			result, memory = b.cells()
			t.row("\t\t\t\t\t\t\t%s\t%s\t", result, memory)
		}
	}
	writeFallbacks(t, r.placements())
	r.writeCopies(t)
	return t.writeTo(w)
}

func (b Buffer) cells() (result, memory string) {
	if result, memory = b.Type, b.Storage; b.Value == "" {
		result = "scratch"
	}
	switch exec.Storage(b.Storage) {
	case exec.InArena:
		memory = fmt.Sprintf("%s at %d, to step %d", byteSize(b.Bytes), b.Offset, b.LastStep)
	case exec.OnItsOwn:
		memory = fmt.Sprintf("%s of its own, to step %d", byteSize(b.Bytes), b.LastStep)
	}
	return result, memory
}
