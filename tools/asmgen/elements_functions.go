package main

import "math"

// These formulas take lanes of float64. Each names the lanes for which it holds, and package vec
// gives the others, such as infinities and huge angles, to Go's own functions.
// docs/internals/cpu-vector.md lists the error of each function, and package vec tests it.

const (
	exponentBias, mantissaBits = 1023, 52
	// ln 2 in two parts. The first times an exponent is exact.
	ln2Head = 0x1.62e42feep-1
	ln2Tail = math.Ln2 - ln2Head
	// mostExponent keeps e^x and its inverse normal.
	mostExponent = 708
)

// expParts returns e^(x+tail) as power (1 + fraction), for |x| <= mostExponent. tail may be nil.
func (t *typed) expParts(x, tail value) (fraction, power value) {
	bias := t.number(wholeBias + exponentBias)
	biased := t.fma(x, t.number(math.Log2E), bias)
	n := t.sub(biased, bias)
	r := t.fms(n, t.number(ln2Tail), t.fms(n, t.number(ln2Head), x))
	if tail != nil {
		r = t.add(r, tail)
	}
	rest := t.series(r, -0.35, 0.35, func(k float64) float64 { return 1 / factorial(k+2) })
	return t.fma(t.mul(rest, r), r, r), t.shift(biased, mantissaBits)
}

func (t *typed) expInRange(x, tail value) value {
	fraction, power := t.expParts(x, tail)
	return t.fma(fraction, power, power)
}

func (t *typed) expm1InRange(x value) value {
	fraction, power := t.expParts(x, nil)
	return t.fma(fraction, power, t.plus(power, -1))
}

// exp keeps the results that are 0, since masked scores give many.
func (t *typed) exp(x value) value {
	inRange := t.below(t.abs(x), mostExponent)
	t.only(t.or(inRange, t.below(x, -746)))
	return t.and(t.expInRange(t.and(x, inRange), nil), inRange)
}

// saturated is the x beyond which e^-x is lost beside 1.
const saturated = 40

func (t *typed) expm1(x value) value {
	t.only(t.below(x, mostExponent))
	return t.expm1InRange(t.atLeast(x, t.number(-saturated)))
}

func (t *typed) tanh(x value) value {
	h := t.expm1InRange(t.atMost(t.times(t.abs(x), 2), t.number(saturated)))
	return t.timesSignOf(t.div(h, t.plus(h, 2)), x)
}

func (t *typed) sigmoid(x value) value {
	e := t.exp(t.or(x, t.signBit()))
	return t.div(t.choose(t.below(x, 0), e, t.number(1)), t.plus(e, 1))
}

func (t *typed) softplus(x value) value {
	return t.add(t.log1p(t.exp(t.or(x, t.signBit()))), t.atLeast(x, t.bits(0)))
}

func (t *typed) sinh(x value) value {
	a := t.abs(x)
	t.only(t.below(a, mostExponent))
	h := t.expm1InRange(a)
	return t.timesSignOf(t.times(t.add(h, t.div(h, t.plus(h, 1))), 0.5), x)
}

func (t *typed) cosh(x value) value {
	a := t.abs(x)
	t.only(t.below(a, mostExponent))
	e := t.expInRange(a, nil)
	return t.fma(e, t.number(0.5), t.div(t.number(0.5), e))
}

// logParts splits a positive, normal x into 2^n (1+f), with 1+f from √½ to √2.
func (t *typed) logParts(x value) (n, f value) {
	start := math.Float64bits(math.Sqrt2 / 2)
	moved := t.addIntegers(x, t.bits(math.Float64bits(1)-start))
	n = t.plus(t.or(t.shift(moved, -mantissaBits), t.number(0x1p52)), -0x1p52-exponentBias)
	return n, t.plus(t.addIntegers(t.and(moved, t.bits(1<<mantissaBits-1)), t.bits(start)), -1)
}

// logRest returns log(1+f) / s - 2, given the square of s = f / (2+f).
func (t *typed) logRest(square value) value {
	return t.mul(t.series(square, 0, 0.0295, func(k float64) float64 { return 2 / (2*k + 3) }), square)
}

// logInRange returns log x + small, which may be nil.
func (t *typed) logInRange(x, small value) value {
	n, f := t.logParts(x)
	s := t.div(f, t.plus(f, 2))
	if small == nil {
		small = t.times(n, ln2Tail)
	} else {
		small = t.fma(n, t.number(ln2Tail), small)
	}
	// 2s is f - sf, whose larger term is exact.
	return t.fma(n, t.number(ln2Head), t.add(f, t.fms(s, t.sub(f, t.logRest(t.mul(s, s))), small)))
}

func (t *typed) isNormal(x value) value { return t.and(t.above(x, 0x1p-1022), t.below(x, math.Inf(1))) }

func (t *typed) log(x value) value {
	t.only(t.isNormal(x))
	return t.logInRange(x, nil)
}

// log1p adds back what rounding 1+x lost.
func (t *typed) log1p(x value) value {
	sum := t.plus(x, 1)
	t.only(t.isNormal(sum))
	return t.logInRange(sum, t.div(t.sub(x, t.plus(sum, -1)), sum))
}

// asinh, acosh and atanh leave it to log1p to notice an overflow, or a value outside their domain.
func (t *typed) asinh(x value) value {
	square := t.mul(x, x)
	return t.timesSignOf(t.log1p(t.add(t.abs(x), t.div(square, t.plus(t.sqrt(t.plus(square, 1)), 1)))), x)
}

func (t *typed) acosh(x value) value {
	over := t.plus(x, -1)
	return t.log1p(t.add(over, t.mul(t.sqrt(over), t.sqrt(t.plus(x, 1)))))
}

func (t *typed) atanh(x value) value {
	a := t.abs(x)
	return t.timesSignOf(t.times(t.log1p(t.div(t.add(a, a), t.sub(t.number(1), a))), 0.5), x)
}

// roughPow is for float32, whose every finite value is normal here, and whose powers have bits to spare.
func (t *typed) roughPow(x, y value) value {
	const outOfRange = 110
	a := t.abs(x)
	whole, half := t.equal(t.round(y, toEven), y), t.times(y, 0.5)
	t.only(t.and(t.below(a, math.Inf(1)), t.or(whole, t.lessOrEqual(t.bits(0), x))))
	sign := t.and(t.without(whole, t.equal(t.round(half, toEven), half)), x)
	product := t.mul(y, t.choose(t.isZero(a), t.number(math.Inf(-1)), t.logInRange(a, nil)))
	t.only(t.equal(product, product))
	return t.timesSignOf(t.expInRange(t.atMost(t.atLeast(product, t.number(-outOfRange)), t.number(outOfRange)), nil), sign)
}

// pow keeps the logarithm in two parts, since the exponent multiplies its error. It leaves whole
// powers and square roots, whose results may be exact, to Go.
func (t *typed) pow(x, y value) value {
	t.only(t.without(t.isNormal(x), t.or(t.equal(t.round(y, toEven), y), t.equal(t.abs(y), t.number(0.5)))))
	n, f := t.logParts(x)
	divisor := t.plus(f, 2)
	s := t.div(f, divisor)
	// What s lacks, times the slope of the logarithm in s.
	lost := t.fms(s, t.sub(f, t.plus(divisor, -2)), t.fms(s, divisor, f))
	tail := t.fma(n, t.number(ln2Tail), t.div(lost, t.plus(s, 1)))
	head, rounding := t.twoSum(t.times(n, ln2Head), t.add(s, s))
	head, tail = t.twoSum(head, t.fma(s, t.logRest(t.mul(s, s)), t.add(tail, rounding)))
	product := t.mul(y, head)
	t.only(t.below(t.abs(product), mostExponent))
	return t.expInRange(product, t.fma(y, tail, t.fma(y, head, t.neg(product))))
}

// twoSum returns a sum and its rounding error. The first term is the larger, or 0.
func (t *typed) twoSum(large, small value) (sum, lost value) {
	sum = t.add(large, small)
	return sum, t.add(t.sub(large, sum), small)
}

// quarters returns the sine and cosine of what is left of x beside a multiple of π/2. That multiple,
// plus an offset, is in the low bits of turns.
func (t *typed) quarters(x value, offset float64) (sin, cos, turns value) {
	const (
		head   = 0x1.921fb54442d18p0
		middle = 0x1.1a62633145c07p-54
		tail   = math.Pi/2 - head - middle
		square = 0.62 // of the most that is left
	)
	t.only(t.below(t.abs(x), 0x1p40))
	bias := t.number(wholeBias + offset)
	turns = t.fma(x, t.number(2/math.Pi), bias)
	n := t.sub(turns, bias)
	r := t.fms(n, t.number(middle), t.fms(n, t.number(head), x))
	if !t.rough {
		r = t.fms(n, t.number(tail), r)
	}
	z := t.mul(r, r)
	sin = t.oddSeries(r, z, square, func(k float64) float64 { return -alternating(k) / factorial(2*k+3) })
	cos = t.fma(t.series(z, 0, square, func(k float64) float64 { return -alternating(k) / factorial(2*k+2) }), z, t.number(1))
	return sin, cos, turns
}

func (t *typed) isOdd(turns value) value { return t.negIntegers(t.truth(turns)) }

func (t *typed) sinAfter(x value, quarters float64) value {
	sin, cos, turns := t.quarters(x, quarters)
	return t.timesSignOf(t.choose(t.isOdd(turns), cos, sin), t.shift(turns, 62))
}

func (t *typed) sin(x value) value { return t.timesSignOf(t.sinAfter(t.abs(x), 0), x) }
func (t *typed) cos(x value) value { return t.sinAfter(x, 1) }

func (t *typed) tan(x value) value {
	sin, cos, turns := t.quarters(t.abs(x), 0)
	odd := t.isOdd(turns)
	return t.timesSignOf(t.div(t.choose(odd, cos, sin), t.choose(odd, sin, cos)), t.xor(odd, x))
}

// atan turns by an eighth or a quarter, which leaves a tangent of at most √2 - 1.
func (t *typed) atan(x value) value {
	a := t.abs(x)
	eighth, quarter := t.above(a, math.Sqrt2-1), t.above(a, math.Sqrt2+1)
	over := t.choose(quarter, t.number(-1), t.sub(a, t.and(eighth, t.number(1))))
	r := t.div(over, t.add(t.and(eighth, a), t.without(t.number(1), quarter)))
	turn := t.number(math.Pi / 4)
	turn = t.add(t.and(eighth, turn), t.and(quarter, turn))
	y := t.oddSeries(r, t.mul(r, r), 0.172, func(k float64) float64 { return -alternating(k) / (2*k + 3) })
	return t.timesSignOf(t.add(y, turn), x)
}

// arc returns asin |x| where that is near 0, and else half of acos |x|.
func (t *typed) arc(x value) (angle, near value) {
	a := t.abs(x)
	near = t.below(a, 0.5)
	z := t.choose(near, t.mul(a, a), t.fms(a, t.number(0.5), t.number(0.5)))
	return t.oddSeries(t.choose(near, a, t.sqrt(z)), z, 0.25, func(k float64) float64 {
		term := 1 / (2*k + 3)
		for ; k >= 0; k-- {
			term *= (2*k + 1) / (2*k + 2)
		}
		return term
	}), near
}

func (t *typed) asin(x value) value {
	angle, near := t.arc(x)
	return t.timesSignOf(t.choose(near, angle, t.fms(angle, t.number(2), t.number(math.Pi/2))), x)
}

func (t *typed) acos(x value) value {
	angle, near := t.arc(x)
	angle = t.timesSignOf(angle, x)
	return t.choose(near, t.sub(t.number(math.Pi/2), angle), t.fma(angle, t.number(2), t.and(t.below(x, 0), t.number(math.Pi))))
}

// remainder returns |x| mod |y|, exactly. The quotient may have been rounded up to a whole number.
func (t *typed) remainder(x, y value) value {
	x, y = t.abs(x), t.abs(y)
	quotient := t.round(t.div(x, y), toZero)
	t.only(t.and(t.below(quotient, 0x1p52), t.below(y, math.Inf(1))))
	r := t.fms(quotient, y, x)
	return t.add(r, t.and(y, t.below(r, 0)))
}

func (t *typed) fmod(x, y value) value { return t.timesSignOf(t.remainder(x, y), x) }

func (t *typed) mod(x, y value) value {
	r := t.remainder(x, y)
	crosses := t.and(t.isNegative(t.xor(x, y)), t.above(r, 0))
	return t.timesSignOf(t.choose(crosses, t.sub(t.abs(y), r), r), y)
}
