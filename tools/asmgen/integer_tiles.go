package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The tiles of an 8-bit product are two vectors wide. Package integer describes their operands.
const (
	integerVectors = 2
	quadsPerStep   = 2
)

// integerForm is how a tile multiplies.
type integerForm string

const (
	dotForm      integerForm = "dotTile"      // bytes by bytes, with VNNI
	wideForm     integerForm = "wideTile"     // words by words
	wideningForm integerForm = "wideningTile" // words by bytes, which it widens
)

func init() {
	families["tiles"] = func(t target) {
		heights, dotHeights := []int{4, 2, 1}, []int{6, 4, 2, 1}
		if t == avx512 {
			heights, dotHeights = []int{8, 4, 2, 1}, []int{12, 8, 4, 2, 1}
		} else {
			widenPanel(t)
			prepareRows(t, "prepareWords", true)
			prepareRows(t, "prepareBytes", false)
		}
		for _, rows := range dotHeights {
			integerTile(t, dotForm, rows)
		}
		for _, rows := range heights {
			integerTile(t, wideForm, rows)
			integerTile(t, wideningForm, rows)
		}
	}
}

// word returns a new register with a word from memory.
func word(from Mem) reg.GPVirtual {
	r := GP64()
	MOVQ(from, r)
	return r
}

// repeat runs body count times, which is at least once.
func repeat(label string, count reg.GPVirtual, body func()) {
	Label(label)
	body()
	DECQ(count)
	JNZ(LabelRef(label))
}

func integerTile(t target, form integerForm, rows int) {
	field := t.structFunction(fmt.Sprintf("%s%d", form, rows), "tileArgs")
	aQuad, bVector := 8, t.bytes()
	if form == dotForm {
		aQuad = 4
	}
	if form == wideningForm {
		bVector /= 2
	}
	bQuad := bVector * integerVectors * aQuad / 4
	first, stride, c, terms, ahead := word(field("a")), word(field("aStride")), word(field("sums")), word(field("terms")), word(field("ahead"))
	repeat("tile", word(field("tiles")), func() {
		bases := make([]reg.GPVirtual, (rows+2)/3) // each reaches three rows
		sums := make([][integerVectors]reg.VecVirtual, rows)
		for row := range sums {
			if row%3 == 0 {
				bases[row/3] = GP64()
				MOVQ(first, bases[row/3])
			}
			ADDQ(stride, first)
			for v := range integerVectors {
				if form == dotForm {
					sums[row][v] = t.zero()
				} else {
					sums[row][v] = t.broadcast(Mem{Base: terms, Disp: 8 * row})
				}
			}
		}
		b := word(field("b"))
		repeat("step", word(field("steps")), func() {
			for quad := range quadsPerStep {
				a := func(row int) Mem {
					if row%3 == 0 {
						return Mem{Base: bases[row/3], Disp: quad * aQuad}
					}
					return Mem{Base: bases[row/3], Index: stride, Scale: uint8(row % 3), Disp: quad * aQuad}
				}
				weights := make([]reg.VecVirtual, bQuad/bVector)
				for i := range weights {
					weights[i] = t.vec()
					if from := (Mem{Base: b, Disp: quad*bQuad + i*bVector}); form == wideningForm {
						VPMOVSXBW(from, weights[i])
					} else {
						VMOVUPS(from, weights[i])
					}
				}
				for row := range sums {
					addQuad(t, form, sums[row], a(row), weights)
				}
			}
			PREFETCHT1(Mem{Base: ahead})
			ADDQ(field("aheadStep"), ahead)
			ADDQ(U32(quadsPerStep*bQuad), b)
			for _, base := range bases {
				ADDQ(U8(quadsPerStep*aQuad), base)
			}
		})
		for _, row := range sums {
			for v, sum := range row {
				VMOVUPS(sum, Mem{Base: c, Disp: v * t.bytes()})
			}
			ADDQ(field("sumsStride"), c)
		}
		ADDQ(U8(8*rows), terms)
	})
	t.ret()
}

// addQuad adds the products of four values of a row. On words it takes half the multiplications:
// (a0+b2)(a2+b0) + (a1+b3)(a3+b1) is their sum, plus terms of the row alone and of the column alone.
func addQuad(t target, form integerForm, sums [integerVectors]reg.VecVirtual, a Mem, weights []reg.VecVirtual) {
	front := t.broadcast(a)
	if form == dotForm {
		for v, sum := range sums {
			VPDPBUSD(weights[v], front, sum)
		}
		return
	}
	back := t.broadcast(a.Offset(4))
	for v, sum := range sums {
		left, right := t.vec(), t.vec()
		VPADDW(front, weights[integerVectors+v], left)
		VPADDW(back, weights[v], right)
		VPMADDWD(left, right, left)
		VPADDD(left, sum, sum)
	}
}

func widenPanel(t target) {
	t.function("widenPanel", "func(dst, src *byte, lines int)")
	dst, src, lines := Load(Param("dst"), GP64()), Load(Param("src"), GP64()), GP64()
	Load(Param("lines"), lines)
	repeat("line", lines, func() {
		for i := range 4 {
			v := t.vec()
			VPMOVSXBW(Mem{Base: src, Disp: 16 * i}, v)
			VMOVUPS(v, Mem{Base: dst, Disp: 32 * i})
		}
		ADDQ(U8(64), src)
		SUBQ(I8(-128), dst)
	})
	t.ret()
}

// broadcastHalf returns a new vector of 16 bytes with one word in every lane.
func broadcastHalf(from Mem) reg.VecVirtual {
	v := XMM()
	VBROADCASTSS(from, v)
	return v
}

func prepareRows(t target, name string, wide bool) {
	field := t.structFunction(name, "prepareArgs")
	dst, src, terms, flip := word(field("dst")), word(field("src")), word(field("terms")), broadcastHalf(field("flip"))
	zero, count := t.zero(), word(field("count"))
	repeat("row", word(field("rows")), func() {
		pairs, sum, at := t.zero(), t.zero(), GP64()
		XORQ(at, at)
		Label("group")
		bytes, partial := XMM(), XMM()
		VPXOR(Mem{Base: src, Index: at, Scale: 1}, flip, bytes)
		VPSADBW(bytes, zero.AsX(), partial)
		VPADDD(partial, sum.AsX(), sum.AsX())
		if wide {
			words, backs := t.vec(), t.vec()
			VPMOVZXBW(bytes, words)
			VMOVUPS(words, Mem{Base: dst, Index: at, Scale: 2})
			VPSRLQ(U8(32), words, backs)
			VPMADDWD(words, backs, backs)
			VPSUBD(backs, pairs, pairs)
		} else {
			VMOVUPS(bytes, Mem{Base: dst, Index: at, Scale: 1})
		}
		ADDQ(U8(16), at)
		CMPQ(at, count)
		JLT(LabelRef("group"))
		// Only the even lanes of either total are in use.
		upper := XMM()
		VEXTRACTI128(U8(1), pairs, upper)
		VPADDD(pairs.AsX(), upper, upper)
		VPSLLQ(U8(32), sum.AsX(), partial)
		VPOR(partial, upper, upper)
		VPSRLDQ(U8(8), upper, partial)
		VPADDD(partial, upper, upper)
		VMOVQ(upper, Mem{Base: terms})
		ADDQ(U8(8), terms)
		ADDQ(field("srcStride"), src)
		ADDQ(field("dstStride"), dst)
	})
	t.ret()
}
