package simt

import (
	"math/bits"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

func init() {
	register(map[string]func(*decoder){
		"and": decodeLogic, "or": decodeLogic, "xor": decodeLogic, "not": decodeLogic, "mov": decodeMove,
		"shl": decodeShiftLeft, "shr": decodeShiftRight, "shf": decodeFunnelShift,
		"bfe": decodeExtract, "bfi": decodeInsert, "prmt": decodePermute, "lop3": decodeTruthTable,
		"clz": decodeCount, "popc": decodeCount, "bfind": decodeFind,
	})
}

func decodeLogic(d *decoder) {
	t := d.scalar(bitTypes + " pred")
	if t.class == 'p' {
		decodePredicateLogic(d)
		return
	}
	switch mask := t.mask(); d.in.Opcode {
	case "and":
		d.computes(eachLane(func(a, b, _ uint64) uint64 { return a & b }), t, t)
	case "or":
		d.computes(eachLane(func(a, b, _ uint64) uint64 { return a | b }), t, t)
	case "xor":
		d.computes(eachLane(func(a, b, _ uint64) uint64 { return a ^ b }), t, t)
	default:
		d.computes(eachLane(func(a, _, _ uint64) uint64 { return a ^ mask }), t)
	}
}

func decodeMove(d *decoder) {
	t := d.scalar(valueTypes + " pred")
	switch operands := d.in.Operands; {
	case t.class == 'p':
		decodePredicateLogic(d)
	case len(operands) == 2 && operands[0].Kind == ptx.Vector:
		parts := d.nextResults(len(operands[0].List))
		whole, width := d.nextSource(t), t.bits/uint(len(parts))
		d.acts(func(w *warp, mask uint32) {
			for lane := range lanesOf(mask) {
				x := w.registers[whole][lane]
				for _, part := range parts {
					w.registers[part][lane], x = x&lowBits(width), x>>width
				}
			}
		})
	case len(operands) == 2 && operands[1].Kind == ptx.Vector:
		whole, width := d.nextResult(), t.bits/uint(len(operands[1].List))
		parts := d.nextSources(len(operands[1].List), scalar{"part", 'b', width})
		d.acts(func(w *warp, mask uint32) {
			for lane := range lanesOf(mask) {
				x := uint64(0)
				for i, part := range parts {
					x |= w.registers[part][lane] << (uint(i) * width)
				}
				w.registers[whole][lane] = x
			}
		})
	default:
		d.out.isCopy = true
		d.computes(func(d, a, _, _ *lanes) { *d = *a }, t)
	}
}

func decodeShiftLeft(d *decoder) {
	t := d.scalar(bitTypes)
	mask := t.mask()
	d.computes(eachLane(func(a, b, _ uint64) uint64 { return a << b & mask }), t, u32)
}

func decodeShiftRight(d *decoder) {
	t := d.scalar(bitTypes + " " + integerTypes)
	if mask, sign := t.mask(), t.orderBias(); sign != 0 {
		d.computes(eachLane(func(a, b, _ uint64) uint64 { return uint64(int64(a^sign-sign)>>b) & mask }), t, u32)
	} else {
		d.computes(eachLane(func(a, b, _ uint64) uint64 { return a >> b }), t, u32)
	}
}

func decodeFunnelShift(d *decoder) {
	left, wraps, t := d.choose("l r") == "l", d.choose("wrap clamp") == "wrap", d.scalar("b32")
	d.computes(eachLane(func(low, high, n uint64) uint64 {
		if wraps {
			n %= 32
		}
		if n = min(n, 32); left {
			n = 32 - n
		}
		return (high<<32 | low) >> n & t.mask()
	}), t, t, u32)
}

func decodeExtract(d *decoder) {
	t := d.scalar("u32 u64 s32 s64")
	d.computes(eachLane(func(a, start, length uint64) uint64 {
		field := scalar{class: t.class, bits: min(uint(length&0xff), t.bits)}
		if field.bits == 0 {
			return 0
		}
		if t.class == 's' {
			return field.extend(uint64(int64(t.extend(a))>>(start&0xff))) & t.mask()
		}
		return field.extend(a >> (start & 0xff))
	}), t, u32, u32)
}

func decodeInsert(d *decoder) {
	t := d.scalar("b32 b64")
	result, part, whole, starts, lengths := d.nextResult(), d.nextSource(t), d.nextSource(t), d.nextSource(u32), d.nextSource(u32)
	d.acts(func(w *warp, mask uint32) {
		for lane := range lanesOf(mask) {
			start := w.registers[starts][lane] & 0xff
			field := lowBits(uint(w.registers[lengths][lane]&0xff)) << start & t.mask()
			w.registers[result][lane] = w.registers[whole][lane]&^field | w.registers[part][lane]<<start&field
		}
	})
}

func decodePermute(d *decoder) {
	t := d.scalar("b32")
	d.computes(eachLane(func(low, high, selectors uint64) (x uint64) {
		for i := range 4 {
			selector := selectors >> (4 * i)
			chosen := (high<<32 | low) >> (selector & 7 * 8) & 0xff
			if selector&8 != 0 {
				chosen = chosen >> 7 * 0xff
			}
			x |= chosen << (8 * i)
		}
		return x
	}), t, t, t)
}

func decodeTruthTable(d *decoder) {
	t, table := d.scalar("b32"), 0
	d.computes(eachLane(func(a, b, c uint64) (x uint64) {
		for row := range uint64(8) {
			x |= (a ^ (row>>2 - 1)) & (b ^ (row>>1&1 - 1)) & (c ^ (row&1 - 1)) & -uint64(table>>row&1)
		}
		return x & t.mask()
	}), t, t, t)
	table = d.nextImmediate()
}

func decodeCount(d *decoder) {
	t := d.scalar("b32 b64")
	if d.in.Opcode == "popc" {
		d.computes(eachLane(func(a, _, _ uint64) uint64 { return uint64(bits.OnesCount64(a)) }), t)
	} else {
		d.computes(eachLane(func(a, _, _ uint64) uint64 { return uint64(int(t.bits) - bits.Len64(a)) }), t)
	}
}

func decodeFind(d *decoder) {
	fromTop, t := d.has("shiftamt"), d.scalar("u32 u64")
	d.computes(eachLane(func(a, _, _ uint64) uint64 {
		if fromTop && a != 0 {
			return uint64(int(t.bits) - bits.Len64(a))
		}
		return uint64(uint32(bits.Len64(a) - 1))
	}), t)
}
