package main

import (
	"fmt"
	"math/bits"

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

// wideFilter is a filter too large for the registers, which take one row of it at a time.
// Each input is loaded once for that row, and added to every sum that it is part of.
type wideFilter struct {
	taps, stride int
	// grouped makes a vector one group's outputs, which all read each of its inputs. Otherwise the filter is depthwise.
	grouped bool
}

var wideFilters = []wideFilter{{5, 1, false}, {5, 2, false}, {7, 1, false}, {7, 2, false}, {3, 1, true}, {3, 2, true}}

func (f wideFilter) name() string {
	if f.grouped {
		return fmt.Sprintf("grouped%dStride%d", f.taps, f.stride)
	}
	return fmt.Sprintf("wide%dStride%d", f.taps, f.stride)
}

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
	channel, srcStep, tapStep := GP64(), loadField(field("srcStep")), loadField(field("tapStep"))
	inside := loadField(field("inside"))
	XORQ(channel, channel)
	at := func(name string) reg.GPVirtual { return loadOffset(field(name), channel) }

	Label("channels")
	sums, bias := t.vecs(widePixels), at("bias")
	for _, sum := range sums {
		VMOVUPS(Mem{Base: bias}, sum)
	}
	addRow := func(src, filter reg.Register, read func(Mem) reg.VecVirtual) {
		from, weights := GP64(), t.vecs(f.taps)
		MOVQ(filter, from)
		for _, w := range weights {
			VMOVUPS(Mem{Base: from}, w)
			ADDQ(tapStep, from)
		}
		MOVQ(src, from)
		for column := range f.columns() {
			skip := fmt.Sprint("after", column)
			TESTL(U32(1<<column), inside.As32())
			JZ(LabelRef(skip))
			x := read(Mem{Base: from})
			ADDQ(srcStep, from)
			f.eachUse(column, func(pixel, tap int) { VFMADD231PS(weights[tap], x, sums[pixel]) })
			Label(skip)
		}
	}
	skipIfZero(field("rows"), "summed", func() {
		start := func(name string) reg.GPVirtual {
			if !f.grouped {
				return at(name)
			}
			address := GP64()
			MOVQ(channel, address)
			SHRQ(U8(bits.TrailingZeros(uint(t.bytes()))), address)
			IMULQ(field(name+"GroupStep"), address)
			ADDQ(field(name), address)
			return address
		}
		src, filter, rows := start("src"), start("weights"), loadField(field("rows"))
		Label("row")
		if f.grouped {
			inputs := loadField(field("inputs"))
			Label("input")
			addRow(src, filter, func(at Mem) reg.VecVirtual { return t.broadcast(at) })
			ADDQ(U8(4), src)
			ADDQ(U8(t.bytes()), filter)
			DECQ(inputs)
			JNZ(LabelRef("input"))
		} else {
			addRow(src, filter, t.load)
		}
		ADDQ(field("srcRowSkip"), src)
		ADDQ(field("weightRowSkip"), filter)
		DECQ(rows)
		JNZ(LabelRef("row"))
	})
	eachPixel := func(image string, visit func(sum reg.VecVirtual, at Mem)) {
		address, pixels := at(image), loadField(field("pixels"))
		for pixel, sum := range sums {
			if pixel > 0 {
				CMPQ(pixels, U8(pixel))
				JE(LabelRef(image + "Done"))
				ADDQ(field("dstStep"), address)
			}
			visit(sum, Mem{Base: address})
		}
		Label(image + "Done")
	}
	if f.grouped {
		skipIfZero(field("residual"), "added", func() {
			eachPixel("residual", func(sum reg.VecVirtual, at Mem) { VADDPS(at, sum, sum) })
		})
	}
	t.clamp(field, "clamp", [][]reg.VecVirtual{sums})
	eachPixel("dst", func(sum reg.VecVirtual, at Mem) { VMOVUPS(sum, at) })
	t.nextVector(channel, field("lastVector"), "channels")
	t.ret()
}
