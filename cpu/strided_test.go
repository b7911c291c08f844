package cpu_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// weaver makes graphs of images whose channels are split, joined, rearranged and convolved.
type weaver struct {
	*ops.Builder
	sample.Source
	images []*graph.Value
}

func channelsOf(v *graph.Value) int {
	channels, _ := v.Type.Shape[1].Int()
	return channels
}

func (w *weaver) image() *graph.Value {
	return w.images[max(w.IntN(len(w.images)), w.IntN(len(w.images)))]
}

func (w *weaver) weights(shape ...int) *graph.Value {
	limit := 1.5 / float64(ops.Product(shape[1:]))
	return w.Const(w.Uniform(tensor.Float32, -limit, limit, shape...))
}

func (w *weaver) next() []*graph.Value {
	x := w.image()
	channels, one := channelsOf(x), func(v *graph.Value) []*graph.Value { return []*graph.Value{v} }
	switch w.IntN(13) {
	case 0, 1:
		size := sample.Pick(w.Source, 1, 1, 3)
		filter := w.weights(sample.Pick(w.Source, 4, 16, 24, 32), channels, size, size)
		y := w.Op("Conv", graph.Attrs{"auto_pad": "SAME_UPPER"}, x, filter)
		return one(w.Op(sample.Pick(w.Source, "Identity", "Relu", "Tanh"), nil, y))
	case 2:
		return one(w.Op("Conv", graph.Attrs{"auto_pad": "SAME_UPPER", "group": channels}, x, w.weights(channels, 1, 3, 3)))
	case 3, 4, 5:
		parts := []*graph.Value{x}
		for len(parts) < 4 && channels < 64 && (len(parts) == 1 || w.Chance(2)) {
			parts = append(parts, w.image())
			channels += channelsOf(parts[len(parts)-1])
		}
		return one(w.Op("Concat", graph.Attrs{"axis": 1}, parts...))
	case 6:
		return w.Node("Split", graph.Attrs{"axis": 1, "num_outputs": min(channels, 2)}, min(channels, 2), x)
	case 7:
		return one(w.Op("Slice", nil, x, w.Ints(-1), w.Ints(-1000), w.Ints(int64(1+w.IntN(3))), w.Ints(-1)))
	case 8:
		return one(w.Op("MaxPool", graph.Attrs{"auto_pad": "SAME_UPPER", "kernel_shape": []int{3, 3}}, x))
	case 9:
		return one(w.Op("InstanceNormalization", graph.Attrs{"epsilon": 0.1}, x, w.Const(w.Tensor(tensor.Float32, channels)), w.Const(w.Tensor(tensor.Float32, channels))))
	case 12:
		groups := 2 - channels%2
		grouped := w.Op("Reshape", nil, x, w.Ints(0, int64(groups), -1))
		y := w.Op("InstanceNormalization", graph.Attrs{"epsilon": 0.1}, grouped, w.weights(groups), w.weights(groups))
		return one(w.Op("Tanh", nil, w.Op("Mul", nil, w.Op("Reshape", nil, y, w.Op("Shape", nil, x)), w.weights(channels, 1, 1))))
	case 10:
		return one(w.Op("Softmax", graph.Attrs{"axis": 1}, x))
	default:
		return one(w.Op("Sub", nil, w.Op("Abs", nil, x), x))
	}
}

func woven(seed uint64) *graph.Graph {
	w := &weaver{Builder: ops.NewBuilder(), Source: sample.New(seed)}
	x := w.Input("x", tensor.Float32, -1, 3, -1, -1)
	w.images = []*graph.Value{w.Op("Conv", nil, x, w.weights(32, 3, 1, 1))}
	for range w.Between(3, 12) {
		w.images = append(w.images, w.next()...)
	}
	return ops.Must(w.Finish(slices.DeleteFunc(w.images, func(v *graph.Value) bool { return v.IsUsed() && !w.Chance(12) })...))
}

func TestStridedValuesKeepResults(t *testing.T) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			for seed := range uint64(40) {
				seed += 100 * uint64(level)
				e := ops.Must(engine.Prepare(&graph.Model{Graph: woven(seed)}, engine.Config{Device: fenced.Device(cpu.At(level))}))
				for _, shape := range [][]int{{1, 3, 7, 8}, {2, 3, 1, 1}, {2, 3, 2, 3}, {0, 3, 2, 2}, {1, 3, 7, 8}} {
					x, g, out := sample.New(seed).Tensor(tensor.Float32, shape...), woven(seed), map[string]tensor.Value{}
					want, refusal := ops.Interpret(ops.Env{Context: t.Context()}, g, []tensor.Value{x})
					err := e.Run(t.Context(), map[string]tensor.Value{"x": x}, out, engine.RunOptions{})
					if refusal != nil { // a Reshape of an empty batch
						if err == nil {
							t.Fatalf("seed %d, shape %v: it does not fail with %v", seed, shape, refusal)
						}
						continue
					}
					for i := 0; err == nil && i < len(want); i++ {
						err = compare.Values(out[fmt.Sprint("y", i)], want[i], compare.Tolerance{Relative: 1e-4, Absolute: 1e-5})
					}
					if err != nil {
						t.Fatalf("seed %d, shape %v: %v\n%s", seed, shape, err, e.Model.Graph)
					}
				}
				ops.Must0(e.Close())
			}
		})
	}
}

// launchesOf returns the operators of the nodes that a run of a graph on ones launches.
func launchesOf(t *testing.T, build func(b *ops.Builder, x *graph.Value) *graph.Value, shape ...int) (kinds []string, arena int) {
	t.Helper()
	b := ops.NewBuilder()
	e := ops.Must(engine.Prepare(&graph.Model{Graph: ops.Must(b.Finish(build(b, b.Input("x", tensor.Float32, shape...))))}, engine.Config{}))
	defer e.Close()
	observer := func(event exec.Event) {
		if event.Node != nil {
			kinds = append(kinds, event.Node.Op)
		} else {
			arena += event.Layout().Arena
		}
	}
	in := map[string]tensor.Value{"x": ops.Must(tensor.New(tensor.Float32, shape...))}
	ops.Must0(e.Run(t.Context(), in, map[string]tensor.Value{}, engine.RunOptions{Observer: observer}))
	return kinds, arena
}

func TestAChainOfViewsIsOneCopy(t *testing.T) {
	kinds, arena := launchesOf(t, func(b *ops.Builder, x *graph.Value) *graph.Value {
		patches := b.Op("Reshape", nil, b.Op("Transpose", graph.Attrs{"perm": []int{2, 0, 1}}, x), b.Ints(-1, 2, 4, 2))
		patches = b.Op("Reshape", nil, b.Op("Transpose", graph.Attrs{"perm": []int{0, 2, 1, 3}}, patches), b.Ints(6, 16, 4))
		return b.Op("Transpose", nil, patches)
	}, 8, 8, 6)
	if len(kinds) != 1 || arena != 0 {
		t.Errorf("it launched %q, with an arena of %d bytes", kinds, arena)
	}
}

func TestPartsAreReadAndWrittenInPlace(t *testing.T) {
	kinds, arena := launchesOf(t, func(b *ops.Builder, x *graph.Value) *graph.Value {
		halves := b.Node("Split", graph.Attrs{"axis": 1, "num_outputs": 2}, 2, x)
		return b.Op("Concat", graph.Attrs{"axis": 1}, b.Op("Neg", nil, halves[1]), b.Op("Abs", nil, halves[0]))
	}, 8, 64)
	if slices.Contains(kinds, "Split") || arena != 0 {
		t.Errorf("it launched %q, with an arena of %d bytes", kinds, arena)
	}
}

func TestRotationsMatchTheirParts(t *testing.T) {
	for seed := range uint64(12) {
		s, level := sample.New(seed), isa.Available()[int(seed)%len(isa.Available())]
		half, heads, length := sample.Pick(s, 1, 5, 32), s.Between(1, 3), sample.Pick(s, 1, 7, 70)
		b := ops.NewBuilder()
		x := b.Op("Transpose", graph.Attrs{"perm": []int{0, 2, 1, 3}}, b.Input("x", tensor.Float32, -1, -1, heads, 2*half))
		cos, sin := b.Input("cos", tensor.Float32, -1, 2*half), b.Input("sin", tensor.Float32, -1, 1, -1, 2*half)
		halves := b.Node("Split", graph.Attrs{"axis": -1, "num_outputs": 2}, 2, x)
		swapped := b.Op("Concat", graph.Attrs{"axis": 3}, b.Op("Neg", nil, halves[1]), halves[0])
		g := ops.Must(b.Finish(b.Op("Add", nil, b.Op("Mul", nil, sin, swapped), b.Op("Mul", nil, cos, x))))
		in := []tensor.Value{s.Tensor(tensor.Float32, 2, length, heads, 2*half), s.Tensor(tensor.Float32, length, 2*half), s.Tensor(tensor.Float32, 2, 1, length, 2*half)}
		want, out := ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, g, in)), map[string]tensor.Value{}
		e := ops.Must(engine.Prepare(&graph.Model{Graph: g}, engine.Config{Device: fenced.Device(cpu.At(level))}))
		ops.Must0(e.Run(t.Context(), map[string]tensor.Value{"x": in[0], "cos": in[1], "sin": in[2]}, out, engine.RunOptions{}))
		fused := slices.ContainsFunc(g.Nodes, func(n *graph.Node) bool { return n.OpType == "Rotation" })
		if err := compare.Values(out["y0"], want[0], compare.Tolerance{Relative: 1e-6, Absolute: 1e-6}); err != nil || !fused {
			t.Errorf("seed %d: %v\n%s", seed, err, g)
		}
	}
}

func TestNormsKeepTheirChannelsLast(t *testing.T) {
	for seed := range uint64(24) {
		s, level := sample.New(seed), isa.Available()[int(seed)%len(isa.Available())]
		channels, side := sample.Pick(s, 4, 6, 48), sample.Pick(s, 1, 9, 40)
		b := ops.NewBuilder()
		x := b.Op("Transpose", graph.Attrs{"perm": []int{0, 3, 1, 2}}, b.Input("x", tensor.Float32, 2, side, 12, channels))
		x = b.Op("MaxPool", graph.Attrs{"kernel_shape": []int{1, 1}}, x)
		scale, bias := b.Const(s.Tensor(tensor.Float32, channels)), b.Const(s.Tensor(tensor.Float32, channels))
		g := ops.Must(b.Finish(b.Op("Relu", nil, b.Op("GroupNormalization", graph.Attrs{"num_groups": sample.Pick(s, 1, 2, channels)}, x, scale, bias))))
		span := sample.Pick(s, [2]float64{-1, 1}, [2]float64{1e6, 1e6 + 2}, [2]float64{-1e30, 1e30})
		in := s.Uniform(tensor.Float32, span[0], span[1], 2, side, 12, channels)
		want, out := ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, g, []tensor.Value{in})), map[string]tensor.Value{}
		e := ops.Must(engine.Prepare(&graph.Model{Graph: g}, engine.Config{Device: fenced.Device(cpu.At(level))}))
		ops.Must0(e.Run(t.Context(), map[string]tensor.Value{"x": in}, out, engine.RunOptions{}))
		if err := compare.Values(out["y0"], want[0], compare.Tolerance{Relative: 1e-5, Absolute: 1e-5}); err != nil || len(g.Nodes) != 3 {
			t.Errorf("seed %d: %v\n%s", seed, err, g)
		}
	}
}
