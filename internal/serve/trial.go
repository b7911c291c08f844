package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/verify"
	"github.com/kiln/kiln/tensor"
)

// batchTrial decides whether a model may be batched, by comparing batched runs with single ones.
type batchTrial struct {
	size      int
	dims      map[string]int
	tolerance compare.Tolerance
	obstacle  error // what rules batching out, whatever the runs would show
	unproved  error // where batch.Check stopped

	outputs []graph.Output
	run     func(batch.Values) (batch.Values, error)
}

// newBatchTrial takes the graph as the file has it.
func newBatchTrial(g *graph.Graph, config Config, precision device.Precision) *batchTrial {
	return &batchTrial{
		size: config.Batch, dims: config.Dims, tolerance: verify.DefaultTolerance(precision),
		obstacle: findObstacle(g), unproved: batch.Check(g),
	}
}

// findObstacle looks for what made-up requests might fail to show.
func findObstacle(g *graph.Graph) error {
	if !slices.ContainsFunc(g.Inputs, feed.Required) {
		return errors.New("it has no input to stack")
	}
	for _, in := range g.Inputs {
		if t := in.Declared; feed.Required(in) && (!t.Ranked || t.Rank() == 0 || shapeOf(t)[0] >= 0) {
			return fmt.Errorf("input %q (%s) has no dynamic first dimension", in.Value.Name, t)
		}
	}
	for n := range g.AllNodes() {
		if n.Kind() == "DynamicQuantizeLinear" && n.Inputs[0].Const() == nil {
			return fmt.Errorf("node %s takes one scale from all the rows, so a result would depend on the other requests in its batch", n.Label())
		}
	}
	return nil
}

// judge returns the grounds on which the loaded model may be batched, or why it may not.
func (t *batchTrial) judge(ctx context.Context, e *engine.Engine) (grounds string, err error) {
	if t.obstacle != nil {
		return "", t.obstacle
	}
	g := e.Model.Graph
	for n := range g.AllNodes() {
		if ops.IsRandom(n) {
			return "", fmt.Errorf("node %s draws random numbers, so a result would depend on its place in a batch", n.Label())
		}
		if slices.ContainsFunc(n.Outputs, isHalfPrecision) {
			t.tolerance = verify.DefaultTolerance(device.FP16)
		}
	}
	t.outputs = g.Outputs
	t.run = func(in batch.Values) (batch.Values, error) {
		out := batch.Values{}
		return out, e.Run(ctx, in, out, engine.RunOptions{FixedNumber: true})
	}
	maker := newProbeMaker(g.Inputs, t.dims, t.run)
	telling := false
	for _, rows := range []int{1, 2} {
		probes, err := maker.probes(rows)
		switch {
		case err != nil && t.unproved == nil:
			return "proved to keep rows apart, but made-up requests fail: " + err.Error(), ctx.Err()
		case err != nil:
			return "", fmt.Errorf("made-up requests fail, so batched and single runs cannot be compared (--dim sets their sizes): %w", err)
		}
		if err := t.try(probes); err != nil {
			if t.unproved != nil {
				err = fmt.Errorf("%w (%w)", err, t.unproved)
			}
			return "", err
		}
		telling = telling || t.resultsVary(probes)
	}
	switch {
	case t.unproved == nil:
		return "proved to keep rows apart, and batched runs match single ones", nil
	case telling:
		return "batched runs match single ones on made-up requests, which is evidence but no proof", nil
	default:
		return "", fmt.Errorf("every made-up request gives the same result, so comparing them shows nothing, and %w", t.unproved)
	}
}

func isHalfPrecision(v *graph.Value) bool {
	return v != nil && (v.Type.DType == tensor.Float16 || v.Type.DType == tensor.BFloat16)
}

func (t *batchTrial) try(probes []probe) error {
	// Extreme values magnify rounding, so they serve only where results must be exact.
	mild := slices.DeleteFunc(slices.Clone(probes), func(p probe) bool { return p.extreme })
	for _, size := range slices.Compact([]int{2, t.size}) {
		if err := t.matchesSingleRuns(mild, size); err != nil {
			return err
		}
	}
	if t.unproved == nil {
		return nil
	}
	return cmp.Or(t.ignoresNeighbour(probes, 0), t.ignoresNeighbour(probes, 1))
}

func (t *batchTrial) runBatch(sets ...batch.Values) ([]batch.Values, error) {
	results, err := batch.Run(sets, t.run)
	if err != nil {
		return nil, fmt.Errorf("%d requests that run alone fail as a batch: %w", len(sets), err)
	}
	return results, nil
}

// matchesSingleRuns allows for rounding, since kernels are chosen by shape.
func (t *batchTrial) matchesSingleRuns(probes []probe, size int) error {
	sets := make([]batch.Values, size)
	for i := range sets {
		sets[i] = probes[i%len(probes)].in
	}
	results, err := t.runBatch(sets...)
	for i, result := range results {
		for _, out := range t.outputs {
			alone := probes[i%len(probes)].out[out.Name]
			tolerance := compare.Tolerance{Relative: t.tolerance.Relative, Absolute: t.tolerance.Absolute * peak(alone)}
			if err := compare.Values(result[out.Name], alone, tolerance); err != nil {
				return fmt.Errorf("output %q differs between a batch of %d and a single run: %w", out.Name, size, err)
			}
		}
	}
	return err
}

// peak returns the largest finite magnitude in a tensor of floats, which sets the scale of its rounding.
func peak(v tensor.Value) (largest float64) {
	if t, ok := v.(*tensor.Tensor); ok && t.DType().IsFloat() {
		for _, x := range ops.Floats(t) {
			if math.Abs(x) > largest && !math.IsInf(x, 0) {
				largest = math.Abs(x)
			}
		}
	}
	return largest
}

// ignoresNeighbour keeps one request at its place in a pair, and changes the other. The shapes, and
// so the kernels, stay the same, so any difference at all has come from the neighbour.
func (t *batchTrial) ignoresNeighbour(probes []probe, place int) error {
	var first batch.Values
	for _, neighbour := range probes {
		pair := []batch.Values{neighbour.in, neighbour.in}
		pair[place] = probes[place%len(probes)].in
		results, err := t.runBatch(pair...)
		if err != nil {
			return err
		}
		if first == nil {
			first = results[place]
		}
		for _, out := range t.outputs {
			if err := compare.Values(results[place][out.Name], first[out.Name], compare.Tolerance{}); err != nil {
				return fmt.Errorf("output %q changes with the other request in its batch: %w", out.Name, err)
			}
		}
	}
	return nil
}

// resultsVary reports whether the probes reach the outputs at all.
func (t *batchTrial) resultsVary(probes []probe) bool {
	for _, p := range probes[1:] {
		for _, out := range t.outputs {
			if compare.Values(p.out[out.Name], probes[0].out[out.Name], compare.Tolerance{}) != nil {
				return true
			}
		}
	}
	return false
}
