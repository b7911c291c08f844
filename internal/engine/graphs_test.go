package engine_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/devicetest"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func wantReleased(t *testing.T, mock *mockdevice.Device) {
	t.Helper()
	if c := mock.Counts(); c.LiveBytes != 0 || c.LiveObjects != 0 || mock.Misuse() != nil {
		t.Errorf("the device still holds %d bytes and %d objects; misuse: %v", c.LiveBytes, c.LiveObjects, mock.Misuse())
	}
}

func TestEveryFamilyOnARemoteDevice(t *testing.T) {
	mock := &mockdevice.Device{Lower: true}
	devicetest.Run(t, mock, devicetest.Options{Seeds: 6, NoFallback: true})
	wantReleased(t, mock)
}

func TestRandomGraphsMatchTheReference(t *testing.T) {
	for seed := range uint64(150) {
		s := sample.New(seed)
		whole, partial := &mockdevice.Device{Lower: s.Chance(2), Literals: true}, &mockdevice.Device{Lower: s.Chance(2)}
		for n := range graphgen.Generate(seed).Graph.AllNodes() {
			if s.Chance(6) {
				partial.Refused = append(partial.Refused, sample.Pick(s, n.OpType, n.OpType, "Fused"))
			}
		}
		for name, cfg := range map[string]engine.Config{"cpu": {}, "remote": {Device: whole}, "mixed": {Device: partial}} {
			cfg.NoOptimize, cfg.Seed, cfg.Verify = seed%3 == 0, &seed, true
			if err := checkRandomGraph(t, seed, cfg); err != nil {
				t.Fatalf("seed %d, %s: %v", seed, name, err)
			}
		}
		wantReleased(t, whole)
		wantReleased(t, partial)
	}
}

func checkRandomGraph(t *testing.T, seed uint64, cfg engine.Config) error {
	c := graphgen.Generate(seed)
	want, err := c.Expected(ops.Env{Context: t.Context(), Seed: seed})
	if err != nil {
		return err
	}
	e, err := engine.Prepare(&graph.Model{Graph: c.Graph}, cfg)
	if err != nil {
		return err
	}
	defer e.Close()
	for run, set := range []int{0, 0, 1, 2, 0, 1, 1} {
		in, out := map[string]tensor.Value{}, map[string]tensor.Value{}
		for i, input := range c.Graph.Inputs {
			in[input.Value.Name] = c.Inputs[set][i]
		}
		err := e.Run(t.Context(), in, out, engine.RunOptions{FixedNumber: true})
		for i := 0; err == nil && i < len(want[set]); i++ {
			err = compare.Values(out[c.Graph.Outputs[i].Name], want[set][i], graphgen.Tolerance)
		}
		if err != nil {
			return fmt.Errorf("run %d: %w\n%s", run, err, c.Graph)
		}
	}
	return nil
}
