package main

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// element is a type in memory. It is widened to the lanes when it is read, and narrowed when written.
type element struct {
	name          string
	size          int
	float, signed bool
}

// typedKernel is a formula over the run of elements that vec.span describes.
type typedKernel struct {
	name    string // of the function
	in      []element
	out     element
	width   int // of the lanes
	formula func(t *typed, x []value) value
	crowded bool // AVX2 has registers for only one vector at a time
}

// typedGroup is the number of elements of which a span has a multiple.
const typedGroup = 32

func init() {
	families["elements"] = func(t target) {
		for _, k := range typedKernels() {
			k.emit(t)
		}
	}
	indexes["elements"] = func(t target) string {
		var text strings.Builder
		fmt.Fprintf(&text, "\n// typed%s returns the kernel for a function and the types of its last operand and its result.\n", t.suffix)
		fmt.Fprintf(&text, "func typed%s(key string) func(*span) {\n\tswitch key {\n", t.suffix)
		for _, k := range typedKernels() {
			fmt.Fprintf(&text, "\tcase %q:\n\t\treturn %s%s\n", k.key(), k.symbol(), t.suffix)
		}
		return text.String() + "\t}\n\treturn nil\n}\n"
	}
}

func (k typedKernel) key() string { return k.name + " " + k.in[len(k.in)-1].name + " " + k.out.name }

func (k typedKernel) symbol() string {
	words := slices.Compact(strings.Fields(strings.ReplaceAll(k.key(), "_", " ")))
	for i, word := range words[1:] {
		words[i+1] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, "")
}

// start returns the batch that one turn of the loop takes, and how many elements each vector has.
func (k typedKernel) start(t target) (_ *typed, lanes int) {
	if k.width == 1 && t == avx512 { // a group is only half of its vector
		t = avx2
	}
	lanes, size := t.bytes()/k.width, 4
	if t == avx2 {
		size = 2
	}
	if k.crowded {
		size /= 2
	}
	return &typed{b: batch{t, min(size, typedGroup/lanes)}, width: k.width, rough: k.out.size < 8}, lanes
}

// The layout of vec.span's operands.
const spanStep, spanOperandSize = 8, 16

func (k typedKernel) emit(on target) {
	t, lanes := k.start(on)
	field := on.structFunction(k.symbol(), "span")
	dst, left := loadField(field("dst")), loadField(field("left"))
	var at, step []reg.GPVirtual
	for i := range k.in {
		operand := field("in").Offset(i * spanOperandSize)
		at, step = append(at, loadField(operand)), append(step, loadField(operand.Offset(spanStep)))
		IMUL3Q(U32(lanes), step[i], step[i])
	}
	Label("next")
	streams := []stream{{dst, t.b.size * lanes * k.out.size}}
	for i, e := range k.in {
		streams = append(streams, stream{at[i], t.b.size * lanes * e.size})
	}
	prefetch(field("ahead"), "near", streams...)
	operands := make([]value, len(k.in))
	for i, e := range k.in {
		for range t.b.size {
			operands[i] = append(operands[i], t.load(e, Mem{Base: at[i]}))
			ADDQ(step[i], at[i])
		}
	}
	result := k.formula(t, operands)
	if t.valid != nil {
		t.jumpIfAllValid("store")
		CMPQ(field("marks"), U8(0))
		JE(LabelRef("done"))
		for v, x := range result {
			VORPS((&typed{b: batch{t.b.target, 1}, width: t.width}).not(t.valid[v:])[0], x, x)
		}
		Label("store")
	}
	for v, x := range result {
		t.store(k.out, x, Mem{Base: dst, Disp: v * lanes * k.out.size})
	}
	ADDQ(U32(len(result)*lanes*k.out.size), dst)
	SUBQ(U32(len(result)*lanes), left)
	JG(LabelRef("next"))
	Label("done")
	MOVQ(left, field("left"))
	on.ret()
}

func (t *typed) jumpIfAllValid(label string) {
	if all := t.allValid(); t.b.target == avx512 {
		k := K()
		VPMOVD2M(all, k)
		KORTESTW(k, k)
		JCS(LabelRef(label))
	} else {
		signs := GP32()
		VMOVMSKPS(all, signs)
		CMPL(signs, U32(0xff))
		JE(LabelRef(label))
	}
}

func (t *typed) load(e element, from Mem) reg.VecVirtual {
	if e.size == t.width {
		return t.b.load(from)
	}
	v := t.b.vec()
	widen := map[[2]int][2]opcode{
		{1, 4}: {VPMOVZXBD, VPMOVSXBD}, {2, 4}: {VPMOVZXWD, VPMOVSXWD}, {1, 8}: {VPMOVZXBQ, VPMOVSXBQ}, {4, 8}: {VPMOVZXDQ, VPMOVSXDQ},
	}[[2]int{e.size, t.width}]
	switch {
	case e == ofFloat16: // every processor with AVX2 has F16C
		VCVTPH2PS(from, v)
	case e.float:
		VCVTPS2PD(from, v)
	case e.signed:
		widen[1](from, v)
	default:
		widen[0](from, v)
	}
	return v
}

func (t *typed) store(e element, x reg.VecVirtual, to Mem) {
	switch {
	case e.size == t.width:
		VMOVUPS(x, to)
	case e == ofFloat16:
		VCVTPS2PH(toEven, x, to)
	case e.float && t.b.target == avx512:
		half := YMM()
		VCVTPD2PS(x, half)
		VMOVUPS(half, to)
	case e.float:
		half := XMM()
		VCVTPD2PSY(x, half)
		VMOVUPS(half, to)
	case t.b.target == avx512:
		map[[2]int]opcode{{1, 4}: VPMOVDB, {2, 4}: VPMOVDW, {1, 8}: VPMOVQB, {4, 8}: VPMOVQD}[[2]int{e.size, t.width}](x, to)
	default:
		t.storeLowBytes(e.size, x, to)
	}
}

// storeLowBytes packs the start of each lane within both halves of a vector of AVX2, and joins those.
func (t *typed) storeLowBytes(size int, x reg.VecVirtual, to Mem) {
	const half = 16
	kept, pattern := half/t.width*size, make([]uint32, 8)
	for i := range kept {
		pattern[i/4] |= uint32(i/size*t.width+i%size) << (i % 4 * 8)
	}
	copy(pattern[4:], pattern)
	packed, upper := YMM(), XMM()
	VPSHUFB(table(fmt.Sprintf("low%dof%d", size, t.width), pattern...), x, packed)
	VEXTRACTI128(U8(1), packed, upper)
	map[int]opcode{2: VPUNPCKLWD, 4: VPUNPCKLDQ, 8: VPUNPCKLQDQ}[kept](upper, packed.AsX(), upper)
	switch 2 * kept {
	case 4:
		VMOVD(upper, to)
	case 8:
		VMOVQ(upper, to)
	default:
		VMOVUPS(upper, to)
	}
}
