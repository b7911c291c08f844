package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	families["unpacked"] = func(t target) {
		widest := map[target]int{avx2: 2, avx512: 4}[t]
		t.choose("unpacked", "tileArgs", eachUnpackedTile(widest, func(name string, rows, vectors int) { unpackedTiles(t, name, rows, vectors) }))
		dotProducts(t)
	}
}

// eachUnpackedTile visits the tiles in the order that gemm.runUnpacked counts in, and returns their names.
func eachUnpackedTile(widest int, emit func(name string, rows, vectors int)) (names []string) {
	for vectors := 1; vectors <= widest; vectors++ {
		for rows := 1; rows <= tileRows; rows++ {
			names = append(names, fmt.Sprintf("unpacked%dx%d", rows, vectors))
			emit(names[len(names)-1], rows, vectors)
		}
	}
	return names
}

// unpackedTiles is multiplyTiles for one span, and a B whose rows lie panelStride apart and may end within a vector.
func unpackedTiles(t target, name string, rows, vectors int) {
	k := tile{target: t, field: t.structFunction(name, "tileArgs")}
	for range rows {
		k.sums = append(k.sums, t.vecs(vectors))
	}
	Label("tile")
	k.start()
	a, b, span := k.rowPointers(), loadField(k.field("b")), loadField(k.field("spans"))
	at, left, edge := loadField(Mem{Base: span}), loadField(Mem{Base: span, Disp: 8}), t.firstLanes(loadField(k.field("lastLanes")))
	Label("step")
	weights := make([]reg.VecVirtual, vectors)
	for v := range vectors - 1 {
		weights[v] = t.load(Mem{Base: b, Disp: v * t.bytes()})
	}
	weights[vectors-1] = t.loadMasked(Mem{Base: b, Disp: (vectors - 1) * t.bytes()}, edge)
	for r, row := range a {
		x := t.broadcast(Mem{Base: row, Index: at, Scale: 4})
		for v, w := range weights {
			VFMADD231PS(w, x, k.sums[r][v])
		}
	}
	ADDQ(k.field("panelStride"), b)
	INCQ(at)
	DECQ(left)
	JNZ(LabelRef("step"))
	k.finishEither()
	t.ret()
}

// dotVectors is how many sums a dot product keeps.
const dotVectors = 4

// dotProducts emits the kernel that gemm.dotArgs describes.
func dotProducts(t target) {
	field := t.structFunction("dots", "dotArgs")
	a, b, out, left := loadField(field("a")), loadField(field("b")), loadField(field("out")), loadField(field("count"))
	edge, at := t.firstLanes(loadField(field("lastLanes"))), GP64()
	Label("product")
	sums := make([]reg.VecVirtual, dotVectors)
	for i := range sums {
		sums[i] = t.zero()
	}
	XORQ(at, at)
	in := func(row reg.Register, v int) Mem { return Mem{Base: row, Index: at, Scale: 1, Disp: v * t.bytes()} }
	for _, n := range []int{dotVectors, 1} {
		whileRoom(fmt.Sprint("vectors", n), at, n*t.bytes(), field("wholeBytes"), func() {
			for v, sum := range sums[:n] {
				VFMADD231PS(in(b, v), t.load(in(a, v)), sum)
			}
		})
	}
	skipIfZero(field("lastLanes"), "summed", func() { VFMADD231PS(t.loadMasked(in(b, 0), edge), t.loadMasked(in(a, 0), edge), sums[1]) })
	sum, other := sums[0], sums[2]
	VADDPS(sums[1], sum, sum)
	VADDPS(sums[3], other, other)
	VADDPS(other, sum, sum)
	if t == avx512 {
		VEXTRACTF64X4(U8(1), sum, other.AsY())
		VADDPS(other.AsY(), sum.AsY(), sum.AsY())
	}
	VEXTRACTF128(U8(1), sum.AsY(), other.AsX())
	VADDPS(other.AsX(), sum.AsX(), sum.AsX())
	VMOVHLPS(sum.AsX(), sum.AsX(), other.AsX())
	VADDPS(other.AsX(), sum.AsX(), sum.AsX())
	VMOVSHDUP(sum.AsX(), other.AsX())
	VADDSS(other.AsX(), sum.AsX(), sum.AsX())
	VMOVSS(sum.AsX(), Mem{Base: out})
	ADDQ(field("aStep"), a)
	ADDQ(field("bStep"), b)
	ADDQ(U8(4), out)
	DECQ(left)
	JNZ(LabelRef("product"))
	t.ret()
}
