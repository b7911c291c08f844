package gemm

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
)

func randomSize(r *rand.Rand) (m, n, k int) {
	m, n, k = r.IntN(30), r.IntN(150), r.IntN(40)
	switch r.IntN(12) {
	case 0:
		k += maxDepth * (1 + r.IntN(2))
	case 1:
		m += 2 * blockRows
	case 2:
		n += 2 * blockCols
	}
	return m, n, k
}

// randomProduct draws a product of small integers, whose sums are exact in any order.
func randomProduct(t *testing.T, r *rand.Rand, level isa.Level, m, n, k int) (p *Product, b Matrix, scale float32) {
	p = &Product{AStride: k + r.IntN(3), CStride: n + r.IntN(3)}
	reach := k
	if r.IntN(3) == 0 {
		offsets := []int{1, k + 3, 2*k + 3}[:1+r.IntN(3)]
		p.Spans, reach, k = Spans(offsets, k), offsets[len(offsets)-1]+k, k*len(offsets)
		p.RowStarts = make([]int, max(m, 1))
		for i := 1; i < m; i++ {
			p.RowStarts[i] = p.RowStarts[i-1] + r.IntN(9)
		}
	}
	last := max(m-1, 0)
	p.A, p.C = fenced.Integers(t, r, p.rowStart(last)+reach), fenced.Integers(t, r, last*p.CStride+n)
	step := 1 + r.IntN(2)
	b = Matrix{Data: fenced.Integers(t, r, step*k*n), Rows: k, Cols: n, RowStride: step * n, ColStride: step}
	if r.IntN(2) == 0 {
		b.RowStride, b.ColStride = step, step*k
	}
	scale = float32(1 + r.IntN(2))
	p.B = NewPacked(level, fenced.Integers(t, r, PackedSize(level, k, n)), k, n)
	p.B.Fill(b, scale)
	if r.IntN(2) == 0 {
		p.Bias = fenced.Integers(t, r, n)
	}
	if r.IntN(2) == 0 {
		p.ResidualStride = r.IntN(2) * (n + 1)
		p.Residual = fenced.Integers(t, r, last*p.ResidualStride+n)
	}
	p.Clamp = Clamp{HasLow: r.IntN(2) == 0, HasHigh: r.IntN(2) == 0, Low: -20, High: 30}
	if len(p.A) > 0 && r.IntN(4) == 0 {
		p.A[r.IntN(len(p.A))] = float32(math.NaN())
	}
	return p, b, scale
}

func expected(p *Product, m int, b Matrix, scale float32) []float32 {
	want, spans := append([]float32(nil), p.C...), p.Spans
	if spans == nil {
		spans = []Span{{0, b.Rows}}
	}
	for i := range m {
		for j := range b.Cols {
			sum, k := float32(0), 0
			for _, span := range spans {
				for at := range span.Len {
					sum += p.A[p.rowStart(i)+span.Offset+at] * scale * b.Data[k*b.RowStride+j*b.ColStride]
					k++
				}
			}
			if p.Bias != nil {
				sum += p.Bias[j]
			}
			if p.Residual != nil {
				sum += p.Residual[i*p.ResidualStride+j]
			}
			if p.Clamp.HasLow {
				sum = max(sum, p.Clamp.Low)
			}
			if p.Clamp.HasHigh {
				sum = min(sum, p.Clamp.High)
			}
			want[i*p.CStride+j] = sum
		}
	}
	return want
}

func checkProduct(t *testing.T, r *rand.Rand, level isa.Level, m, n, k int) {
	p, b, scale := randomProduct(t, r, level, m, n, k)
	want := expected(p, m, b, scale)
	grid := NewGrid(level, 1, m, b.Cols, b.Rows, 1+r.IntN(8))
	for i := range grid.Blocks() {
		p.Multiply(grid.Block(i))
	}
	for i, got := range p.C {
		if got != want[i] && !(math.IsNaN(float64(got)) && math.IsNaN(float64(want[i]))) {
			t.Fatalf("%dx%dx%d: C[%d] = %v, want %v", m, b.Cols, b.Rows, i, got, want[i])
		}
	}
}

func TestProductsAreExactAndStayInBounds(t *testing.T) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			r := rand.New(rand.NewPCG(1, 2))
			for range 600 {
				m, n, k := randomSize(r)
				checkProduct(t, r, level, m, n, k)
			}
		})
	}
}

// Each size of tile is a kernel of its own, and random sizes seldom give a small one every epilogue.
func TestEveryTileAndEdge(t *testing.T) {
	for _, level := range isa.Available() {
		r := rand.New(rand.NewPCG(3, 4))
		for m := 1; m <= tileRows; m++ {
			t.Run(fmt.Sprint(level, "/", m), func(t *testing.T) {
				for n := 1; n <= PanelWidth(level); n++ {
					for k := range 12 {
						checkProduct(t, r, level, m, n, k)
					}
					checkProduct(t, r, level, m, n, maxDepth+3)
				}
			})
		}
	}
}

func TestFewRowsSweepSeveralPanels(t *testing.T) {
	for _, level := range isa.Available() {
		t.Run(level.String(), func(t *testing.T) {
			r := rand.New(rand.NewPCG(5, 6))
			for trial := range 180 {
				k := r.IntN(20)
				if trial%10 == 0 {
					k += maxDepth
				}
				checkProduct(t, r, level, 1+trial%(mostSweptRows+1), (2+r.IntN(6))*PanelWidth(level)+r.IntN(3), k)
			}
		})
	}
}

func TestShortOperandPanicsBeforeTheKernelRuns(t *testing.T) {
	for _, level := range isa.Available() {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%v: no panic", level)
				}
			}()
			b := NewPacked(level, Aligned(PackedSize(level, 4, 4)), 4, 4)
			p := Product{A: make([]float32, 7), AStride: 4, B: b, C: make([]float32, 8), CStride: 4}
			p.Multiply(Block{Rows: 2, Cols: 4})
		}()
	}
}

func BenchmarkMultiply(b *testing.B) {
	for _, level := range isa.Available() {
		for _, s := range [][3]int{{1, 1000, 2048}, {49, 2048, 512}, {128, 384, 1536}, {128, 1536, 384}, {3136, 256, 64}, {12544, 96, 16}} {
			m, n, k := s[0], s[1], s[2]
			b.Run(fmt.Sprintf("%v/%dx%dx%d", level, m, n, k), func(b *testing.B) {
				p := Product{A: Aligned(m * k), AStride: k, C: Aligned(m * n), CStride: n}
				clear(p.A) // untouched pages would all share one cached page of zeros
				p.B = NewPacked(level, Aligned(PackedSize(level, k, n)), k, n)
				p.B.Fill(Matrix{Data: Aligned(k * n), Rows: k, Cols: n, RowStride: n, ColStride: 1}, 1)
				grid, best := NewGrid(level, 1, m, n, k, 1), math.Inf(1)
				for b.Loop() {
					start := b.Elapsed()
					for i := range grid.Blocks() {
						p.Multiply(grid.Block(i))
					}
					best = min(best, float64(b.Elapsed()-start))
				}
				b.ReportMetric(2*float64(m*n*k)/best, "peak-GFLOP/s")
			})
		}
	}
}

func BenchmarkSmallLayer(b *testing.B) {
	const k, n = 64, 64
	level, err := isa.Detect()
	if err != nil {
		b.Fatal(err)
	}
	weights := Stack{Count: 1, K: k, N: n, Scale: 1}
	batch := NewBatch(level, 1, weights, true, []Pair{{}}, 1)
	o := Operands{A: Aligned(k), B: weights.Pack(level, Aligned(k*n), 1), C: Aligned(n), Epilogue: Epilogue{Bias: Aligned(n)}}
	for b.Loop() {
		batch.Run(o)
	}
}
