package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() {
	families["rolling"] = func(t target) {
		rollDepthwise(t, 1)
		rollDepthwise(t, 2)
	}
}

// rolling is a 3x3 depthwise kernel that walks along a row with the filter in
// registers. It loads each column once, and adds it to every sum that it is part of.
type rolling struct {
	target
	field       func(string) Mem
	weights     []reg.VecVirtual
	rows, steps [3]reg.GPVirtual
}

// column adds the next column to sums, which are indexed by the filter column that they take it with.
func (k *rolling) column(sums [3]reg.VecVirtual) {
	for r, row := range k.rows {
		x := k.load(Mem{Base: row})
		for c, sum := range sums {
			if sum != nil {
				VFMADD231PS(k.weights[3*r+c], x, sum)
			}
		}
	}
}

func (k *rolling) advance() {
	for r, row := range k.rows {
		ADDQ(k.steps[r], row)
	}
}

// rollDepthwise emits the kernel that conv.rollingArgs describes.
func rollDepthwise(t target, stride int) {
	k := rolling{target: t, field: t.structFunction(fmt.Sprint("roll", stride), "rollingArgs"), weights: t.vecs(9)}
	low, high := t.broadcast(k.field("low")), t.broadcast(k.field("high"))
	channel := GP64()
	XORQ(channel, channel)
	at := func(field Mem) reg.GPVirtual { return loadOffset(field, channel) }

	Label("channels")
	weights := at(k.field("weights"))
	for _, w := range k.weights {
		VMOVUPS(Mem{Base: weights}, w)
		ADDQ(k.field("pixelBytes"), weights)
	}
	for r := range k.rows {
		k.rows[r], k.steps[r] = at(k.field("rows").Offset(8*r)), loadField(k.field("steps").Offset(8*r))
	}
	dst, bias, left := at(k.field("dst")), Mem{Base: at(k.field("bias"))}, loadField(k.field("pixels"))
	ahead := loadField(k.field("ahead"))
	sum, next := t.load(bias), t.vec()
	store := func() {
		VMAXPS(sum, low, sum)
		VMINPS(sum, high, sum)
		VMOVUPS(sum, Mem{Base: dst})
		for r := range stride {
			PREFETCHT1(Mem{Base: k.rows[2-r], Index: ahead, Scale: 1})
		}
		PREFETCHT0(Mem{Base: dst, Disp: lineBytes})
	}

	skipIfZero(k.field("hasFirst"), "begun", func() {
		k.column([3]reg.VecVirtual{sum, nil, nil})
		k.advance()
	})
	VMOVUPS(bias, next)
	if stride == 1 {
		k.column([3]reg.VecVirtual{next, sum, nil})
	} else {
		k.column([3]reg.VecVirtual{nil, sum, nil})
	}
	k.advance()
	DECQ(left)
	JZ(LabelRef("last"))

	Label("pixel")
	fresh := t.load(bias)
	if stride == 1 {
		k.column([3]reg.VecVirtual{fresh, next, sum})
		store()
		VMOVAPS(next, sum)
		VMOVAPS(fresh, next)
	} else {
		k.column([3]reg.VecVirtual{fresh, nil, sum})
		store()
		VMOVAPS(fresh, sum)
		k.advance()
		k.column([3]reg.VecVirtual{nil, sum, nil})
	}
	k.advance()
	ADDQ(k.field("pixelBytes"), dst)
	DECQ(left)
	JNZ(LabelRef("pixel"))

	Label("last")
	skipIfZero(k.field("hasLast"), "ended", func() { k.column([3]reg.VecVirtual{nil, nil, sum}) })
	store()
	t.nextVector(channel, k.field("lastVector"), "channels")
	t.ret()
}

// nextVector moves channel on by a vector and jumps back to label, unless it has reached last.
// The last vector overlaps the one before it, where the channels are no multiple of a vector.
func (t target) nextVector(channel reg.Register, last Mem, label string) {
	CMPQ(channel, last)
	JE(LabelRef("done"))
	ADDQ(U8(t.bytes()), channel)
	CMPQ(channel, last)
	CMOVQGT(last, channel)
	JMP(LabelRef(label))
	Label("done")
}
