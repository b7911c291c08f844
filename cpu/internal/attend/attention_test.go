package attend

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
)

// Package cpu tests the results, against the reference kernel.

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
