package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

// The elements have the names of package tensor, and the functions those of package region.
var (
	ofBool, ofBFloat16   = element{"bool", 1, false, false}, element{"bfloat16", 2, false, false}
	ofFloat16            = element{"float16", 2, true, true}
	ofInt8, ofUint8      = element{"int8", 1, false, true}, element{"uint8", 1, false, false}
	ofInt16, ofUint16    = element{"int16", 2, false, true}, element{"uint16", 2, false, false}
	ofInt32, ofUint32    = element{"int32", 4, false, true}, element{"uint32", 4, false, false}
	ofInt64, ofUint64    = element{"int64", 8, false, true}, element{"uint64", 8, false, false}
	ofFloat32, ofFloat64 = element{"float32", 4, true, true}, element{"float64", 8, true, true}
)

type (
	typedUnary  = func(*typed, value) value
	typedBinary = func(*typed, value, value) value
)

func unaryKernel(name string, in, out element, width int, f typedUnary) typedKernel {
	return typedKernel{name, []element{in}, out, width, func(t *typed, x []value) value { return f(t, x[0]) }, false}
}

func binaryKernel(name string, in, out element, width int, f typedBinary) typedKernel {
	return typedKernel{name, []element{in, in}, out, width, func(t *typed, x []value) value { return f(t, x[0], x[1]) }, false}
}

// sameKernel is a function whose operands, result and lanes have one size.
func sameKernel(name string, e element, f any) typedKernel {
	if unary, ok := f.(typedUnary); ok {
		return unaryKernel(name, e, e, e.size, unary)
	}
	return binaryKernel(name, e, e, e.size, f.(typedBinary))
}

func (k typedKernel) alone() typedKernel {
	k.crowded = true
	return k
}

func (t *typed) truth(mask value) value { return t.and(mask, t.bits(1)) }

func comparison(name string, e element, f typedBinary) typedKernel {
	return binaryKernel(name, e, ofBool, e.size, func(t *typed, x, y value) value { return t.truth(f(t, x, y)) })
}

func typedKernels() []typedKernel {
	return slices.Concat(bitKernels(), byteKernels(), integerKernels(ofInt32), integerKernels(ofInt64), floatKernels(), functionKernels(), castKernels(), totalKernels(), randomKernels())
}

// bitKernels serve every type of their size.
func bitKernels() (kernels []typedKernel) {
	for _, e := range []element{ofInt8, ofInt32, ofInt64} {
		kernels = append(kernels,
			sameKernel("and", e, (*typed).and), sameKernel("or", e, (*typed).or), sameKernel("xor", e, (*typed).xor),
			sameKernel("not", e, (*typed).not), comparison("equal", e, (*typed).equalIntegers))
	}
	for _, e := range []element{ofInt8, ofInt16, ofInt32, ofInt64} {
		width := e.size
		if e == ofInt16 {
			width = 4
		}
		kernels = append(kernels, typedKernel{"where", []element{ofBool, e, e}, e, width, func(t *typed, x []value) value {
			return t.choose(t.isZero(x[0]), x[2], x[1])
		}, false})
	}
	return append(kernels, sameKernel("not", ofBool, func(t *typed, x value) value { return t.xor(x, t.bits(1)) }))
}

// byteKernels spare pictures the widening that other small integers get.
func byteKernels() []typedKernel {
	kernel := func(name string, e element, instruction opcode, form arm64.Form) typedKernel {
		return sameKernel(name, e, func(t *typed, x, y value) value { return t.pair(instruction, nil, form, x, y) })
	}
	return []typedKernel{
		kernel("add", ofInt8, VPADDB, arm64.AddIntegers), kernel("sub", ofInt8, VPSUBB, arm64.SubIntegers),
		kernel("min", ofInt8, VPMINSB, arm64.MinSigned), kernel("max", ofInt8, VPMAXSB, arm64.MaxSigned),
		kernel("min", ofUint8, VPMINUB, arm64.MinUnsigned), kernel("max", ofUint8, VPMAXUB, arm64.MaxUnsigned),
	}
}

func integerKernels(e element) []typedKernel {
	return []typedKernel{
		sameKernel("add", e, (*typed).addIntegers), sameKernel("sub", e, (*typed).subIntegers),
		sameKernel("mul", e, (*typed).mulIntegers), sameKernel("neg", e, (*typed).negIntegers),
		sameKernel("min", e, (*typed).minIntegers),
		sameKernel("max", e, (*typed).maxIntegers),
		sameKernel("abs", e, func(t *typed, x value) value {
			negative := t.isNegative(x)
			return t.subIntegers(t.xor(x, negative), negative)
		}),
		sameKernel("sign", e, func(t *typed, x value) value { return t.subIntegers(t.isNegative(x), t.lessIntegers(t.bits(0), x)) }),
		sameKernel("shl", e, (*typed).shiftUp),
		sameKernel("shr", e, func(t *typed, x, count value) value {
			negative := t.isNegative(x)
			return t.xor(t.shiftDown(t.xor(x, negative), count), negative)
		}),
		comparison("less", e, (*typed).lessIntegers),
		comparison("less_or_equal", e, func(t *typed, x, y value) value { return t.not(t.lessIntegers(y, x)) }),
		integerDivision("div", e, func(_ *typed, _, _, quotient value) value { return quotient }),
		integerDivision("fmod", e, func(t *typed, x, y, quotient value) value { return t.fms(quotient, y, x) }),
		integerDivision("mod", e, func(t *typed, x, y, quotient value) value {
			r := t.fms(quotient, y, x)
			return t.add(r, t.and(y, t.below(t.mul(r, y), 0)))
		}),
	}
}

// integerDivision divides in float64, where the quotient of such small integers never rounds to the next whole number.
func integerDivision(name string, e element, finish func(t *typed, x, y, quotient value) value) typedKernel {
	return binaryKernel(name, e, e, 8, func(t *typed, x, y value) value {
		x, y = t.fromElements(e, x), t.fromElements(e, y)
		return t.toIntegers(finish(t, x, y, t.round(t.div(x, y), toZero)))
	})
}

// fromElements turns lanes of 8 bytes into floats.
func (t *typed) fromElements(e element, x value) value {
	if e == ofInt64 {
		t.only(t.suitsFloats(x))
	}
	if e.float {
		return x
	}
	return t.toFloats(x)
}

// floatKernels has what the float32 primitives lack.
func floatKernels() []typedKernel {
	rounding := func(mode U8) typedUnary { return func(t *typed, x value) value { return t.round(x, mode) } }
	e := ofFloat64
	kernels := []typedKernel{
		sameKernel("add", e, (*typed).add), sameKernel("sub", e, (*typed).sub), sameKernel("mul", e, (*typed).mul), sameKernel("div", e, (*typed).div),
		sameKernel("min", e, (*typed).minimum), sameKernel("max", e, (*typed).maximum),
		sameKernel("neg", e, (*typed).neg), sameKernel("abs", e, (*typed).abs), sameKernel("sqrt", e, (*typed).sqrt),
		sameKernel("round", e, rounding(toEven)), sameKernel("floor", e, rounding(toBelow)), sameKernel("ceil", e, rounding(toAbove)),
		sameKernel("exp", e, (*typed).exp), sameKernel("expm1", e, (*typed).expm1), sameKernel("log", e, (*typed).log),
		sameKernel("tanh", e, (*typed).tanh), sameKernel("sigmoid", e, (*typed).sigmoid), sameKernel("softplus", e, (*typed).softplus).alone(),
		sameKernel("pow", e, (*typed).pow).alone(), binaryKernel("pow", ofFloat32, ofFloat32, 8, (*typed).roughPow).alone(),
	}
	for _, e := range []element{ofFloat32, ofFloat64} {
		kernels = append(kernels,
			comparison("equal", e, (*typed).equal), comparison("less", e, (*typed).less), comparison("less_or_equal", e, (*typed).lessOrEqual),
			sameKernel("sign", e, func(t *typed, x value) value { return t.choose(t.above(t.abs(x), 0), t.timesSignOf(t.number(1), x), x) }))
	}
	return kernels
}

// functionKernels compute in float64 for both types, so that float32 needs no care for cancellation.
func functionKernels() (kernels []typedKernel) {
	for _, e := range []element{ofFloat32, ofFloat64} {
		unary := func(name string, f typedUnary) typedKernel { return unaryKernel(name, e, e, 8, f) }
		kernels = append(kernels,
			unary("sin", (*typed).sin), unary("cos", (*typed).cos), unary("tan", (*typed).tan),
			unary("asin", (*typed).asin), unary("acos", (*typed).acos), unary("atan", (*typed).atan),
			unary("sinh", (*typed).sinh), unary("cosh", (*typed).cosh), unary("log1p", (*typed).log1p).alone(),
			unary("asinh", (*typed).asinh).alone(), unary("acosh", (*typed).acosh).alone(), unary("atanh", (*typed).atanh).alone(),
			binaryKernel("fmod", e, e, 8, (*typed).fmod).alone(), binaryKernel("mod", e, e, 8, (*typed).mod).alone())
	}
	return kernels
}

// totalKernels take a narrow value into a wide total.
func totalKernels() []typedKernel {
	kernel := func(name string, total, e element, f typedBinary) typedKernel {
		k := binaryKernel(name, e, total, 8, f)
		k.in[0] = total
		return k
	}
	addSquare := func(t *typed, total, x value) value { return t.fma(x, x, total) }
	return []typedKernel{
		kernel("add", ofFloat64, ofFloat32, (*typed).add), kernel("mul", ofFloat64, ofFloat32, (*typed).mul),
		kernel("add", ofInt64, ofInt32, (*typed).addIntegers), kernel("mul", ofInt64, ofInt32, (*typed).mulIntegers),
		kernel("add_square", ofFloat64, ofFloat32, addSquare), kernel("add_square", ofFloat64, ofFloat64, addSquare),
	}
}

// castKernels join the four types that have arithmetic, and the others to one of those.
func castKernels() []typedKernel {
	var kernels []typedKernel
	add := func(from, to element) {
		width := max(4, from.size, to.size)
		kernels = append(kernels, unaryKernel("cast", from, to, width, func(t *typed, x value) value { return t.cast(from, to, x) }))
	}
	hubs := []element{ofInt32, ofInt64, ofFloat32, ofFloat64}
	for _, from := range hubs {
		for _, to := range append(hubs[:4:4], ofBool) {
			if from != to {
				add(from, to)
			}
		}
	}
	for _, small := range []element{ofInt8, ofUint8, ofInt16, ofUint16} {
		add(small, ofInt32)
		add(small, ofFloat32)
	}
	for _, small := range []element{ofInt8, ofInt16} {
		add(ofInt32, small)
		add(ofFloat32, small)
	}
	add(ofUint32, ofInt64)
	add(ofFloat16, ofFloat32)
	add(ofFloat32, ofFloat16)
	return append(kernels,
		unaryKernel("cast", ofBFloat16, ofFloat32, 4, func(t *typed, x value) value { return t.shift(x, 16) }),
		unaryKernel("cast", ofFloat32, ofBFloat16, 4, func(t *typed, x value) value {
			t.only(t.equal(x, x))
			return t.shift(t.addIntegers(t.addIntegers(x, t.bits(0x7fff)), t.truth(t.shift(x, -16))), -16)
		}))
}

func (t *typed) cast(from, to element, x value) value {
	switch {
	case to == ofBool && from.float:
		return t.without(t.bits(1), t.equal(x, t.bits(0)))
	case to == ofBool:
		return t.without(t.bits(1), t.isZero(x))
	case from.float == to.float:
		return x
	case to.float && t.width == 4:
		return t.b.fromIntegers(x)
	case to.float:
		return t.fromElements(from, x)
	case to.size == 8:
		t.only(t.below(t.abs(x), 0x1p51))
	default:
		t.only(t.below(t.abs(x), 0x1p31))
	}
	if t.width == 4 {
		return t.b.bothUnary(VCVTTPS2DQ, arm64.Truncate, x)
	}
	return t.toIntegers(t.round(x, toZero))
}
