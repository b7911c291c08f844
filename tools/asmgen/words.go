package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The kernels of gemm.Words. A lane holds two words where a float32 kernel has one value, so
// the tiles differ from those only in the instruction that multiplies, and in scaling their sums.
func init() {
	families["words"] = func(t target) {
		wordKernels(t, "dotWord", t.dotWords)
		roundingKernels(t)
		if t == avx2 { // with AVX-512 but no VNNI, these would be no faster than float32
			wordKernels(t, "word", t.multiplyAndAddWords)
			roundPanel(t)
		}
	}
}

func (t target) dotWords(weights, x, sum reg.VecVirtual) { VPDPWSSD(weights, x, sum) }

func (t target) multiplyAndAddWords(weights, x, sum reg.VecVirtual) {
	products := t.vec()
	VPMADDWD(weights, x, products)
	VPADDD(products, sum, sum)
}

func (t target) panelVectors() int { return map[target]int{avx2: 2, avx512: 4, neon: 4}[t] }

func wordKernels(t target, prefix string, addProduct func(weights, x, sum reg.VecVirtual)) {
	start := func(name string, rows, vectors int) tile {
		k := tile{target: t, field: t.structFunction(name, "tileArgs"), addWords: addProduct}
		for range rows {
			k.sums = append(k.sums, t.vecs(vectors))
		}
		return k
	}
	var tiles, sweeps []string
	for vectors := 1; vectors <= t.panelVectors(); vectors++ {
		for rows := 1; rows <= tileRows; rows++ {
			tiles = append(tiles, fmt.Sprintf("%sTile%dx%d", prefix, rows, vectors))
			k := start(tiles[len(tiles)-1], rows, vectors)
			Label("tile")
			k.prefetchRows("c")
			skipIfZero(k.field("residual"), "start", func() { k.prefetchRows("residual") })
			k.clear()
			k.multiply(k.stridedRows())
			k.scale()
			k.finishEither()
			t.ret()
		}
	}
	for _, shape := range sweepShapes {
		sweeps = append(sweeps, fmt.Sprintf("%sSweep%dx%d", prefix, shape[0], shape[1]))
		k := start(sweeps[len(sweeps)-1], shape[0], shape[1]*t.panelVectors())
		k.clear()
		k.sweep(k.stridedRows(), t.bytes(), t.load)
		k.scale()
		k.finish("whole", nil)
		t.ret()
	}
	t.choose(prefix+"Tile", "tileArgs", tiles)
	t.choose(prefix+"Sweep", "tileArgs", sweeps)
}

func (k tile) clear() {
	for _, sums := range k.sums {
		for _, sum := range sums {
			VXORPS(sum, sum, sum)
		}
	}
}

// scale turns the sums into floats. The scales of a panel's columns are the row before its words.
func (k tile) scale() {
	panel, width := loadField(k.field("b")), min(len(k.sums[0]), k.panelVectors())
	for v := range k.sums[0] {
		if v > 0 && v%width == 0 {
			ADDQ(k.field("panelStride"), panel)
		}
		columns := k.load(Mem{Base: panel, Disp: (v%width - width) * k.bytes()})
		for _, sums := range k.sums {
			VCVTDQ2PS(sums[v], sums[v])
			VMULPS(columns, sums[v], sums[v])
		}
	}
	scales, row := loadField(k.field("rowScales")), loadField(k.field("row"))
	for r, sums := range k.sums {
		scale := k.broadcast(Mem{Base: scales, Index: row, Scale: 4, Disp: 4 * r})
		for _, sum := range sums {
			VMULPS(scale, sum, sum)
		}
	}
	skipIfZero(k.field("bias"), "scaled", func() {
		bias, last := Mem{Base: loadField(k.field("bias"))}, len(k.sums[0])-1
		for v := range k.sums[0] {
			var mask reg.Register
			if v == last {
				mask = k.firstLanes(loadField(k.field("lastLanes")))
			}
			addend := k.loadMasked(bias.Offset(v*k.bytes()), mask)
			for _, sums := range k.sums {
				VADDPS(addend, sums[v], sums[v])
			}
		}
	})
}
