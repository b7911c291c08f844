package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// patchCols is the width of the sums that patchesToSums takes.
const patchCols = 32

// The transforms of F(2x2, 3x3) on integers. AVX-512 machines use these too.
func init() {
	families["patches"] = func(t target) {
		if t == avx2 {
			bytesToPatches(t)
			pairTerms(t)
			patchesToSums(t)
		}
	}
}

func combined(t target, op func(...Op), x, y reg.VecVirtual) reg.VecVirtual {
	v := t.vec()
	op(y, x, v)
	return v
}

// bytesToPatches transforms windows of 4 by 4 pixels into 16 planes of words.
func bytesToPatches(t target) {
	field := t.structFunction("bytesToPatches", "windowArgs")
	flip, taps, plane := broadcastHalf(field("flip")), word(field("taps")), word(field("plane"))
	eachWindow(field, func() {}, func(dst, at, from reg.GPVirtual) {
		across := func(row int) []reg.VecVirtual {
			pixel := func(col int) reg.VecVirtual {
				v := t.vec()
				VPMOVZXBW(loadTap(Mem{Base: taps, Disp: 8 * (4*row + col)}, from, flip), v)
				return v
			}
			d1, d2 := pixel(1), pixel(2)
			return []reg.VecVirtual{combined(t, VPSUBW, pixel(0), d2), combined(t, VPADDW, d1, d2), combined(t, VPSUBW, d2, d1), combined(t, VPSUBW, d1, pixel(3))}
		}
		to := GP64()
		LEAQ(indexed(dst, at, 2), to)
		down := func(op func(...Op), x, y []reg.VecVirtual) {
			for col := range x {
				VMOVUPS(combined(t, op, x[col], y[col]), Mem{Base: to})
				ADDQ(plane, to)
			}
		}
		third := across(2)
		down(VPSUBW, across(0), third)
		second := across(1)
		down(VPADDW, second, third)
		down(VPSUBW, third, second)
		down(VPSUBW, second, across(3))
	})
	t.ret()
}

// pairTerms finds the terms of rows that are words already.
func pairTerms(t target) {
	field := t.structFunction("pairTerms", "prepareArgs")
	src, terms, count := word(field("src")), word(field("terms")), word(field("count"))
	repeat("row", word(field("rows")), func() {
		pairs := t.zero()
		eachGroup(count, func(at reg.GPVirtual) { subtractPairs(t, pairs, t.load(indexed(src, at, 2))) })
		storeTerms(pairs, nil, terms)
		ADDQ(field("srcStride"), src)
	})
	t.ret()
}

// patchesToSums transforms 16 planes of sums into two rows of pixels. The weights were scaled by 4.
func patchesToSums(t target) {
	const pixel = 4 * patchCols
	field := t.structFunction("patchesToSums", "patchArgs")
	sums, offsets, plane := word(field("sums")), word(field("offsets")), word(field("plane"))
	rows := []reg.GPVirtual{word(field("top")), word(field("bottom"))}
	ends := func(m [4]reg.VecVirtual) []reg.VecVirtual {
		first := combined(t, VPADDD, combined(t, VPADDD, m[0], m[1]), m[2])
		return []reg.VecVirtual{first, combined(t, VPSUBD, combined(t, VPSUBD, m[1], m[2]), m[3])}
	}
	repeat("patch", word(field("patches")), func() {
		for at := 0; at < pixel; at += t.bytes() {
			from := GP64()
			LEAQ(Mem{Base: sums, Disp: at}, from)
			var columns [2][4]reg.VecVirtual
			for row := range 4 {
				var m [4]reg.VecVirtual
				for col := range m {
					m[col] = t.load(Mem{Base: from})
					ADDQ(plane, from)
				}
				for col, v := range ends(m) {
					columns[col][row] = v
				}
			}
			for col, column := range columns {
				for row, v := range ends(column) {
					VPADDD(Mem{Base: offsets, Disp: (2*row+col)*pixel + at}, v, v)
					VPSRAD(U8(2), v, v)
					VMOVUPS(v, Mem{Base: rows[row], Disp: col*pixel + at})
				}
			}
		}
		ADDQ(U32(pixel), sums)
		for _, row := range rows {
			ADDQ(U32(2*pixel), row)
		}
	})
	t.ret()
}
