package engine_test

import (
	"errors"
	"testing"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

type named = map[string]tensor.Value

func vector(values ...float64) *tensor.Tensor { return ops.Make(tensor.Float32, values, len(values)) }

// stepper gives y0 = -next, and as y1 the next state, which update makes of the state and x.
func stepper(cfg engine.Config, update string, attrs graph.Attrs) (*engine.Engine, *engine.State) {
	b := ops.NewBuilder()
	next := b.Op(update, attrs, b.Input("state", tensor.Float32, -1), b.Input("x", tensor.Float32, -1))
	e := ops.Must(engine.Prepare(&graph.Model{Graph: ops.Must(b.Finish(b.Op("Neg", nil, next), next))}, cfg))
	return e, ops.Must(e.NewState(map[string]string{"state": "y1"}))
}

func wantStep(t *testing.T, s *engine.State, in named, want ...float64) {
	t.Helper()
	out := named{}
	err := s.Run(t.Context(), in, out, engine.RunOptions{})
	if err = errors.Join(err, compare.Values(out["y0"], vector(want...), compare.Tolerance{})); err != nil || len(out) != 1 {
		t.Fatalf("got %v: %v", out, err)
	}
}

func TestAStateGrowsAndSurvivesAFailure(t *testing.T) {
	mock := &mockdevice.Device{}
	for _, cfg := range []engine.Config{{}, {Device: mock}} {
		e, s := stepper(cfg, "Concat", graph.Attrs{"axis": int64(0)})
		wantValueError(t, s.Run(t.Context(), named{"x": vector(1)}, named{}, engine.RunOptions{}), "state", "missing")
		wantStep(t, s, named{"state": vector(), "x": vector()})
		var want []float64
		for i := range 40 {
			want = append(want, -float64(i))
			wantStep(t, s, named{"x": vector(float64(i))}, want...)
			wantValueError(t, s.Run(t.Context(), named{"x": vector(9)}, named{"y0": vector()}, engine.RunOptions{}), "y0", "the tensor given")
		}
		wantValueError(t, s.Run(t.Context(), named{"x": vector(9)}, named{"y1": vector()}, engine.RunOptions{}), "y1", "carries")
		wantStep(t, s, named{"state": vector(5), "x": vector(6)}, -5, -6)
		s.Reset()
		wantValueError(t, s.Run(t.Context(), named{"x": vector(1)}, named{}, engine.RunOptions{}), "state", "missing")

		ops.Must0(errors.Join(e.Close(), s.Close()))
		if err := s.Run(t.Context(), nil, named{}, engine.RunOptions{}); !errors.Is(err, exec.ErrClosed) {
			t.Errorf("got %v, want ErrClosed", err)
		}
	}
	wantReleased(t, mock)
}

func TestAStateStaysOnTheDeviceAndReplays(t *testing.T) {
	mock := &mockdevice.Device{}
	e, s := stepper(engine.Config{Device: mock, NoOptimize: true}, "Add", nil)
	defer e.Close()
	defer s.Close()
	wantStep(t, s, named{"state": vector(0, 10), "x": vector(1, 1)}, -1, -11)
	var before mockdevice.Counts
	for step := 2.0; step <= 9; step++ {
		before = mock.Counts()
		wantStep(t, s, named{"x": vector(1, 1)}, -step, -10-step)
	}
	before.Uploads, before.Downloads, before.Replays = before.Uploads+1, before.Downloads+1, before.Replays+1
	if after := mock.Counts(); after != before {
		t.Errorf("a warm step made the counts %+v, want only x in, one replay and y0 out: %+v", after, before)
	}
}

func TestNewStateChecksItsNames(t *testing.T) {
	e, _ := stepper(engine.Config{}, "Add", nil)
	defer e.Close()
	_, err := e.NewState(map[string]string{"h": "y1"})
	wantValueError(t, err, "h", "no such input")
	_, err = e.NewState(map[string]string{"state": "h"})
	wantValueError(t, err, "h", "no such output")
	_, err = e.NewState(map[string]string{"state": "y1", "x": "y1"})
	wantValueError(t, err, "y1", "only one input")
}
