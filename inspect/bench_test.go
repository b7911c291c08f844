package inspect

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

func TestTextExplainsRefusalsFallbacksAndCopies(t *testing.T) {
	pass := Pass{Refusals: []Refusal{
		{"fold", Node{Name: "n"}, "too large"},
		{"join", Node{Name: "a"}, `"x\"1" of float32[2,n] is read elsewhere`},
		{"join", Node{Name: "b"}, `"x2" of float32[3] is read elsewhere`},
	}}
	det := func(name string) Step {
		return Step{Placement: Placement{Node: Node{name, "Det"}, Device: "cpu", Kernel: "reference", Fallback: "no kernel"}}
	}
	report := &Report{Passes: []Pass{pass, pass}, Placement: []Step{det("a"), det("b")}, Copies: []Copy{{"x", "gpu", "cpu"}}}
	report.Before.Ops = map[string]int{}
	var text strings.Builder
	ops.Must0(report.WriteText(&text))
	for _, want := range []string{"fold at n: too large\n", "join at a and 1 more: ", "Det at a and 1 more: no kernel\n", "x  gpu -> cpu\n"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("want %q in\n%s", want, &text)
		}
	}
}

func TestPercentiles(t *testing.T) {
	for n, want := range map[int][2]time.Duration{1: {2, 2}, 4: {5, 8}, 101: {102, 200}, 200: {201, 396}} {
		times := make([]time.Duration, n)
		for i := range times {
			times[i] = time.Duration(2 * (n - i))
		}
		if median, p99 := percentiles(times); median != want[0] || p99 != want[1] {
			t.Errorf("%d times: got %d and %d, want %d", n, median, p99, want)
		}
	}
}

func TestMeasureStopsAtAnError(t *testing.T) {
	failure, calls := errors.New("failure"), 0
	_, err := Measure(func() error {
		if calls++; calls == 8 {
			return failure
		}
		return nil
	}, 100, 0)
	if !errors.Is(err, failure) || calls != 8 {
		t.Errorf("got error %v after %d calls", err, calls)
	}
}

func TestProfileIsTheMeanOfARun(t *testing.T) {
	loop := &graph.Node{Graph: &graph.Graph{}}
	inside := func() *graph.Node { return &graph.Node{Graph: &graph.Graph{Owner: loop}} }
	nodes := []*exec.Placement{{Node: "in a loop", Source: inside()}, {Node: "never", Source: inside()}, {Node: "loop", Source: loop}}
	b := &Benchmark{Runs: 5}
	ops.Must0(b.AddProfile(nodes, func(observe exec.Observer, rebind bool) error {
		if rebind {
			observe(exec.Event{Elapsed: 7 * time.Millisecond})
		}
		observe(exec.Event{Node: nodes[0], Elapsed: time.Millisecond})
		observe(exec.Event{Node: nodes[0], Elapsed: 2 * time.Millisecond})
		observe(exec.Event{Node: nodes[2], Elapsed: 4 * time.Millisecond})
		return nil
	}))
	if b.Profile[0].Millis != 3 || b.Profile[1].Millis != 0 || b.Profile[2].Millis != 4 || b.Profile[2].OwnMillis != 1 || b.Bind != 7 {
		t.Errorf("got %+v", b.Profile)
	}
}
