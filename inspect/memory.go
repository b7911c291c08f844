package inspect

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/exec"
)

// Memory is the memory that a run needs at each step for results and scratch, on all devices
// together. It leaves out the weights and the caller's inputs.
type Memory struct {
	PeakBytes int          `json:"peak_bytes"`
	PeakStep  int          `json:"peak_step"`  // the first place in the placement that needs as much
	LiveBytes []int        `json:"live_bytes"` // for each step
	Tensors   []LiveTensor `json:"tensors"`    // in the order of the steps that make them
	// Incomplete says why the bytes are only lower bounds, if they are.
	Incomplete string `json:"incomplete,omitempty"`
}

// LiveTensor is a buffer that has memory. It is alive from its first step to its last.
type LiveTensor struct {
	Buffer
	Node string `json:"node"` // that makes it
	Step int    `json:"step"` // of that node
}

// AliveAt returns the tensors that are alive at a step, the largest first.
func (m Memory) AliveAt(step int) []LiveTensor {
	alive := slices.DeleteFunc(slices.Clone(m.Tensors), func(t LiveTensor) bool { return step < t.FirstStep || step > t.LastStep })
	slices.SortStableFunc(alive, func(a, b LiveTensor) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return alive
}

func (r *Report) addMemory() {
	needed := r.lastNeeds()
	m := Memory{LiveBytes: make([]int, len(r.Placement)), Tensors: []LiveTensor{}}
	changes := make([]int, len(r.Placement)+1)
	for at, step := range r.Placement {
		for i := range step.Buffers {
			b := &step.Buffers[i]
			if exec.Storage(b.Storage) == exec.OnItsOwn { // the executor follows it only to the end of its segment
				b.LastStep = max(b.LastStep, needed[valueKey{r.scheduled[at], b.Value}])
			}
			if b.Bytes > 0 {
				changes[b.FirstStep] += b.Bytes
				changes[b.LastStep+1] -= b.Bytes
				m.Tensors = append(m.Tensors, LiveTensor{*b, step.Name, at})
			}
		}
	}
	m.Incomplete = r.uncounted()
	live := 0
	for at := range m.LiveBytes {
		live += changes[at]
		if m.LiveBytes[at] = live; live > m.PeakBytes {
			m.PeakBytes, m.PeakStep = live, at
		}
	}
	r.Memory = m
}

// uncounted names the steps that run without a layout. The results of an If are those of its branch.
func (r *Report) uncounted() string {
	steps := slices.DeleteFunc(slices.Clone(r.Placement), func(s Step) bool { return s.Segment > 0 || s.Op == "If" || r.profiled && s.Millis == 0 })
	if len(steps) == 0 {
		return ""
	}
	return "it leaves out the results of " + example(steps[0].Node, len(steps)) + ", which the memory plan does not cover"
}

// peak returns the size of the peak, marked if that is only a lower bound.
func (m Memory) peak() string { return Cost{Incomplete: m.Incomplete}.bound(byteSize(m.PeakBytes)) }

// valueKey is a value by its maker and its name.
type valueKey struct {
	node int
	name string
}

// lastNeeds returns the last step that needs each value, itself or through a view or a branch's result.
func (r *Report) lastNeeds() map[valueKey]int {
	h := r.history
	viewOf := func(id int) *view { return &h.Views[h.Nodes[id].view] }
	ends := map[int]int{none: len(r.Placement) - 1} // the last step of each node, with its subgraphs
	for at, id := range r.scheduled {
		for ; id != none; id = viewOf(id).Owner {
			ends[id] = at
		}
	}
	needed := map[valueKey]int{}
	for _, at := range slices.Backward(h.last()) {
		v := &h.Views[at]
		until := ends[v.Node]
		switch step := r.stepOf(v.Node); {
		case h.Nodes[v.Node].Port == outputPort:
			if until = ends[v.Owner]; v.Owner != none && h.Nodes[v.Owner].Op == "If" {
				owner := viewOf(v.Owner)
				result := owner.Outputs[slices.Index(owner.Yields, v.Node)%len(owner.Outputs)]
				until = max(until, needed[valueKey{v.Owner, result.Name}])
			}
		case step == nil || step.Kernel == exec.ShapeKernel:
			continue
		default:
			for _, b := range step.Buffers {
				if exec.Storage(b.Storage) == exec.Aliased {
					until = max(until, needed[valueKey{v.Node, b.Value}])
				}
			}
		}
		for _, in := range v.Inputs {
			if in.From == none {
				continue
			}
			key := valueKey{in.From, in.Name}
			needed[key] = max(needed[key], until)
			// A loop reads what it captures again in each iteration.
			for owner := v.Owner; owner != none && owner != viewOf(in.From).Owner; owner = viewOf(owner).Owner {
				if h.Nodes[owner].Op != "If" {
					needed[key] = max(needed[key], ends[owner])
				}
			}
		}
	}
	return needed
}

func (r *Report) writeMemory(t *table) {
	const mostShown = 8
	m := r.Memory
	if m.PeakBytes == 0 {
		return
	}
	t.heading("Memory: peak of %s at step %d, %s", m.peak(), m.PeakStep, r.Placement[m.PeakStep].Name)
	alive := m.AliveAt(m.PeakStep)
	for _, tensor := range alive[:min(len(alive), mostShown)] {
		result, _ := tensor.cells()
		t.row("%9s\t%s\tsteps %d to %d\t%s", byteSize(tensor.Bytes), result, tensor.FirstStep, tensor.LastStep, tensor.Node)
	}
	if len(alive) > mostShown {
		t.row("and %d more, which --json lists", len(alive)-mostShown)
	}
	writeIncomplete(t, m.Incomplete)
}
