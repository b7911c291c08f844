package main

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

// typed is batch for lanes of 1, 4 or 8 bytes, which hold integers or floats. A mask is a value
// whose lanes are all ones or all zeros. No method changes its operands.
type typed struct {
	b     batch
	width int
	rough bool  // the result will be rounded to float32, so shorter series serve
	valid value // the mask of the lanes for which the formula holds, or nil for all
}

// opcode is an instruction of avo.
type opcode = func(...Op)

// only limits the formula to the lanes of a mask.
func (t *typed) only(mask value) {
	if t.valid != nil {
		mask = t.and(t.valid, mask)
	}
	t.valid = mask
}

// sized picks the instruction for the lanes.
func (t *typed) sized(four, eight opcode) opcode {
	if t.width == 8 {
		return eight
	}
	return four
}

func (t *typed) pair(four, eight opcode, form arm64.Form, x, y value) value {
	return t.b.both(t.sized(four, eight), form.OnLanesOf(t.width), x, y)
}

func (t *typed) bits(bits uint64) value {
	low, high := uint32(bits), uint32(bits>>32)
	switch {
	case t.width == 1:
		return t.b.bits(low & 0xff * 0x01010101)
	case t.width == 4:
		return t.b.bits(low)
	case t.b.target == neon:
		return slices.Repeat(value{arm.Constant([4]uint32{low, high, low, high})}, t.b.size)
	}
	v := t.b.vec()
	VBROADCASTSD(table(fmt.Sprintf("bits%016x", bits), low, high), v)
	return slices.Repeat(value{v}, t.b.size)
}

func (t *typed) number(x float64) value {
	if t.width == 4 {
		return t.b.number(float32(x))
	}
	return t.bits(math.Float64bits(x))
}

func (t *typed) signBit() value { return t.bits(1 << (8*t.width - 1)) }

func (t *typed) and(x, y value) value { return t.b.and(x, y) }
func (t *typed) or(x, y value) value  { return t.b.or(x, y) }
func (t *typed) xor(x, y value) value { return t.b.xor(x, y) }
func (t *typed) not(x value) value    { return t.xor(x, t.bits(math.MaxUint64)) }

// without clears the bits of y in x.
func (t *typed) without(x, y value) value {
	if t.b.target == neon {
		return neonEach(arm64.AndNot, x, y)
	}
	return t.b.binary(VANDNPS, y, x)
}

func (t *typed) choose(mask, yes, no value) value {
	if t.b.target == neon {
		return neonUpdated(arm64.Select, mask, yes, no)
	}
	out := value(t.b.vecs(t.b.size))
	for i := range out {
		if t.b.target == avx2 {
			VPBLENDVB(mask[i], yes[i], no[i], out[i])
			continue
		}
		const firstSelects = 0xca
		VMOVAPS(mask[i], out[i])
		VPTERNLOGD(U8(firstSelects), no[i], yes[i], out[i])
	}
	return out
}

// compared returns the mask of a comparison, which under AVX-512 passes through an opmask register.
func (t *typed) compared(compare opcode, x, y value) value {
	return t.b.binary(func(o ...Op) {
		if t.b.target == avx2 {
			compare(o...)
			return
		}
		k := K()
		compare(o[0], o[1], k)
		if t.width == 8 {
			VPMOVM2Q(k, o[2])
		} else {
			VPMOVM2D(k, o[2])
		}
	}, x, y)
}

// These take lanes as floats.

func (t *typed) add(x, y value) value { return t.pair(VADDPS, VADDPD, arm64.Add, x, y) }
func (t *typed) sub(x, y value) value { return t.pair(VSUBPS, VSUBPD, arm64.Sub, x, y) }
func (t *typed) mul(x, y value) value { return t.pair(VMULPS, VMULPD, arm64.Mul, x, y) }
func (t *typed) div(x, y value) value { return t.pair(VDIVPS, VDIVPD, arm64.Div, x, y) }
func (t *typed) neg(x value) value    { return t.xor(x, t.signBit()) }
func (t *typed) abs(x value) value    { return t.without(x, t.signBit()) }

func (t *typed) plus(x value, c float64) value  { return t.add(x, t.number(c)) }
func (t *typed) times(x value, c float64) value { return t.mul(x, t.number(c)) }

// timesSignOf negates y where x has its sign set.
func (t *typed) timesSignOf(y, x value) value { return t.xor(y, t.and(x, t.signBit())) }

// atLeast and atMost keep a NaN in x.
func (t *typed) atLeast(x, low value) value { return t.pair(VMAXPS, VMAXPD, arm64.Max, low, x) }
func (t *typed) atMost(x, high value) value { return t.pair(VMINPS, VMINPD, arm64.Min, high, x) }

func (t *typed) sqrt(x value) value {
	return t.b.bothUnary(t.sized(VSQRTPS, VSQRTPD), arm64.Sqrt.OnLanesOf(t.width), x)
}

// fma returns x*y + z, rounded once.
func (t *typed) fma(x, y, z value) value {
	return t.fused(t.sized(VFMADD213PS, VFMADD213PD), arm64.AddProduct, x, y, z)
}

// fms returns z - x*y, rounded once.
func (t *typed) fms(x, y, z value) value {
	return t.fused(t.sized(VFNMADD213PS, VFNMADD213PD), arm64.SubProduct, x, y, z)
}

func (t *typed) fused(instruction opcode, form arm64.Form, x, y, z value) value {
	if t.b.target == neon {
		return neonUpdated(form.OnLanesOf(t.width), z, x, y)
	}
	out := t.b.unary(VMOVAPS, x)
	for i := range out {
		instruction(z[i], y[i], out[i])
	}
	return out
}

// The ways to round, as amd64 numbers them.
const (
	toEven = U8(iota)
	toBelow
	toAbove
	toZero
)

// round takes lanes of 8 bytes.
func (t *typed) round(x value, mode U8) value {
	const quiet = 8
	switch t.b.target {
	case neon:
		return neonEach([]arm64.Form{arm64.RoundToEven, arm64.RoundDown, arm64.RoundUp, arm64.RoundToZero}[mode].OnLanesOf(8), x)
	case avx512:
		return t.b.unary(VRNDSCALEPD, x, mode|quiet)
	default:
		return t.b.unary(func(o ...Op) { VROUNDPD(o[0], o[1], o[2]) }, x, mode|quiet)
	}
}

func (t *typed) holds(predicate U8, reversed arm64.Form, x, y value) value {
	if t.b.target == neon {
		return neonEach(reversed.OnLanesOf(t.width), y, x)
	}
	return t.compared(func(o ...Op) { t.sized(VCMPPS, VCMPPD)(predicate, o[0], o[1], o[2]) }, x, y)
}

func (t *typed) equal(x, y value) value { return t.holds(isEqual, arm64.Equal, x, y) }
func (t *typed) less(x, y value) value  { return t.holds(isLess, arm64.Greater, x, y) }
func (t *typed) lessOrEqual(x, y value) value {
	return t.holds(isLessOrEqual, arm64.GreaterOrEqual, x, y)
}
func (t *typed) below(x value, c float64) value { return t.less(x, t.number(c)) }
func (t *typed) above(x value, c float64) value { return t.less(t.number(c), x) }

// minimum and maximum let NaN win and order the zeros: on amd64, the two orders of operands differ only then.
func (t *typed) minimum(x, y value) value {
	if t.b.target == neon {
		return t.atMost(x, y)
	}
	return t.or(t.atMost(x, y), t.atMost(y, x))
}

func (t *typed) maximum(x, y value) value {
	if t.b.target == neon {
		return t.atLeast(x, y)
	}
	return t.neg(t.minimum(t.neg(x), t.neg(y)))
}

// These take lanes as integers.

func (t *typed) addIntegers(x, y value) value { return t.pair(VPADDD, VPADDQ, arm64.AddIntegers, x, y) }
func (t *typed) subIntegers(x, y value) value { return t.pair(VPSUBD, VPSUBQ, arm64.SubIntegers, x, y) }
func (t *typed) negIntegers(x value) value    { return t.subIntegers(t.bits(0), x) }
func (t *typed) isZero(x value) value         { return t.equalIntegers(x, t.bits(0)) }
func (t *typed) isNegative(x value) value     { return t.lessIntegers(x, t.bits(0)) }

func (t *typed) equalIntegers(x, y value) value {
	switch {
	case t.b.target == neon:
		return neonEach(arm64.EqualIntegers.OnLanesOf(t.width), x, y)
	case t.width == 1:
		return t.compared(VPCMPEQB, x, y)
	default:
		return t.compared(t.sized(VPCMPEQD, VPCMPEQQ), x, y)
	}
}

func (t *typed) lessIntegers(x, y value) value {
	if t.b.target == neon {
		return neonEach(arm64.GreaterInteger.OnLanesOf(t.width), y, x)
	}
	return t.compared(t.sized(VPCMPGTD, VPCMPGTQ), y, x)
}

func (t *typed) minIntegers(x, y value) value {
	if t.width == 4 || t.b.target == avx512 {
		return t.pair(VPMINSD, VPMINSQ, arm64.MinSigned, x, y)
	}
	return t.choose(t.lessIntegers(x, y), x, y)
}

func (t *typed) maxIntegers(x, y value) value {
	if t.width == 4 || t.b.target == avx512 {
		return t.pair(VPMAXSD, VPMAXSQ, arm64.MaxSigned, x, y)
	}
	return t.choose(t.lessIntegers(x, y), y, x)
}

// mulLowWords multiplies the low halves of lanes of 8 bytes, without their signs.
func (t *typed) mulLowWords(x, y value) value {
	if t.b.target == neon {
		return neonEach(arm64.MulLowWords, neonEach(arm64.Shorten(4), x), neonEach(arm64.Shorten(4), y))
	}
	return t.b.binary(VPMULUDQ, x, y)
}

func (t *typed) mulIntegers(x, y value) value {
	if t.width == 4 {
		return t.b.both(VPMULLD, arm64.MulIntegers, x, y)
	}
	crossed := t.addIntegers(t.mulLowWords(t.shift(x, -32), y), t.mulLowWords(x, t.shift(y, -32)))
	return t.addIntegers(t.mulLowWords(x, y), t.shift(crossed, 32))
}

// shift moves bits up, or down for a negative count, and fills with zeros.
func (t *typed) shift(x value, count int) value {
	if count < 0 {
		return t.b.bothUnary(t.sized(VPSRLD, VPSRLQ), arm64.Shift(t.width, count), x, U8(-count))
	}
	return t.b.bothUnary(t.sized(VPSLLD, VPSLLQ), arm64.Shift(t.width, count), x, U8(count))
}

// shiftUp and shiftDown give 0 for a count that is negative or too large.
func (t *typed) shiftUp(x, count value) value {
	if t.b.target == neon {
		return t.neonShift(x, count, count)
	}
	return t.b.binary(t.sized(VPSLLVD, VPSLLVQ), x, count)
}

func (t *typed) shiftDown(x, count value) value {
	if t.b.target == neon {
		return t.neonShift(x, count, t.negIntegers(count))
	}
	return t.b.binary(t.sized(VPSRLVD, VPSRLVQ), x, count)
}

// neonShift checks the count, of which the instruction reads only a byte.
func (t *typed) neonShift(x, count, signed value) value {
	inRange := t.isZero(t.without(count, t.bits(uint64(8*t.width-1))))
	return t.and(neonEach(arm64.ShiftByLanes.OnLanesOf(t.width), x, signed), inRange)
}

// wholeBias rounds a float64 below 2^51 that is added to it, and leaves it in the low bits. Only
// AVX-512 and NEON have instructions for the conversions below, and this is as fast.
const wholeBias = 3 << 51

// toFloats and toIntegers convert lanes of 8 bytes that hold whole numbers below 2^51.
func (t *typed) toFloats(x value) value {
	bias := t.number(wholeBias)
	return t.sub(t.addIntegers(x, bias), bias)
}

func (t *typed) toIntegers(x value) value {
	bias := t.number(wholeBias)
	return t.subIntegers(t.add(x, bias), bias)
}

// suitsFloats is the mask of the integers that toFloats takes.
func (t *typed) suitsFloats(x value) value {
	return t.isZero(t.shift(t.addIntegers(x, t.bits(1<<51)), -52))
}

// allValid folds the mask of valid lanes into one vector.
func (t *typed) allValid() reg.VecVirtual {
	all := t.valid[:1]
	for v := 1; v < len(t.valid); v++ {
		all = batch{t.b.target, 1}.and(all, t.valid[v:])
	}
	return all[0]
}
