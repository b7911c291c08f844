package vec_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/fenced"
)

var (
	inf      = float32(math.Inf(1))
	specials = []float32{0, float32(math.Copysign(0, -1)), inf, -inf, float32(math.NaN()), math.MaxFloat32, -math.MaxFloat32, 0x1p-149, 0x1p-126, 1, -1}
)

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// bounds are those of docs/internals/cpu-vector.md: an error is within ulps of the result, plus absolute.
var bounds = []struct {
	name           string
	f              vec.Func
	exact          func(float64) float64
	ulps, absolute float64
}{
	{"exp", vec.Exp, math.Exp, 1.5, 0},
	{"expm1", vec.Expm1, math.Expm1, 2, 0},
	{"log", vec.Log, math.Log, 1.5, 0},
	{"tanh", vec.Tanh, math.Tanh, 3, 0},
	{"erf", vec.Erf, math.Erf, 2, 0},
	{"sigmoid", vec.Sigmoid, sigmoid, 3, 0x1p-126},
	{"softplus", vec.Softplus, func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }, 3, 0x1p-126},
	{"silu", vec.SiLU, func(x float64) float64 { return x * sigmoid(x) }, 4, 0x1p-119},
	{"gelu", vec.GELU, func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 }, 10, 1e-8},
}

// probes returns values of every exponent and sign, and more where the functions bend, overflow or underflow.
func probes() []float32 {
	xs := slices.Clone(specials)
	for bits := uint64(0); bits < 1<<32; bits += 16411 {
		xs = append(xs, math.Float32frombits(uint32(bits)))
	}
	for i := -100000; i <= 100000; i++ {
		xs = append(xs, float32(i)*6.1e-5, float32(i)*1.07e-3)
	}
	return xs
}

func TestErrorBounds(t *testing.T) {
	xs := probes()
	ys := make([]float32, len(xs))
	for _, level := range isa.Available() {
		r := vec.NewRunners(level, 1)[0].Size(1, len(xs))
		for _, b := range bounds {
			r.Map(b.f, vec.Matrix(ys, 0), vec.Matrix(xs, 0))
			worst, at := 0.0, 0
			for i, x := range xs {
				if e := ulpError(ys[i], b.exact(float64(x)), b.absolute); e > worst {
					worst, at = e, i
				}
			}
			if t.Logf("%s/%s: %.2f ulps", b.name, level, worst); worst > b.ulps {
				t.Errorf("%s/%s(%g) = %g, which is %.2f ulps from %g", b.name, level, xs[at], ys[at], worst, b.exact(float64(xs[at])))
			}
		}
	}
}

func ulpError(got float32, want, absolute float64) float64 {
	rounded := float32(want)
	switch {
	case same(got, rounded):
		return 0
	case math.IsNaN(float64(got - rounded)), math.IsInf(float64(got-rounded), 0):
		return math.Inf(1)
	}
	_, exponent := math.Frexp(float64(rounded))
	if rounded == 0 {
		exponent = -149
	}
	return (math.Abs(float64(got)-want) - absolute) / math.Ldexp(1, max(exponent-24, -149))
}

func same(a, b float32) bool { return a == b || math.IsNaN(float64(a)) && math.IsNaN(float64(b)) }

func TestSquashingStaysInRange(t *testing.T) {
	xs := probes()
	ys := make([]float32, len(xs))
	for _, level := range isa.Available() {
		for _, f := range []vec.Func{vec.Tanh, vec.Erf, vec.Sigmoid} {
			vec.NewRunners(level, 1)[0].Size(1, len(xs)).Map(f, vec.Matrix(ys, 0), vec.Matrix(xs, 0))
			if i := slices.IndexFunc(ys, func(y float32) bool { return y > 1 || y < -1 }); i >= 0 {
				t.Errorf("function %d/%s(%g) = %g", f, level, xs[i], ys[i])
			}
		}
	}
}

// randomOperand ends at a fence, so a kernel that reads past it crashes.
func randomOperand(t *testing.T, s sample.Source, rows, cols int, special bool) (vec.Operand, []float32) {
	step := sample.Pick(s, 1, 1, 0)
	width := 1 + (cols-1)*step
	stride := sample.Pick(s, 0, width, width+3)
	data := fenced.Floats(t, (rows-1)*stride+width)
	for i := range data {
		if data[i] = float32(s.Between(-24, 24)) / 8; special && s.Chance(20) {
			data[i] = sample.Pick(s, specials[:5]...)
		}
	}
	o := vec.Matrix(data, stride)
	o.Step *= step
	return o, data
}

func TestAssemblyMatchesPortable(t *testing.T) {
	for f := range vec.FuncCount {
		t.Run(fmt.Sprint(f), func(t *testing.T) {
			for seed := range uint64(60) {
				s := sample.New(seed)
				args := vec.Args{Rows: s.Between(1, 4), Cols: s.Between(1, sample.Pick(s, 20, 200))}
				for i := range args.In {
					var data []float32
					args.In[i], data = randomOperand(t, s, args.Rows, args.Cols, s.Chance(2) && (f != vec.Clamp || i == 0) && f != vec.RowBound)
					for j := 0; f == vec.ExpSum && i == 1 && j < len(data); j++ {
						data[j] += 6
					}
				}
				if f == vec.ExpSum { // which takes no a above b
					vec.At(isa.Generic)[vec.Max](&vec.Args{Dst: replace(t, &args, 2), In: args.In, Rows: args.Rows, Cols: args.Cols})
					args.In[1] = args.In[2]
				}
				want := apply(t, isa.Generic, f, args)
				for _, level := range isa.Available()[1:] {
					for i, got := range apply(t, level, f, args) {
						if !same(got, want[i]) && !(math.Abs(float64(got-want[i])) <= 1e-7+2e-6*math.Abs(float64(want[i]))) {
							t.Fatalf("seed %d, %s, %dx%d: value %d is %g, want %g", seed, level, args.Rows, args.Cols, i, got, want[i])
						}
					}
				}
			}
		})
	}
}

// replace makes an operand a new dense matrix.
func replace(t *testing.T, args *vec.Args, operand int) vec.Operand {
	args.In[operand] = vec.Matrix(fenced.Floats(t, args.Rows*args.Cols), args.Cols)
	return args.In[operand]
}

// apply returns the destination, with the gaps between its rows, and then the totals.
func apply(t *testing.T, level isa.Level, f vec.Func, args vec.Args) []float32 {
	dst, totals := fenced.Floats(t, args.Rows*(args.Cols+2)-2), fenced.Floats(t, args.Rows)
	for i := range dst {
		dst[i] = 77
	}
	args.Dst, args.Totals = vec.Matrix(dst, args.Cols+2), &totals[0]
	vec.At(level)[f](&args)
	return slices.Concat(dst, totals)
}

func BenchmarkFunctions(b *testing.B) {
	xs, ys := make([]float32, 2048), make([]float32, 2048)
	for i := range xs {
		xs[i] = float32(i)/256 - 4
	}
	for _, level := range isa.Available() {
		for _, f := range bounds {
			b.Run(f.name+"/"+level.String(), func(b *testing.B) {
				r := vec.NewRunners(level, 1)[0].Size(1, len(xs))
				b.SetBytes(int64(4 * len(xs)))
				for b.Loop() {
					r.Map(f.f, vec.Matrix(ys, 0), vec.Matrix(xs, 0))
				}
			})
		}
	}
}
