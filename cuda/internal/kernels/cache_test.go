package kernels_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestACacheThatConcatExtendsGrowsInPlace(t *testing.T) {
	const batch, heads, size, width = 2, 2, 16, 32
	grouped := func(b *ops.Builder, x *graph.Value) []*graph.Value {
		past := func(name string) *graph.Value { return b.Input(name, tensor.Float32, batch, heads, -1, size) }
		queries := b.Op("Concat", graph.Attrs{"axis": int64(2)}, x, b.Op("Cos", nil, x))
		attrs := graph.Attrs{"is_causal": int64(1), "q_num_heads": int64(2 * heads), "kv_num_heads": int64(heads)}
		return b.Node("Attention", attrs, 3, queries, b.Op("Neg", nil, x), x, nil, past("keys"), past("values"))
	}
	stacked := func(b *ops.Builder, x *graph.Value) []*graph.Value {
		weights := b.Const(sample.New(2).Uniform(tensor.Float32, -0.3, 0.3, width, 3*width))
		return b.Add(&graph.Node{
			Domain: ops.MicrosoftDomain, OpType: "Attention", Attrs: graph.Attrs{"num_heads": int64(heads), "unidirectional": int64(1)},
			Inputs: []*graph.Value{x, weights, nil, nil, b.Input("past", tensor.Float32, 2, batch, heads, -1, size)},
		}, 2)
	}
	card := gputest.Card(t)
	for name, c := range map[string]struct {
		build     func(*ops.Builder, *graph.Value) []*graph.Value
		empty     []int
		precision device.Precision
		within    float64
	}{
		"grouped heads":                 {grouped, []int{batch, heads, 0, size}, device.FP32, 1e-4},
		"grouped heads on tensor cores": {grouped, []int{batch, heads, 0, size}, device.TF32, 1e-2},
		"stacked":                       {stacked, []int{2, batch, heads, 0, size}, device.FP32, 1e-4},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := func() *graph.Graph {
				b := ops.NewBuilder()
				return ops.Must(b.Finish(c.build(b, b.Input("x", tensor.Float32, batch, -1, width))...))
			}
			e := ops.Must(engine.Prepare(&graph.Model{Graph: model()}, engine.Config{Device: kernels.Device{Card: card}, Options: device.Options{Precision: c.precision}}))
			defer e.Close()
			var carries []*exec.Carry
			cache := slices.Repeat([]tensor.Value{ops.Must(tensor.New(tensor.Float32, c.empty...))}, len(model().Inputs)-1)
			for i := range cache {
				carries = append(carries, &exec.Carry{Input: 1 + i, Output: 1 + i})
				defer carries[i].Close()
			}
			var last tensor.DeviceMemory
			for step, tokens := range []int{3, 1, 1, 2, 260, 1} {
				in := append([]tensor.Value{sample.New(uint64(step)).Uniform(tensor.Float32, -1, 1, batch, tokens, width)}, cache...)
				want, got := ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, model(), in)), make([]tensor.Value, len(in))
				for _, carry := range carries {
					if carry.Resumed = step > 0; carry.Resumed {
						in[carry.Input] = carry.Value()
					}
				}
				ops.Must0(e.Plan.Run(t.Context(), in, got, exec.RunOptions{Carries: carries}))
				if err := compare.Values(got[0], want[0], compare.Tolerance{Relative: c.within, Absolute: c.within}); err != nil {
					t.Fatalf("step %d: %v", step, err)
				}
				memory, _ := carries[0].Value().(*tensor.Tensor).DeviceMemory()
				if moved := memory != last; moved != (step == 0 || tokens > 256) {
					t.Errorf("step %d: it is %v that the cache moved", step, moved)
				}
				cache, last = want[1:], memory
			}
		})
	}
}
