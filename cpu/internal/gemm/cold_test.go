package gemm

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln/internal/host/isa"
)

// BenchmarkColdWeights multiplies a few rows by more matrices than a cache holds, as decoding does.
func BenchmarkColdWeights(b *testing.B) {
	level, err := isa.Detect()
	if err != nil {
		b.Fatal(err)
	}
	weights := Aligned(64 << 20)
	for i := range weights {
		weights[i] = float32(i % 7)
	}
	for _, stack := range []Stack{{K: 768, N: 3072}, {K: 3072, N: 768}} {
		for _, rows := range []int{1, 2, 3, 4, 6, 8, 12, 16, 24, 32} {
			b.Run(fmt.Sprint(rows, "x", stack.K, "x", stack.N), func(b *testing.B) {
				batch, size := NewBatch(level, rows, stack, true, []Pair{{}}, 1), stack.K*stack.N
				a, c := make([]float32, rows*stack.K), make([]float32, rows*stack.N)
				b.SetBytes(int64(4 * size))
				for i := 0; b.Loop(); i++ {
					batch.Run(Operands{A: a, B: weights[i%(len(weights)/size)*size:], C: c})
				}
			})
		}
	}
}
