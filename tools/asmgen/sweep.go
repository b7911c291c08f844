package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// sweepShapes lists the rows and panels of the kernels that gemm.sweep calls.
var sweepShapes = [][2]int{{1, 4}, {1, 2}, {2, 2}, {3, 2}}

func init() {
	families["sweep"] = func(t target) {
		for _, shape := range sweepShapes {
			sweepPanels(t, shape[0], shape[1])
		}
	}
}

// sweepPanels emits the kernel of one tile that is several whole panels wide, over one span.
// It leaves prefetching to the processor, which follows several streams faster than one.
func sweepPanels(t target, rows, panels int) {
	vectors := map[target]int{avx2: 2, avx512: 4}[t]
	k := tile{target: t, field: t.structFunction(fmt.Sprintf("sweep%dx%d", rows, panels), "tileArgs")}
	for range rows {
		k.sums = append(k.sums, t.vecs(panels*vectors))
	}
	k.start()
	a, b := k.rowPointers(), make([]reg.GPVirtual, panels)
	for p := range b {
		b[p] = loadField(k.field("b"))
		for range p {
			ADDQ(k.field("panelStride"), b[p])
		}
	}
	span := loadField(k.field("spans"))
	at, left := loadField(Mem{Base: span}), loadField(Mem{Base: span, Disp: 8})
	Label("step")
	values := make([]reg.VecVirtual, rows)
	for r := range values {
		values[r] = t.broadcast(Mem{Base: a[r], Index: at, Scale: 4})
	}
	for p := range b {
		for v := range vectors {
			weights := t.load(Mem{Base: b[p], Disp: v * t.bytes()})
			for r, x := range values {
				VFMADD231PS(weights, x, k.sums[r][p*vectors+v])
			}
		}
		ADDQ(U32(vectors*t.bytes()), b[p])
	}
	INCQ(at)
	DECQ(left)
	JNZ(LabelRef("step"))
	k.finish("whole", nil)
	t.ret()
}
