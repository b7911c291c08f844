package inspect

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
)

// NodeTime is the mean time that a node takes in one run of the model, with that of its subgraphs.
type NodeTime struct {
	Placement
	Millis    float64 `json:"ms"`
	OwnMillis float64 `json:"own_ms"` // without the nodes of its subgraphs
	GFLOPS    float64 `json:"gflops,omitempty"`
}

// Observed runs a model under an observer. With rebind, it binds its shapes as if they were new.
type Observed func(observer exec.Observer, rebind bool) error

// AddProfile times each node, and then binding, in runs of their own, because observing slows a run.
func (b *Benchmark) AddProfile(nodes []*exec.Placement, run Observed) error {
	const mostProfiled, mostBindings = 1000, 5
	runs := min(b.Runs, mostProfiled)
	times, operations := map[*exec.Placement]time.Duration{}, map[*exec.Placement]float64{}
	for range runs {
		err := run(func(e exec.Event) {
			times[e.Node] += e.Elapsed
			operations[e.Node] += e.Operations()
		}, false)
		if err != nil {
			return err
		}
	}
	own := ownTimes(nodes, times)
	b.Profile = mapped(nodes, func(node *exec.Placement) NodeTime {
		return NodeTime{
			placementOf(node), milliseconds(times[node]) / float64(runs), milliseconds(own[node]) / float64(runs),
			operations[node] / float64(max(times[node], 1)),
		}
	})
	bindings := make([]time.Duration, min(runs, mostBindings))
	for i := range bindings {
		err := run(func(e exec.Event) {
			if e.Node == nil {
				bindings[i] += e.Elapsed
			}
		}, true)
		if err != nil {
			return err
		}
	}
	median, _ := percentiles(bindings)
	b.Bind = milliseconds(median)
	return nil
}

// ownTimes takes from the time of each node those of the nodes in its subgraphs, so that they add up to a run.
func ownTimes(nodes []*exec.Placement, times map[*exec.Placement]time.Duration) map[*exec.Placement]time.Duration {
	inner := map[*graph.Node]time.Duration{}
	for _, node := range nodes {
		inner[node.Source.Graph.Owner] += times[node]
	}
	own := make(map[*exec.Placement]time.Duration, len(nodes))
	for _, node := range nodes {
		own[node] = max(times[node]-inner[node.Source], 0)
	}
	return own
}

func totalTime(nodes []NodeTime) float64 {
	sum := 0.0
	for _, node := range nodes {
		sum += node.OwnMillis
	}
	return sum
}

// speedOf formats the GFLOP/s of some nodes together, or nothing if they count no operations.
func speedOf(nodes ...NodeTime) string {
	work := 0.0
	for _, node := range nodes {
		work += node.GFLOPS * node.Millis
	}
	if work == 0 {
		return ""
	}
	return strconv.FormatFloat(work/totalTime(nodes), 'f', 1, 64)
}

func (b *Benchmark) writeProfile(t *table) {
	const slowestShown = 20
	t.line("binding\t%.4g ms more for shapes that are new", b.Bind)
	whole := cmp.Or(totalTime(b.Profile), 1)
	groups := groupBy(b.Profile, NodeTime.kind)
	slices.SortStableFunc(groups, func(a, b []NodeTime) int { return cmp.Compare(totalTime(b), totalTime(a)) })
	t.heading("By kernel\t       ms\t share\tGFLOP/s\tnodes\tdevice\tkernel")
	for _, same := range groups {
		spent := totalTime(same)
		t.row("%s\t%9.4f\t%5.1f%%\t%7s\t%5d\t%s\t%s", same[0].Op, spent, 100*spent/whole, speedOf(same...), len(same), same[0].Device, same[0].Kernel)
	}
	slowest := slices.SortedStableFunc(slices.Values(b.Profile), func(a, b NodeTime) int { return cmp.Compare(b.OwnMillis, a.OwnMillis) })
	t.heading("Slowest nodes\t       ms\t share\tGFLOP/s\tdevice\tkernel\tnode")
	for _, n := range slowest[:min(len(slowest), slowestShown)] {
		t.row("%s\t%9.4f\t%5.1f%%\t%7s\t%s\t%s\t%s", n.Op, n.OwnMillis, 100*n.OwnMillis/whole, speedOf(n), n.Device, n.Kernel, n.Name)
	}
	writeFallbacks(t, mapped(b.Profile, func(n NodeTime) Placement { return n.Placement }))
}

// traceEvent is a complete event of the Trace Event Format, whose times are microseconds.
type traceEvent struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	Start    float64        `json:"ts"`
	Duration float64        `json:"dur"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Details  map[string]any `json:"args,omitempty"`
}

// WriteTrace makes a run that binds its shapes and a warm one, and writes them for Perfetto.
func WriteTrace(w io.Writer, run Observed) error {
	var trace []traceEvent
	origin := time.Now()
	add := func(name string, start time.Time, elapsed time.Duration, details map[string]any) {
		trace = append(trace, traceEvent{name, "X", float64(start.Sub(origin)) / 1e3, float64(elapsed) / 1e3, 1, 1, details})
	}
	for i, name := range []string{"run with new shapes", "warm run"} {
		var events []exec.Event
		start := time.Now()
		if err := run(func(e exec.Event) { events = append(events, e) }, i == 0); err != nil {
			return err
		}
		add(name, start, time.Since(start), nil)
		for _, e := range events {
			if e.Node == nil {
				add("binding", e.Start, e.Elapsed, nil)
				continue
			}
			details := map[string]any{"node": e.Node.Node, "device": e.Node.Device, "kernel": e.Node.Kernel}
			if operations := e.Operations(); operations > 0 {
				details["gflops"] = operations / float64(max(e.Elapsed, 1))
			}
			add(e.Node.Op, e.Start, e.Elapsed, details)
		}
	}
	slices.SortStableFunc(trace, func(a, b traceEvent) int { return cmp.Compare(a.Start, b.Start) })
	return json.NewEncoder(w).Encode(map[string]any{"traceEvents": trace})
}
