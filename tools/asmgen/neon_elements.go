package main

import (
	"math/bits"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

func init() {
	neonFamilies["elements"] = func() {
		for _, k := range typedKernels() {
			k.emitNEON()
		}
	}
}

func (k typedKernel) emitNEON() {
	t, lanes := k.start(neon)
	args := neonFunction(k.symbol(), "span")
	dst, left := args.word("dst"), args.word("left")
	var at, step []arm64.X
	for i := range k.in {
		operand := args.field("in").Offset(i * spanOperandSize)
		at = append(at, arm.Load(operand))
		step = append(step, arm.Shifted(arm.Load(operand.Offset(spanStep)), bits.TrailingZeros(uint(lanes))))
	}
	next, done := arm.NewLabel(), arm.NewLabel()
	arm.Place(next)
	operands := make([]value, len(k.in))
	for i, e := range k.in {
		for range t.b.size {
			operands[i] = append(operands[i], t.neonWiden(e, arm.LoadFirst(at[i], lanes*e.size)))
			arm.Advance(at[i], step[i])
		}
	}
	result := k.formula(t, operands)
	if t.valid != nil {
		arm.If(arm.Zero(arm.LeastLane(t.allValid())), func() {
			arm.NonZero(args.word("marks"))(done)
			for v, x := range result {
				arm.Into(arm64.OrNot, x, x, t.valid[v])
			}
		})
	}
	for _, x := range result {
		arm.StoreFirst(t.neonNarrow(k.out, x), dst, lanes*k.out.size)
		arm.Advance(dst, lanes*k.out.size)
	}
	arm.Set(left, arm.Difference(left, len(result)*lanes))
	arm.Less(left, 1)(next)
	arm.Place(done)
	arm.Store(left, args.field("left"))
}

func (t *typed) neonWiden(e element, v arm64.V) arm64.V {
	if e == ofFloat16 {
		return arm.Vector(arm64.WidenHalves, v)
	}
	for size := e.size; size < t.width; size *= 2 {
		if e.float {
			return arm.Vector(arm64.WidenFloats, v)
		}
		v = arm.Vector(arm64.Extend(size, e.signed), v)
	}
	return v
}

func (t *typed) neonNarrow(e element, v arm64.V) arm64.V {
	if e == ofFloat16 {
		return arm.Vector(arm64.NarrowToHalves, v)
	}
	for size := t.width / 2; size >= e.size; size /= 2 {
		if e.float {
			return arm.Vector(arm64.NarrowFloats, v)
		}
		v = arm.Vector(arm64.Shorten(size), v)
	}
	return v
}
