package blockwise

import (
	"math"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/vec"
)

// link is a vec.Link whose operand is still a value of the Code.
type link struct {
	op    vec.LinkOp
	value int
	slot  int // where an intermediate is kept, or -1
}

const (
	noValue   = -1
	slotBytes = 512 // of the widest accumulator
)

// linker rewrites steps as operations on one accumulator.
type linker struct {
	*Code
	links   []link
	holding int // the value in the accumulator
	slots   map[int]int
}

// pairs holds the operation of each function of two operands, and the one that takes them in the other order.
var pairs = map[vec.Func][2]vec.LinkOp{
	vec.Add: {vec.Plus, vec.Plus}, vec.Mul: {vec.Times, vec.Times}, vec.Sub: {vec.Minus, vec.TakenFrom},
	vec.Div: {vec.Over, vec.Under}, vec.Min: {vec.Least, vec.Least}, vec.Max: {vec.Greatest, vec.Greatest},
}

// link returns the steps as a chain, or nil unless there are several and all are vector functions.
func (c *Code) link() []link {
	if len(c.steps) < 2 || slices.ContainsFunc(c.steps, func(s step) bool { return s.function == noFunction }) {
		return nil
	}
	l := &linker{Code: c, holding: noValue, slots: map[int]int{}}
	for _, s := range c.steps {
		if l.translate(s.function, s.in); s.buffer >= 0 {
			l.slots[s.out] = s.buffer
		}
		l.add(vec.Store, s.out)
		l.holding = s.out
	}
	// Most intermediates are only ever read from the accumulator.
	read := map[int]bool{}
	for _, k := range l.links {
		read[k.value] = read[k.value] || k.op != vec.Store
	}
	l.add(vec.End, noValue)
	return slices.DeleteFunc(l.links, func(k link) bool { return k.op == vec.Store && k.slot >= 0 && !read[k.value] })
}

func (l *linker) add(op vec.LinkOp, v int) {
	slot, kept := l.slots[v]
	if !kept {
		slot = -1
	}
	l.links, l.holding = append(l.links, link{op, v, slot}), noValue
}

func (l *linker) load(v int) {
	if l.holding != v {
		l.add(vec.Load, v)
	}
}

func (l *linker) pair(f vec.Func, a, b int) {
	if l.holding == b {
		l.add(pairs[f][1], a)
		return
	}
	l.load(a)
	l.add(pairs[f][0], b)
}

func (l *linker) translate(f vec.Func, in []int) {
	switch f {
	case vec.Copy:
		l.load(in[0])
	case vec.Add, vec.Sub, vec.Mul, vec.Div, vec.Min, vec.Max:
		l.pair(f, in[0], in[1])
	case vec.MulAdd:
		l.pair(vec.Mul, in[0], in[1])
		l.add(vec.Plus, in[2])
	case vec.AddMul:
		l.pair(vec.Add, in[0], in[1])
		l.add(vec.Times, in[2])
	case vec.SubMul:
		l.pair(vec.Sub, in[0], in[1])
		l.add(vec.Times, in[2])
	case vec.Clamp:
		l.load(in[0])
		l.add(vec.AtLeast, in[1])
		if high := *(*float32)(l.values[in[2]].constant); high <= math.MaxFloat32 {
			l.add(vec.AtMost, in[2])
		}
	case vec.CubicGate:
		l.pair(vec.Mul, in[0], in[0])
		l.add(vec.Times, in[2])
		l.add(vec.Plus, in[1])
		l.add(vec.Times, in[0])
		l.add(vec.Sigmoid.Link(), noValue)
		l.add(vec.Times, in[0])
	case vec.IfEqual, vec.IfLess, vec.IfLessOrEqual: // d xor (test and (c xor d))
		spare := len(l.values)
		l.slots[spare] = l.buffers
		l.load(in[2])
		l.add(vec.XorBits, in[3])
		l.add(vec.Store, spare)
		l.load(in[0])
		l.add(vec.IsEqual+2*vec.LinkOp(f-vec.IfEqual), in[1])
		l.add(vec.AndBits, spare)
		l.add(vec.XorBits, in[3])
	default:
		l.load(in[0])
		l.add(f.Link(), noValue)
	}
}

// suitsChain reports whether rows are long enough for the chain, and no step repeats along or
// between them, since the chain would compute that for every element.
func (b *bound) suitsChain(rows, cols int) bool {
	var varying uint64
	for v := range b.inputs {
		if b.along[v] != 0 && (b.down[v] != 0 || rows == 1) {
			varying |= b.values[v].sources
		}
	}
	return b.links != nil && cols >= b.chainWidth &&
		!slices.ContainsFunc(b.steps, func(s step) bool { return b.values[s.out].sources&varying == 0 })
}

// bindChain returns a worker's links, complete but for the places of views and intermediates.
func (b *bound) bindChain() []vec.Link {
	links := make([]vec.Link, len(b.links), len(b.links)+2)
	for i, k := range b.links {
		to := &links[i]
		switch to.Op = k.op; {
		case k.value == noValue || k.slot >= 0:
		case k.value >= b.views:
			to.Op, to.Ptr = k.op+vec.WithScalar, b.values[k.value].constant
		case b.along[k.value] == 0:
			to.Op, to.Row = k.op+vec.WithScalar, b.down[k.value]
		default:
			to.Row, to.Advances = b.down[k.value], -1
		}
	}
	return links
}

// runChain does the first columns of the block whose views are in the frame, and moves those past them.
func (b *bound) runChain(f *frame, slots unsafe.Pointer, rows, cols int) (left int) {
	for i, k := range b.links {
		if k.slot >= 0 {
			f.links[i].Ptr = unsafe.Add(slots, k.slot*slotBytes)
		} else if k.value != noValue && k.value < b.views {
			f.links[i].Ptr = f.values[k.value].Ptr
		}
	}
	left = cols & (b.chainWidth - 1)
	f.chain.Links, f.chain.Rows, f.chain.Bytes = &f.links[0], rows, 4*(cols-left)
	b.chainer(&f.chain)
	for v := 0; left > 0 && v < b.views; v++ {
		f.values[v].Ptr = unsafe.Add(f.values[v].Ptr, (cols-left)*b.along[v])
	}
	return left
}
