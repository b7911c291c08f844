package main

import (
	"fmt"
	"slices"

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
	shortForm    integerForm = "shortTile"    // bytes by bytes that are small enough for 16-bit sums
	wideForm     integerForm = "wideTile"     // words by words
	wideningForm integerForm = "wideningTile" // words by bytes, which it widens
)

func init() {
	families["tiles"] = func(t target) {
		heights, dotHeights := []int{4, 2, 1}, []int{6, 4, 2, 1}
		if t == avx512 {
			heights, dotHeights = []int{8, 4, 2, 1}, []int{12, 8, 4, 2, 1}
			integerAMX(1)
			integerAMX(2)
		} else {
			widenPanel(t)
			prepareRows(t, "prepareWords", true)
			prepareRows(t, "prepareBytes", false)
		}
		for _, rows := range dotHeights {
			integerTile(t, dotForm, rows)
		}
		for _, rows := range heights {
			integerTile(t, shortForm, rows)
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

// integerStep is the part of a tile that takes two quads of each row.
type integerStep struct {
	target
	form   integerForm
	stride reg.GPVirtual
	bases  []reg.GPVirtual // each reaches three rows
	sums   [][integerVectors]reg.VecVirtual
}

// quadBytes is the size of four values of a row.
func (s *integerStep) quadBytes() int {
	if s.form == dotForm || s.form == shortForm {
		return 4
	}
	return 8
}

func (s *integerStep) quad(row, quad int) Mem {
	at := Mem{Base: s.bases[row/3], Disp: quad * s.quadBytes()}
	if row%3 > 0 {
		at.Index, at.Scale = s.stride, uint8(row%3)
	}
	return at
}

// aim points the bases at rows that start at first.
func (s *integerStep) aim(first reg.GPVirtual) {
	MOVQ(first, s.bases[0])
	for i, base := range s.bases[1:] {
		LEAQ(indexed(s.bases[i], s.stride, 2), base)
		ADDQ(s.stride, base)
	}
}

// emit adds the products of one step, and moves b past its weights.
func (s *integerStep) emit(b reg.GPVirtual) {
	read := 0
	load := func() []reg.VecVirtual {
		weights := make([]reg.VecVirtual, integerVectors*s.quadBytes()/4)
		for i := range weights {
			if weights[i] = s.vec(); s.form == wideningForm {
				VPMOVSXBW(Mem{Base: b, Disp: read}, weights[i])
				read += s.bytes() / 2
			} else {
				VMOVUPS(Mem{Base: b, Disp: read}, weights[i])
				read += s.bytes()
			}
		}
		return weights
	}
	if s.form == shortForm {
		s.addInShorts(load(), load())
	} else {
		for quad := range quadsPerStep {
			weights := load()
			for row, sums := range s.sums {
				addQuad(s.target, s.form, sums, s.quad(row, quad), weights)
			}
		}
	}
	ADDQ(U32(read), b)
}

// addInShorts sums four products in 16 bits before it widens them. The weights must be known to allow that.
func (s *integerStep) addInShorts(first, second []reg.VecVirtual) {
	ones := table("shortOnes", slices.Repeat([]uint32{0x00010001}, avx512.lanes)...)
	for row, sums := range s.sums {
		front, back := s.broadcast(s.quad(row, 0)), s.broadcast(s.quad(row, 1))
		for v, sum := range sums {
			left, right := s.vec(), s.vec()
			VPMADDUBSW(first[v], front, left)
			VPMADDUBSW(second[v], back, right)
			VPADDW(left, right, left)
			VPMADDWD(ones, left, left)
			VPADDD(left, sum, sum)
		}
	}
}

// integerAMX emits the tile that is some of AMX's tall. It takes eight steps at a time.
func integerAMX(tall int) {
	const together, panelRow = lineBytes / 4 / quadsPerStep, integerVectors * lineBytes
	field := avx512.structFunction(fmt.Sprint("amxTile", tall*amxRows), "tileArgs")
	configureTiles()
	stride, cStride, bStride := word(field("aStride")), word(field("sumsStride")), GP64()
	first, c, ahead := word(field("a")), word(field("sums")), word(field("ahead"))
	MOVQ(U32(panelRow), bStride)
	down := func(at, stride reg.GPVirtual) {
		for range amxRows / 8 {
			LEAQ(indexed(at, stride, 8), at)
		}
	}
	repeat("tile", word(field("tiles")), func() {
		rows := make([]reg.GPVirtual, tall)
		for i := range rows {
			rows[i] = GP64()
			MOVQ(first, rows[i])
			down(first, stride)
			tileInstruction("TILEZERO", U8(2*i))
			tileInstruction("TILEZERO", U8(2*i+1))
		}
		b, steps := word(field("b")), word(field("steps"))
		Label("step")
		for i, a := range rows {
			tileInstruction("TILELOADD", indexed(a, stride, 1), U8(4+i))
			for j := range integerVectors {
				if i == 0 {
					tileInstruction("TILELOADD", indexed(b, bStride, 1).Offset(j*lineBytes), U8(6+j))
				}
				tileInstruction("TDPBUSD", U8(4+i), U8(6+j), U8(2*i+j))
			}
			ADDQ(U8(lineBytes), a)
		}
		for range together {
			PREFETCHT1(Mem{Base: ahead})
			ADDQ(field("aheadStep"), ahead)
		}
		ADDQ(U32(amxRows*panelRow), b)
		SUBQ(U8(together), steps)
		JG(LabelRef("step"))
		for i := range rows {
			for j := range integerVectors {
				tileInstruction("TILESTORED", indexed(c, cStride, 1).Offset(j*lineBytes), U8(2*i+j))
			}
			down(c, cStride)
		}
	})
	MOVQ(ahead, field("ahead"))
	tileInstruction("TILERELEASE")
	RET()
}

func integerTile(t target, form integerForm, rows int) {
	field := t.structFunction(fmt.Sprintf("%s%d", form, rows), "tileArgs")
	s := &integerStep{target: t, form: form, stride: word(field("aStride")), sums: make([][integerVectors]reg.VecVirtual, rows)}
	for range (rows + 2) / 3 {
		s.bases = append(s.bases, GP64())
	}
	first, c, terms, ahead := word(field("a")), word(field("sums")), word(field("terms")), word(field("ahead"))
	repeat("tile", word(field("tiles")), func() {
		for row := range rows {
			for v := range integerVectors {
				if s.quadBytes() == 4 {
					s.sums[row][v] = t.zero()
				} else {
					s.sums[row][v] = t.broadcast(Mem{Base: terms, Disp: 8 * row})
				}
			}
		}
		s.aim(first)
		b := word(field("b"))
		repeat("step", word(field("steps")), func() {
			s.emit(b)
			PREFETCHT1(Mem{Base: ahead})
			ADDQ(field("aheadStep"), ahead)
			for _, base := range s.bases {
				ADDQ(U8(quadsPerStep*s.quadBytes()), base)
			}
		})
		if form == shortForm {
			extras := word(field("extras"))
			ifNotZero("whole", extras, func() {
				places, b := word(field("places")), word(field("excess"))
				repeat("extra", extras, func() {
					start := word(Mem{Base: places})
					ADDQ(first, start)
					s.aim(start)
					s.emit(b)
					ADDQ(U8(8), places)
				})
			})
		}
		for _, row := range s.sums {
			for v, sum := range row {
				VMOVUPS(sum, Mem{Base: c, Disp: v * t.bytes()})
			}
			ADDQ(field("sumsStride"), c)
			ADDQ(s.stride, first)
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
			words := t.vec()
			VPMOVZXBW(bytes, words)
			VMOVUPS(words, Mem{Base: dst, Index: at, Scale: 2})
			subtractPairs(t, pairs, words)
		} else {
			VMOVUPS(bytes, Mem{Base: dst, Index: at, Scale: 1})
		}
		ADDQ(U8(16), at)
		CMPQ(at, count)
		JLT(LabelRef("group"))
		storeTerms(pairs, sum, terms)
		ADDQ(field("srcStride"), src)
		ADDQ(field("dstStride"), dst)
	})
	t.ret()
}

// subtractPairs takes a0*a2 + a1*a3 of each four words off the even lanes of pairs.
func subtractPairs(t target, pairs, words reg.VecVirtual) {
	backs := t.vec()
	VPSRLQ(U8(32), words, backs)
	VPMADDWD(words, backs, backs)
	VPSUBD(backs, pairs, pairs)
}

// storeTerms adds up the even lanes of a row's pairs and of its sum, which may be nil, and moves terms on.
func storeTerms(pairs, sum reg.VecVirtual, terms reg.GPVirtual) {
	both, other := XMM(), XMM()
	VEXTRACTI128(U8(1), pairs, both)
	VPADDD(pairs.AsX(), both, both)
	if sum != nil {
		VPSLLQ(U8(32), sum.AsX(), other)
		VPOR(other, both, both)
	}
	VPSRLDQ(U8(8), both, other)
	VPADDD(other, both, both)
	VMOVQ(both, Mem{Base: terms})
	ADDQ(U8(8), terms)
}
