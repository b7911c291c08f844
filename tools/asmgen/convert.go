package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// Memory limits conversions, so AVX-512 machines use these too.
func init() {
	families["convert"] = func(t target) {
		if t != avx2 {
			return
		}
		convertVectors(t, "widenHalves", 2, 4, func(from, to Mem) {
			v := t.vec()
			VCVTPH2PS(from, v)
			VMOVUPS(v, to)
		})
		convertVectors(t, "narrowToHalves", 4, 2, func(from, to Mem) { VCVTPS2PH(U8(0), t.load(from), to) })
	}
}

// convertVectors emits a loop over at least one whole vector of elements, which change their size.
func convertVectors(t target, name string, fromSize, toSize int, convert func(from, to Mem)) {
	t.function(name, "func(dst, src *byte, vectors int)")
	dst, src, vectors := Load(Param("dst"), GP64()), Load(Param("src"), GP64()), Load(Param("vectors"), GP64())
	Label("next")
	convert(Mem{Base: src}, Mem{Base: dst})
	ADDQ(U8(fromSize*t.lanes), src)
	ADDQ(U8(toSize*t.lanes), dst)
	DECQ(vectors)
	JNZ(LabelRef("next"))
	t.ret()
}
