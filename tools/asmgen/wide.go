package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	families["wide"] = func(t target) {
		for _, filter := range wideFilters {
			filter.emit(t)
		}
	}
}

// widePixels is conv.widePixels. With a row of seven taps and one input, their sums fill AVX2's registers.
const widePixels = 8

// wideFilter is a depthwise filter too large for the registers, which take one row of it at a time.
// Each input is loaded once for that row, and added to every sum that it is part of.
type wideFilter struct{ taps, stride int }

var wideFilters = []wideFilter{{5, 1}, {5, 2}, {7, 1}, {7, 2}}

func (f wideFilter) name() string { return fmt.Sprintf("wide%dStride%d", f.taps, f.stride) }

func (f wideFilter) columns() int { return (widePixels-1)*f.stride + f.taps }

// eachUse visits the output pixels that read a column, with the tap that they read it through.
func (f wideFilter) eachUse(column int, visit func(pixel, tap int)) {
	for pixel := range widePixels {
		if tap := column - pixel*f.stride; tap >= 0 && tap < f.taps {
			visit(pixel, tap)
		}
	}
}

// emit writes the kernel that conv.wideArgs describes.
func (f wideFilter) emit(t target) {
	field := t.structFunction(f.name(), "wideArgs")
	channel, pixelBytes := GP64(), loadField(field("pixelBytes"))
	inside, pixels := loadField(field("inside")), loadField(field("pixels"))
	XORQ(channel, channel)
	at := func(name string) reg.GPVirtual {
		address := loadField(field(name))
		ADDQ(channel, address)
		return address
	}

	Label("channels")
	sums, bias := t.vecs(widePixels), at("bias")
	for _, sum := range sums {
		VMOVUPS(Mem{Base: bias}, sum)
	}
	skipIfZero(field("rows"), "summed", func() {
		src, filter, rows := at("src"), at("weights"), loadField(field("rows"))
		Label("row")
		weights := t.vecs(f.taps)
		for _, w := range weights {
			VMOVUPS(Mem{Base: filter}, w)
			ADDQ(pixelBytes, filter)
		}
		for column := range f.columns() {
			skip := fmt.Sprint("after", column)
			TESTL(U32(1<<column), inside.As32())
			JZ(LabelRef(skip))
			x := t.load(Mem{Base: src})
			ADDQ(pixelBytes, src)
			f.eachUse(column, func(pixel, tap int) { VFMADD231PS(weights[tap], x, sums[pixel]) })
			Label(skip)
		}
		ADDQ(field("rowSkip"), src)
		DECQ(rows)
		JNZ(LabelRef("row"))
	})
	t.clamp(field, "clamp", [][]reg.VecVirtual{sums})
	dst := at("dst")
	for pixel, sum := range sums {
		if pixel > 0 {
			CMPQ(pixels, U8(pixel))
			JE(LabelRef("stored"))
			ADDQ(pixelBytes, dst)
		}
		VMOVUPS(sum, Mem{Base: dst})
	}
	Label("stored")
	t.nextVector(channel, field("lastVector"), "channels")
	t.ret()
}
