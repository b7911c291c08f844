package main

import (
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

// batch writes formulas over several vectors at once. Their instructions interleave, which hides
// the latency of a long formula, and they share each constant.
type batch struct {
	target
	size int
}

// value is one register for each vector of a batch.
type value []reg.VecVirtual

// The predicates of VCMPPS.
const (
	isEqual       = U8(0x00)
	isUnordered   = U8(0x03)
	isLess        = U8(0x11)
	isLessOrEqual = U8(0x12)
)

const signBit = 1 << 31

func (b batch) bits(bits uint32) value {
	if b.target == neon {
		return slices.Repeat(value{neonBits(bits)}, b.size)
	}
	return slices.Repeat(value{b.broadcast(scalarBits(bits))}, b.size)
}

func (b batch) number(x float32) value { return b.bits(math.Float32bits(x)) }

// binary applies an instruction to operands in the order of a formula, the reverse of the assembler's.
func (b batch) binary(instruction func(...Op), x, y value) value {
	out := b.vecs(b.size)
	for i := range out {
		instruction(y[i], x[i], out[i])
	}
	return out
}

func (b batch) unary(instruction func(...Op), x value, immediate ...Op) value {
	out := b.vecs(b.size)
	for i := range out {
		instruction(append(slices.Clone(immediate), x[i], out[i])...)
	}
	return out
}

// both is binary for an instruction of each architecture.
func (b batch) both(instruction func(...Op), form arm64.Form, x, y value) value {
	if b.target == neon {
		return neonEach(form, x, y)
	}
	return b.binary(instruction, x, y)
}

// bothUnary is unary for an instruction of each architecture.
func (b batch) bothUnary(instruction func(...Op), form arm64.Form, x value, immediate ...Op) value {
	if b.target == neon {
		return neonEach(form, x)
	}
	return b.unary(instruction, x, immediate...)
}

func (b batch) add(x, y value) value { return b.both(VADDPS, arm64.Add, x, y) }
func (b batch) sub(x, y value) value { return b.both(VSUBPS, arm64.Sub, x, y) }
func (b batch) mul(x, y value) value { return b.both(VMULPS, arm64.Mul, x, y) }
func (b batch) div(x, y value) value { return b.both(VDIVPS, arm64.Div, x, y) }
func (b batch) and(x, y value) value { return b.both(VANDPS, arm64.And, x, y) }
func (b batch) or(x, y value) value  { return b.both(VORPS, arm64.Or, x, y) }
func (b batch) xor(x, y value) value { return b.both(VXORPS, arm64.Xor, x, y) }
func (b batch) sqrt(x value) value   { return b.bothUnary(VSQRTPS, arm64.Sqrt, x) }
func (b batch) abs(x value) value    { return b.and(x, b.bits(signBit-1)) }
func (b batch) negAbs(x value) value { return b.or(x, b.bits(signBit)) }

// These take lanes as integers.
func (b batch) subIntegers(x, y value) value { return b.both(VPSUBD, arm64.SubIntegers, x, y) }
func (b batch) fromIntegers(x value) value   { return b.bothUnary(VCVTDQ2PS, arm64.FromIntegers, x) }
func (b batch) toExponent(x value) value     { return b.bothUnary(VPSLLD, arm64.ToExponent, x, U8(23)) }
func (b batch) fromExponent(x value) value   { return b.bothUnary(VPSRAD, arm64.FromExponent, x, U8(23)) }

// withSignOf gives a value that is not negative the sign of x.
func (b batch) withSignOf(magnitude, x value) value {
	return b.or(magnitude, b.and(x, b.bits(signBit)))
}

// atLeast and atMost keep a NaN in x, because amd64 then returns the second operand, and arm64 any NaN.
func (b batch) atLeast(x, low value) value { return b.both(VMAXPS, arm64.Max, low, x) }
func (b batch) atMost(x, high value) value { return b.both(VMINPS, arm64.Min, high, x) }

// fma returns x*y + z, rounded once.
func (b batch) fma(x, y, z value) value {
	if b.target == neon {
		return neonUpdated(arm64.AddProduct, z, x, y)
	}
	return b.fmaInto(b.unary(VMOVAPS, x), y, z)
}

// fmaInto is fma that may overwrite x.
func (b batch) fmaInto(x, y, z value) value {
	if b.target == neon {
		return b.fma(x, y, z)
	}
	for i := range x {
		VFMADD213PS(z[i], y[i], x[i])
	}
	return x
}

// addProduct returns z + x*y, rounded once, and may overwrite z.
func (b batch) addProduct(z, x, y value) value {
	if b.target == neon {
		return b.fma(x, y, z)
	}
	for i := range z {
		VFMADD231PS(y[i], x[i], z[i])
	}
	return z
}

// polynomial takes the coefficients from the highest power down.
func (b batch) polynomial(x value, coefficients ...float32) value {
	if b.target == neon {
		return neonPolynomial(x, coefficients)
	}
	sum := value(b.vecs(b.size))
	for _, v := range sum {
		VBROADCASTSS(scalarBits(math.Float32bits(coefficients[0])), v)
	}
	for _, c := range coefficients[1:] {
		b.fmaInto(sum, x, b.number(c))
	}
	return sum
}

// choose returns yes in the lanes where the predicate holds of x and y, and no in the others.
func (b batch) choose(predicate U8, x, y, yes, no value) value {
	if b.target == neon {
		reversed := map[U8]arm64.Form{isEqual: arm64.Equal, isLess: arm64.Greater, isLessOrEqual: arm64.GreaterOrEqual}
		return neonUpdated(arm64.Select, neonEach(reversed[predicate], y, x), yes, no)
	}
	out := make(value, b.size)
	for i := range out {
		var mask reg.Register = K()
		if b.target == avx2 {
			mask = b.vec()
		}
		VCMPPS(predicate, y[i], x[i], mask)
		out[i] = b.blend(mask, yes[i], no[i])
	}
	return out
}

// blend returns a new vector with yes in the lanes of mask, and no in the others.
func (t target) blend(mask, yes, no reg.Register) reg.VecVirtual {
	out := t.vec()
	if t == avx512 {
		VMOVAPS(no, out)
		VMOVAPS(yes, mask, out)
	} else {
		VBLENDVPS(mask, yes, no, out)
	}
	return out
}

// round rounds to whole numbers: 0 to even, 1 down, 2 up.
func (b batch) round(x value, mode U8) value {
	const quiet = 8
	if b.target == neon {
		return neonEach([]arm64.Form{arm64.RoundToEven, arm64.RoundDown, arm64.RoundUp}[mode], x)
	}
	if b.target == avx512 {
		return b.unary(VRNDSCALEPS, x, mode|quiet)
	}
	return b.unary(func(o ...Op) { VROUNDPS(o[0], o[1], o[2]) }, x, mode|quiet)
}
