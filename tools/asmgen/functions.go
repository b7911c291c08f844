package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
)

// The polynomials here are weighted minimax fits over the ranges that their comments give.
// docs/internals/cpu-vector.md lists the error of each function, and package vec tests it.

const (
	// Adding rounder to a small number rounds it, and leaves it in the low bits as an exponent field.
	rounder = 3<<22 + 127
	// ln 2 in two parts. The first times an exponent is exact.
	ln2High = 0.693359375
	ln2Low  = math.Ln2 - ln2High
)

// reduceExp splits x, which it overwrites, into n ln 2 + r. It returns r, n, and n plus bias, which is near rounder.
func (b batch) reduceExp(x value, bias float32) (r, n, biased value) {
	magic := b.number(bias)
	biased = b.fma(x, b.number(math.Log2E), magic)
	n = b.sub(biased, magic)
	r = b.addProduct(x, n, b.number(-ln2High))
	return b.addProduct(r, n, b.number(-ln2Low)), n, biased
}

// twoTo turns n plus rounder into 2^n, or into 0 if n is -127 and infinity if it is 128.
func (b batch) twoTo(biased value) value { return b.toExponent(biased) }

// expSeries fits (e^r - 1 - r) / r² for |r| <= ln 2 / 2.
var expSeries = []float32{0.0013946552, 0.008366644, 0.04166628, 0.16666542, 0.5}

func (b batch) expNearZero(r value) value { return b.polynomial(r, append(expSeries[:5:5], 1, 1)...) }

func (b batch) exp(x value) value {
	r, n, _ := b.reduceExp(b.atMost(b.atLeast(x, b.number(-104)), b.number(89)), rounder)
	y := b.expNearZero(r)
	if b.target == avx512 {
		return b.binary(VSCALEFPS, y, n)
	}
	// 2^n may be no float32 though the result is, so it is applied in halves.
	magic := b.number(rounder)
	half := b.fma(n, b.number(0.5), magic)
	rest := b.add(b.sub(n, b.sub(half, magic)), magic)
	return b.mul(b.mul(y, b.twoTo(half)), b.twoTo(rest))
}

// expNegative is exp for x <= 0. Results below 2^-126.5 become 0, so masked scores cost no slow subnormals.
func (b batch) expNegative(x value) value {
	r, _, biased := b.reduceExp(b.atLeast(x, b.number(-88)), rounder)
	return b.mul(b.expNearZero(r), b.twoTo(biased))
}

// halfExpm1 returns (e^x - 1) / 2 for x <= 89. The half keeps the power of two finite.
func (b batch) halfExpm1(x value) value {
	r, _, biased := b.reduceExp(b.atLeast(x, b.number(-30)), rounder-1)
	small := b.fmaInto(b.mul(b.polynomial(r, expSeries...), r), r, r)
	scale := b.twoTo(biased)
	return b.fmaInto(small, scale, b.sub(scale, b.number(0.5)))
}

func (b batch) expm1(x value) value {
	half := b.halfExpm1(b.atMost(x, b.number(89)))
	return b.add(half, half)
}

// tanh uses tanh |x| = -h / (1 + h), with h = (e^(-2|x|) - 1) / 2, which never exceeds 1.
func (b batch) tanh(x value) value {
	minus := b.negAbs(x)
	h := b.halfExpm1(b.add(minus, minus))
	return b.withSignOf(b.div(b.abs(h), b.add(h, b.number(1))), x)
}

// inverseSigmoid returns 1 + e^-x, which is infinite where the sigmoid is far below the normal numbers.
func (b batch) inverseSigmoid(x value) value {
	minus := b.xor(x, b.bits(signBit))
	r, _, biased := b.reduceExp(b.atMost(b.atLeast(minus, b.number(-30)), b.number(89)), rounder)
	return b.fmaInto(b.expNearZero(r), b.twoTo(biased), b.number(1))
}

func (b batch) sigmoid(x value) value {
	inverse := b.inverseSigmoid(x)
	return b.div(b.number(1), inverse)
}

func (b batch) silu(x value) value { return b.div(x, b.inverseSigmoid(x)) }

func (b batch) erf(x value) value {
	a := b.atMost(b.abs(x), b.number(4))
	// log erfc a, for a from 1 to 4.
	far := b.expNegative(b.polynomial(a, -0.0011504241, 0.014778134, -0.088634215, -0.65448886, -1.1174386, -0.0026716907))
	far = b.sub(b.number(1), far)
	// erf a / a - 1 in a², for a up to 1.
	near := b.polynomial(b.mul(a, a), 7.853858e-05, -0.00080101925, 0.0051883277, -0.026853811, 0.112835854, -0.37612626, 2/math.SqrtPi-1)
	return b.withSignOf(b.choose(isLess, a, b.number(1), b.fmaInto(near, a, a), far), x)
}

// gelu multiplies x by the normal distribution function, whose tail it takes as a power of two.
func (b batch) gelu(x value) value {
	// log2 of the tail beyond |x|, up to 6. Past that it goes on falling.
	t := b.polynomial(b.abs(x), -5.132439e-08, 1.298445e-06, -1.45032955e-05, 9.155476e-05, -0.00031649126,
		5.1457017e-05, 0.006907816, -0.052427243, -0.45922235, -1.1511043, -1)
	t = b.atLeast(t, b.number(-127))
	magic := b.number(rounder)
	biased := b.add(t, magic)
	// 2^f, for |f| <= 1/2.
	tail := b.polynomial(b.sub(t, b.sub(biased, magic)), 0.0013407256, 0.009671875, 0.055503085, 0.24022235, 0.69314724, 1)
	tail = b.mul(tail, b.twoTo(biased))
	return b.mul(x, b.choose(isLess, x, b.number(0), tail, b.sub(b.number(1), tail)))
}

// logNormal returns log x + shift ln 2 for a normal, positive x. shift may be nil.
func (b batch) logNormal(x, shift value) value {
	exponent := b.fromExponent(b.subIntegers(x, b.number(math.Sqrt2/2)))
	f := b.sub(b.subIntegers(x, b.toExponent(exponent)), b.number(1))
	n := b.fromIntegers(exponent)
	if shift != nil {
		n = b.add(n, shift)
	}
	// (log(1+f) - f) / f², for 1+f from √½ to √2.
	y := b.polynomial(f, 0.089794345, -0.14426842, 0.148837, -0.16551794, 0.19963476, -0.25002584, 0.33333933, -0.49999982)
	y = b.add(b.fmaInto(y, b.mul(f, f), b.mul(n, b.number(ln2Low))), f)
	return b.fmaInto(n, b.number(ln2High), y)
}

func (b batch) log(x value) value {
	inf := float32(math.Inf(1))
	scaled := b.mul(x, b.choose(isLess, x, b.number(0x1p-126), b.number(0x1p24), b.number(1)))
	y := b.logNormal(scaled, b.choose(isLess, x, b.number(0x1p-126), b.number(-24), b.number(0)))
	y = b.choose(isLess, x, b.number(inf), y, x)
	y = b.choose(isLess, x, b.number(0), b.number(float32(math.NaN())), y)
	return b.choose(isEqual, x, b.number(0), b.number(-inf), y)
}

// softplus is max(x, 0) + log(1 + e^-|x|), with back what rounding the inner sum lost.
func (b batch) softplus(x value) value {
	e, one := b.expNegative(b.negAbs(x)), b.number(1)
	sum := b.add(e, one)
	lost := b.div(b.sub(e, b.sub(sum, one)), sum)
	return b.add(b.add(b.logNormal(sum, nil), lost), b.atLeast(x, b.number(0)))
}

// minimum lets NaN win and orders the zeros: on amd64, the two orders of operands differ only then.
func (b batch) minimum(x, y value) value {
	if b.target == neon {
		return b.atMost(x, y)
	}
	return b.or(b.atMost(x, y), b.atMost(y, x))
}

func (b batch) maximum(x, y value) value {
	if b.target == neon {
		return b.atLeast(x, y)
	}
	return b.choose(isUnordered, x, y, b.number(float32(math.NaN())), b.and(b.atLeast(x, y), b.atLeast(y, x)))
}

// hardSwish rounds after each operation, as the reference does.
func (b batch) hardSwish(x value) value {
	line := b.add(b.mul(x, b.number(1.0/6)), b.number(0.5))
	return b.mul(x, b.atMost(b.atLeast(line, b.number(0)), b.number(1)))
}
