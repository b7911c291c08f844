package simt

import (
	"math/bits"
	"slices"
)

func init() {
	numeric := func(integer, float func(*decoder)) func(*decoder) {
		return func(d *decoder) {
			if d.isFloat() {
				float(d)
			} else {
				integer(d)
			}
		}
	}
	register(map[string]func(*decoder){
		"add": numeric(decodeSum, decodeFloatProduct), "sub": numeric(decodeSum, decodeFloatProduct),
		"mul": numeric(decodeProduct, decodeFloatProduct), "mad": decodeProduct,
		"div": numeric(decodeQuotient, decodeFloatFunction), "rem": decodeQuotient,
		"min": numeric(decodeExtreme, decodeFloatExtreme), "max": numeric(decodeExtreme, decodeFloatExtreme),
		"abs": numeric(decodeSign, decodeFloatSign), "neg": numeric(decodeSign, decodeFloatSign),
		"addc": decodeCarry, "subc": decodeCarry, "madc": decodeCarry,
	})
}

func decodeSum(d *decoder) {
	if slices.Contains(d.modifiers, "cc") {
		decodeCarry(d)
		return
	}
	t := d.scalar(integerTypes)
	mask := t.mask()
	if d.in.Opcode == "add" {
		d.computes(eachLane(func(a, b, _ uint64) uint64 { return (a + b) & mask }), t, t)
	} else {
		d.computes(eachLane(func(a, b, _ uint64) uint64 { return (a - b) & mask }), t, t)
	}
}

// high returns the upper half of a product.
func (t scalar) high(a, b uint64) uint64 {
	if t.bits < 64 {
		return t.extend(a) * t.extend(b) >> t.bits & t.mask()
	}
	high, _ := bits.Mul64(a, b)
	if t.class == 's' {
		high -= a>>63*b + b>>63*a
	}
	return high
}

func decodeProduct(d *decoder) {
	if slices.Contains(d.modifiers, "cc") {
		decodeCarry(d)
		return
	}
	part, t := d.choose("lo hi wide"), d.scalar(integerTypes)
	sum := t
	if part == "wide" {
		sum.bits *= 2
	}
	mask, sign := sum.mask(), flag(t.class == 's')<<(t.bits-1)
	var f kernelFunc
	if part == "hi" {
		f = eachLane(func(a, b, c uint64) uint64 { return (t.high(a, b) + c) & mask })
	} else {
		f = eachLane(func(a, b, c uint64) uint64 { return ((a^sign-sign)*(b^sign-sign) + c) & mask })
	}
	d.computes(f, t, t)
	if d.out.c = d.constant(0); d.in.Opcode == "mad" {
		d.out.c = d.nextSource(sum)
	}
}

// decodeCarry is for add, sub and mad where they read or write the condition code.
func decodeCarry(d *decoder) {
	name, reads, writes := d.in.Opcode[:3], len(d.in.Opcode) > 3, d.has("cc")
	t := d.scalar("u32 s32 u64 s64")
	result, x, y, z, part := d.nextResult(), d.nextSource(t), d.nextSource(t), 0, ""
	if name == "mad" {
		part, z = d.choose("lo hi"), d.nextSource(t)
	}
	combine, carries := bits.Add64, d.carry
	if name == "sub" {
		combine = bits.Sub64
	}
	d.acts(func(w *warp, mask uint32) {
		for lane := range lanesOf(mask) {
			a, b := w.registers[x][lane], w.registers[y][lane]
			switch part {
			case "lo":
				a, b = a*b&t.mask(), w.registers[z][lane]
			case "hi":
				a, b = t.high(a, b), w.registers[z][lane]
			}
			sum, carry := combine(a, b, w.registers[carries][lane]&flag(reads))
			if w.registers[result][lane] = sum & t.mask(); writes {
				w.registers[carries][lane] = carry | sum>>t.bits&1
			}
		}
	})
}

func decodeQuotient(d *decoder) {
	t, remainder := d.scalar(integerTypes), d.in.Opcode == "rem"
	d.computes(eachLane(func(a, b, _ uint64) uint64 {
		if b&t.mask() == 0 { // unspecified; cards give all ones
			return t.mask()
		}
		q := a / b
		if t.class == 's' {
			q = uint64(int64(t.extend(a)) / int64(t.extend(b)))
		}
		if remainder {
			q = a - q*b
		}
		return q & t.mask()
	}), t, t)
}

// orderBias turns the order of a type into that of unsigned numbers, when xored with them.
func (t scalar) orderBias() uint64 { return flag(t.class == 's') << (t.bits - 1) }

func decodeExtreme(d *decoder) {
	t := d.scalar(integerTypes)
	bias := t.orderBias()
	if d.in.Opcode == "max" {
		bias = ^bias
	}
	d.computes(eachLane(func(a, b, _ uint64) uint64 { return min(a^bias, b^bias) ^ bias }), t, t)
}

func decodeSign(d *decoder) {
	t, always := d.scalar("s16 s32 s64"), d.in.Opcode == "neg"
	d.computes(eachLane(func(a, _, _ uint64) uint64 {
		if always || int64(t.extend(a)) < 0 {
			return -a & t.mask()
		}
		return a
	}), t)
}
