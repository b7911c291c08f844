package simt

import (
	"math"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

func init() {
	register(map[string]func(*decoder){"setp": decodeSetPredicate, "selp": decodeSelect, "testp": decodeTest})
}

func (w *warp) predicate(register int) uint32 { return uint32(w.registers[register][0]) }

func (w *warp) setPredicate(register int, value, mask uint32) {
	w.registers[register][0] = uint64(w.predicate(register)&^mask | value&mask)
}

var predicateLogic = map[string]func(a, b uint32) uint32{
	"and": func(a, b uint32) uint32 { return a & b },
	"or":  func(a, b uint32) uint32 { return a | b },
	"xor": func(a, b uint32) uint32 { return a ^ b },
	"not": func(a, _ uint32) uint32 { return ^a },
	"mov": func(a, _ uint32) uint32 { return a },
}

func decodePredicateLogic(d *decoder) {
	f, result := predicateLogic[d.in.Opcode], d.nextResult()
	a, invertA := d.predicate(d.next())
	b, invertB := a, invertA
	if d.in.Opcode != "not" && d.in.Opcode != "mov" {
		b, invertB = d.predicate(d.next())
	}
	d.acts(func(w *warp, mask uint32) {
		w.setPredicate(result, f(w.predicate(a)^invertA, w.predicate(b)^invertB), mask)
	})
}

// The ways in which two numbers can stand to each other. A comparison is a set of them.
const (
	less = 1 << iota
	equal
	greater
	unordered
)

var comparisons = map[string]int{
	"eq": equal, "ne": less | greater, "lt": less, "le": less | equal, "gt": greater, "ge": greater | equal,
	"lo": less, "ls": less | equal, "hi": greater, "hs": greater | equal,
	"equ": equal | unordered, "neu": less | greater | unordered, "ltu": less | unordered, "leu": less | equal | unordered,
	"gtu": greater | unordered, "geu": greater | equal | unordered, "num": less | equal | greater, "nan": unordered,
}

// order returns the masks of the lanes in which a is less than, equal to and greater than b.
type order func(a, b *lanes) (lt, eq, gt uint32)

func orderBy[T uint64 | float32 | float64](key func(uint64) T) order {
	return func(a, b *lanes) (lt, eq, gt uint32) {
		for i := warpSize - 1; i >= 0; i-- {
			x, y := key(a[i]), key(b[i])
			lt, eq, gt = lt<<1|uint32(flag(x < y)), eq<<1|uint32(flag(x == y)), gt<<1|uint32(flag(x > y))
		}
		return lt, eq, gt
	}
}

func decodeSetPredicate(d *decoder) {
	t, names := d.scalar(valueTypes), "eq ne lt le gt ge"
	var compare order
	switch bias := t.orderBias(); t.class {
	case 'f':
		compare, names = orderBy(reader(t, t == f32 && d.has("ftz"))), names+" equ neu ltu leu gtu geu num nan"
	case 'u':
		names += " lo ls hi hs"
		fallthrough
	default:
		compare = orderBy(func(x uint64) uint64 { return x ^ bias })
	}
	set := comparisons[d.choose(names)]
	all := func(relation int) uint32 { return -uint32(flag(set&relation != 0)) }
	ifLess, ifEqual, ifGreater, ifUnordered := all(less), all(equal), all(greater), all(unordered)
	result, a, b := d.nextResult(), d.nextSource(t), d.nextSource(t)
	join, third := predicateLogic["mov"], ptx.Operand{Kind: ptx.Integer}
	if name := d.optional("and or xor"); name != "" {
		join, third = predicateLogic[name], d.next()
	}
	c, invert := d.predicate(third)
	d.acts(func(w *warp, mask uint32) {
		lt, eq, gt := compare(&w.registers[a], &w.registers[b])
		holds := lt&ifLess | eq&ifEqual | gt&ifGreater | ^(lt|eq|gt)&ifUnordered
		w.setPredicate(result, join(holds, w.predicate(c)^invert), mask)
	})
}

func decodeSelect(d *decoder) {
	t, invert := d.scalar(valueTypes), uint32(0)
	d.computes(func(d, a, b, c *lanes) {
		chosen := c[0] ^ uint64(invert)
		for i := range d {
			d[i] = b[i] ^ (a[i]^b[i])&-(chosen>>i&1)
		}
	}, t, t)
	d.out.c, invert = d.predicate(d.next())
}

func decodeTest(d *decoder) {
	property, t := d.choose("finite infinite number notanumber"), d.scalar(floatTypes)
	result, a, read := d.nextResult(), d.nextSource(t), reader(t, false)
	holds := map[string]func(float64) bool{
		"finite":     func(x float64) bool { return math.Abs(x) <= math.MaxFloat64 },
		"infinite":   func(x float64) bool { return math.IsInf(x, 0) },
		"number":     func(x float64) bool { return !math.IsNaN(x) },
		"notanumber": math.IsNaN,
	}[property]
	d.acts(func(w *warp, mask uint32) {
		value := uint32(0)
		for lane := range lanesOf(mask) {
			value |= uint32(flag(holds(read(w.registers[a][lane])))) << lane
		}
		w.setPredicate(result, value, mask)
	})
}
