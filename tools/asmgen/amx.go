package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The kernels of gemm.Tiles.
func init() {
	families["amx"] = func(t target) {
		if t == avx512 {
			multiplyInTiles(t)
			narrowRows(t)
			narrowStrip(t)
		}
	}
}

const (
	amxRows      = 16
	amxTileBytes = amxRows * lineBytes
)

// configureTiles gives all eight tiles their full size.
func configureTiles() {
	const palette, widths, heights = 1, lineBytes<<16 | lineBytes, amxRows * 0x01010101
	config := GP64()
	LEAQ(table("tileShapes", palette, 0, 0, 0, widths, widths, widths, widths, 0, 0, 0, 0, heights, heights, 0, 0), config)
	tileInstruction("LDTILECFG", Mem{Base: config})
}

// multiplyInTiles emits the kernel that gemm.amxArgs describes. Tiles 0 to 3 have sums, 4 and 5 A, and 6 and 7 B.
func multiplyInTiles(t target) {
	field := t.structFunction("multiplyInTiles", "amxArgs")
	configureTiles()
	low, high := t.broadcast(field("low")), t.broadcast(field("high"))
	line, row := GP64(), GP64()
	MOVQ(U32(lineBytes), line)

	Label("strip")
	bits, masks, bias := GP64(), []reg.OpmaskVirtual{K(), K()}, []reg.VecVirtual{t.zero(), t.zero()}
	MOVQ(I32(-1), bits)
	CMPQ(field("strips"), U8(1))
	CMOVQEQ(field("lastMask"), bits)
	KMOVD(bits.As32(), masks[0])
	KSHIFTRD(U8(16), masks[0], masks[1])
	skipIfZero(field("bias"), "biased", func() {
		at := loadField(field("bias"))
		for v, mask := range masks {
			VMOVUPS_Z(Mem{Base: at, Disp: v * t.bytes()}, mask, bias[v])
		}
	})
	MOVQ(loadOffset(field("b"), loadField(field("stripBytes"))), field("ahead"))
	XORQ(row, row)

	Label("rows")
	rows := loadField(field("rows"))
	SUBQ(row, rows)
	most := GP64()
	MOVQ(U32(2*amxRows), most)
	CMPQ(rows, most)
	CMOVQGT(most, rows)
	rowOf := func(matrix string) reg.GPVirtual {
		at := loadField(field(matrix + "Stride"))
		IMULQ(row, at)
		ADDQ(field(matrix), at)
		return at
	}
	eachRow := func(label string, body func()) {
		left := GP64()
		MOVQ(rows, left)
		Label(label)
		body()
		DECQ(left)
		JNZ(LabelRef(label))
	}
	prefetch := func(matrix string) {
		at := rowOf(matrix)
		eachRow(matrix+"Ahead", func() {
			PREFETCHT0(Mem{Base: at})
			PREFETCHT0(Mem{Base: at, Disp: lineBytes})
			ADDQ(field(matrix+"Stride"), at)
		})
	}
	prefetch("c")
	skipIfZero(field("residual"), "fetched", func() { prefetch("residual") })

	sum := func(label string, tall int) {
		a, b, steps := GP64(), loadField(field("b")), loadField(field("steps"))
		IMUL3Q(U8(lineBytes), row, a)
		ADDQ(field("a"), a)
		for tile := range 2 * tall {
			tileInstruction("TILEZERO", U8(tile))
		}
		Label(label)
		for i := range tall {
			tileInstruction("TILELOADD", Mem{Base: a, Index: line, Scale: 1, Disp: i * amxTileBytes}, U8(4+i))
			for j := range 2 {
				if i == 0 {
					tileInstruction("TILELOADD", Mem{Base: b, Index: line, Scale: 1, Disp: j * amxTileBytes}, U8(6+j))
				}
				tileInstruction("TDPBF16PS", U8(4+i), U8(6+j), U8(2*i+j))
			}
		}
		countDown(loadField(field("aheadRounds")), label+"Fetch", func() { fetchStreams(field) })
		ADDQ(field("aStep"), a)
		ADDQ(U32(2*amxTileBytes), b)
		DECQ(steps)
		JNZ(LabelRef(label))
		sums := loadField(field("sums"))
		for tile := range 2 * tall {
			tileInstruction("TILESTORED", Mem{Base: sums, Index: line, Scale: 1, Disp: (tile/2 + tile%2*2) * amxTileBytes}, U8(tile))
		}
	}
	CMPQ(rows, U8(amxRows))
	JLE(LabelRef("short"))
	sum("tallStep", 2)
	JMP(LabelRef("summed"))
	Label("short")
	sum("shortStep", 1)
	Label("summed")

	finish := func(label string, residual reg.GPVirtual) {
		sums, c := loadField(field("sums")), rowOf("c")
		eachRow(label, func() {
			for v, mask := range masks {
				x := t.vec()
				VADDPS(Mem{Base: sums, Disp: 2 * v * amxTileBytes}, bias[v], x)
				if residual != nil {
					VADDPS(t.loadMasked(Mem{Base: residual, Disp: v * t.bytes()}, mask), x, x)
				}
				VMAXPS(x, low, x)
				VMINPS(x, high, x)
				t.storeMasked(x, Mem{Base: c, Disp: v * t.bytes()}, mask)
			}
			if residual != nil {
				ADDQ(field("residualStride"), residual)
			}
			ADDQ(line, sums)
			ADDQ(field("cStride"), c)
		})
	}
	skipIfZero(field("residual"), "plain", func() {
		finish("withResidual", rowOf("residual"))
		JMP(LabelRef("stored"))
	})
	finish("alone", nil)
	Label("stored")
	ADDQ(rows, row)
	CMPQ(row, field("rows"))
	JL(LabelRef("rows"))

	DECQ(field("strips"))
	JZ(LabelRef("done"))
	ADDQ(loadField(field("stripBytes")), field("b"))
	for _, operand := range []string{"c", "bias", "residual"} {
		skipIfZero(field(operand), operand+"Moved", func() { ADDQ(U32(2*t.bytes()), field(operand)) })
	}
	JMP(LabelRef("strip"))
	Label("done")
	tileInstruction("TILERELEASE")
	t.ret()
}

// narrowRows emits the kernel that gemm.narrowArgs describes.
func narrowRows(t target) {
	field := t.structFunction("narrowRows", "narrowArgs")
	edge := func(name string) []reg.OpmaskVirtual {
		masks := []reg.OpmaskVirtual{K(), K()}
		KMOVD(field(name), masks[0])
		KSHIFTRD(U8(16), masks[0], masks[1])
		return masks
	}
	first, last, step := edge("firstMask"), edge("lastMask"), loadField(field("step"))
	row, src, dst, left := GP64(), GP64(), GP64(), GP64()
	narrow := func(masks []reg.OpmaskVirtual) {
		pair := t.vecs(2)
		for v := range pair {
			if from := (Mem{Base: src, Disp: v * t.bytes()}); masks == nil {
				VMOVUPS(from, pair[v])
			} else {
				VMOVUPS_Z(from, masks[v], pair[v])
			}
		}
		if toBFloats(pair[0], pair[1], pair[0]); masks == nil {
			VMOVUPS(pair[0], Mem{Base: dst})
		} else {
			VMOVDQU16(pair[0], masks[0], Mem{Base: dst})
		}
		ADDQ(U32(2*t.bytes()), src)
		ADDQ(step, dst)
	}
	XORQ(row, row)
	Label("row")
	MOVQ(row, src)
	IMULQ(field("aStride"), src)
	skipIfZero(field("rowStarts"), "located", func() {
		MOVQ(Mem{Base: loadField(field("rowStarts")), Index: row, Scale: 8}, src)
	})
	SUBQ(field("lead"), src)
	SHLQ(U8(2), src)
	ADDQ(field("a"), src)
	IMUL3Q(U8(lineBytes), row, dst)
	ADDQ(field("dst"), dst)
	skipIfZero(field("firstMask"), "begun", func() { narrow(first) })
	skipIfZero(field("whole"), "nearlyDone", func() {
		MOVQ(field("whole"), left)
		Label("step")
		narrow(nil)
		DECQ(left)
		JNZ(LabelRef("step"))
	})
	skipIfZero(field("lastMask"), "done", func() { narrow(last) })
	INCQ(row)
	CMPQ(row, field("rows"))
	JL(LabelRef("row"))
	t.ret()
}

// narrowStrip emits the kernel that pairs the rows of 16 columns, whose stride is in bytes, into every other tile.
func narrowStrip(t target) {
	t.function("narrowStrip", "func(dst, src *float32, stride, rows int)")
	dst, src := Load(Param("dst"), GP64()), Load(Param("src"), GP64())
	stride, rows, done := Load(Param("stride"), GP64()), Load(Param("rows"), GP64()), GP64()
	var order []uint32
	for i := range uint32(16) {
		order = append(order, i|(16+i)<<16)
	}
	pairs := t.load(table("pairedOrder", order...))
	XORQ(done, done)
	Label("pair")
	upper, lower := t.load(Mem{Base: src}), t.zero()
	CMPQ(rows, U8(1))
	JE(LabelRef("odd"))
	VMOVUPS(Mem{Base: src, Index: stride, Scale: 1}, lower)
	Label("odd")
	toBFloats(upper, lower, upper)
	VPERMW(upper, pairs, upper)
	VMOVUPS(upper, Mem{Base: dst})
	LEAQ(Mem{Base: src, Index: stride, Scale: 2}, src)
	ADDQ(U8(lineBytes), dst)
	INCQ(done)
	TESTQ(U32(amxRows-1), done)
	JNZ(LabelRef("next"))
	ADDQ(U32(amxTileBytes), dst)
	Label("next")
	SUBQ(U8(2), rows)
	JG(LabelRef("pair"))
	t.ret()
}
