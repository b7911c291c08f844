package main

import (
	"fmt"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

func init() {
	neonFamilies["winograd"] = func() {
		neonSpreadPatch(2, spread2)
		neonGatherTile(2, gather2)
		neonSpreadPatch(4, spread4)
		neonGatherTile(4, gather4)
	}
}

// neonSquare is a kernel that transforms a square of pixels, a vector of channels at a time.
type neonSquare struct {
	neonArgs
	channel arm64.X // counts bytes
}

func newNEONSquare(name string, side int) neonSquare {
	return neonSquare{neonFunction(fmt.Sprint(name, side), "transformArgs"), arm.Copy(0)}
}

// read loads the current channels through entry i of a table of pointers.
func (k neonSquare) read(table string, i int) arm64.V {
	return arm.Vector(arm64.LoadIndexed, arm.Load(k.field(table).Offset(8*i)), k.channel)
}

// planes returns a way to address the current channels in each plane.
func (k neonSquare) planes() func(i int) arm64.Mem {
	first, stride := arm.Sum(k.word("planes"), k.channel), k.word("planeStride")
	return func(i int) arm64.Mem { return arm64.At(arm.Indexed(first, arm.Copy(i), stride), 0) }
}

// transform applies a line's transform along rows, into the spare memory, and then along columns.
func (k neonSquare) transform(from, to int, apply func([]arm64.V, func(int, arm64.V)), load func(i int) arm64.V, store func(i int, v arm64.V)) {
	spare, in := k.word("spare"), make([]arm64.V, from)
	for row := range from {
		for col := range in {
			in[col] = load(row*from + col)
		}
		apply(in, func(col int, v arm64.V) { arm.StoreVector(v, neonVector(spare, row*to+col)) })
	}
	for col := range to {
		for row := range in {
			in[row] = arm.LoadVector(neonVector(spare, row*to+col))
		}
		apply(in, func(row int, v arm64.V) { store(row*to+col, v) })
	}
}

// neonSpreadPatch emits the input transform: a patch of pixels to one row of each plane.
func neonSpreadPatch(side int, line lineTransform) {
	k := newNEONSquare("spread", side)
	apply := line(neon)
	arm.WhileRoom(k.channel, neon.bytes(), k.field("channelBytes"), func() {
		plane := k.planes()
		k.transform(side+2, side+2, apply,
			func(i int) arm64.V { return k.read("pixels", i) },
			func(i int, v arm64.V) { arm.StoreVector(v, plane(i)) })
	})
}

// neonGatherTile emits the output transform and the epilogue: one row of each plane to a tile of pixels.
func neonGatherTile(side int, line lineTransform) {
	k := newNEONSquare("gather", side)
	apply, low, high := line(neon), arm.Broadcast(k.field("low")), arm.Broadcast(k.field("high"))
	arm.WhileRoom(k.channel, neon.bytes(), k.field("channelBytes"), func() {
		plane, bias := k.planes(), k.read("bias", 0)
		k.transform(side+2, side, apply, func(i int) arm64.V { return arm.LoadVector(plane(i)) }, func(i int, v arm64.V) {
			neonAdd(v, bias)
			neonAdd(v, k.read("residuals", i))
			pixel := arm.Sum(arm.Load(k.field("pixels").Offset(8*i)), k.channel)
			arm.StoreVector(arm.Vector(arm64.Min, arm.Vector(arm64.Max, v, low), high), arm64.At(pixel, 0))
		})
	})
}
