package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

func init() {
	families["winograd"] = func(t target) {
		spreadPatch(t, 2, spread2)
		gatherTile(t, 2, gather2)
		spreadPatch(t, 4, spread4)
		gatherTile(t, 4, gather4)
	}
}

// F(4,3) evaluates at 0, ±near, ±far and infinity, as conv's winogradPoints says.
const near, far = 0.625, 1.5

// A lineTransform loads its constants and returns the one-dimensional
// transform, which may overwrite in and hands each result to out.
type lineTransform func(target) func(in []reg.VecVirtual, out func(i int, v reg.VecVirtual))

// threeOperand returns a new vector that holds op(x, y).
func (t target) threeOperand(op func(batch, value, value) value, x, y reg.VecVirtual) reg.VecVirtual {
	return op(batch{t, 1}, value{x}, value{y})[0]
}

// plusScaled returns a new vector that holds x + scale*y.
func (t target) plusScaled(x, scale, y reg.VecVirtual) reg.VecVirtual {
	if t == neon {
		return batch{t, 1}.fma(value{scale}, value{y}, value{x})[0]
	}
	v := t.vec()
	VMOVAPS(x, v)
	VFMADD231PS(scale, y, v)
	return v
}

// subtractScaled takes scale*y from x.
func (t target) subtractScaled(x, scale, y reg.VecVirtual) {
	if t == neon {
		arm.Update(arm64.SubProduct, x, scale, y)
	} else {
		VFNMADD231PS(scale, y, x)
	}
}

func spread2(t target) func([]reg.VecVirtual, func(int, reg.VecVirtual)) {
	return func(d []reg.VecVirtual, out func(int, reg.VecVirtual)) {
		out(0, t.threeOperand(batch.sub, d[2], d[0]))
		out(1, t.threeOperand(batch.add, d[2], d[1]))
		out(2, t.threeOperand(batch.sub, d[2], d[1]))
		out(3, t.threeOperand(batch.sub, d[3], d[1]))
	}
}

func gather2(t target) func([]reg.VecVirtual, func(int, reg.VecVirtual)) {
	return func(m []reg.VecVirtual, out func(int, reg.VecVirtual)) {
		out(0, t.threeOperand(batch.add, m[0], t.threeOperand(batch.add, m[1], m[2])))
		out(1, t.threeOperand(batch.add, m[3], t.threeOperand(batch.sub, m[1], m[2])))
	}
}

func spread4(t target) func([]reg.VecVirtual, func(int, reg.VecVirtual)) {
	points := []reg.VecVirtual{t.constant(near), t.constant(far)}
	others := []reg.VecVirtual{t.constant(-far * far), t.constant(-near * near)}
	product, sum := t.constant(near*near*far*far), t.constant(-near*near-far*far)
	return func(d []reg.VecVirtual, out func(int, reg.VecVirtual)) {
		out(0, t.plusScaled(t.plusScaled(d[4], sum, d[2]), product, d[0]))
		for i, point := range points {
			even, odd := t.plusScaled(d[4], others[i], d[2]), t.plusScaled(d[3], others[i], d[1])
			out(1+2*i, t.plusScaled(even, point, odd))
			t.subtractScaled(even, point, odd)
			out(2+2*i, even)
		}
		out(5, t.plusScaled(t.plusScaled(d[5], sum, d[3]), product, d[1]))
	}
}

func gather4(t target) func([]reg.VecVirtual, func(int, reg.VecVirtual)) {
	n1, n2, n3 := t.constant(near), t.constant(near*near), t.constant(near*near*near)
	f1, f2, f3 := t.constant(far), t.constant(far*far), t.constant(far*far*far)
	return func(m []reg.VecVirtual, out func(int, reg.VecVirtual)) {
		nearSum, nearDiff := t.threeOperand(batch.add, m[1], m[2]), t.threeOperand(batch.sub, m[1], m[2])
		farSum, farDiff := t.threeOperand(batch.add, m[3], m[4]), t.threeOperand(batch.sub, m[3], m[4])
		out(0, t.threeOperand(batch.add, t.threeOperand(batch.add, m[0], nearSum), farSum))
		out(1, t.plusScaled(t.threeOperand(batch.mul, nearDiff, n1), f1, farDiff))
		out(2, t.plusScaled(t.threeOperand(batch.mul, nearSum, n2), f2, farSum))
		out(3, t.plusScaled(t.plusScaled(m[5], n3, nearDiff), f3, farDiff))
	}
}

// square is a kernel that transforms a square of pixels, a vector of channels at a time.
type square struct {
	target
	field   func(string) Mem
	channel reg.GPVirtual // counts bytes
}

func newSquare(t target, name string, side int) square {
	k := square{target: t, field: t.structFunction(fmt.Sprint(name, side), "transformArgs"), channel: GP64()}
	XORQ(k.channel, k.channel)
	return k
}

// pixel addresses the current channels through entry i of a table of pointers.
func (k square) pixel(table string, i int) Mem {
	return Mem{Base: loadField(k.field(table).Offset(8 * i)), Index: k.channel, Scale: 1}
}

// transform applies line along rows, into the spare memory, and then along columns.
func (k square) transform(from, to int, line lineTransform, load func(i int) Mem, store func(row, col int, v reg.VecVirtual)) {
	apply, spare := line(k.target), Mem{Base: loadField(k.field("spare"))}
	in := make([]reg.VecVirtual, from)
	whileRoom("channels", k.channel, k.bytes(), k.field("channelBytes"), func() {
		for row := range from {
			for col := range in {
				in[col] = k.load(load(row*from + col))
			}
			apply(in, func(col int, v reg.VecVirtual) { VMOVUPS(v, spare.Offset((row*to+col)*k.bytes())) })
		}
		for col := range to {
			for row := range in {
				in[row] = k.load(spare.Offset((row*to + col) * k.bytes()))
			}
			apply(in, func(row int, v reg.VecVirtual) { store(row, col, v) })
		}
	})
	k.ret()
}

// plane addresses the current channels in plane i.
func (k square) plane(i int) Mem {
	at := GP64()
	IMUL3Q(U8(i), k.field("planeStride"), at)
	ADDQ(k.field("planes"), at)
	return Mem{Base: at, Index: k.channel, Scale: 1}
}

// spreadPatch emits the input transform: a patch of pixels to one row of each plane.
func spreadPatch(t target, side int, line lineTransform) {
	k, points := newSquare(t, "spread", side), side+2
	k.transform(points, points, line,
		func(i int) Mem { return k.pixel("pixels", i) },
		func(row, col int, v reg.VecVirtual) { VMOVUPS(v, k.plane(row*points+col)) })
}

// gatherTile emits the output transform and the epilogue: one row of each plane to a tile of pixels.
func gatherTile(t target, side int, line lineTransform) {
	k := newSquare(t, "gather", side)
	bias := Mem{Base: loadField(k.field("bias")), Index: k.channel, Scale: 1}
	low, high := t.broadcast(k.field("low")), t.broadcast(k.field("high"))
	k.transform(side+2, side, line, k.plane, func(row, col int, v reg.VecVirtual) {
		VADDPS(bias, v, v)
		VADDPS(k.pixel("residuals", row*side+col), v, v)
		VMAXPS(v, low, v)
		VMINPS(v, high, v)
		VMOVUPS(v, k.pixel("pixels", row*side+col))
	})
}
