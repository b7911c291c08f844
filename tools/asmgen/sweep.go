package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// sweepShapes lists the rows and panels of the kernels that gemm.sweep calls, in the order of gemm.sweepKernel.
var sweepShapes = [][2]int{{1, 1}, {2, 1}, {3, 1}, {1, 2}, {2, 2}, {3, 2}, {1, 4}}

const sweepAhead = 2048 // bytes

// sweptForms are the first values of gemm.Form.
var sweptForms = []string{"Floats", "Halves", "BFloats"}

// eachSweep emits the sweeps of every form, and returns their names.
func eachSweep(emit func(name, form string, rows, panels int)) (names []string) {
	for _, form := range sweptForms {
		for _, shape := range sweepShapes {
			names = append(names, fmt.Sprintf("sweep%s%dx%d", form, shape[0], shape[1]))
			emit(names[len(names)-1], form, shape[0], shape[1])
		}
	}
	return names
}

func init() {
	families["sweep"] = func(t target) {
		t.choose("sweep", "tileArgs", eachSweep(func(name, form string, rows, panels int) {
			k := tile{target: t, field: t.structFunction(name, "tileArgs")}
			for range rows {
				k.sums = append(k.sums, t.vecs(panels*t.panelVectors()))
			}
			k.start()
			step, load := t.loader(form)
			k.sweep(k.rowPointers(), step, load)
			k.finish("whole", nil)
			t.ret()
		}))
		if t == avx512 {
			field := t.structFunction("fetch", "fetchArgs")
			countedLoop(field, "rounds", func() { fetchStreams(field) })
			RET()
		}
		for _, form := range sweptForms[1:] {
			step, load := t.loader(form)
			convertVectors(t, "widen"+form, step/t.lanes, 4, func(from, to Mem) { VMOVUPS(load(from), to) })
		}
	}
}

// loader returns the bytes that a vector of weights takes in a form, and the way to load it.
func (t target) loader(form string) (bytes int, load func(Mem) reg.VecVirtual) {
	if form == "Floats" {
		return t.bytes(), t.load
	}
	return t.bytes() / 2, func(from Mem) reg.VecVirtual {
		v := t.vec()
		if form == "Halves" {
			VCVTPH2PS(from, v)
		} else {
			VPMOVZXWD(from, v)
			VPSLLD(U8(16), v, v)
		}
		return v
	}
}

// sweep adds the products of one span of the rows with several whole panels. A processor follows
// several streams faster than one. Those with AVX-512 gain from prefetches too.
func (k tile) sweep(a []reg.GPVirtual, step int, load func(Mem) reg.VecVirtual) {
	vectors := k.panelVectors()
	b := make([]reg.GPVirtual, len(k.sums[0])/vectors)
	for p := range b {
		b[p] = loadField(k.field("b"))
		for range p {
			ADDQ(k.field("panelStride"), b[p])
		}
	}
	span := loadField(k.field("spans"))
	at, left := loadField(Mem{Base: span}), loadField(Mem{Base: span, Disp: 8})
	Label("step")
	value := func(r int) reg.VecVirtual { return k.broadcast(Mem{Base: a[r], Index: at, Scale: 4}) }
	// With three rows of words, AVX2 has no registers left to keep A's values in.
	values, kept := make([]reg.VecVirtual, len(a)), k.addWords == nil || k.target != avx2 || len(a) < 3
	for r := 0; kept && r < len(a); r++ {
		values[r] = value(r)
	}
	for p := range b {
		for v := range vectors {
			if k.target == avx512 && v*step%lineBytes == 0 {
				PREFETCHT1(Mem{Base: b[p], Disp: v*step + sweepAhead})
			}
			weights := load(Mem{Base: b[p], Disp: v * step})
			for r, x := range values {
				if !kept {
					x = value(r)
				}
				k.addProduct(weights, x, k.sums[r][p*vectors+v])
			}
		}
		ADDQ(U32(vectors*step), b[p])
	}
	INCQ(at)
	DECQ(left)
	JNZ(LabelRef("step"))
}
