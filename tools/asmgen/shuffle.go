package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	mostWindows = 4  // loads that make one vector of a shuffle
	windowBytes = 16 // byte permutations stay within so many
	zippedRows  = 8
)

// Memory limits these copies, so AVX-512 machines use them too.
func init() {
	families["shuffle"] = func(t target) {
		if t != avx2 {
			return
		}
		for windows := 1; windows <= mostWindows; windows++ {
			shuffleWindows(t, windows)
		}
		transposeNarrow(t, "transposeBytes", VPUNPCKLBW, VPUNPCKHBW, func(v reg.Register, row func() Mem) {
			VMOVQ(v, row())
			VMOVHPS(v, row())
		})
		transposeNarrow(t, "transposeShorts", VPUNPCKLWD, VPUNPCKHWD, func(v reg.Register, row func() Mem) { VMOVDQU(v, row()) })
	}
}

// shuffleWindows emits the loops that make each vector of the result from bytes of a few in the source.
func shuffleWindows(t target, windows int) {
	field := t.structFunction(fmt.Sprint("shuffle", windows), "sweep")
	pattern := loadField(field("pattern"))
	masks, offsets := make([]reg.Register, windows), make([]reg.Register, windows)
	for i := range windows {
		masks[i] = XMM()
		VMOVDQU(Mem{Base: pattern, Disp: windowBytes * i}, masks[i])
		offsets[i] = loadField(Mem{Base: pattern, Disp: windowBytes*mostWindows + 8*i})
	}
	dst, src, dstStep, srcStep := loadField(field("dst")), loadField(field("src")), loadField(field("dstStep")), loadField(field("srcStep"))
	countDown(loadField(field("lines")), "line", func() {
		countDown(loadField(field("count")), "vector", func() {
			var result reg.Register
			for i, mask := range masks {
				v := XMM()
				VMOVDQU(Mem{Base: src, Index: offsets[i], Scale: 1}, v)
				VPSHUFB(mask, v, v)
				if i > 0 {
					VPOR(result, v, v)
				}
				result = v
			}
			VMOVDQU(result, Mem{Base: dst})
			ADDQ(srcStep, src)
			ADDQ(dstStep, dst)
		})
		ADDQ(field("srcSkip"), src)
		ADDQ(field("dstSkip"), dst)
	})
	RET()
}

// zipRows transposes eight vectors. Each round interleaves their first half with their second.
func zipRows[V any](rows []V, zip func(a, b V) []V) []V {
	for range 3 {
		var next []V
		for i := range zippedRows / 2 {
			next = append(next, zip(rows[i], rows[i+zippedRows/2])...)
		}
		rows = next
	}
	return rows
}

// transposeNarrow emits the loop along a band of the result, which reads 16 bytes of 8 rows at a time.
func transposeNarrow(t target, name string, low, high func(...Op), store func(v reg.Register, row func() Mem)) {
	field := t.structFunction(name, "sweep")
	band, src, dstStep, srcStep := loadField(field("dst")), loadField(field("src")), loadField(field("dstStep")), loadField(field("srcStep"))
	countDown(loadField(field("count")), "square", func() {
		rows := make([]reg.Register, zippedRows)
		for i := range rows {
			rows[i] = XMM()
			VMOVDQU(Mem{Base: src}, rows[i])
			ADDQ(srcStep, src)
		}
		dst := GP64()
		MOVQ(band, dst)
		SUBQ(dstStep, dst)
		for _, v := range zipRows(rows, func(a, b reg.Register) []reg.Register {
			first, second := XMM(), XMM()
			low(b, a, first)
			high(b, a, second)
			return []reg.Register{first, second}
		}) {
			store(v, func() Mem {
				ADDQ(dstStep, dst)
				return Mem{Base: dst}
			})
		}
		ADDQ(field("dstSkip"), band)
	})
	RET()
}
