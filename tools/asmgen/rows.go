package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The kernels that attend.rowArgs describes wait on memory, so AVX-512 has none of its own.
func init() {
	families["rows"] = func(t target) {
		if t == avx2 {
			dotRows(t)
			mixRows(t)
		}
	}
}

const (
	dottedRows = 4
	keysAhead  = 8 // the distance of prefetches, in rows
)

func dotRows(t target) {
	field := t.structFunction("dotRows", "rowArgs")
	x, out, left := loadField(field("x")), loadField(field("out")), loadField(field("count"))
	next, stride, width := loadField(field("rows")), loadField(field("stride")), loadField(field("width"))
	at, ahead, sums := GP64(), GP64(), t.vecs(dottedRows)
	Label("rows")
	LEAQ(Mem{Base: next, Index: stride, Scale: keysAhead}, ahead)
	rows := make([]reg.GPVirtual, dottedRows)
	for r, sum := range sums {
		rows[r] = GP64()
		MOVQ(next, rows[r])
		ADDQ(stride, next)
		VXORPS(sum, sum, sum)
	}
	XORQ(at, at)
	Label("column")
	for line := 0; line < dottedRows*t.bytes(); line += lineBytes {
		PREFETCHT0(Mem{Base: ahead, Index: at, Scale: dottedRows, Disp: line})
	}
	v := t.load(Mem{Base: x, Index: at, Scale: 1})
	for r, sum := range sums {
		VFMADD231PS(Mem{Base: rows[r], Index: at, Scale: 1}, v, sum)
	}
	ADDQ(U8(t.bytes()), at)
	CMPQ(at, width)
	JL(LabelRef("column"))

	VHADDPS(sums[1], sums[0], sums[0])
	VHADDPS(sums[3], sums[2], sums[2])
	VHADDPS(sums[2], sums[0], sums[0])
	VEXTRACTF128(U8(1), sums[0], sums[1].AsX())
	VADDPS(sums[1].AsX(), sums[0].AsX(), sums[0].AsX())
	VMOVUPS(sums[0].AsX(), Mem{Base: out})
	ADDQ(U8(4*dottedRows), out)
	SUBQ(U8(dottedRows), left)
	JG(LabelRef("rows"))
	t.ret()
}

func mixRows(t target) {
	field := t.structFunction("mixRows", "rowArgs")
	first, stride, out, width := loadField(field("rows")), loadField(field("stride")), loadField(field("out")), loadField(field("width"))
	for vectors := 8; vectors >= 1; vectors /= 2 {
		label := func(name string) string { return fmt.Sprint(name, vectors) }
		bytes := U32(vectors * t.bytes())
		Label(label("band"))
		CMPQ(width, bytes)
		JL(LabelRef(label("done")))
		x, left, row, sums := loadField(field("x")), loadField(field("count")), GP64(), t.vecs(vectors)
		MOVQ(first, row)
		for _, sum := range sums {
			VXORPS(sum, sum, sum)
		}
		Label(label("row"))
		weight := t.broadcast(Mem{Base: x})
		for v, sum := range sums {
			if v*t.bytes()%lineBytes == 0 {
				PREFETCHT0(Mem{Base: row, Index: stride, Scale: keysAhead, Disp: v * t.bytes()})
			}
			VFMADD231PS(Mem{Base: row, Disp: v * t.bytes()}, weight, sum)
		}
		ADDQ(U8(4), x)
		ADDQ(stride, row)
		DECQ(left)
		JNZ(LabelRef(label("row")))
		for v, sum := range sums {
			VMOVUPS(sum, Mem{Base: out, Disp: v * t.bytes()})
		}
		ADDQ(bytes, first)
		ADDQ(bytes, out)
		SUBQ(bytes, width)
		JMP(LabelRef(label("band")))
		Label(label("done"))
	}
	t.ret()
}
