package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	families["squares"] = func(t target) {
		if t == avx512 {
			transposeLines(t)
		}
	}
}

// transposeLines is transposeSquares for squares of 16 by 16, which read and write whole cache lines.
// It prefetches along the rows of both sides, of which there are more than the processor follows.
func transposeLines(t target) {
	const ahead = 4 * lineBytes
	field := t.structFunction("transpose", "Args")
	srcStep, dstRow := loadField(field("In").Offset(operandStep)), loadField(field("Dst").Offset(operandRow))
	row, col := GP64(), GP64()
	place := func(operand string, far, stride, near reg.GPVirtual) reg.GPVirtual {
		at := GP64()
		MOVQ(far, at)
		IMULQ(stride, at)
		ADDQ(field(operand), at)
		LEAQ(Mem{Base: at, Index: near, Scale: 4}, at)
		return at
	}
	XORQ(row, row)
	whileRoom("row", row, t.lanes, field("Rows"), func() {
		XORQ(col, col)
		whileRoom("col", col, t.lanes, field("Cols"), func() {
			src, dst := place("In", col, srcStep, row), place("Dst", row, dstRow, col)
			// A register has half of a row and half of the fourth row below it.
			halves := [2][]reg.VecVirtual{t.vecs(8), t.vecs(8)}
			for i := range 8 {
				if i == 4 {
					LEAQ(Mem{Base: src, Index: srcStep, Scale: 4}, src)
				}
				upper, lower := Mem{Base: src}, Mem{Base: src, Index: srcStep, Scale: 4}
				for half, vs := range halves {
					VMOVUPS(upper.Offset(32*half), vs[i].AsY())
					VINSERTF64X4(U8(1), lower.Offset(32*half), vs[i], vs[i])
				}
				PREFETCHT1(upper.Offset(ahead))
				PREFETCHT1(lower.Offset(ahead))
				ADDQ(srcStep, src)
			}
			for _, vs := range halves {
				top, bottom := t.transposeQuarters(vs[:4]), t.transposeQuarters(vs[4:])
				for _, quarters := range []U8{0x88, 0xdd} {
					for i := range top {
						line := t.vec()
						VSHUFF32X4(quarters, bottom[i], top[i], line)
						VMOVUPS(line, Mem{Base: dst})
						PREFETCHT1(Mem{Base: dst, Disp: ahead})
						ADDQ(dstRow, dst)
					}
				}
			}
		})
	})
	t.ret()
}

// transposeQuarters transposes the square of 4 by 4 that each 16 bytes of four vectors make.
func (t target) transposeQuarters(rows []reg.VecVirtual) []reg.VecVirtual {
	pairs, columns := t.vecs(4), t.vecs(4)
	for i := 0; i < 4; i += 2 {
		VUNPCKLPS(rows[i+1], rows[i], pairs[i])
		VUNPCKHPS(rows[i+1], rows[i], pairs[i+1])
	}
	for i := range 2 {
		VUNPCKLPD(pairs[2+i], pairs[i], columns[2*i])
		VUNPCKHPD(pairs[2+i], pairs[i], columns[2*i+1])
	}
	return columns
}
