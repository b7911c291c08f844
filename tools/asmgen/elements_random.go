package main

import (
	"math"
	"slices"
)

// randomKernels draw what package philox does. Their operands are an index, the key and the nonce.
func randomKernels() []typedKernel {
	draw := func(name string, f func(t *typed, block [4]value) value) typedKernel {
		return typedKernel{name, []element{ofUint64, ofUint64, ofUint64}, ofFloat64, 8, func(t *typed, x []value) value {
			return f(t, t.philox(x[0], x[1], x[2]))
		}, true}
	}
	return []typedKernel{
		draw("uniform", func(t *typed, block [4]value) value { return t.fraction(block[1], block[0]) }),
		draw("normal", func(t *typed, block [4]value) value {
			radius, turn := t.plus(t.fraction(block[1], block[0]), 0x1p-53), t.fraction(block[3], block[2])
			y := t.mul(t.sqrt(t.times(t.logInRange(radius, nil), -2)), t.cos(t.times(turn, 2*math.Pi)))
			t.valid = nil // no angle is large
			return y
		}),
		unaryKernel("weight", ofFloat64, ofFloat64, 8, (*typed).classWeight),
	}
}

// philox returns the four words of a block in the low halves of lanes. The key is the same in all.
func (t *typed) philox(index, key, nonce value) [4]value {
	once := &typed{b: batch{t.b.target, 1}, width: 8}
	c, k0, k1 := [4]value{index, t.shift(index, -32), nonce, t.shift(nonce, -32)}, key[:1], once.shift(key[:1], -32)
	for round := range 10 {
		if round > 0 {
			k0, k1 = once.addIntegers(k0, once.bits(0x9E3779B9)), once.addIntegers(k1, once.bits(0xBB67AE85))
		}
		p0, p1 := t.mulLowWords(c[0], t.bits(0xD2511F53)), t.mulLowWords(c[2], t.bits(0xCD9E8D57))
		c = [4]value{
			t.xor(t.shift(p1, -32), t.xor(c[1], slices.Repeat(k0, t.b.size))), p1,
			t.xor(t.shift(p0, -32), t.xor(c[3], slices.Repeat(k1, t.b.size))), p0,
		}
	}
	return c
}

// fraction returns the top 53 bits of two words as a number below 1.
func (t *typed) fraction(high, low value) value {
	word := t.bits(math.MaxUint32)
	high, low = t.toFloats(t.and(high, word)), t.toFloats(t.shift(t.and(low, word), -11))
	return t.fma(high, t.number(0x1p-32), t.times(low, 0x1p-53))
}

// classWeight is sampling.PortableExp, bit for bit.
func (t *typed) classWeight(x value) value {
	const least = -64
	none := t.below(x, least)
	x = t.without(x, none)
	k := t.round(t.fma(x, t.number(math.Log2E), t.number(0.5)), toBelow)
	r, sum := t.fma(k, t.number(-math.Ln2), x), t.number(1)
	for n := uint(13); n > 0; n-- {
		quotient := t.times(r, 1/float64(n))
		if n&(n-1) != 0 { // one correction by the exact remainder rounds it as a division would
			quotient = t.fma(t.fms(quotient, t.number(float64(n)), r), t.number(1/float64(n)), quotient)
		}
		sum = t.fma(sum, quotient, t.number(1))
	}
	return t.without(t.mul(sum, t.shift(t.plus(k, wholeBias+exponentBias), mantissaBits)), none)
}
