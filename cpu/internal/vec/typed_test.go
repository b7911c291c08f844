package vec_test

import (
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

// typedBounds are those of docs/internals/cpu-vector.md, in ulps of float64. They hold against Go's functions,
// and so include those functions' errors, but for the ones that lose many digits somewhere.
// Every float32 result is within roughBound.
var typedBounds = []struct {
	f     region.Func
	ulps  float64
	exact func(x, y float64) float64
}{
	{region.Exp, 3, nil}, {region.Expm1, 3, nil}, {region.Log, 2, nil}, {region.Log1p, 2, nil},
	{region.Tanh, 4, nil}, {region.Sigmoid, 4, nil}, {region.Softplus, 4, nil},
	{region.Sin, 2, angle(func(sin, _ float64) float64 { return sin })},
	{region.Cos, 2, angle(func(_, cos float64) float64 { return cos })},
	{region.Tan, 4, angle(func(sin, cos float64) float64 { return sin / cos })},
	{region.Asin, 4, func(x, _ float64) float64 { return math.Atan(x / math.Sqrt((1-x)*(1+x))) }},
	{region.Acos, 4, func(x, _ float64) float64 { return 2 * math.Atan(math.Sqrt((1-x)/(1+x))) }},
	{region.Atan, 2, nil}, {region.Sinh, 5, nil}, {region.Cosh, 4, nil},
	{region.Asinh, 4, nil}, {region.Acosh, 4, nil}, {region.Atanh, 4, nil},
	{region.Pow, 4, quarterPower}, {region.Mod, 0, nil}, {region.Fmod, 0, nil},
}

const roughBound = 0.6

// angle takes away whole quarter turns exactly, which Go's functions do only to 53 bits of a turn.
func angle(f func(sin, cos float64) float64) func(x, _ float64) float64 {
	quarter, _, _ := big.ParseFloat("1.57079632679489661923132169163975144209858469968755291", 10, 192, big.ToNearestEven)
	return func(x, _ float64) float64 {
		if !(math.Abs(x) < 0x1p40) {
			return f(math.Sincos(x))
		}
		n, left := math.Round(x/(math.Pi/2)), new(big.Float)
		r, _ := left.Sub(big.NewFloat(x), left.Mul(quarter, big.NewFloat(n))).Float64()
		sin, cos := math.Sincos(r)
		for range int64(n) & 3 {
			sin, cos = cos, -sin
		}
		return f(sin, cos)
	}
}

// quarterPower is exact for an odd number of quarters, where Go's error grows with the result's exponent.
func quarterPower(x, y float64) float64 {
	rough := math.Pow(x, y)
	if math.Abs(math.Mod(4*y, 2)) != 1 || !(x > 0x1p-1022 && math.Abs(math.Log(rough)) < 708) {
		return rough
	}
	root, power := big.NewFloat(x).SetPrec(128), big.NewFloat(1).SetPrec(128)
	root.Sqrt(root).Sqrt(root)
	for n := int(math.Abs(4 * y)); n > 0; n >>= 1 {
		if n&1 == 1 {
			power.Mul(power, root)
		}
		root.Mul(root, root)
	}
	if y < 0 {
		power.Quo(big.NewFloat(1), power)
	}
	exact, _ := power.Float64()
	return exact
}

// typedProbes pairs values of every exponent, and more where the functions bend or cancel, with exponents or divisors.
func typedProbes[T float32 | float64](widest int) (xs, ys []T) {
	s := sample.New(1)
	for _, x := range specials {
		for _, y := range append(specials[:len(specials):len(specials)], 2, 3, -3, 0.5) {
			xs, ys = append(xs, T(x)), append(ys, T(y))
		}
	}
	for range 2000 {
		near := 1 + s.NormFloat64()*math.Ldexp(1, -s.IntN(50))
		for _, x := range []float64{
			math.Ldexp(s.NormFloat64(), s.Between(-widest, widest)), math.Ldexp(s.NormFloat64(), s.Between(-8, 44)),
			s.NormFloat64(), s.NormFloat64() * 300, near, -near, float64(s.IntN(1<<s.IntN(30))) * math.Pi / 2,
		} {
			xs, ys = append(xs, T(x)), append(ys, T(sample.Pick(s, float64(s.Between(-9, 9)), float64(2*s.IntN(1<<s.IntN(13))+1)/4, -0.25)))
		}
	}
	return xs, ys
}

func TestTypedErrorBounds(t *testing.T) {
	checkTypedBounds[float32](t, tensor.Float32, 24, -149)
	checkTypedBounds[float64](t, tensor.Float64, 53, -1074)
}

func checkTypedBounds[T float32 | float64](t *testing.T, dtype tensor.DType, digits, least int) {
	xs, ys := typedProbes[T](-least)
	for _, b := range typedBounds {
		if dtype == tensor.Float32 {
			b.ulps = roughBound
		}
		if b.exact == nil {
			b.exact = b.f.OnFloats
		}
		want, rest := make([]float64, len(xs)), vec.Binary(func(x, y T) T { return T(b.exact(float64(x), float64(y))) })
		if b.f.Arity() == 1 {
			rest = vec.Unary(func(x T) T { return T(b.exact(float64(x), 0)) })
		}
		for i, x := range xs {
			want[i] = b.exact(float64(x), float64(ys[i]))
		}
		for _, level := range isa.Available() {
			kernel := vec.Typed(level, b.f.String(), rest, dtype, []tensor.DType{dtype, dtype}[:b.f.Arity()]...)
			if kernel == nil {
				continue
			}
			got, r := slices.Clone(xs), vec.NewRunners(level, 1)[0].Size(1, len(xs))
			r.Apply(kernel, vec.Line(got), vec.Line(got), vec.Line(ys))
			worst, at := 0.0, 0
			for i, y := range got {
				if rounded := T(want[i]); y == rounded || math.IsNaN(float64(y)) && math.IsNaN(want[i]) {
					continue
				}
				_, exponent := math.Frexp(want[i])
				if e := math.Abs(float64(y)-want[i]) / math.Ldexp(1, max(exponent-digits, least)); !(e <= worst) && !math.IsNaN(worst) {
					worst, at = e, i
				}
			}
			if t.Logf("%s/%s/%s: %.2f ulps", b.f, dtype, level, worst); !(worst <= b.ulps) {
				t.Errorf("%s/%s/%s(%g, %g) = %g, which is %.2f ulps from %g", b.f, dtype, level, xs[at], ys[at], got[at], worst, want[at])
			}
			for i := 0; i < len(xs); i += 7 {
				var alone T
				if r.Size(1, 1).Apply(kernel, vec.Scalar(&alone), vec.Scalar(&xs[i]), vec.Scalar(&ys[i])); alone != got[i] && !math.IsNaN(want[i]) {
					t.Fatalf("%s/%s/%s(%g, %g) is %g alone, and %g among others", b.f, dtype, level, xs[i], ys[i], alone, got[i])
				}
			}
		}
	}
}

func TestClassWeightsAreTheSameEverywhere(t *testing.T) {
	s, xs := sample.New(1), []float64{0, -64, -64.1, math.Inf(-1), -1e-300}
	for range 50000 {
		xs = append(xs, -70*s.Float64())
	}
	for _, level := range isa.Available() {
		got := make([]float64, len(xs))
		vec.NewRunners(level, 1)[0].Size(1, len(xs)).Apply(vec.Weigher(level), vec.Line(got), vec.Line(xs))
		for i, x := range xs {
			if want := sampling.PortableExp(x); got[i] != want {
				t.Fatalf("%s: the weight of %g is %g, want %g", level, x, got[i], want)
			}
		}
	}
}
