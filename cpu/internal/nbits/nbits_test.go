package nbits

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops/blockquant"
)

func randomSource(r *rand.Rand, k, n, bits, block, zeros int) Source {
	blocks := n * gemm.CeilDiv(k, block)
	src := Source{K: k, N: n, Bits: bits, Block: block, Levels: make([]byte, blocks*block*bits/8)}
	for i := range src.Levels {
		src.Levels[i] = byte(r.Uint32())
	}
	halves := r.IntN(2) == 0
	for range blocks {
		top, scale := float32(int(1)<<bits), float32(r.NormFloat64())
		if halves {
			scale = float16.Fromfloat32(scale).Float32()
		}
		src.Scales = append(src.Scales, scale)
		src.Zeros = append(src.Zeros, []float32{top / 2, float32(r.IntN(1 << bits)), top * r.Float32()}[zeros])
	}
	return src
}

// check allows the error of a float32 sum: √K roundings of the magnitudes of its terms.
func check(t *testing.T, level isa.Level, src Source, a []float32, rounds bool, threads int) {
	t.Helper()
	m, blocks := len(a)/src.K, len(src.Scales)/src.N
	w := Pack(level, src, threads)
	if src.K%2 == 0 {
		w.Next = Pack(level, randomSource(rand.New(rand.NewPCG(1, 2)), 16, 1+src.K, 4, 16, sharedZero), 1)
	}
	p, c := NewProduct(w, m, rounds, threads), fenced.Floats(t, m*src.N)
	p.Run(nil, c, a, fenced.Floats(t, p.Scratch()), nil)
	for row := range m {
		x := slices.Clone(a[row*src.K:][:src.K])
		for at := 0; rounds && at < src.K; at += src.Block {
			blockquant.RoundToInt8(x[at:min(at+src.Block, src.K)])
		}
		for n := range src.N {
			var want, size float64
			for k := range x {
				block, q := n*blocks+k/src.Block, blockquant.Field(src.Levels, n*blocks*src.Block+k, src.Bits)
				term := float64(x[k]) * float64(src.Scales[block])
				want += term * (float64(q) - float64(src.Zeros[block]))
				size += math.Abs(term) * float64(int(1)<<src.Bits)
			}
			if got := float64(c[row*src.N+n]); !(math.Abs(got-want) <= 0x1p-23*math.Sqrt(float64(src.K+4))*size) {
				t.Fatalf("%d×%d×%d, %d bits in blocks of %d, int8 %v: [%d,%d] is %v, want %v", m, src.K, src.N, src.Bits, src.Block, rounds, row, n, got, want)
			}
		}
	}
}

// eachKernelSet also runs the kernels that a processor with dot products would pass over.
func eachKernelSet(t *testing.T, test func(t *testing.T, level isa.Level)) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) { test(t, level) })
		if hasDotProducts && dotFamilies[level] != nil {
			hasDotProducts = false
			t.Run(level.String()+"-without-dots", func(t *testing.T) { test(t, level) })
			hasDotProducts = true
		}
	}
}

func TestEveryTile(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, level isa.Level) {
		r := rand.New(rand.NewPCG(1, 2))
		for _, m := range []int{1, 2, 3, 4, 7, mostFusedRows + 1, chunkRows + 2} {
			for variant := range 12 {
				k, n := 1+r.IntN(100), 1+r.IntN(min(140, 800/m))
				a := fenced.Floats(t, m*k)
				for i := range a {
					a[i] = float32(r.NormFloat64())
				}
				check(t, level, randomSource(r, k, n, 4<<(variant%2), 16<<r.IntN(4), variant/4), a, variant%4 < 2, 1+r.IntN(3))
			}
		}
	})
}

func TestExtremesNeitherSaturateNorUnderflow(t *testing.T) {
	eachKernelSet(t, func(t *testing.T, level isa.Level) {
		for variant := range 4 {
			src := randomSource(rand.New(rand.NewPCG(3, 4)), 512, 70, 4<<(variant%2), 256, wholeZeros)
			src.Levels, src.Scales = slices.Repeat([]byte{0xff}, len(src.Levels)), slices.Repeat([]float32{0.5}, len(src.Scales))
			for _, value := range []float32{1, -1, 0, 0x1p-90, 0x1p105} {
				check(t, level, src, slices.Repeat([]float32{value}, src.K), variant < 2, 1)
			}
		}
	})
}

// BenchmarkProduct keeps its weights in the cache, so it shows the arithmetic alone.
func BenchmarkProduct(b *testing.B) {
	const k, n = 576, 1536
	r, level := rand.New(rand.NewPCG(5, 6)), slices.Max(isa.Available())
	w := Pack(level, randomSource(r, k, n, 4, 32, sharedZero), 1)
	for _, rounds := range []bool{false, true} {
		for _, m := range []int{1, 4, 8, mostFusedRows, mostFusedRows + 1, 128} {
			b.Run(fmt.Sprintf("int8=%v/rows=%d", rounds, m), func(b *testing.B) {
				p := NewProduct(w, m, rounds, 1)
				a, c, scratch := fenced.Integers(b, r, m*k), gemm.Aligned(m*n), gemm.Aligned(p.Scratch())
				for b.Loop() {
					p.Run(nil, c, a, scratch, nil)
				}
				b.ReportMetric(float64(b.N*m*k*n)/float64(b.Elapsed().Nanoseconds()), "MAC/ns")
			})
		}
	}
}
