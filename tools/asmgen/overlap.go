package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// The layout of suppress.Shelf: two low sides, two high sides and an area, for each of some boxes.
const shelfBoxes, boxValues = 16, 5

func init() { families["overlap"] = findOverlap }

// overlapMask sets the lanes in which a kept box overlaps the new one by more than the threshold.
func overlapMask(b batch, box []value, threshold, zero, ones value, kept func(i int) value) value {
	side := func(axis int) value {
		return b.atLeast(b.sub(b.atMost(box[2+axis], kept(2+axis)), b.atLeast(box[axis], kept(axis))), zero)
	}
	shared := b.mul(side(0), side(1))
	return b.choose(isLess, threshold, b.div(shared, b.sub(b.add(box[4], kept(4)), shared)), ones, zero)
}

func findOverlap(t target) {
	field, b := t.structFunction("overlap", "query"), batch{t, 1}
	box := make([]value, boxValues)
	for i := range box {
		box[i] = value{t.broadcast(field("box").Offset(4 * i))}
	}
	threshold, zero, sign := value{t.broadcast(field("threshold"))}, value{t.zero()}, b.bits(signBit)
	shelf, found := loadField(field("shelves")), GP32()
	countDown(loadField(field("count")), "shelf", func() {
		for first := 0; first < shelfBoxes; first += t.lanes {
			mask := overlapMask(b, box, threshold, zero, sign, func(i int) value {
				return value{t.load(Mem{Base: shelf, Disp: 4 * (i*shelfBoxes + first)})}
			})
			if t == avx512 {
				signs := K()
				VPMOVD2M(mask[0], signs)
				KMOVW(signs, found)
			} else {
				VMOVMSKPS(mask[0], found)
			}
			TESTL(found, found)
			JNZ(LabelRef("done"))
		}
		ADDQ(U32(4*boxValues*shelfBoxes), shelf)
	})
	Label("done")
	MOVL(found, field("found"))
	t.ret()
}
