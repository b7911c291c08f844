package engine_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const (
	batch, keyHeads, group, depth = 2, 2, 2, 8
	width                         = keyHeads * depth
)

// layer builds one layer of a decoder. Its inputs are x, the position of each sequence's last key,
// the number of keys, and the caches; its outputs are a result and the caches.
type layer struct {
	*ops.Builder
	random         sample.Source
	x, last, total *graph.Value
	past           []*graph.Value
}

func (l layer) project(heads int) *graph.Value {
	return l.Op("MatMul", nil, l.x, l.Const(l.random.Uniform(tensor.Float32, -0.5, 0.5, width, heads*depth)))
}

func (l layer) heads(count int) *graph.Value {
	split := l.Op("Reshape", nil, l.project(count), l.Ints(0, 0, int64(count), depth))
	return l.Op("Transpose", graph.Attrs{"perm": []int64{0, 2, 1, 3}}, split)
}

func (l layer) concat(axis int64, parts ...*graph.Value) *graph.Value {
	return l.Op("Concat", graph.Attrs{"axis": axis}, parts...)
}

func (l layer) length(v *graph.Value) *graph.Value {
	return l.Op("Gather", nil, l.Op("Shape", nil, v), l.Ints(2))
}

func (l layer) microsoft(opType string, attrs graph.Attrs, outputs int, in ...*graph.Value) []*graph.Value {
	return l.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: opType, Attrs: attrs, Inputs: in}, outputs)
}

// exported is attention as PyTorch writes it out, with repeated heads and a mask that Where applies.
func (l layer) exported() []*graph.Value {
	cache := []*graph.Value{l.heads(keyHeads), l.heads(keyHeads)}
	var repeated [2]*graph.Value
	for i := range cache {
		if l.past != nil {
			cache[i] = l.concat(-2, l.past[i], cache[i])
		}
		n := l.length(cache[i])
		wide := l.Op("Expand", nil, l.Op("Unsqueeze", nil, cache[i], l.Ints(2)), l.concat(0, l.Ints(batch, keyHeads, group), n, l.Ints(depth)))
		repeated[i] = l.Op("Reshape", nil, wide, l.concat(0, l.Ints(batch, keyHeads*group), n, l.Ints(depth)))
	}
	scores := l.Op("MatMul", nil, l.heads(keyHeads*group), l.Op("Transpose", graph.Attrs{"perm": []int64{0, 1, 3, 2}}, repeated[0]))
	flags := sample.New(1).Tensor(tensor.Bool, 256)
	ops.Must(tensor.Data[bool](flags))[0] = true
	seen := l.Op("Slice", nil, l.Const(flags), l.Ints(0), l.length(repeated[0]))
	weights := l.Op("Softmax", nil, l.Op("Where", nil, seen, scores, l.Const(tensor.Scalar[float32](-math.MaxFloat32))))
	return append([]*graph.Value{l.Op("MatMul", nil, weights, repeated[1])}, cache...)
}

// merged takes the branch without a cache if that is empty.
func (l layer) merged() []*graph.Value {
	branch := func(past []*graph.Value) *graph.Graph {
		inner := l
		inner.Builder, inner.random, inner.past = ops.NewBuilder(), sample.New(2), past
		return ops.Must(inner.Finish(inner.exported()...))
	}
	attrs := graph.Attrs{"then_branch": branch(l.past), "else_branch": branch(nil)}
	return l.Add(&graph.Node{OpType: "If", Attrs: attrs, Inputs: []*graph.Value{l.Op("Greater", nil, l.length(l.past[0]), l.Ints(0))}}, 3)
}

func (l layer) groupQuery() []*graph.Value {
	angles := func() *graph.Value { return l.Const(l.random.Uniform(tensor.Float32, -1, 1, 256, depth/2)) }
	attrs := graph.Attrs{"num_heads": int64(keyHeads * group), "kv_num_heads": int64(keyHeads), "do_rotary": int64(1)}
	return l.microsoft("GroupQueryAttention", attrs, 3,
		l.project(keyHeads*(group+2)), nil, nil, l.past[0], l.past[1], l.last, l.total, angles(), angles())
}

// borrowing has a second layer with no keys of its own, which attends to the cache of the first.
func (l layer) borrowing() []*graph.Value {
	out, none := slices.Clone(l.groupQuery()), l.Const(ops.Must(tensor.New(tensor.Float32, batch, 0, width)))
	attrs := graph.Attrs{"num_heads": int64(keyHeads * group), "kv_num_heads": int64(keyHeads)}
	out[0] = l.microsoft("GroupQueryAttention", attrs, 3, out[0], none, none, out[1], out[2], l.last, l.total)[0]
	return out
}

var decoders = []struct {
	name    string
	build   func(layer) []*graph.Value
	stacked bool // one cache holds the keys and the values
	copied  bool
	narrow  bool // the cache is float16
}{
	{name: "Concat", build: layer.exported},
	{name: "merged", build: layer.merged},
	{name: "GroupQueryAttention", build: layer.groupQuery},
	{name: "GroupQueryAttention on float16", build: layer.groupQuery, narrow: true},
	{name: "borrowed", build: layer.borrowing},
	{name: "borrowed float16", build: layer.borrowing, narrow: true},
	{name: "Attention", build: func(l layer) []*graph.Value {
		in := []*graph.Value{l.heads(keyHeads * group), l.heads(keyHeads), l.heads(keyHeads), nil, l.past[0], l.past[1]}
		return l.Add(&graph.Node{OpType: "Attention", Attrs: graph.Attrs{"is_causal": int64(1)}, Inputs: in}, 3)
	}},
	{name: "MultiHeadAttention", build: func(l layer) []*graph.Value {
		return l.microsoft("MultiHeadAttention", graph.Attrs{"num_heads": int64(keyHeads), "unidirectional": int64(1)}, 3,
			l.project(keyHeads), l.project(keyHeads), l.project(keyHeads), nil, nil, nil, l.past[0], l.past[1])
	}},
	{name: "com.microsoft.Attention", stacked: true, build: func(l layer) []*graph.Value {
		return l.microsoft("Attention", graph.Attrs{"num_heads": int64(keyHeads), "unidirectional": int64(1)}, 2,
			l.x, l.Const(l.random.Uniform(tensor.Float32, -0.5, 0.5, width, 3*width)), nil, nil, l.past[0])
	}},
	{name: "other readers", copied: true, build: func(l layer) []*graph.Value {
		out := l.exported()
		out[0] = l.Op("Sum", nil, out[0], l.Op("ReduceSum", nil, l.past[0]), l.Op("ReduceSum", nil, out[2]))
		return out
	}},
}

// decoding runs a layer step by step, and holds it to the reference kernels on a cache of their own.
type decoding struct {
	*testing.T
	random   sample.Source
	original *graph.Graph
	plan     *exec.Plan
	carries  []*exec.Carry
	cache    []tensor.Value
	tol      compare.Tolerance
}

const firstCache = 3 // among the inputs

func newDecoding(t *testing.T, build func(layer) []*graph.Value, stacked, narrow bool) *decoding {
	dtype, tol := tensor.Float32, compare.Tolerance{Relative: 1e-4, Absolute: 1e-4}
	if narrow {
		dtype, tol = tensor.Float16, compare.Tolerance{Relative: 1e-3, Absolute: 1e-4} // a new row may round the other way
	}
	shapes := [][]int{{batch, keyHeads, -1, depth}, {batch, keyHeads, -1, depth}}
	if stacked {
		shapes = [][]int{{2, batch, keyHeads, -1, depth}}
	}
	model := func() *graph.Graph {
		b := ops.NewBuilder()
		l := layer{b, sample.New(2), b.Input("x", tensor.Float32, batch, -1, width), b.Input("last", tensor.Int32, batch), b.Input("total", tensor.Int32), nil}
		for i, shape := range shapes {
			l.past = append(l.past, b.Input(fmt.Sprint("past", i), dtype, shape...))
		}
		return ops.Must(b.Finish(build(l)...))
	}
	e := ops.Must(engine.Prepare(&graph.Model{Graph: model()}, engine.Config{Verify: true}))
	t.Cleanup(func() { ops.Must0(e.Close()) })
	d := &decoding{T: t, random: sample.New(3), original: model(), plan: e.Plan, tol: tol}
	for i, shape := range shapes {
		shape[len(shape)-2] = 0
		d.cache = append(d.cache, ops.Must(tensor.New(dtype, shape...)))
		d.carries = append(d.carries, &exec.Carry{Input: firstCache + i, Output: 1 + i})
	}
	return d
}

// inputs draws some tokens. The second sequence is shorter by lag.
func (d *decoding) inputs(tokens, lag int) []tensor.Value {
	past := d.cache[0].(*tensor.Tensor)
	total := past.Dim(past.Rank()-2) + tokens
	return []tensor.Value{
		d.random.Uniform(tensor.Float32, -1, 1, batch, tokens, width),
		ops.Make(tensor.Int32, []int64{int64(total - 1), int64(max(total-1-lag, 0))}, batch), tensor.Scalar(int32(total)),
	}
}

func (d *decoding) run(ctx context.Context, in []tensor.Value, result tensor.Value, observer exec.Observer) (tensor.Value, error) {
	in = slices.Concat(in, d.cache)
	for _, c := range d.carries {
		if c.Resumed = c.Value() != nil; c.Resumed {
			in[c.Input] = c.Value()
		}
	}
	out := append([]tensor.Value{result}, make([]tensor.Value, len(d.cache))...)
	err := d.plan.Run(ctx, in, out, exec.RunOptions{Carries: d.carries, Observer: observer})
	return out[0], err
}

// step reports whether each cache stayed where it was.
func (d *decoding) step(tokens, lag int) (stayed bool) {
	d.Helper()
	addresses := func() (all []*byte) {
		for _, c := range d.carries {
			if t, ok := c.Value().(*tensor.Tensor); ok {
				all = append(all, unsafe.SliceData(ops.Must(t.Bytes())))
			}
		}
		return all
	}
	in, before, tolerance := d.inputs(tokens, lag), addresses(), d.tol
	want := ops.Must(ops.Interpret(ops.Env{Context: d.Context()}, d.original, slices.Concat(in, d.cache)))
	if err := compare.Values(ops.Must(d.run(d.Context(), in, nil, nil)), want[0], tolerance); err != nil {
		d.Fatalf("%d tokens after %s: %v", tokens, d.cache[0], err)
	}
	plain := make([]tensor.Value, len(want))
	ops.Must0(d.plan.Run(d.Context(), slices.Concat(in, d.cache), plain, exec.RunOptions{}))
	if err := compare.Lists(plain, want, tolerance); err != nil {
		d.Fatalf("%d tokens after %s, without a state: %v", tokens, d.cache[0], err)
	}
	d.cache = want[1:]
	return slices.Equal(before, addresses())
}

// fail makes two runs that get as far as writing to the cache, and would overwrite a part of it.
func (d *decoding) fail() {
	d.Helper()
	if _, err := d.run(d.Context(), d.inputs(1, 5), vector(), nil); err == nil {
		d.Fatal("a result of the wrong shape was accepted")
	}
	ctx, cancel := context.WithCancel(d.Context())
	defer cancel()
	if _, err := d.run(ctx, d.inputs(2, 4), nil, func(e exec.Event) {
		if e.Node != nil && (e.Node.Op == "ai.kiln.FusedAttention" || e.Node.Op == "com.microsoft.GroupQueryAttention") {
			cancel()
		}
	}); err == nil {
		d.Fatal("the run was not cancelled")
	}
}

func TestACacheGrowsInPlaceAndSurvivesFailures(t *testing.T) {
	for _, decoder := range decoders {
		t.Run(decoder.name, func(t *testing.T) {
			d := newDecoding(t, decoder.build, decoder.stacked, decoder.narrow)
			empty := d.cache
			for round, mostMoves := range []int{4, 3} {
				d.step(5+round, 2)
				moves := 0
				for i := range 40 {
					if !d.step([]int{1, 1, 1, 3, 1, 1, 1, 9}[i%8], 2) {
						moves++
					}
					if i%3 == 0 {
						d.fail()
					}
				}
				if moves > mostMoves != decoder.copied {
					t.Errorf("the cache moved in %d of 40 steps", moves)
				}
				d.cache = empty
				for _, c := range d.carries {
					c.Reset()
				}
			}
		})
	}
}

func TestDecodingRejectsPositionsOutsideTheCacheAndTheTables(t *testing.T) {
	rotary := func(l layer) []*graph.Value {
		out, angles := slices.Clone(l.groupQuery()), l.Const(l.random.Uniform(tensor.Float32, -1, 1, 3, depth/2))
		out[0] = l.microsoft("RotaryEmbedding", nil, 1, out[0], l.Op("Unsqueeze", nil, l.last, l.Ints(1)), angles, angles)[0]
		return out
	}
	d := newDecoding(t, rotary, false, false)
	d.step(1, 0)
	for want, lengths := range map[string][2]int32{
		"seqlens_k holds 2, want 0 to 1":                 {2, 2},
		"seqlens_k holds -1":                             {-1, 2},
		"would have 2 cached keys, but past_key holds 1": {2, 9},
	} {
		in := d.inputs(1, 0)
		in[1], in[2] = ops.Must(tensor.FromSlice([]int32{1, lengths[0]}, batch)), tensor.Scalar(lengths[1])
		if _, err := d.run(t.Context(), in, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	d.step(1, 0)
	d.step(1, 0)
	if _, err := d.run(t.Context(), d.inputs(1, 0), nil, nil); err == nil || !strings.Contains(err.Error(), "position 3 is out of range") {
		t.Errorf("got %v, want a position that is out of range", err)
	}
}

// Bindings share the launches and buffers of steps whose shapes agree, so each must place them anew.
func TestBindingsThatShareStepsKeepTheirOwnViews(t *testing.T) {
	b := ops.NewBuilder()
	x := b.Input("x", tensor.Float32, -1)
	n := b.Op("Shape", nil, x)
	table := b.Const(ops.Make(tensor.Float32, []float64{10, 20, 30, 40, 50}, 5))
	entry := b.Op("Slice", nil, table, n, b.Op("Add", nil, n, b.Ints(1)))
	e := ops.Must(engine.Prepare(&graph.Model{Graph: ops.Must(b.Finish(b.Op("Add", nil, b.Op("Neg", nil, entry), b.Op("ReduceSum", nil, x))))}, engine.Config{}))
	defer e.Close()
	for _, length := range []int{1, 2, 1, 4, 0, 2, 4} {
		out := named{}
		ops.Must0(e.Run(t.Context(), named{"x": vector(slices.Repeat([]float64{1}, length)...)}, out, engine.RunOptions{}))
		if err := compare.Values(out["y0"], vector(float64(length-10*(length+1))), compare.Tolerance{}); err != nil {
			t.Errorf("length %d: %v", length, err)
		}
	}
}
