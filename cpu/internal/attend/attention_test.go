package attend

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
)

// Package cpu tests the results, against the reference kernel. Its caches are too short for spans.

func TestSpansGiveWhatWholeHeadsDo(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	values := func(n int) []float32 {
		data := fenced.Floats(t, n)
		for i := range data {
			data[i] = float32(r.NormFloat64())
		}
		return data
	}
	for _, level := range isa.Available() {
		for range 30 {
			group, shared, depth, keys, queries := 2+r.IntN(3), 1+r.IntN(2), 8+8*r.IntN(4), leastSpans*spanKeys+r.IntN(200), 1+r.IntN(3)
			heads := group * shared
			tokens := Layout{Strides: [4]int{queries * heads * depth, depth, heads * depth, 1}}
			cache := Layout{Strides: [4]int{shared * keys * depth, keys * depth, depth, 1}, Group: group}
			s := Shape{
				Batch: 2, Heads: heads, Queries: queries, Keys: keys, Depth: depth, ValueDepth: depth, Q: tokens, K: cache, V: cache, Out: tokens,
				Mask: Layout{Strides: [4]int{3: 1}}, Scale: 0.5, Causal: true, Window: r.IntN(2) * r.IntN(keys), Softcap: float32(5 * r.IntN(2)),
			}
			short := r.IntN(keys - queries)
			o := Operands{
				Q: values(2 * tokens.Strides[0]), K: values(2 * cache.Strides[0]), V: values(2 * cache.Strides[0]), Mask: values(keys), Sinks: values(heads),
				Extents: []Extent{{keys - queries, keys}, {short, short + queries}},
			}
			var results [2][]float32
			for i := range results {
				k := New(level, s, 2)
				if k.querySize *= i; i == 1 && k.querySize == 0 {
					t.Fatal("the shape does not take spans")
				}
				o.Out, o.Scratch = values(len(o.Q)), values(k.Scratch())
				k.Run(o)
				results[i] = o.Out
			}
			if !slices.EqualFunc(results[0], results[1], func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }) {
				t.Fatalf("%s: %+v differs", level, s)
			}
		}
	}
}

func BenchmarkAttention(b *testing.B) {
	level, err := isa.Detect()
	if err != nil {
		b.Fatal(err)
	}
	for _, c := range []struct{ queries, keys, depth int }{{128, 128, 32}, {197, 197, 64}, {512, 512, 64}, {1, 512, 64}, {16, 16, 32}} {
		b.Run(fmt.Sprint(c), func(b *testing.B) {
			const heads = 12
			tokens := Layout{Strides: [4]int{0, c.depth, heads * c.depth, 1}}
			kernel := New(level, Shape{
				Batch: 1, Heads: heads, Queries: c.queries, Keys: c.keys, Depth: c.depth, ValueDepth: c.depth,
				Q: tokens, K: tokens, V: tokens, Out: tokens, Mask: Layout{Strides: [4]int{3: 1}}, Scale: 0.125,
			}, 1)
			values := func(n int) []float32 {
				data := gemm.Aligned(n)
				for i := range data {
					data[i] = float32(i%7-3) / 4
				}
				return data
			}
			o := Operands{
				Q: values(c.queries * heads * c.depth), K: values(c.keys * heads * c.depth), V: values(c.keys * heads * c.depth),
				Out: values(c.queries * heads * c.depth), Mask: values(c.keys), Scratch: values(kernel.Scratch()),
			}
			best := math.Inf(1)
			for b.Loop() {
				start := b.Elapsed()
				kernel.Run(o)
				best = min(best, float64(b.Elapsed()-start))
			}
			b.ReportMetric(4*float64(heads*c.queries*c.keys*c.depth)/best, "peak-GFLOP/s")
		})
	}
}
