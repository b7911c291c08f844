package main

import (
	"fmt"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func init() { families["chain"] = runChain }

// chainVectors is the size of the accumulator: enough work to hide the choice of each link.
const chainVectors = 8

// linkSize is that of vec.Link.
const linkSize = 32

func swapped(f func(batch, value, value) value) func(batch, value, value) value {
	return func(b batch, x, y value) value { return f(b, y, x) }
}

func holds(predicate U8) func(batch, value, value) value {
	return func(b batch, x, y value) value { return b.choose(predicate, x, y, b.bits(1<<32-1), b.bits(0)) }
}

// combinations and then chainFunctions are in the order of vec.LinkOp.
var (
	combinations = []func(b batch, accumulator, operand value) value{
		func(_ batch, _, y value) value { return y },
		batch.add, batch.mul, batch.sub, batch.atLeast, batch.atMost, swapped(batch.sub), batch.div, swapped(batch.div),
		batch.minimum, batch.maximum, batch.and, batch.xor, holds(isEqual), holds(isLess), holds(isLessOrEqual),
	}
	chainFunctions = []string{"neg", "abs", "round", "floor", "ceil", "sqrt", "exp", "expm1", "log", "tanh", "erf", "sigmoid", "softplus", "gelu", "silu", "hardSwish"}
)

func formulaOf(name string) func(batch, []value) value {
	return primitives[slices.IndexFunc(primitives, func(p primitive) bool { return p.name == name })].formula
}

// chain is the interpreter that vec.Chain describes.
type chain struct {
	target
	accumulator       value
	link, row, offset reg.GPVirtual
	aside, ahead      Mem
}

func runChain(t target) {
	field := t.structFunction("chain", "Chain")
	c := chain{target: t, link: GP64(), row: GP64(), offset: GP64(), ahead: field("Ahead")}
	if t == avx2 {
		// Aligned, since a store that straddles two cache lines is slow to read back.
		aligned := GP64()
		LEAQ(AllocLocal((chainVectors+1)*t.bytes()).Offset(t.bytes()), aligned)
		ANDQ(I32(-t.bytes()), aligned)
		c.aside = Mem{Base: aligned}
	}
	for range chainVectors {
		c.accumulator = append(c.accumulator, t.zero())
	}
	XORQ(c.row, c.row)
	whileRoom("row", c.row, 1, field("Rows"), func() {
		XORQ(c.offset, c.offset)
		whileRoom("col", c.offset, chainVectors*t.bytes(), field("Bytes"), func() {
			MOVQ(field("Links"), c.link)
			Label("link")
			c.dispatch(loadField(c.field("Op")), 0, c.bodies())
			Label("linksDone")
		})
	})
	t.ret()
}

func (c chain) field(name string) Mem { return Mem{Symbol: Symbol{Name: "Link_" + name}, Base: c.link} }

func (c chain) operand() Mem {
	at, along := loadField(c.field("Row")), loadField(c.field("Advances"))
	IMULQ(c.row, at)
	ANDQ(c.offset, along)
	ADDQ(c.field("Ptr"), at)
	ADDQ(along, at)
	return Mem{Base: at}
}

// bodies returns the code of each operation. Nil ends the links.
func (c chain) bodies() []func() {
	bodies := []func(){nil, func() {
		to := c.operand()
		skipIfZero(c.field("Advances"), "kept", func() { prefetch(c.ahead, "near", stream{to.Base, chainVectors * c.bytes()}) })
		for v, x := range c.accumulator {
			VMOVUPS(x, to.Offset(v*c.bytes()))
		}
	}}
	for _, f := range combinations {
		bodies = append(bodies, func() {
			from := c.operand()
			c.update(1, func(b batch, v int, x value) value { return f(b, x, value{c.load(from.Offset(v * c.bytes()))}) })
		}, func() {
			scalar := value{c.broadcast(c.operand())}
			c.update(1, func(b batch, _ int, x value) value { return f(b, x, scalar) })
		})
	}
	for _, name := range chainFunctions {
		formula := formulaOf(name)
		size := 4
		if c.target == avx2 { // half of whose registers the accumulator takes
			size = 1
		}
		bodies = append(bodies, func() {
			if size, long := longFormulas[name]; long && c.target == avx2 {
				c.updateOnStack(size, formula)
				return
			}
			c.update(size, func(b batch, _ int, x value) value { return formula(b, []value{x}) })
		})
	}
	return bodies
}

// update replaces the accumulator, a few vectors at a time.
func (c chain) update(size int, f func(b batch, first int, x value) value) {
	for first := 0; first < chainVectors; first += size {
		part := c.accumulator[first:][:size]
		for v, x := range f(batch{c.target, size}, first, part) {
			VMOVAPS(x, part[v])
		}
	}
}

// updateOnStack is update with the accumulator set aside, which leaves every register to the formula.
func (c chain) updateOnStack(size int, formula func(batch, []value) value) {
	at := func(v int) Mem { return c.aside.Offset(v * c.bytes()) }
	for v, x := range c.accumulator {
		VMOVUPS(x, at(v))
	}
	for first := 0; first < chainVectors; first += size {
		var part value
		for v := first; v < min(first+size, chainVectors); v++ {
			part = append(part, c.load(at(v)))
		}
		for v, x := range formula(batch{c.target, len(part)}, []value{part}) {
			VMOVUPS(x, at(first+v))
		}
	}
	for v, x := range c.accumulator {
		VMOVUPS(at(v), x)
	}
}

// dispatch finds an operation by comparisons, as Go's assembler has no table of labels.
// It splits unevenly, because the common operations come first.
func (c chain) dispatch(op reg.GPVirtual, first int, bodies []func()) {
	switch {
	case len(bodies) > 1:
		split := (len(bodies) + 2) / 3
		later := fmt.Sprintf("op%d", first+split)
		CMPQ(op, U8(first+split))
		JGE(LabelRef(later))
		c.dispatch(op, first, bodies[:split])
		Label(later)
		c.dispatch(op, first+split, bodies[split:])
	case bodies[0] == nil:
		JMP(LabelRef("linksDone"))
	default:
		bodies[0]()
		ADDQ(U8(linkSize), c.link)
		JMP(LabelRef("link"))
	}
}
