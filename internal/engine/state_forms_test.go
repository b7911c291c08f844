package engine_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// checkState holds a State to plain runs. The model's inputs k and v are caches of a shape, in which
// -1 marks the axis that grows, and its other inputs have 1 for that.
func checkState(t *testing.T, b *ops.Builder, from map[string]string, outputs ...*graph.Value) {
	t.Helper()
	g, random := ops.Must(b.Finish(outputs...)), sample.New(1)
	draw := func(in graph.Input, length int) tensor.Value {
		shape := make([]int, in.Declared.Rank())
		for i, d := range in.Declared.Shape {
			var known bool
			if shape[i], known = d.Int(); !known {
				shape[i] = length
			}
		}
		return random.Uniform(tensor.Float32, -1, 1, shape...)
	}
	inputs := g.Inputs
	e := ops.Must(engine.Prepare(&graph.Model{Graph: g}, engine.Config{Verify: true}))
	defer e.Close()
	s := ops.Must(e.NewState(from))
	defer s.Close()
	var got, want []named
	for _, start := range []int{0, 3, 0} {
		s.Reset()
		plain := named{}
		for step := range 20 {
			in := named{}
			for _, input := range inputs {
				if name := input.Value.Name; from[name] == "" {
					in[name] = draw(input, 1)
				} else if step == 0 {
					in[name] = draw(input, start)
				}
			}
			maps.Copy(plain, in)
			a, b := named{}, named{}
			ops.Must0(s.Run(t.Context(), in, a, engine.RunOptions{}))
			ops.Must0(e.Run(t.Context(), plain, b, engine.RunOptions{}))
			for input, output := range from {
				plain[input] = b[output]
			}
			got, want = append(got, a), append(want, b)
		}
	}
	for run := range got { // only now, so that a later run would have overwritten what it shares
		for name, v := range got[run] {
			if err := compare.Values(v, want[run][name], compare.Tolerance{Relative: 1e-5, Absolute: 1e-5}); err != nil {
				t.Fatalf("run %d, output %s: %v", run, name, err)
			}
		}
	}
}

// cached returns an input that is a cache, and that cache with another input appended.
func cached(b *ops.Builder, name string, shape []int, axis int) (past, present *graph.Value) {
	past = b.Input(name, tensor.Float32, shape...)
	return past, b.Op("Concat", graph.Attrs{"axis": int64(axis)}, past, b.Input("new_"+name, tensor.Float32, shape...))
}

func TestStateAttendsToCachesInAnyLayout(t *testing.T) {
	for _, stored := range [][]int{{0, 1, 2, 3}, {0, 1, 3, 2}, {0, 2, 1, 3}, {2, 0, 1, 3}, {3, 0, 1, 2}, {0, 3, 2, 1}} {
		for _, heads := range []int{1, 2} {
			t.Run(fmt.Sprint(stored, heads), func(t *testing.T) {
				b, axes := ops.NewBuilder(), make([]int64, 4)
				for at, axis := range stored {
					axes[axis] = int64(at)
				}
				shape := ops.Permute([]int{heads, heads, -1, depth}, stored)
				_, k := cached(b, "k", shape, int(axes[2]))
				_, v := cached(b, "v", shape, int(axes[2]))
				keys := b.Op("Transpose", graph.Attrs{"perm": ops.Permute(axes, []int{0, 1, 3, 2})}, k)
				weights := b.Op("Softmax", nil, b.Op("MatMul", nil, b.Input("q", tensor.Float32, heads, heads, 1, depth), keys))
				y := b.Op("MatMul", nil, weights, b.Op("Transpose", graph.Attrs{"perm": axes}, v))
				checkState(t, b, map[string]string{"k": "y1", "v": "y2"}, y, k, v)
			})
		}
	}
}

func TestStateCarriesCachesThatHaveOtherUses(t *testing.T) {
	type values = []*graph.Value
	for name, outputs := range map[string]func(b *ops.Builder, past, k, v *graph.Value) values{
		"an output too":         func(_ *ops.Builder, _, k, v *graph.Value) values { return values{k, v, k} },
		"the past as an output": func(_ *ops.Builder, past, k, v *graph.Value) values { return values{k, v, past} },
		"one value twice":       func(_ *ops.Builder, _, k, v *graph.Value) values { return values{k, k, v} },
		"swapped":               func(b *ops.Builder, _, k, v *graph.Value) values { return values{v, k, b.Op("Neg", nil, v)} },
		"a step behind":         func(_ *ops.Builder, past, k, v *graph.Value) values { return values{k, past, v} },
		"the past in a sequence": func(b *ops.Builder, past, k, v *graph.Value) values {
			return values{k, v, b.Op("SequenceConstruct", nil, past)}
		},
		"the present in a sequence": func(b *ops.Builder, _, k, v *graph.Value) values {
			return values{k, v, b.Op("SequenceConstruct", nil, k)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := ops.NewBuilder()
			past, k := cached(b, "k", []int{2, -1, 3}, 1)
			_, v := cached(b, "v", []int{2, -1, 3}, 1)
			checkState(t, b, map[string]string{"k": "y0", "v": "y1"}, outputs(b, past, k, v)...)
		})
	}
}

func TestStateLendsACacheToSubgraphs(t *testing.T) {
	for _, kind := range []string{"If", "Loop"} {
		t.Run(kind, func(t *testing.T) {
			b := ops.NewBuilder()
			_, k := cached(b, "k", []int{2, 2, -1, depth}, 2)
			_, v := cached(b, "v", []int{2, 2, -1, depth}, 2)
			q := b.Input("q", tensor.Float32, 2, 2, 1, depth)
			attend := func(b *ops.Builder, q *graph.Value) *graph.Value {
				keys := b.Op("Transpose", graph.Attrs{"perm": []int64{0, 1, 3, 2}}, k)
				return b.Op("MatMul", nil, b.Op("Softmax", nil, b.Op("MatMul", nil, q, keys)), v)
			}
			var y *graph.Value
			if first, second := ops.NewBuilder(), ops.NewBuilder(); kind == "If" {
				y = b.Op(kind, graph.Attrs{
					"then_branch": ops.Must(first.Finish(attend(first, q))), "else_branch": ops.Must(second.Finish(attend(second, second.Op("Neg", nil, q)))),
				}, b.Op("Greater", nil, b.Input("c", tensor.Float32), b.Const(tensor.Scalar[float32](0))))
			} else {
				first.Input("i", tensor.Int64)
				body := ops.Must(first.Finish(first.Input("more", tensor.Bool), attend(first, first.Input("x", tensor.Float32, 2, 2, 1, depth))))
				y = b.Op(kind, graph.Attrs{"body": body}, b.Const(tensor.Scalar[int64](2)), nil, q)
			}
			checkState(t, b, map[string]string{"k": "y1", "v": "y2"}, y, k, v)
		})
	}
}
