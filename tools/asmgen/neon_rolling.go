package main

import (
	"fmt"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

func init() {
	neonFamilies["rolling"] = func() {
		neonRollDepthwise(1)
		neonRollDepthwise(2)
	}
}

// neonRolling is rolling for arm64, at one vector of channels.
type neonRolling struct {
	neonArgs
	stride      int
	weights     []arm64.V
	rows, steps [3]arm64.X
}

// neonRollDepthwise emits the kernel that conv.rollingArgs describes.
func neonRollDepthwise(stride int) {
	k := neonRolling{neonArgs: neonFunction(fmt.Sprint("roll", stride), "rollingArgs"), stride: stride}
	k.eachVector(k.walk)
}

// eachVector repeats body for each vector of a pixel, up to the one at the field lastVector.
// That overlaps the one before it, where the channels are no multiple of a vector.
func (a neonArgs) eachVector(body func(channel arm64.X)) {
	channel, last, again := arm.Copy(0), a.word("lastVector"), arm.NewLabel()
	arm.Place(again)
	body(channel)
	arm.If(arm.Less(channel, last), func() {
		arm.Advance(channel, neon.bytes())
		arm.If(arm.Less(last, channel), func() { arm.Set(channel, last) })
		arm.Jump(again)
	})
}

// column adds the next column to sums, which are indexed by the filter column that they take it with.
func (k *neonRolling) column(sums [3]arm64.V) {
	for r, row := range k.rows {
		x := arm.LoadVector(arm64.At(row, 0))
		arm.Advance(row, k.steps[r])
		for c, sum := range sums {
			if sum != nil {
				arm.Update(arm64.AddProduct, sum, x, k.weights[3*r+c])
			}
		}
	}
}

// walk computes the row of pixels for the vector that starts channel bytes into each.
func (k *neonRolling) walk(channel arm64.X) {
	at := func(field arm64.Mem) arm64.X { return arm.Sum(arm.Load(field), channel) }
	weights, pixelBytes := at(k.field("weights")), k.word("pixelBytes")
	for range 9 {
		k.weights = append(k.weights, arm.LoadVector(arm64.At(weights, 0)))
		arm.Advance(weights, pixelBytes)
	}
	for r := range k.rows {
		k.rows[r], k.steps[r] = at(k.field("rows").Offset(8*r)), arm.Load(k.field("steps").Offset(8*r))
	}
	low, high := arm.Broadcast(k.field("low")), arm.Broadcast(k.field("high"))
	dst, bias := at(k.field("dst")), arm.LoadVector(arm64.At(at(k.field("bias")), 0))
	sum, next := arm.CopyVector(bias), arm64.V(nil)
	store := func() {
		arm.StoreVector(arm.Vector(arm64.Min, arm.Vector(arm64.Max, sum, low), high), arm64.At(dst, 0))
		arm.Advance(dst, pixelBytes)
	}

	k.ifSet("hasFirst", func() { k.column([3]arm64.V{sum, nil, nil}) })
	if k.stride == 1 {
		next = arm.CopyVector(bias)
	}
	k.column([3]arm64.V{next, sum, nil})
	arm.Consume(arm.Difference(k.word("pixels"), 1), 1, func() {
		fresh := arm.CopyVector(bias)
		k.column([3]arm64.V{fresh, next, sum})
		store()
		if k.stride == 1 {
			arm.SetVector(sum, next)
			arm.SetVector(next, fresh)
		} else {
			arm.SetVector(sum, fresh)
			k.column([3]arm64.V{nil, sum, nil})
		}
	})
	k.ifSet("hasLast", func() { k.column([3]arm64.V{nil, nil, sum}) })
	store()
}
