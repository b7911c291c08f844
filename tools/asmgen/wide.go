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
		t.choose("wide", "wideArgs", wideNames())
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
	// mixed makes it the outputs of several groups, whose inputs are picked from one vector.
	mixed bool
}

// wideFilters is in the order that conv.wideKernel counts in.
var wideFilters = []wideFilter{
	{taps: 3, stride: 1}, {taps: 3, stride: 2}, {taps: 5, stride: 1}, {taps: 5, stride: 2}, {taps: 7, stride: 1}, {taps: 7, stride: 2},
	{taps: 3, stride: 1, grouped: true}, {taps: 3, stride: 2, grouped: true}, {taps: 3, stride: 1, mixed: true}, {taps: 3, stride: 2, mixed: true},
}

func wideNames() (names []string) {
	for _, filter := range wideFilters {
		names = append(names, filter.name())
	}
	return names
}

func (f wideFilter) name() string {
	kind := "wide"
	if f.grouped {
		kind = "grouped"
	} else if f.mixed {
		kind = "mixed"
	}
	return fmt.Sprintf("%s%dStride%d", kind, f.taps, f.stride)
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

	var picks reg.GPVirtual
	if f.mixed {
		picks = loadField(field("picks"))
	}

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
	skipIfZero(field("planes"), "summed", func() {
		start := func(name string) reg.GPVirtual {
			if f.mixed && name == "src" {
				return loadOffset(field(name), loadField(Mem{Base: picks, Disp: t.bytes()}))
			}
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
		src, filter, planes, rows := start("src"), start("weights"), loadField(field("planes")), GP64()
		Label("plane")
		MOVQ(field("rows"), rows)
		Label("row")
		switch {
		case f.mixed:
			inputs, lanes, one := loadField(field("inputs")), t.load(Mem{Base: picks}), t.broadcast(scalarBits(1))
			Label("input")
			addRow(src, filter, func(at Mem) reg.VecVirtual {
				x := t.vec()
				VPERMPS(at, lanes, x)
				return x
			})
			VPADDD(one, lanes, lanes)
			ADDQ(field("dstStep"), filter)
			DECQ(inputs)
			JNZ(LabelRef("input"))
		case f.grouped:
			inputs := loadField(field("inputs"))
			Label("input")
			addRow(src, filter, func(at Mem) reg.VecVirtual { return t.broadcast(at) })
			ADDQ(U8(4), src)
			ADDQ(U8(t.bytes()), filter)
			DECQ(inputs)
			JNZ(LabelRef("input"))
		default:
			addRow(src, filter, t.load)
		}
		ADDQ(field("srcRowSkip"), src)
		ADDQ(field("weightRowSkip"), filter)
		DECQ(rows)
		JNZ(LabelRef("row"))
		ADDQ(field("srcPlaneSkip"), src)
		ADDQ(field("weightPlaneSkip"), filter)
		DECQ(planes)
		JNZ(LabelRef("plane"))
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
	if f.mixed {
		ADDQ(U8(t.bytes()+8), picks)
	}
	if f.grouped || f.mixed {
		skipIfZero(field("residual"), "added", func() {
			eachPixel("residual", func(sum reg.VecVirtual, at Mem) { VADDPS(at, sum, sum) })
		})
	}
	t.clamp(field, "clamp", [][]reg.VecVirtual{sums})
	eachPixel("dst", func(sum reg.VecVirtual, at Mem) { VMOVUPS(sum, at) })
	t.nextVector(channel, field("lastVector"), "channels")
	t.ret()
}
