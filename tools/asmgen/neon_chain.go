package main

import "github.com/kiln/kiln/tools/asmgen/arm64"

func init() { neonFamilies["chain"] = neonRunChain }

// The accumulator takes half of the registers, which leaves a formula room for two vectors at a time.
const neonChainVectors, neonChainBatch = 16, 2

// neonChain is the interpreter that vec.Chain describes.
type neonChain struct {
	link        neonArgs
	accumulator value
	row, offset arm64.X
	again, done string // labels: the next link, and past the last
}

func neonRunChain() {
	args := neonFunction("chain", "Chain")
	c := neonChain{accumulator: neonFilled(1, neonChainVectors, 0)[0], row: arm.Copy(0), again: arm.NewLabel(), done: arm.NewLabel()}
	arm.WhileRoom(c.row, 1, args.field("Rows"), func() {
		c.offset = arm.Copy(0)
		arm.WhileRoom(c.offset, neonChainVectors*neon.bytes(), args.field("Bytes"), func() {
			c.link = neonArgs{args.word("Links"), "Link"}
			arm.Place(c.again)
			c.dispatch(c.link.word("Op"), 0, c.bodies())
			arm.Place(c.done)
		})
	})
}

func (c neonChain) operand() arm64.X {
	return arm.Sum(arm.Indexed(c.link.word("Ptr"), c.row, c.link.word("Row")), arm.Masked(c.offset, c.link.word("Advances")))
}

// bodies returns the code of each operation. Nil ends the links.
func (c neonChain) bodies() []func() {
	bodies := []func(){nil, func() {
		to := c.operand()
		for v, x := range c.accumulator {
			arm.StoreVector(x, neonVector(to, v))
		}
	}}
	for _, f := range combinations {
		bodies = append(bodies, func() {
			from := c.operand()
			c.update(1, func(b batch, v int, x value) value { return f(b, x, value{arm.LoadVector(neonVector(from, v))}) })
		}, func() {
			scalar := value{arm.Broadcast(arm64.At(c.operand(), 0))}
			c.update(1, func(b batch, _ int, x value) value { return f(b, x, scalar) })
		})
	}
	for _, name := range chainFunctions {
		bodies = append(bodies, func() {
			c.update(neonChainBatch, func(b batch, _ int, x value) value { return formulaOf(name)(b, []value{x}) })
		})
	}
	return bodies
}

// update replaces the accumulator, a few vectors at a time.
func (c neonChain) update(size int, f func(b batch, first int, x value) value) {
	for first := 0; first < len(c.accumulator); first += size {
		part := c.accumulator[first:][:size]
		for v, x := range f(batch{neon, size}, first, part) {
			arm.SetVector(part[v], x)
		}
	}
}

// dispatch finds an operation by comparisons, and splits unevenly because the common ones come first.
func (c neonChain) dispatch(op arm64.X, first int, bodies []func()) {
	switch {
	case len(bodies) > 1:
		split := (len(bodies) + 2) / 3
		arm.If(arm.Less(op, first+split), func() { c.dispatch(op, first, bodies[:split]) })
		c.dispatch(op, first+split, bodies[split:])
	case bodies[0] == nil:
		arm.Jump(c.done)
	default:
		bodies[0]()
		arm.Advance(c.link.base, linkSize)
		arm.Jump(c.again)
	}
}
