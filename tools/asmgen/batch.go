package main

import (
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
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

func (b batch) add(x, y value) value { return b.binary(VADDPS, x, y) }
func (b batch) sub(x, y value) value { return b.binary(VSUBPS, x, y) }
func (b batch) mul(x, y value) value { return b.binary(VMULPS, x, y) }
func (b batch) div(x, y value) value { return b.binary(VDIVPS, x, y) }
func (b batch) or(x, y value) value  { return b.binary(VORPS, x, y) }
func (b batch) abs(x value) value    { return b.binary(VANDPS, x, b.bits(signBit-1)) }
func (b batch) negAbs(x value) value { return b.or(x, b.bits(signBit)) }

// withSignOf gives a value that is not negative the sign of x.
func (b batch) withSignOf(magnitude, x value) value {
	return b.or(magnitude, b.binary(VANDPS, x, b.bits(signBit)))
}

// atLeast and atMost keep a NaN in x, because the instructions then return their second operand.
func (b batch) atLeast(x, low value) value { return b.binary(VMAXPS, low, x) }
func (b batch) atMost(x, high value) value { return b.binary(VMINPS, high, x) }

// fma returns x*y + z, rounded once.
func (b batch) fma(x, y, z value) value {
	return b.fmaInto(b.unary(VMOVAPS, x), y, z)
}

// fmaInto is fma that overwrites x.
func (b batch) fmaInto(x, y, z value) value {
	for i := range x {
		VFMADD213PS(z[i], y[i], x[i])
	}
	return x
}

// polynomial takes the coefficients from the highest power down.
func (b batch) polynomial(x value, coefficients ...float32) value {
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
	if b.target == avx512 {
		return b.unary(VRNDSCALEPS, x, mode|quiet)
	}
	return b.unary(func(o ...Op) { VROUNDPS(o[0], o[1], o[2]) }, x, mode|quiet)
}
