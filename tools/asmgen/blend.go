package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The layout of blend.Tap.
const tapWeight, tapBytes = 8, 16

// blendWidths are the vectors that a row takes at once, for as long as it has so many.
var blendWidths = []int{4, 2, 1}

// blending says how a tap's weight and its row change a result, which it may overwrite.
type blending struct {
	name string
	step func(b batch, result, weight, x value) value
}

var blendings = []blending{
	{"sum", batch.addProduct},
	{"greatest", func(b batch, result, weight, x value) value {
		term := b.mul(weight, x)
		return b.choose(isEqual, term, term, b.atLeast(result, term), term)
	}},
	{"distance", func(b batch, result, weight, x value) value {
		gap := b.sub(weight, x)
		return b.addProduct(result, gap, gap)
	}},
}

func init() {
	families["blend"] = func(t target) {
		for _, how := range blendings {
			blendRows(t, how)
		}
	}
}

func blendRows(t target, how blending) {
	field := t.structFunction(how.name, "call")
	dst, first, counts, srcRow := loadField(field("dst")), loadField(field("taps")), loadField(field("counts")), loadField(field("srcRow"))
	end, col := GP64(), GP64()
	block := func(label string, vectors int, mask reg.Register) {
		at := func(base reg.Register, v int) Mem { return Mem{Base: base, Index: col, Scale: 1, Disp: v * t.bytes()} }
		results := make(value, vectors)
		for v := range results {
			results[v] = t.zero()
		}
		skipIfZero(field("onto"), label+"Fresh", func() {
			for v, result := range results {
				VMOVAPS(t.loadMasked(at(dst, v), mask), result)
			}
		})
		tap := GP64()
		MOVQ(first, tap)
		JMP(LabelRef(label + "Test"))
		Label(label + "Tap")
		row := loadField(Mem{Base: tap})
		IMULQ(srcRow, row)
		ADDQ(field("src"), row)
		weight := t.broadcast(Mem{Base: tap, Disp: tapWeight})
		for v, result := range results {
			VMOVAPS(how.step(batch{t, 1}, value{result}, value{weight}, value{t.loadMasked(at(row, v), mask)})[0], result)
		}
		ADDQ(U8(tapBytes), tap)
		Label(label + "Test")
		CMPQ(tap, end)
		JB(LabelRef(label + "Tap"))
		for v, result := range results {
			t.storeMasked(result, at(dst, v), mask)
		}
	}
	countDown(loadField(field("rows")), "row", func() {
		IMUL3Q(U8(tapBytes), Mem{Base: counts}, end)
		ADDQ(first, end)
		XORQ(col, col)
		for _, vectors := range blendWidths {
			label := fmt.Sprint("vectors", vectors)
			whileRoom(label, col, vectors*t.bytes(), field("bytes"), func() { block(label, vectors, nil) })
		}
		lanes := loadField(field("bytes"))
		SUBQ(col, lanes)
		JZ(LabelRef("next"))
		SHRQ(U8(2), lanes)
		block("rest", 1, t.firstLanes(lanes))
		Label("next")
		MOVQ(end, first)
		ADDQ(U8(8), counts)
		ADDQ(field("dstRow"), dst)
	})
	t.ret()
}
