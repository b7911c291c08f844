package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// byteGroup is the number of elements that these kernels take at a time.
const byteGroup = 16

// sumsOutput is what the sums of a product become.
type sumsOutput string

const (
	toIntegers sumsOutput = "finishIntegers"
	toFloats   sumsOutput = "finishFloats"
	toBytes    sumsOutput = "finishBytes"
)

var sumsOutputs = []sumsOutput{toIntegers, toFloats, toBytes}

// Division or memory limits all but the first of these, so AVX-512 machines use the AVX2 forms.
func init() {
	families["lanes"] = func(t target) {
		for _, output := range sumsOutputs {
			finishSums(t, output)
		}
		if t == avx2 {
			quantizeSpan(t)
			quantizeToWords(t)
			dequantizeSpan(t)
			addSpans(t)
			extremesOfSpan(t)
			depthwiseBytes(t)
			maximumBytes(t)
		}
	}
}

func indexed(base, at reg.Register, size int) Mem {
	return Mem{Base: base, Index: at, Scale: uint8(size)}
}

// eachGroup runs body for every group of a count that is a positive multiple of byteGroup.
func eachGroup(count Op, body func(at reg.GPVirtual)) {
	at := GP64()
	XORQ(at, at)
	Label("group")
	body(at)
	ADDQ(U8(byteGroup), at)
	CMPQ(at, count)
	JLT(LabelRef("group"))
}

// ifNotZero emits body so that it runs only when a register is not zero.
func ifNotZero(label string, r reg.Register, body func()) {
	TESTQ(r, r)
	JZ(LabelRef(label))
	body()
	Label(label)
}

// narrower returns what clamps a group of floats, rounds them, adds the zero point and stores bytes.
func narrower(t target, field func(string) Mem) func(values []reg.VecVirtual, to Mem) {
	low, high, zero := t.broadcast(field("low")), t.broadcast(field("high")), XMM()
	VPBROADCASTB(field("zero"), zero)
	var lowBytes reg.VecVirtual
	if t == avx2 {
		const front, back = 0x06040200, 0x0e0c0a08
		lowBytes = t.load(table("lowBytes", front, back, front, back, front, back, front, back))
	}
	return func(values []reg.VecVirtual, to Mem) {
		for _, v := range values {
			VMAXPS(low, v, v) // NaN becomes low
			VMINPS(high, v, v)
			VCVTPS2DQ(v, v)
		}
		bytes := XMM()
		if v := values[0]; t == avx512 {
			VPMOVDB(v, bytes)
		} else {
			VPACKSSDW(values[1], v, v)
			VPSHUFB(lowBytes, v, v)
			VEXTRACTI128(U8(1), v, bytes)
			VPUNPCKLDQ(bytes, v.AsX(), bytes)
		}
		VPADDB(zero, bytes, bytes)
		VMOVUPS(bytes, to)
	}
}

func finishSums(t target, output sumsOutput) {
	field := t.structFunction(string(output), "finishArgs")
	dst, sums, terms, offsets, zeros := word(field("dst")), word(field("sums")), word(field("terms")), word(field("offsets")), word(field("zeros"))
	var scales, bias, residual reg.GPVirtual
	var narrow func([]reg.VecVirtual, Mem)
	switch output {
	case toFloats:
		scales, bias, residual = word(field("scales")), word(field("bias")), word(field("residual"))
	case toBytes:
		scales, narrow = word(field("scales")), narrower(t, field)
	}
	repeat("row", word(field("rows")), func() {
		rowSum := t.zero()
		ifNotZero("summed", zeros, func() { VBROADCASTSS(Mem{Base: terms, Disp: 4}, rowSum) })
		eachGroup(field("cols"), func(at reg.GPVirtual) {
			values := make([]reg.VecVirtual, byteGroup/t.lanes)
			each := func(base reg.Register, apply func(m Mem, v reg.VecVirtual)) {
				for i, v := range values {
					apply(indexed(base, at, 4).Offset(i*t.bytes()), v)
				}
			}
			for i := range values {
				values[i] = t.load(indexed(sums, at, 4).Offset(i * t.bytes()))
			}
			each(offsets, func(m Mem, v reg.VecVirtual) { VPADDD(m, v, v) })
			ifNotZero("centred", zeros, func() {
				each(zeros, func(m Mem, v reg.VecVirtual) {
					product := t.vec()
					VPMULLD(m, rowSum, product)
					VPSUBD(product, v, v)
				})
			})
			if output != toIntegers {
				each(scales, func(m Mem, v reg.VecVirtual) {
					VCVTDQ2PS(v, v)
					VMULPS(m, v, v)
				})
			}
			if output == toFloats {
				add := func(m Mem, v reg.VecVirtual) { VADDPS(m, v, v) }
				ifNotZero("biased", bias, func() { each(bias, add) })
				ifNotZero("added", residual, func() { each(residual, add) })
			}
			if output == toBytes {
				narrow(values, indexed(dst, at, 1))
			} else {
				each(dst, func(m Mem, v reg.VecVirtual) { VMOVUPS(v, m) })
			}
		})
		ADDQ(field("dstStride"), dst)
		ADDQ(field("sumsStride"), sums)
		ADDQ(U8(8), terms)
		if output == toFloats {
			ifNotZero("advanced", residual, func() { ADDQ(field("dstStride"), residual) })
		}
	})
	t.ret()
}

// dequantizer returns what reads a group of the operand "a" or "b" as floats.
func dequantizer(t target, field func(string) Mem, operand string) func(at reg.Register) []reg.VecVirtual {
	base, scale := word(field(operand)), t.broadcast(field(operand+"Scale"))
	flip, zero := t.vec(), t.broadcast(field(operand+"Zero"))
	VPSRLD(U8(24), t.broadcast(field(operand+"Flip")), flip)
	return func(at reg.Register) []reg.VecVirtual {
		values := []reg.VecVirtual{t.vec(), t.vec()}
		for i, v := range values {
			VPMOVZXBD(indexed(base, at, 1).Offset(i*t.lanes), v)
			VPXOR(flip, v, v)
			VPSUBD(zero, v, v)
			VCVTDQ2PS(v, v)
			VMULPS(scale, v, v)
		}
		return values
	}
}

// quantizeGroups divides the groups that read gives by the scale, and stores them as bytes.
func quantizeGroups(t target, field func(string) Mem, read func(at reg.Register) []reg.VecVirtual) {
	dst, scale, narrow := word(field("dst")), t.broadcast(field("scale")), narrower(t, field)
	eachGroup(word(field("count")), func(at reg.GPVirtual) {
		values := read(at)
		for _, v := range values {
			VDIVPS(scale, v, v)
		}
		narrow(values, indexed(dst, at, 1))
	})
	t.ret()
}

func loadFloatGroup(t target, base, at reg.Register) []reg.VecVirtual {
	return []reg.VecVirtual{t.load(indexed(base, at, 4)), t.load(indexed(base, at, 4).Offset(t.bytes()))}
}

func quantizeSpan(t target) {
	field := t.structFunction("quantize", "spanArgs")
	src := word(field("a"))
	quantizeGroups(t, field, func(at reg.Register) []reg.VecVirtual { return loadFloatGroup(t, src, at) })
}

func quantizeToWords(t target) {
	field := t.structFunction("quantizeToWords", "spanArgs")
	src, dst, scale := word(field("a")), word(field("dst")), t.broadcast(field("scale"))
	low, high, zero, lowWord := t.broadcast(field("low")), t.broadcast(field("high")), t.broadcast(field("zero")), t.broadcast(scalarBits(0xffff))
	eachGroup(word(field("count")), func(at reg.GPVirtual) {
		values := loadFloatGroup(t, src, at)
		for _, v := range values {
			VDIVPS(scale, v, v)
			VMAXPS(low, v, v) // NaN becomes low
			VMINPS(high, v, v)
			VCVTPS2DQ(v, v)
			VPADDD(zero, v, v)
			VPAND(lowWord, v, v)
		}
		VPACKUSDW(values[1], values[0], values[0])
		VPERMQ(U8(0xd8), values[0], values[0])
		VMOVUPS(values[0], indexed(dst, at, 2))
	})
	t.ret()
}

func addSpans(t target) {
	field := t.structFunction("add", "spanArgs")
	a, b := dequantizer(t, field, "a"), dequantizer(t, field, "b")
	quantizeGroups(t, field, func(at reg.Register) []reg.VecVirtual {
		values := a(at)
		for i, v := range b(at) {
			VADDPS(v, values[i], values[i])
		}
		return values
	})
}

func dequantizeSpan(t target) {
	field := t.structFunction("dequantize", "spanArgs")
	dst, read := word(field("dst")), dequantizer(t, field, "a")
	eachGroup(word(field("count")), func(at reg.GPVirtual) {
		const ahead = 2 << 10
		PREFETCHT0(indexed(dst, at, 4).Offset(ahead))
		for i, v := range read(at) {
			VMOVUPS(v, indexed(dst, at, 4).Offset(i*t.bytes()))
		}
	})
	t.ret()
}

// extremesOfSpan leaves a group at dst that has the least and the greatest value, or else a NaN.
func extremesOfSpan(t target) {
	const unordered = 3
	field := t.structFunction("extremes", "spanArgs")
	src, low, high, nan := word(field("a")), t.zero(), t.zero(), t.zero()
	eachGroup(word(field("count")), func(at reg.GPVirtual) {
		values, v := loadFloatGroup(t, src, at), t.vec()
		VMINPS(values[0], values[1], v)
		VMINPS(v, low, low)
		VMAXPS(values[0], values[1], v)
		VMAXPS(v, high, high)
		VCMPPS(U8(unordered), values[0], values[1], v)
		VORPS(v, nan, nan)
	})
	dst := word(field("dst"))
	VORPS(nan, low, low)
	VMOVUPS(low, Mem{Base: dst})
	VMOVUPS(high, Mem{Base: dst, Disp: t.bytes()})
	t.ret()
}

// eachWindow runs body for each group of channels of each pixel. from is the group's place in every tap.
func eachWindow(field func(string) Mem, startPixel func(), body func(dst, at, from reg.GPVirtual)) {
	dst, pixel := word(field("dst")), GP64()
	XORQ(pixel, pixel)
	repeat("pixel", word(field("pixels")), func() {
		startPixel()
		eachGroup(field("channels"), func(at reg.GPVirtual) {
			from := GP64()
			LEAQ(indexed(pixel, at, 1), from)
			body(dst, at, from)
		})
		ADDQ(field("step"), pixel)
		ADDQ(field("dstStride"), dst)
	})
}

func loadTap(tap Mem, from reg.Register, flip reg.VecVirtual) reg.VecVirtual {
	v := XMM()
	VPXOR(indexed(word(tap), from, 1), flip, v)
	return v
}

// depthwiseBytes takes the taps in pairs, whose weights alternate.
func depthwiseBytes(t target) {
	field := t.structFunction("depthwise", "windowArgs")
	flip, weights := broadcastHalf(field("flip")), GP64()
	eachWindow(field, func() { MOVQ(field("weights"), weights) }, func(dst, at, from reg.GPVirtual) {
		sums, taps, pairs := []reg.VecVirtual{t.zero(), t.zero()}, word(field("taps")), word(field("count"))
		SHRQ(U8(1), pairs)
		repeat("pair", pairs, func() {
			first, second := loadTap(Mem{Base: taps}, from, flip), loadTap(Mem{Base: taps, Disp: 8}, from, flip)
			for i, interleave := range []func(...Op){VPUNPCKLBW, VPUNPCKHBW} {
				bytes, words := XMM(), t.vec()
				interleave(second, first, bytes)
				VPMOVZXBW(bytes, words)
				VPMADDWD(Mem{Base: weights, Disp: i * t.bytes()}, words, words)
				VPADDD(words, sums[i], sums[i])
			}
			ADDQ(U8(16), taps)
			ADDQ(U8(2*t.bytes()), weights)
		})
		for i, sum := range sums {
			VMOVUPS(sum, indexed(dst, at, 4).Offset(i*t.bytes()))
		}
	})
	t.ret()
}

func maximumBytes(t target) {
	field := t.structFunction("maximum", "windowArgs")
	flip := broadcastHalf(field("flip"))
	eachWindow(field, func() {}, func(dst, at, from reg.GPVirtual) {
		most, taps := XMM(), word(field("taps"))
		VXORPS(most, most, most)
		repeat("tap", word(field("count")), func() {
			VPMAXUB(loadTap(Mem{Base: taps}, from, flip), most, most)
			ADDQ(U8(8), taps)
		})
		VPXOR(flip, most, most)
		VMOVUPS(most, indexed(dst, at, 1))
	})
	t.ret()
}
