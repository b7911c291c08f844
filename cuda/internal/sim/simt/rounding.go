package simt

import (
	"math"
	"math/big"

	"github.com/x448/float16"
)

func single(x uint64) float32 { return math.Float32frombits(uint32(x)) }

// singleBits gives every NaN the one pattern that a card's arithmetic does.
func singleBits(x float32) uint64 {
	if x != x {
		return 0x7fffffff
	}
	return uint64(math.Float32bits(x))
}

// flushed is .ftz: a subnormal float32 becomes a zero of its sign.
func flushed(x uint64) uint64 {
	if x&0x7f800000 == 0 {
		return x & 0x80000000
	}
	return x
}

// reader returns the function that gives the value of a float's bits.
func reader(t scalar, flush bool) func(uint64) float64 {
	switch {
	case t.name == "f64":
		return math.Float64frombits
	case t.name == "f16":
		return func(x uint64) float64 { return float64(float16.Frombits(uint16(x)).Float32()) }
	case t.name == "bf16":
		return func(x uint64) float64 { return float64(single(x << 16)) }
	case t.name == "tf32": // tensor cores ignore the low bits
		return func(x uint64) float64 { return float64(single(x &^ lowBits(13))) }
	case flush:
		return func(x uint64) float64 { return float64(single(flushed(x))) }
	}
	return func(x uint64) float64 { return float64(single(x)) }
}

// roundings take a number to a whole one.
var roundings = map[string]func(float64) float64{
	"rn": math.RoundToEven, "rna": math.Round, "rz": math.Trunc, "rm": math.Floor, "rp": math.Ceil,
}

type format struct{ fraction, maxExponent int }

var formats = map[string]format{"f16": {10, 15}, "bf16": {7, 127}, "tf32": {10, 127}, "f32": {23, 127}}

func (f format) round(x float64, whole func(float64) float64) float32 {
	if x == 0 || math.IsInf(x, 0) || math.IsNaN(x) {
		return float32(x)
	}
	_, exponent := math.Frexp(x)
	unit := math.Ldexp(1, max(exponent-1, 1-f.maxExponent)-f.fraction)
	rounded, largest := whole(x/unit)*unit, math.Ldexp(2-math.Ldexp(1, -f.fraction), f.maxExponent)
	if math.Abs(rounded) > largest {
		if towardsZero := whole(math.Copysign(0.75, x)) == 0; towardsZero {
			return float32(math.Copysign(largest, x))
		}
		return float32(math.Copysign(math.Inf(1), x))
	}
	return float32(rounded)
}

// writer returns the function that rounds a value to a float's bits. An inexact value must have
// been rounded to odd, or else be a quotient or root, for which two roundings are as good as one.
func writer(t scalar, mode string, flush bool) func(float64) uint64 {
	f, whole := formats[t.name], roundings[mode]
	switch {
	case t.name == "f64":
		return math.Float64bits
	case flush:
		write := writer(t, mode, false)
		return func(x float64) uint64 { return flushed(write(x)) }
	case t == f32 && mode == "rn":
		return func(x float64) uint64 { return singleBits(float32(x)) }
	case t.name == "f16":
		return func(x float64) uint64 {
			if math.IsNaN(x) {
				return 0x7fff
			}
			return uint64(float16.Fromfloat32(f.round(x, whole)).Bits())
		}
	case t.name == "bf16":
		return func(x float64) uint64 { return singleBits(f.round(x, whole)) >> 16 }
	}
	spare := lowBits(uint(23 - f.fraction))
	return func(x float64) uint64 { return singleBits(f.round(x, whole)) &^ spare }
}

// oddSum is a+b rounded to odd, which any narrower rounding then takes as it would the exact sum.
func oddSum(a, b float64) float64 {
	sum := a + b
	part := sum - a
	lost := (a - (sum - part)) + (b - part)
	if (lost > 0 || lost < 0) && math.Float64bits(sum)&1 == 0 {
		return math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return sum
}

// directedFMA is a·b+c in float64, rounded by "rz", "rm" or "rp".
func directedFMA(a, b, c float64, mode string) float64 {
	nearest := math.FMA(a, b, c)
	if math.IsNaN(a*0 + b*0 + c*0) { // an operand is not finite
		return nearest
	}
	const enough = 6400 // bits for the range of a product beside that of an addend
	exact := new(big.Float).SetPrec(enough).Mul(big.NewFloat(a), big.NewFloat(b))
	exact.Add(exact, big.NewFloat(c))
	direction := map[string]int{"rm": -1, "rp": 1, "rz": -exact.Sign()}[mode]
	if direction != 0 && exact.Cmp(big.NewFloat(nearest)) == direction {
		return math.Nextafter(nearest, math.Inf(direction))
	}
	return nearest
}
