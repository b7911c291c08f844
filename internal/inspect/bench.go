package inspect

import (
	"cmp"
	"io"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/kiln/kiln/internal/exec"
)

// Without a number of runs, a benchmark makes at least minRuns and lasts at least minDuration.
const (
	minRuns     = 10
	minDuration = time.Second
	warmUps     = 4 // after the first run
)

// Benchmark is the speed of a model. Its JSON form is promised to users.
type Benchmark struct {
	Inputs       []Port     `json:"inputs"`
	Runs         int        `json:"runs"`
	Median       float64    `json:"median_ms"`
	P99          float64    `json:"p99_ms"`
	Load         float64    `json:"load_ms"`
	FirstRun     float64    `json:"first_run_ms"`
	AllocsPerRun float64    `json:"allocs_per_run"`
	Profile      []NodeTime `json:"profile,omitempty"`
}

// NodeTime is the mean time that a node takes in one run of the model, with that of its subgraphs.
type NodeTime struct {
	Placement
	Millis float64 `json:"ms"`
}

// Measure times the first run of a model that has just been loaded, and then warm runs: as many as
// given, or for 0 enough to fill a second.
func Measure(run func() error, runs int, load time.Duration) (*Benchmark, error) {
	first, err := timed(run)
	runtime.GC() // the garbage of loading is not the runs' to collect
	for i := 0; i < warmUps && err == nil; i++ {
		err = run()
	}
	if err != nil {
		return nil, err
	}
	times := make([]time.Duration, 0, cmp.Or(runs, 1<<16))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for start := time.Now(); len(times) < cmp.Or(runs, minRuns) || runs == 0 && len(times) < cap(times) && time.Since(start) < minDuration; {
		elapsed, err := timed(run)
		if err != nil {
			return nil, err
		}
		times = append(times, elapsed)
	}
	runtime.ReadMemStats(&after)
	median, p99 := percentiles(times)
	return &Benchmark{
		Runs: len(times), Median: milliseconds(median), P99: milliseconds(p99),
		Load: milliseconds(load), FirstRun: milliseconds(first),
		AllocsPerRun: math.Round(float64(after.Mallocs-before.Mallocs)/float64(len(times))*10) / 10,
	}, nil
}

func timed(run func() error) (time.Duration, error) {
	start := time.Now()
	err := run()
	return time.Since(start), err
}

// percentiles sorts times. p99 is the least of them that 99% do not exceed.
func percentiles(times []time.Duration) (median, p99 time.Duration) {
	slices.Sort(times)
	n := len(times)
	return (times[(n-1)/2] + times[n/2]) / 2, times[(n*99+99)/100-1]
}

// AddProfile times each node in runs of their own, because observing slows a run.
func (b *Benchmark) AddProfile(nodes []*exec.Placement, run func(exec.Observer) error) error {
	const maxRuns = 1000
	totals := make(map[*exec.Placement]time.Duration, len(nodes))
	runs := min(b.Runs, maxRuns)
	for range runs {
		if err := run(func(node *exec.Placement, elapsed time.Duration) { totals[node] += elapsed }); err != nil {
			return err
		}
	}
	b.Profile = mapped(nodes, func(node *exec.Placement) NodeTime {
		return NodeTime{PlacementOf(node), milliseconds(totals[node]) / float64(runs)}
	})
	return nil
}

// WriteText writes the benchmark for people.
func (b *Benchmark) WriteText(w io.Writer) error {
	t := newTable()
	for _, in := range b.Inputs {
		t.line("input\t%s: %s", in.Name, in.Type)
	}
	t.line("load\t%.4g ms", b.Load)
	t.line("first run\t%.4g ms", b.FirstRun)
	t.line("median\t%.4g ms of %s", b.Median, plural(b.Runs, "run"))
	t.line("p99\t%.4g ms", b.P99)
	t.line("allocations\t%g per run", b.AllocsPerRun)
	if len(b.Profile) > 0 {
		b.writeProfile(t)
	}
	return t.writeTo(w)
}

func totalTime(nodes []NodeTime) float64 {
	sum := 0.0
	for _, node := range nodes {
		sum += node.Millis
	}
	return sum
}

func (b *Benchmark) writeProfile(t *table) {
	const slowestShown = 20
	whole := cmp.Or(totalTime(b.Profile), 1)
	groups := groupBy(b.Profile, NodeTime.kind)
	slices.SortStableFunc(groups, func(a, b []NodeTime) int { return cmp.Compare(totalTime(b), totalTime(a)) })
	t.heading("By kernel\t       ms\t share\tnodes\tdevice\tkernel")
	for _, same := range groups {
		spent := totalTime(same)
		t.row("%s\t%9.4f\t%5.1f%%\t%5d\t%s\t%s", same[0].Op, spent, 100*spent/whole, len(same), same[0].Device, same[0].Kernel)
	}
	slowest := slices.SortedStableFunc(slices.Values(b.Profile), func(a, b NodeTime) int { return cmp.Compare(b.Millis, a.Millis) })
	t.heading("Slowest nodes\t       ms\t share\tdevice\tkernel\tnode")
	for _, n := range slowest[:min(len(slowest), slowestShown)] {
		t.row("%s\t%9.4f\t%5.1f%%\t%s\t%s\t%s", n.Op, n.Millis, 100*n.Millis/whole, n.Device, n.Kernel, n.Name)
	}
	writeFallbacks(t, mapped(b.Profile, func(n NodeTime) Placement { return n.Placement }))
}
