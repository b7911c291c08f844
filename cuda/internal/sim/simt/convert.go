package simt

import (
	"math"
	"strings"
)

func init() { decoders["cvt"] = decodeConvert }

func decodeConvert(d *decoder) {
	const types = integerTypes + " u8 s8 " + floatTypes + " f16 bf16"
	to, from := d.scalar(types+" tf32 f16x2 bf16x2"), d.scalar(types)
	if len(d.in.Operands) == 0 {
		failf("an operand is missing")
	}
	_, register := d.result(d.in.Operands[0]) // it may be wider than the type
	switch {
	case to.class != 'f' && from.class != 'f':
		keepFrom, signFrom, keepTo, signTo := from.mask(), from.orderBias(), to.mask(), to.orderBias()
		d.computes(eachLane(func(a, _, _ uint64) uint64 {
			return ((a&keepFrom^signFrom-signFrom)&keepTo ^ signTo - signTo) & register
		}), from)
	case to.class != 'f':
		whole := roundings[strings.TrimSuffix(d.choose("rni rzi rmi rpi"), "i")]
		read := reader(from, d.has("ftz"))
		d.has("sat") // it always does
		d.computes(eachLane(func(a, _, _ uint64) uint64 { return toInteger(whole(read(a)), to, from) & register }), from)
	case from.class != 'f':
		modes := "rn rz rm rp"
		if to.bits == 64 && from.bits == 64 {
			modes = "rn"
		}
		write := writer(to, d.choose(modes), false)
		d.computes(eachLane(func(a, _, _ uint64) uint64 { return write(fromInteger(from.extend(a), to, from)) }), from)
	default:
		decodeFloatConvert(d, to, from)
	}
}

func decodeFloatConvert(d *decoder, to, from scalar) {
	name, paired := strings.CutSuffix(to.name, "x2")
	if to = scalars[name]; paired || name == "bf16" || name == "tf32" {
		d.since(80)
	}
	mode, whole := "rn", func(x float64) float64 { return x }
	switch {
	case name == "tf32":
		if mode = d.choose("rna rn rz"); mode != "rna" {
			d.since(90)
		}
	case to.bits < from.bits:
		mode = d.choose("rn rz rm rp")
	default:
		if rounding := d.optional("rni rzi rmi rpi"); rounding != "" {
			whole = roundings[strings.TrimSuffix(rounding, "i")]
		}
	}
	flush, saturate := d.has("ftz"), d.has("sat")
	read, write := reader(from, flush), writer(to, mode, flush && to == f32)
	convert := func(a uint64) uint64 {
		x := whole(read(a))
		if saturate {
			x = saturated(x)
		}
		return write(x)
	}
	if name == "tf32" && !saturate && !flush && mode == "rna" { // products do this to every operand
		exact := convert
		convert = func(a uint64) uint64 {
			if a&0x7fffffff > 0x7f800000 {
				return exact(a)
			}
			return (a + 1<<12) &^ (1<<13 - 1)
		}
	}
	if paired {
		d.computes(eachLane(func(high, low, _ uint64) uint64 { return convert(high)<<16 | convert(low) }), from, from)
	} else {
		d.computes(eachLane(func(a, _, _ uint64) uint64 { return convert(a) }), from)
	}
}

// toInteger clamps a whole number to a type, and returns it extended to 64 bits.
func toInteger(x float64, to, from scalar) uint64 {
	lowest, highest := to.extend(to.orderBias()), to.mask()&^to.orderBias()
	switch {
	case math.IsNaN(x) && (from.bits == 64 || to.bits == 64):
		return to.extend(1 << (to.bits - 1))
	case math.IsNaN(x):
		return 0
	case x <= float64(int64(lowest)):
		return lowest
	case x >= float64(highest):
		return highest
	case x < 0:
		return uint64(int64(x))
	}
	return uint64(x)
}

// fromInteger returns an extended integer as a value that writer can round.
func fromInteger(x uint64, to, from scalar) float64 {
	high, low := float64(x&^lowBits(32)), float64(x&lowBits(32))
	if from.class == 's' {
		high = float64(int64(x &^ lowBits(32)))
	}
	if to.bits == 64 {
		return high + low
	}
	return oddSum(high, low)
}
