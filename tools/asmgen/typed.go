package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	families["typed"] = func(t target) {
		widest := map[target]int{avx2: 2, avx512: 4}[t]
		t.choose("tile", "tileArgs", eachTypedTile(widest, func(k typedTile) { k.emit(t) }))
	}
}

// typedTile is the kernel that typed.tileArgs describes.
type typedTile struct {
	kind          string // product64, productInt32, distance32 or distance64
	rows, vectors int
}

func (k typedTile) name() string { return fmt.Sprintf("%sTile%dx%d", k.kind, k.rows, k.vectors) }

func (k typedTile) isDouble() bool { return k.kind == "product64" || k.kind == "distance64" }

// eachTypedTile visits the kernels in the order that package typed counts in, and returns their names.
func eachTypedTile(widest int, emit func(typedTile)) (names []string) {
	for _, kind := range []string{"product64", "productInt32", "distance32", "distance64"} {
		for _, size := range [][2]int{{tileRows, widest}, {tileRows, 1}, {1, widest}, {1, 1}} {
			k := typedTile{kind, size[0], size[1]}
			names = append(names, k.name())
			emit(k)
		}
	}
	return names
}

func (k typedTile) emit(t target) {
	field := t.structFunction(k.name(), "tileArgs")
	rows, sums := make([]reg.GPVirtual, k.rows), make([]reg.VecVirtual, k.rows*k.vectors)
	for r := range rows {
		rows[r] = loadField(field("rows").Offset(8 * r))
	}
	for i := range sums {
		sums[i] = t.zero()
	}
	b, left, step, at := loadField(field("b")), loadField(field("depth")), loadField(field("aStep")), GP64()
	XORQ(at, at)
	Label("step")
	columns := make([]reg.VecVirtual, k.vectors)
	for v := range columns {
		columns[v] = t.load(Mem{Base: b, Disp: v * t.bytes()})
	}
	for r, row := range rows {
		x := t.vec()
		if value := (Mem{Base: row, Index: at, Scale: 1}); k.isDouble() {
			VBROADCASTSD(value, x)
		} else {
			VBROADCASTSS(value, x)
		}
		for v, y := range columns {
			k.accumulate(sums[r*k.vectors+v], x, y, t.vec())
		}
	}
	ADDQ(U32(k.vectors*t.bytes()), b)
	ADDQ(step, at)
	DECQ(left)
	JNZ(LabelRef("step"))
	out, stride := loadField(field("out")), loadField(field("outStride"))
	for i, sum := range sums {
		if i > 0 && i%k.vectors == 0 {
			ADDQ(stride, out)
		}
		VMOVUPS(sum, Mem{Base: out, Disp: i % k.vectors * t.bytes()})
	}
	t.ret()
}

func (k typedTile) accumulate(sum, x, y, spare reg.VecVirtual) {
	switch k.kind {
	case "product64":
		VFMADD231PD(y, x, sum)
	case "productInt32":
		VPMULLD(y, x, spare)
		VPADDD(spare, sum, sum)
	case "distance32":
		VSUBPS(y, x, spare)
		VFMADD231PS(spare, spare, sum)
	default:
		VSUBPD(y, x, spare)
		VFMADD231PD(spare, spare, sum)
	}
}
