package devicetest

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// RunLocality checks that an output's error is bounded by the values that its own formula reads: an
// outlier disturbs no output that it does not change, and what is zero by its formula is exactly zero.
func RunLocality(t *testing.T, d device.Device, opts Options) {
	t.Helper()
	eachCase(t, opts, func(c Case) error {
		original := c.Model().Graph
		if slices.ContainsFunc(original.Nodes, ops.IsRandom) {
			return nil
		}
		e, err := engine.Prepare(c.Model(), engine.Config{Device: d, Options: opts.Device})
		if err != nil {
			return err
		}
		defer e.Close()
		if err := c.checkLocality(t.Context(), e); err != nil {
			return fmt.Errorf("%w\n%s\nran as %s", err, original, e.Model.Graph)
		}
		return nil
	})
}

func (c Case) checkLocality(ctx context.Context, e *engine.Engine) error {
	s := sample.New(c.Seed)
	for i, value := range c.Inputs[0] {
		x := value.(*tensor.Tensor)
		if x.DType() != tensor.Float32 || compare.Values(x, c.Inputs[1][i], compare.Tolerance{}) == nil {
			continue // it is no data
		}
		input, lowest := c.Model().Graph.Inputs[i].Value, -math.MaxFloat32
		if reaches(input, isScored) {
			lowest = -1e30 // a score that overflows is NaN under a mask of -Inf, by the formula itself
		}
		for _, outlier := range []float64{1e7, lowest, sample.Pick(s, math.Inf(1), math.NaN())} {
			if math.IsNaN(outlier-outlier) && reaches(input, isFilter) {
				continue // padding may be skipped or multiplied
			}
			at := s.IntN(x.Len())
			planted := replaced(c.Inputs[0], i, outlier, func(j int) bool { return j == at })
			unchanged := func(want, before float64) bool { return want == before }
			if err := c.checkWhere(ctx, e, planted, c.Inputs[0], unchanged, c.Tolerance(device.FP32)); err != nil {
				return fmt.Errorf("with %g at %d of input %d: %w", outlier, at, i, err)
			}
		}
		width := append([]int{1}, x.Shape()...)[x.Rank()]
		start := s.IntN(width)
		inBand := func(j int) bool { return (j+start)%width <= width/2 }
		alwaysZero := func(want, other float64) bool { return want == 0 && other == 0 }
		if err := c.checkWhere(ctx, e, replaced(c.Inputs[0], i, 0, inBand), replaced(c.Inputs[1], i, 0, inBand), alwaysZero, compare.Tolerance{}); err != nil {
			return fmt.Errorf("with a band of zeros in input %d: %w", i, err)
		}
	}
	return nil
}

// reaches reports whether v, or a view of it, has such a use.
func reaches(v *graph.Value, such func(graph.Use) bool) bool {
	return slices.ContainsFunc(v.Uses(), func(use graph.Use) bool {
		if _, isView := use.Node.Op.(ops.Viewer); isView {
			return reaches(use.Node.Outputs[0], such)
		}
		return such(use)
	})
}

func isFilter(use graph.Use) bool {
	return strings.HasPrefix(use.Node.OpType, "Conv") && use.Index == 1
}
func isScored(use graph.Use) bool { return use.Node.OpType == "FusedAttention" && use.Index < 2 }

func replaced(inputs []tensor.Value, input int, by float64, chosen func(int) bool) []tensor.Value {
	x := inputs[input].(*tensor.Tensor)
	values := ops.Floats(x)
	for i := range values {
		if chosen(i) {
			values[i] = by
		}
	}
	inputs = slices.Clone(inputs)
	inputs[input] = ops.Make(x.DType(), values, x.Shape()...)
	return inputs
}

// checkWhere compares the elements of a run that are chosen by their right values, for its inputs and for others.
func (c Case) checkWhere(
	ctx context.Context, e *engine.Engine, inputs, others []tensor.Value, chosen func(want, other float64) bool, tolerance compare.Tolerance,
) error {
	reference := func(in []tensor.Value) []tensor.Value {
		return ops.Must(ops.Interpret(ops.Env{Context: ctx}, c.Model().Graph, in))
	}
	wants, otherWants, out := reference(inputs), reference(others), map[string]tensor.Value{}
	if err := e.Run(ctx, copiesByName(e, inputs), out, engine.RunOptions{}); err != nil {
		return err
	}
	for i, output := range e.Model.Graph.Outputs {
		want := wants[i].(*tensor.Tensor)
		if want.DType() != tensor.Float32 {
			continue
		}
		got, right := ops.Floats(out[output.Name].(*tensor.Tensor)), ops.Floats(want)
		for j, other := range ops.Floats(otherWants[i].(*tensor.Tensor)) {
			if !chosen(right[j], other) {
				got[j] = right[j]
			}
		}
		if err := compare.Values(ops.Make(tensor.Float32, got, want.Shape()...), want, tolerance); err != nil {
			return fmt.Errorf("output %s: %w", output.Name, err)
		}
	}
	return nil
}
