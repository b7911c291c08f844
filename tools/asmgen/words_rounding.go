package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These are as package gemm has them.
const (
	stagedRowBytes = 4 * (256 + 32)
	rowNorm        = 32740
	columnNorm     = 65500
	columnPeak     = 32760
)

func roundingKernels(t target) {
	stageRows(t)
	roundRows(t)
}

// stageRows emits the kernel that gemm.stageArgs describes.
func stageRows(t target) {
	field := t.structFunction("stageRows", "stageArgs")
	dst, factors, whole := loadField(field("dst")), loadField(field("factors")), loadField(field("wholeBytes"))
	edge, row, src, at := t.firstLanes(loadField(field("lastLanes"))), GP64(), GP64(), GP64()
	edgeFactors := t.loadMasked(Mem{Base: factors, Index: whole, Scale: 1}, edge)
	XORQ(row, row)
	Label("row")
	MOVQ(row, src)
	IMULQ(field("aStride"), src)
	skipIfZero(field("rowStarts"), "located", func() {
		MOVQ(Mem{Base: loadField(field("rowStarts")), Index: row, Scale: 8}, src)
	})
	SHLQ(U8(2), src)
	ADDQ(field("a"), src)
	XORQ(at, at)
	for _, vectors := range []int{4, 1} {
		more, test := LabelRef(map[int]string{4: "four", 1: "one"}[vectors]), LabelRef(map[int]string{4: "testFour", 1: "testOne"}[vectors])
		JMP(test)
		Label(string(more))
		for v := range vectors {
			x := t.load(Mem{Base: src, Index: at, Scale: 1, Disp: v * t.bytes()})
			VMULPS(Mem{Base: factors, Index: at, Scale: 1, Disp: v * t.bytes()}, x, x)
			VMOVUPS(x, Mem{Base: dst, Index: at, Scale: 1, Disp: v * t.bytes()})
		}
		ADDQ(U32(vectors*t.bytes()), at)
		Label(string(test))
		end := GP64()
		LEAQ(Mem{Base: at, Disp: vectors * t.bytes()}, end)
		CMPQ(end, whole)
		JLE(more)
	}
	skipIfZero(field("lastLanes"), "done", func() {
		x := t.loadMasked(Mem{Base: src, Index: at, Scale: 1}, edge)
		VMULPS(edgeFactors, x, x)
		VMOVUPS(x, Mem{Base: dst, Index: at, Scale: 1})
	})
	ADDQ(U32(stagedRowBytes), dst)
	INCQ(row)
	CMPQ(row, field("rows"))
	JL(LabelRef("row"))
	t.ret()
}

// roundedTogether is how many rows share one horizontal sum, square root and division.
const roundedTogether = 4

// roundRows emits the kernel that gemm.roundArgs describes.
func roundRows(t target) {
	field := t.structFunction("roundRows", "roundArgs")
	src, end, at := loadField(field("src")), loadField(field("bytes")), GP64()
	staged := func(r, v int) Mem { return Mem{Base: src, Index: at, Scale: 1, Disp: r*stagedRowBytes + v*t.bytes()} }
	eachPair := func(label string, body func()) {
		XORQ(at, at)
		Label(label)
		body()
		ADDQ(U32(2*t.bytes()), at)
		CMPQ(at, end)
		JL(LabelRef(label))
	}
	squares := t.vecs(2 * roundedTogether)
	for _, sum := range squares {
		VXORPS(sum, sum, sum)
	}
	eachPair("measure", func() {
		for i, sum := range squares {
			x := t.load(staged(i/2, i%2))
			VFMADD231PS(x, x, sum)
		}
	})
	// VHADDPS has no form for the registers above 15.
	totals := []reg.VecPhysical{reg.Y12, reg.Y13, reg.Y14, reg.Y15}
	for r, total := range totals {
		sum, other := squares[2*r], squares[2*r+1]
		if t == avx512 {
			VADDPS(other, sum, sum)
			VEXTRACTF32X8(U8(1), sum, other.AsY())
		}
		VADDPS(other.AsY(), sum.AsY(), total)
	}
	VHADDPS(reg.Y13, reg.Y12, reg.Y12)
	VHADDPS(reg.Y15, reg.Y14, reg.Y14)
	VHADDPS(reg.Y14, reg.Y12, reg.Y12)
	VEXTRACTF128(U8(1), reg.Y12, reg.X13)
	VADDPS(reg.X13, reg.X12, reg.X12)
	number := func(x float32) reg.VecPhysical {
		VBROADCASTSS(scalarBits(math.Float32bits(x)), reg.X15)
		return reg.X15
	}
	const lessThan, greaterThan = 0x11, 0x1e
	VCMPPS(U8(lessThan), number(0x1p120), reg.X12, reg.X13)
	VCMPPS(U8(greaterThan), number(0x1p-100), reg.X12, reg.X14)
	VANDPS(reg.X14, reg.X13, reg.X13)
	usual := GP64()
	VMOVMSKPS(reg.X13, usual.As32())
	VSQRTPS(reg.X12, reg.X12)
	VMULPS(number(1.0/rowNorm), reg.X12, reg.X12)
	VDIVPS(reg.X12, number(1), reg.X14)
	VANDPS(reg.X13, reg.X12, reg.X12)
	VANDPS(reg.X13, reg.X14, reg.X14)
	VMOVUPS(reg.X12, Mem{Base: loadField(field("scales"))})
	VMOVUPS(reg.X14, field("inverses"))

	inverses, dst := t.vecs(roundedTogether), make([]reg.GPVirtual, roundedTogether)
	for r := range inverses {
		VBROADCASTSS(field("inverses").Offset(4*r), inverses[r])
		if dst[r] = loadField(field("dst")); r > 0 {
			MOVQ(dst[r-1], dst[r])
			ADDQ(field("dstStride"), dst[r])
		}
	}
	var order reg.VecVirtual
	if t == avx512 {
		order = t.load(table("packedOrder", 0, 0, 2, 0, 4, 0, 6, 0, 1, 0, 3, 0, 5, 0, 7, 0))
	}
	eachPair("round", func() {
		for r, inverse := range inverses {
			pair := t.vecs(2)
			for v, x := range pair {
				VMULPS(staged(r, v), inverse, x)
				VCVTPS2DQ(x, x)
			}
			VPACKSSDW(pair[1], pair[0], pair[0])
			if t == avx512 {
				VPERMQ(pair[0], order, pair[0])
			} else {
				VPERMQ(U8(0xd8), pair[0], pair[0])
			}
			VMOVUPS(pair[0], Mem{Base: dst[r]})
			ADDQ(U8(t.bytes()), dst[r])
		}
	})
	XORQ(U8(1<<roundedTogether-1), usual)
	MOVQ(usual, field("unusual"))
	t.ret()
}

// roundPanel emits the kernel that gemm.columnArgs describes. It serves both levels.
func roundPanel(t target) {
	field := t.structFunction("roundColumns", "columnArgs")
	stride, col := loadField(field("stride")), GP64()
	size, one := t.broadcast(scalarBits(math.MaxInt32)), t.broadcast(scalarBits(1))
	// rows visits two rows at a time. An odd row out has zeros for its second.
	rows := func(label string, visit func(pair []reg.VecVirtual)) {
		src, inverses, left := loadOffset(field("src"), col), loadField(field("inverses")), loadField(field("rows"))
		balanced := func(row int, from Mem) reg.VecVirtual {
			x := t.broadcast(Mem{Base: inverses, Disp: 4 * row})
			VMULPS(from, x, x)
			return x
		}
		SUBQ(U8(2), left)
		JL(LabelRef(label + "Rest"))
		Label(label)
		visit([]reg.VecVirtual{balanced(0, Mem{Base: src}), balanced(1, Mem{Base: src, Index: stride, Scale: 1})})
		LEAQ(Mem{Base: src, Index: stride, Scale: 2}, src)
		ADDQ(U8(8), inverses)
		SUBQ(U8(2), left)
		JGE(LabelRef(label))
		Label(label + "Rest")
		ADDQ(U8(2), left)
		JZ(LabelRef(label + "Done"))
		visit([]reg.VecVirtual{balanced(0, Mem{Base: src}), t.zero()})
		Label(label + "Done")
	}
	XORQ(col, col)
	Label("strip")
	peaks, squares := []reg.VecVirtual{t.zero(), t.zero()}, []reg.VecVirtual{t.zero(), t.zero()}
	rows("peak", func(pair []reg.VecVirtual) {
		for i, x := range pair {
			VPAND(size, x, x)
			VPMAXSD(x, peaks[i], peaks[i])
		}
	})
	peak, inverse, norm := peaks[0], t.constant(1), squares[0]
	VPMAXSD(peaks[1], peak, peak)
	VPMAXSD(t.constant(0x1p-100), peak, peak)
	VDIVPS(peak, inverse, inverse)
	rows("norm", func(pair []reg.VecVirtual) {
		for i, x := range pair {
			VMULPS(inverse, x, x)
			VFMADD231PS(x, x, squares[i])
		}
	})
	VADDPS(squares[1], norm, norm)
	VSQRTPS(norm, norm)
	VMULPS(t.constant(1.0/columnNorm), norm, norm)
	VMAXPS(t.constant(1.0/columnPeak), norm, norm)
	VMULPS(peak, norm, norm)
	dst := loadOffset(field("dst"), col)
	VMOVUPS(norm, Mem{Base: dst})
	VDIVPS(norm, t.constant(1), inverse)
	rows("round", func(pair []reg.VecVirtual) {
		for _, x := range pair {
			// No weight becomes zero, so that each makes of an infinity what it did before.
			word := t.vec()
			VADDPS(t.zero(), x, x) // and -0 becomes 0
			VMULPS(inverse, x, word)
			VCVTPS2DQ(word, word)
			VPABSD(word, word)
			VPMAXSD(one, word, word)
			VPSIGND(x, word, x)
		}
		VPSLLD(U8(16), pair[1], pair[1])
		VPBLENDW(U8(0xaa), pair[1], pair[0], pair[0])
		ADDQ(stride, dst)
		VMOVUPS(pair[0], Mem{Base: dst})
	})
	ADDQ(U8(t.bytes()), col)
	CMPQ(col, stride)
	JL(LabelRef("strip"))
	t.ret()
}
