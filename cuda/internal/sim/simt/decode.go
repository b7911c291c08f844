package simt

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

// scalar is a PTX type.
type scalar struct {
	name  string
	class byte // 'b', 'u', 's', 'f' or 'p'
	bits  uint
}

var scalars = func() map[string]scalar {
	all := map[string]scalar{}
	for _, t := range []scalar{
		{"b8", 'b', 8}, {"b16", 'b', 16}, {"b32", 'b', 32}, {"b64", 'b', 64},
		{"u8", 'u', 8}, {"u16", 'u', 16}, {"u32", 'u', 32}, {"u64", 'u', 64},
		{"s8", 's', 8}, {"s16", 's', 16}, {"s32", 's', 32}, {"s64", 's', 64},
		{"f16", 'f', 16}, {"bf16", 'f', 16}, {"tf32", 'f', 32}, {"f32", 'f', 32}, {"f64", 'f', 64},
		{"f16x2", 'f', 32}, {"bf16x2", 'f', 32}, {"pred", 'p', 1},
	} {
		all[t.name] = t
	}
	return all
}()

var u32, u64, f32 = scalars["u32"], scalars["u64"], scalars["f32"]

// Lists of types, for decoder.scalar.
const (
	bitTypes     = "b16 b32 b64"
	integerTypes = "u16 u32 u64 s16 s32 s64"
	floatTypes   = "f32 f64"
	valueTypes   = bitTypes + " " + integerTypes + " " + floatTypes
	memoryTypes  = valueTypes + " b8 u8 s8"
)

func lowBits(n uint) uint64 { return 1<<n - 1 }

func (t scalar) mask() uint64 { return lowBits(t.bits) }

// extend returns the type's part of x as 64 bits.
func (t scalar) extend(x uint64) uint64 {
	if spare := (64 - t.bits) & 63; t.class == 's' {
		return uint64(int64(x<<spare) >> spare)
	}
	return x & t.mask()
}

// decoder takes an instruction apart. Each modifier and operand must be asked for, so one that the
// simulator does not understand cannot pass unseen.
type decoder struct {
	*Program
	in        *ptx.Instruction
	modifiers []string // those not yet taken
	operands  int      // how many have been taken
	out       instruction
}

var decoders = map[string]func(*decoder){}

func register(more map[string]func(*decoder)) { maps.Copy(decoders, more) }

func (p *Program) decode(in *ptx.Instruction) instruction {
	d := &decoder{Program: p, in: in, modifiers: slices.Clone(in.Modifiers)}
	d.out.line, d.out.guard = in.Line, -1
	if in.Guard != nil {
		d.out.guard, d.out.invert = d.predicate(*in.Guard)
	}
	visitOperands(in.Operands, func(o ptx.Operand) {
		if o.Kind == ptx.Register {
			d.out.mentions = append(d.out.mentions, o.Index)
		}
	})
	decode := decoders[in.Opcode]
	if decode == nil {
		failf("unknown instruction %s", in.Opcode)
	}
	decode(d)
	if len(d.modifiers) > 0 {
		failf("unknown modifier .%s", d.modifiers[0])
	}
	if d.operands < len(in.Operands) {
		failf("unknown form with %d operands", len(in.Operands))
	}
	return d.out
}

// optional takes the first modifier that is among some words, or returns "".
func (d *decoder) optional(words string) string {
	for i, modifier := range d.modifiers {
		for word := range strings.FieldsSeq(words) {
			if word == modifier {
				d.modifiers = slices.Delete(d.modifiers, i, i+1)
				return word
			}
		}
	}
	return ""
}

func (d *decoder) has(word string) bool { return d.optional(word) != "" }

func (d *decoder) choose(words string) string {
	word := d.optional(words)
	if word == "" {
		failf("unknown modifier: %s is simulated only with one of %q", d.in.Opcode, words)
	}
	return word
}

// require takes each of some words.
func (d *decoder) require(words string) {
	for word := range strings.FieldsSeq(words) {
		d.choose(word)
	}
}

func (d *decoder) scalar(names string) scalar { return scalars[d.choose(names)] }

func (d *decoder) isFloat() bool {
	return slices.ContainsFunc(d.modifiers, func(m string) bool { return scalars[m].class == 'f' })
}

// since refuses an instruction that the target lacks, as the assembler would.
func (d *decoder) since(capability int) {
	if d.Capability < capability {
		failf("unknown instruction on sm_%d: it needs sm_%d", d.Capability, capability)
	}
}

func (d *decoder) more() bool { return d.operands < len(d.in.Operands) }

func (d *decoder) next() ptx.Operand {
	if !d.more() {
		failf("an operand is missing")
	}
	d.operands++
	return d.in.Operands[d.operands-1]
}

// vector takes an operand of n elements. A single one needs no braces.
func (d *decoder) vector(n int) []ptx.Operand {
	o := d.next()
	if o.Kind != ptx.Vector {
		o.List = []ptx.Operand{o}
	}
	if len(o.List) != n {
		failf("expected %d registers, found %d", n, len(o.List))
	}
	return o.List
}

// source returns the register that holds an operand, read as a type.
func (d *decoder) source(o ptx.Operand, t scalar) int {
	switch {
	case o.Kind == ptx.Register && uint(d.Registers[o.Index]) >= t.bits:
		return o.Index
	case o.Kind == ptx.Special:
		return d.special(o.Name)
	case o.Kind == ptx.Symbol:
		return d.constant(d.addresses[o.Variable] & t.mask())
	case o.Kind == ptx.Integer && t.class != 'f', o.Kind == ptx.Single && t.bits == 32, o.Kind == ptx.Double && t.bits == 64:
		return d.constant(o.Bits & t.mask())
	case o.Kind == ptx.Double && t == f32:
		return d.constant(singleBits(float32(math.Float64frombits(o.Bits))))
	}
	failf("an operand is no %s", t.name)
	return 0
}

// result returns the register that an operand names, and the mask of its bits.
func (d *decoder) result(o ptx.Operand) (int, uint64) {
	if o.Kind == ptx.Sink {
		return d.newRegister(), math.MaxUint64
	}
	if o.Kind != ptx.Register {
		failf("a result is not a register")
	}
	return o.Index, lowBits(uint(d.Registers[o.Index]))
}

func (d *decoder) nextSource(t scalar) int { return d.source(d.next(), t) }

func (d *decoder) nextResult() int {
	r, _ := d.result(d.next())
	return r
}

func (d *decoder) nextSources(n int, t scalar) []int {
	var list []int
	for _, o := range d.vector(n) {
		list = append(list, d.source(o, t))
	}
	return list
}

func (d *decoder) nextResults(n int) []int {
	var list []int
	for _, o := range d.vector(n) {
		r, _ := d.result(o)
		list = append(list, r)
	}
	return list
}

func (d *decoder) nextImmediate() int {
	o := d.next()
	if o.Kind != ptx.Integer {
		failf("an operand is simulated only as a number")
	}
	return int(o.Bits)
}

// predicate returns a register, and what to xor its mask with.
func (d *decoder) predicate(o ptx.Operand) (register int, invert uint32) {
	if o.Kind == ptx.Integer {
		o.Index, o.Negated = d.constant(0), o.Bits != 0
	} else if o.Kind != ptx.Register || d.Registers[o.Index] != 1 {
		failf("an operand is no predicate")
	}
	if o.Negated {
		invert = math.MaxUint32
	}
	return o.Index, invert
}

// computes takes a result and a source of each type, for a function that sees nothing else.
func (d *decoder) computes(f kernelFunc, sources ...scalar) {
	d.out.control, d.out.compute, d.out.d = computes, f, d.nextResult()
	for i, t := range sources {
		*[]*int{&d.out.a, &d.out.b, &d.out.c}[i] = d.nextSource(t)
	}
}

func (d *decoder) acts(act func(w *warp, mask uint32)) { d.out.control, d.out.act = acts, act }

func (d *decoder) waits(wait func(w *warp, mask uint32) bool) {
	d.out.control, d.out.wait = waits, wait
}

// actsTogether is for an .aligned instruction, which waits for every live thread of the warp.
func (d *decoder) actsTogether(act func(w *warp)) {
	d.waits(func(w *warp, mask uint32) bool {
		if mask == w.live {
			act(w)
		}
		return mask == w.live
	})
}

// eachLane makes a kernelFunc of one that sees a single lane.
func eachLane(f func(a, b, c uint64) uint64) kernelFunc {
	return func(d, a, b, c *lanes) {
		_, _, _, _ = d[0], a[0], b[0], c[0] // one check for nil, and none in the loop
		for i := range d {
			d[i] = f(a[i], b[i], c[i])
		}
	}
}

func flag(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}
