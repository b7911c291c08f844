package inspect

import (
	"cmp"
	"io"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Without a number of runs, a benchmark makes at least minRuns and lasts at least minDuration.
const (
	minRuns     = 10
	mostRuns    = 1 << 16
	minDuration = time.Second
	warmUps     = 4 // after the first run
)

// Benchmark is the speed of a model. Its JSON form is promised to users.
type Benchmark struct {
	Inputs       []Port     `json:"inputs"`
	Runs         int        `json:"runs"`
	Concurrency  int        `json:"concurrency"`
	Throughput   float64    `json:"runs_per_second"`
	Median       float64    `json:"median_ms"`
	P99          float64    `json:"p99_ms"`
	Load         float64    `json:"load_ms"`
	FirstRun     float64    `json:"first_run_ms"`
	AllocsPerRun float64    `json:"allocs_per_run"`
	Bind         float64    `json:"bind_ms,omitempty"`
	Profile      []NodeTime `json:"profile,omitempty"`
}

// Measure times the first run of a model that has just been loaded, and then warm runs: as many as
// given, or for 0 enough to fill a second.
func Measure(run func() error, runs int, load time.Duration) (*Benchmark, error) {
	return MeasureConcurrently(run, runs, 1, load)
}

// MeasureConcurrently is Measure with the warm runs shared among some goroutines.
func MeasureConcurrently(run func() error, runs, callers int, load time.Duration) (*Benchmark, error) {
	first, err := timed(run)
	if err != nil {
		return nil, err
	}
	runtime.GC() // the garbage of loading is not the runs' to collect
	if _, err := timeRuns(run, callers, make([]time.Duration, warmUps*callers), warmUps*callers); err != nil {
		return nil, err
	}
	times := make([]time.Duration, cmp.Or(runs, max(mostRuns, minRuns*callers)))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	times, err = timeRuns(run, callers, times, cmp.Or(runs, minRuns*callers))
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	if err != nil {
		return nil, err
	}
	median, p99 := percentiles(times)
	return &Benchmark{
		Runs: len(times), Concurrency: callers, Median: milliseconds(median), P99: milliseconds(p99),
		Throughput: float64(len(times)) / max(elapsed, 1).Seconds(), Load: milliseconds(load), FirstRun: milliseconds(first),
		AllocsPerRun: math.Round(float64(after.Mallocs-before.Mallocs)/float64(len(times))*10) / 10,
	}, nil
}

// timeRuns fills times, but stops after the least number of runs once minDuration has passed.
func timeRuns(run func() error, callers int, times []time.Duration, least int) ([]time.Duration, error) {
	var started atomic.Int64
	start := time.Now()
	call := func() (err error) {
		for err == nil && (started.Load() < int64(least) || time.Since(start) < minDuration) {
			i := int(started.Add(1)) - 1
			if i >= len(times) {
				break
			}
			times[i], err = timed(run)
		}
		return err
	}
	if callers == 1 { // starting a goroutine would count as the runs' allocation
		err := call()
		return times[:min(int(started.Load()), len(times))], err
	}
	var group errgroup.Group
	for range callers {
		group.Go(call)
	}
	err := group.Wait()
	return times[:min(int(started.Load()), len(times))], err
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
	if b.Concurrency > 1 {
		t.line("throughput\t%.4g runs a second from %d goroutines", b.Throughput, b.Concurrency)
	}
	t.line("allocations\t%g per run", b.AllocsPerRun)
	if len(b.Profile) > 0 {
		b.writeProfile(t)
	}
	return t.writeTo(w)
}
