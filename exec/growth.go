package exec

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
)

// growth says that a result is an input of the model, extended along an axis, and that both may
// have a [device.Room] there, because nothing that reads either needs it contiguous.
type growth struct{ input, axis int }

// outlet is a place among the outputs of a graph.
type outlet struct {
	graph *graph.Graph
	index int
}

// findCaches marks the results that a Carry can grow in place.
func (pl *planner) findCaches(main *graph.Graph) {
	outlets := map[*graph.Value][]outlet{}
	for g := range pl.programs {
		for i, out := range g.Outputs {
			outlets[out.Value] = append(outlets[out.Value], outlet{g, i})
		}
	}
	growths := map[int]*growth{} // by cell
	for i, in := range main.Inputs {
		for n, a := range pl.appenders(in.Value) {
			if present := n.Outputs[a.Out]; pl.isOnChosenDevice(n) && pl.leavesWithRoom(present, outlets) {
				growths[pl.cellOf(present)] = &growth{i, a.Axis}
			}
		}
	}
	for _, prog := range pl.programs {
		for _, st := range prog.stages {
			for i := 0; st.segment != nil && i < len(st.segment.exports); i++ {
				sl := &st.segment.slots[st.segment.exports[i]]
				sl.growth = growths[sl.cell]
				st.segment.grows = st.segment.grows || sl.growth != nil
			}
		}
	}
}

// isOnChosenDevice reports whether n did not fall back to the host. A cache with a Room is never
// copied from one place to the other.
func (pl *planner) isOnChosenDevice(n *graph.Node) bool {
	return pl.remote() == nil || pl.nodes[n].place == onRemote
}

// dataUses returns the uses of a value's elements by nodes that run.
func (pl *planner) dataUses(v *graph.Value) []graph.Use {
	return slices.DeleteFunc(slices.Clone(v.Uses()), func(use graph.Use) bool {
		return pl.nodes[use.Node] == nil || !pl.nodes[use.Node].dynamic && readsOnlyShapes(use.Node)
	})
}

// appenders returns the node that extends a value, or one in each branch of an If, if nothing
// else reads its elements.
func (pl *planner) appenders(past *graph.Value) map[*graph.Node]device.Append {
	if past.IsOutput() || pl.value(past).valued {
		return nil
	}
	found := map[*graph.Node]device.Append{}
	for _, use := range pl.dataUses(past) {
		n, kernel := use.Node, pl.nodes[use.Node].kernel
		if kernel == nil {
			return nil
		}
		at := slices.IndexFunc(kernel.Appends, func(a device.Append) bool { return a.In == use.Index && a.Out < len(n.Outputs) })
		if at < 0 {
			return nil
		}
		for other, a := range found {
			if other.Graph == n.Graph || other.Graph.Owner != n.Graph.Owner || a.Axis != kernel.Appends[at].Axis {
				return nil
			}
		}
		found[n] = kernel.Appends[at]
	}
	return found
}

// leavesWithRoom reports whether a value becomes just one output of the model, and all that read it
// on the way take a Room.
func (pl *planner) leavesWithRoom(v *graph.Value, outlets map[*graph.Value][]outlet) bool {
	if len(outlets[v]) != 1 || outlets[v][0].graph != v.Graph || v.Const() != nil || pl.value(v).valued {
		return false
	}
	for _, use := range pl.dataUses(v) {
		if kernel := pl.nodes[use.Node].kernel; kernel == nil || !slices.Contains(kernel.Roomy, use.Index) || !pl.isOnChosenDevice(use.Node) {
			return false
		}
	}
	owner := v.Graph.Owner
	return owner == nil || pl.branchesInPlace(owner) && pl.leavesWithRoom(owner.Outputs[outlets[v][0].index], outlets)
}
