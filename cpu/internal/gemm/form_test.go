package gemm

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
)

func eachForm(t *testing.T, forms func(isa.Level) []Form, test func(t *testing.T, r *rand.Rand, level isa.Level, form Form)) {
	for _, level := range isa.Available()[1:] {
		for _, form := range forms(level) {
			t.Run(fmt.Sprint(level, "/", form, int(form)), func(t *testing.T) { test(t, rand.New(rand.NewPCG(5, 6)), level, form) })
		}
	}
}

// converted returns a matrix in a form, between guard pages. Words get factors from 1/4 to 1.
func converted(t *testing.T, r *rand.Rand, from Packed, form Form) Packed {
	b, factors := form.Over(from.level, fenced.Integers(t, r, form.Size(from.level, from.K, from.N)), from.K, from.N), make([]float32, from.K)
	for i := range factors {
		factors[i] = 0.25 + 0.75*r.Float32()
	}
	if !from.Source().Convert(b, factors, 2) {
		t.Fatalf("%v cannot hold the matrix", form)
	}
	return b
}

func multiplyByGrid(t *testing.T, r *rand.Rand, p *Product, m int) {
	threads := 1 + r.IntN(8)
	grid, stager := NewGrid(p.B.level, 1, m, p.B.N, p.B.K, threads), NewStager(p.B.level, p.B.form, p.B.K, threads)
	stager.Plan(1, grid)
	scratch := fenced.Integers(t, r, stager.Scratch())
	stager.Start()
	for i := range grid.Blocks() {
		stager.Multiply(p, scratch, r.IntN(grid.Threads), 0, grid.Block(i))
	}
}

// eachProduct draws products of random sizes, and of each size of tile.
func eachProduct(t *testing.T, r *rand.Rand, level isa.Level, visit func(p *Product, m int, b Matrix, scale float32)) {
	try := func(m, n, k int) {
		p, b, scale := randomProduct(t, r, level, m+1, n+1, k+1)
		visit(p, m+1, b, scale)
	}
	for range 250 {
		try(randomSize(r))
	}
	for m := range mostSweptRows + 1 {
		for n := 0; n < 7*PanelWidth(level); n += 1 + r.IntN(Lanes(level)) {
			try(m, n, r.IntN(70))
		}
	}
}

func sameValue(a, b float32) bool { return a == b || math.IsNaN(float64(a)) && math.IsNaN(float64(b)) }

func TestNarrowFormsGiveTheResultsOfFloats(t *testing.T) {
	eachForm(t, func(isa.Level) []Form { return []Form{Halves, BFloats} }, func(t *testing.T, r *rand.Rand, level isa.Level, form Form) {
		eachProduct(t, r, level, func(p *Product, m int, b Matrix, scale float32) {
			want := expected(p, m, b, scale)
			p.B = converted(t, r, p.B, form)
			if multiplyByGrid(t, r, p, m); !slices.EqualFunc(p.C, want, sameValue) {
				t.Fatalf("%dx%dx%d differs", m, b.Cols, b.Rows)
			}
		})
	})
}

func TestOnlyWeightsThatFitAreNarrowed(t *testing.T) {
	for _, level := range isa.Available()[1:] {
		for odd, want := range map[float32]Form{1: BFloats, 1 + 0x1p-10: Halves, 1 + 0x1p-11: Floats, 0x1p20: BFloats, 0x1p20 + 0x1p10: Floats} {
			for _, at := range []int{0, 1, 9999} { // the sample has only the first
				stack := Stack{K: 100, N: 100, Scale: 1}
				values := slices.Repeat([]float32{0.75}, 10000)
				values[at] = odd
				packed, choice := Options{Level: level, Threads: 2}.Compact(1, NarrowForm(level, values, 1), func(int) Source { return stack.Source(level, values, 0) })
				if stack.Form = choice.Form; at == 0 && choice.Form != want || packed != nil && stack.Packed(level, packed, 0).At(at/100, at%100) != odd {
					t.Errorf("%s: weights with %v at %d became %v", level, odd, at, choice.Form)
				}
			}
		}
	}
}

func tileForms(level isa.Level) []Form {
	if (Options{Level: level, Rounds: true, Coarse: true}).Rounded() != Tiles {
		return nil
	}
	return []Form{Tiles}
}

// The operands are small integers, which bfloat16 holds.
func TestTilesAreExactForValuesThatFit(t *testing.T) {
	eachForm(t, tileForms, func(t *testing.T, r *rand.Rand, level isa.Level, form Form) {
		eachProduct(t, r, level, func(p *Product, m int, b Matrix, scale float32) {
			for range r.IntN(3) * r.IntN(2) {
				p.A[r.IntN(len(p.A))] = float32(math.Inf(r.IntN(2) - 1))
			}
			want, floats := expected(p, m, b, scale), p.B
			p.B = converted(t, r, p.B, form)
			if multiplyByGrid(t, r, p, m); !slices.EqualFunc(p.C, want, sameValue) {
				t.Fatalf("%dx%dx%d differs", m, b.Cols, b.Rows)
			}
			if row, col := r.IntN(b.Rows), r.IntN(b.Cols); p.B.At(row, col) != floats.At(row, col) {
				t.Fatalf("%v became %v", floats.At(row, col), p.B.At(row, col))
			}
		})
	})
}

// wordError bounds a result's error by half a step on every operand, where no factor is under 1/4.
func wordError(p *Product, row int, b Matrix, scale float32, col int) float64 {
	var squaresA, squaresB float64
	p.eachPiece(0, b.Rows, func(offset, first, length int) {
		for i, x := range p.A[p.rowStart(row)+offset:][:length] {
			w := float64(scale * b.Data[(first+i)*b.RowStride+col*b.ColStride])
			squaresA, squaresB = squaresA+float64(x*x), squaresB+w*w
		}
	})
	return 4*math.Sqrt(squaresA*squaresB*float64(min(b.Rows, mostWordDepth)))/rowNorm + 1e-5
}

func TestWordsAreWithinTheirRounding(t *testing.T) {
	eachForm(t, wordForms, func(t *testing.T, r *rand.Rand, level isa.Level, form Form) {
		eachProduct(t, r, level, func(p *Product, m int, b Matrix, scale float32) {
			for range r.IntN(3) * r.IntN(2) {
				p.A[r.IntN(len(p.A))] = float32(math.Inf(r.IntN(2) - 1))
			}
			want := expected(p, m, b, scale)
			p.B = converted(t, r, p.B, form)
			multiplyByGrid(t, r, p, m)
			for i, got := range p.C {
				row, col := i/p.CStride, i%p.CStride
				if !sameValue(got, want[i]) && !(col < b.Cols && want[i]-want[i] == 0 && math.Abs(float64(got-want[i])) <= wordError(p, row, b, scale, col)) {
					t.Fatalf("%dx%dx%d: C[%d] = %v, want %v", m, b.Cols, b.Rows, i, got, want[i])
				}
			}
		})
	})
}

// inWords multiplies dense matrices as a model's weights would be, and returns each row's relative error.
func inWords(t *testing.T, level isa.Level, form Form, a, w []float32, k int) (c []float32, errors []float64) {
	m, n := len(a)/k, len(w)/k
	source := Stack{K: k, N: n, Scale: 1}.Source(level, w, 0)
	factors, refusal := source.Balance(2)
	p := Product{A: a, AStride: k, B: form.Over(level, Aligned(form.Size(level, k, n)), k, n), C: make([]float32, m*n), CStride: n}
	if factors == nil || !source.Convert(p.B, factors, 2) {
		t.Fatalf("the weights were refused: %s", refusal)
	}
	p.Scratch = Aligned(form.Scratch(level, m, k))
	p.Multiply(Block{Rows: m, Cols: n})
	for row := range m {
		var wrong, size float64
		for col := range n {
			var sum float64
			for i, x := range a[row*k:][:k] {
				sum += float64(x) * float64(w[i*n+col])
			}
			wrong, size = math.Hypot(wrong, float64(p.C[row*n+col])-sum), math.Hypot(size, sum)
		}
		errors = append(errors, wrong/size)
	}
	return p.C, errors
}

func normals(r *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

// tf32Error is what rounding both operands to 10 bits does to a product of normal values.
const tf32Error = 3e-4

func TestWordsAreAsExactAsTF32AtAnyScale(t *testing.T) {
	const k, n = 600, 80
	eachForm(t, wordForms, func(t *testing.T, r *rand.Rand, level isa.Level, form Form) {
		sizes := []float32{1, 1e-30, 1e-20, 1e-14, 1e10, 1e19, 1e30}
		a, w := normals(r, len(sizes)*k), normals(r, k*n)
		for i := range a {
			a[i] *= sizes[i/k]
		}
		for row := range sizes { // an input that was never normalised, and has weights to match
			a[row*k+7] *= 1e6
		}
		for col := range n {
			w[7*n+col] /= 1e6
		}
		together, errors := inWords(t, level, form, a, w, k)
		if !(slices.Max(errors) < tf32Error) {
			t.Errorf("rows of sizes %v have errors %v", sizes, errors)
		}
		if alone, _ := inWords(t, level, form, a[:k], w, k); !slices.Equal(alone, together[:n]) {
			t.Error("a row's result depends on the others")
		}
	})
}

// A sum is greatest where a row and a column are parallel.
func TestSumsOfWordsCannotOverflow(t *testing.T) {
	const n = 32
	eachForm(t, wordForms, func(t *testing.T, r *rand.Rand, level isa.Level, form Form) {
		for k := 1; k <= 2*mostWordDepth; k++ {
			a, w := slices.Repeat([]float32{1 + r.Float32()}, k), slices.Repeat([]float32{-1 - r.Float32()}, k*n)
			if _, errors := inWords(t, level, form, a, w, k); !(errors[0] < 2*tf32Error) {
				t.Fatalf("%d equal values have an error of %v", k, errors[0])
			}
		}
	})
}

func TestWeightsThatWordsWouldSpoilStayFloats(t *testing.T) {
	const side = 128
	r := rand.New(rand.NewPCG(7, 8))
	spoil := map[string]func(i int, w float32) float32{
		"":          func(_ int, w float32) float32 { return w },
		"identity":  func(i int, _ float32) float32 { return float32(Flag(i/side == i%side)) },
		"banded":    func(i int, w float32) float32 { return w * float32(Flag(max(i/side-i%side, i%side-i/side) < 4)) },
		"infinite":  func(i int, w float32) float32 { return w / float32(Flag(i != 777)) },
		"NaN":       func(i int, w float32) float32 { return w * float32(math.Sqrt(math.Abs(float64(i-777))-0.5)) },
		"too large": func(_ int, w float32) float32 { return w * 1e30 },
	}
	for _, level := range isa.Available() {
		for name, change := range spoil {
			w, options := normals(r, side*side), Options{Level: level, Threads: 2, Rounds: true}
			for i := range w {
				w[i] = change(i, w[i])
			}
			_, choice := options.Compact(1, Floats, func(int) Source { return Stack{K: side, N: side, Scale: 1}.Source(level, w, 0) })
			if rounds := name == "" && options.Rounded() != Floats; choice.Form.Rounds() != rounds || rounds != (choice.Refusal == "") {
				t.Errorf("%s, %s weights: %+v", level, name, choice)
			}
		}
	}
}

func TestOperandsOfUnevenRowsAreNotRounded(t *testing.T) {
	const k, n = 70, 40
	eachForm(t, wordForms, func(t *testing.T, r *rand.Rand, level isa.Level, form Form) {
		for outlier, want := range map[float32]bool{0: true, 1e5: true, 1e20: false, float32(math.Inf(1)): false, float32(math.NaN()): false} {
			from, b := NewPacked(level, Aligned(PackedSize(level, k, n)), k, n), form.Over(level, fenced.Integers(t, r, form.Size(level, k, n)), k, n)
			from.Fill(Matrix{normals(r, k*n), k, n, n, 1}, 1)
			from.Set(3, 5, outlier)
			if got := b.RoundFrom(from, &vec.NewRunners(level, 1)[0], make([]float32, k)); got != want {
				t.Fatalf("with %v, rounding reports %v", outlier, got)
			}
			for i := 4 * n; want && i < k*n; i++ {
				if got, exact := b.At(i/n, i%n), from.At(i/n, i%n); !(math.Abs(float64(got-exact)) < 1e-3) {
					t.Fatalf("with %v in another row, %v became %v", outlier, exact, got)
				}
			}
		}
	})
}

// BenchmarkForms multiplies by more weights than a cache holds, in each form.
func BenchmarkForms(b *testing.B) {
	level, err := isa.Detect()
	if err != nil {
		b.Fatal(err)
	}
	for _, size := range [][3]int{{1, 768, 3072}, {16, 768, 3072}, {128, 768, 768}, {128, 768, 3072}, {128, 3072, 768}, {3136, 64, 256}, {3136, 256, 64}, {3136, 32, 32}} {
		for _, form := range slices.Concat([]Form{Floats, Halves}, wordForms(level), tileForms(level)) {
			m, k, n := size[0], size[1], size[2]
			b.Run(fmt.Sprint(m, "x", k, "x", n, "/", form, int(form)), func(b *testing.B) {
				stack := Stack{Count: min(1<<25/(k*n), 64), K: k, N: n, Scale: 1, Form: form}
				packed := slices.Repeat([]float32{1}, stack.Count*form.Size(level, k, n)+lineValues)
				weights := Aligned(len(packed))
				copy(weights, packed)
				batch, pairs := stack.Prepacked(level, weights, 1), []Pair{{}}
				batch.Plan(m, pairs)
				o := Operands{A: normals(rand.New(rand.NewPCG(1, 2)), m*k), C: Aligned(m * n), Scratch: Aligned(batch.Scratch())}
				for b.Loop() {
					pairs[0].B = (pairs[0].B + 1) % stack.Count
					batch.Run(o)
				}
				b.ReportMetric(2e-9*float64(m*k*n*b.N)/b.Elapsed().Seconds(), "GFLOP/s")
			})
		}
	}
}
