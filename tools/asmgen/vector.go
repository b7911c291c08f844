package main

import (
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/kiln/kiln/tools/asmgen/arm64"
)

// primitive is a kernel over the rectangle that vec.Args describes.
type primitive struct {
	name     string
	operands int
	formula  func(b batch, x []value) value
	stores   bool  // the formula's values go to Dst
	fold     *fold // how each row's values make its total, if they do
}

type fold struct {
	identity float32
	combine  func(b batch, total, x value) value
}

var (
	foldSum = &fold{0, batch.add}
	foldMax = &fold{float32(math.Inf(-1)), func(b batch, total, x value) value {
		if b.target == neon {
			return b.maximum(total, x)
		}
		return b.choose(isUnordered, x, x, x, b.atLeast(total, x))
	}}
	foldMin = &fold{float32(math.Inf(1)), batch.minimum}
	// Without their signs, floats are ordered as their bits are, and NaN is the greatest.
	foldPeak = &fold{0, func(b batch, total, x value) value { return b.both(VPMAXSD, arm64.Max, total, x) }}
)

func map1(name string, f func(batch, value) value) primitive {
	return primitive{name, 1, func(b batch, x []value) value { return f(b, x[0]) }, true, nil}
}

func map2(name string, f func(batch, value, value) value) primitive {
	return primitive{name, 2, func(b batch, x []value) value { return f(b, x[0], x[1]) }, true, nil}
}

func selects(name string, predicate U8) primitive {
	return primitive{name, 4, func(b batch, x []value) value { return b.choose(predicate, x[0], x[1], x[2], x[3]) }, true, nil}
}

func firstOperand(_ batch, x []value) value { return x[0] }

var primitives = []primitive{
	{"copy", 1, firstOperand, true, nil},
	map2("add", batch.add), map2("sub", batch.sub), map2("mul", batch.mul), map2("div", batch.div),
	map2("min", batch.minimum), map2("max", batch.maximum),
	map1("neg", func(b batch, x value) value { return b.xor(x, b.bits(signBit)) }),
	map1("abs", batch.abs),
	map1("round", func(b batch, x value) value { return b.round(x, 0) }),
	map1("floor", func(b batch, x value) value { return b.round(x, 1) }),
	map1("ceil", func(b batch, x value) value { return b.round(x, 2) }),
	map1("sqrt", batch.sqrt),
	map1("exp", batch.exp), map1("expm1", batch.expm1), map1("log", batch.log), map1("tanh", batch.tanh),
	map1("erf", batch.erf), map1("sigmoid", batch.sigmoid), map1("softplus", batch.softplus), map1("gelu", batch.gelu),
	map1("silu", batch.silu), map1("hardSwish", batch.hardSwish),
	{"cubicGate", 3, func(b batch, x []value) value {
		return b.div(x[0], b.inverseSigmoid(b.mul(x[0], b.fmaInto(b.mul(x[0], x[0]), x[2], x[1]))))
	}, true, nil},
	{"mulAdd", 3, func(b batch, x []value) value { return b.add(b.mul(x[0], x[1]), x[2]) }, true, nil},
	{"addMul", 3, func(b batch, x []value) value { return b.mul(b.add(x[0], x[1]), x[2]) }, true, nil},
	{"subMul", 3, func(b batch, x []value) value { return b.mul(b.sub(x[0], x[1]), x[2]) }, true, nil},
	{"clamp", 3, func(b batch, x []value) value { return b.atMost(b.atLeast(x[0], x[1]), x[2]) }, true, nil},
	{"lerp", 4, func(b batch, x []value) value { return b.fma(x[0], x[1], b.mul(x[2], x[3])) }, true, nil},
	selects("ifEqual", isEqual), selects("ifLess", isLess), selects("ifLessOrEqual", isLessOrEqual),

	{"rowSum", 1, firstOperand, false, foldSum},
	{"rowMax", 1, firstOperand, false, foldMax},
	{"rowBound", 1, firstOperand, false, &fold{foldMax.identity, batch.atLeast}},
	{"rowMin", 1, firstOperand, false, foldMin},
	{"rowPeak", 1, func(b batch, x []value) value { return b.abs(x[0]) }, false, foldPeak},
	{"rowSquares", 2, func(b batch, x []value) value {
		d := b.sub(x[0], x[1])
		return b.mul(d, d)
	}, false, foldSum},
	{"subSum", 2, func(b batch, x []value) value { return b.sub(x[0], x[1]) }, true, foldSum},
	{"expSum", 2, func(b batch, x []value) value { return b.expNegative(b.sub(x[0], x[1])) }, true, foldSum},
}

// longFormulas are bound by latency, so at AVX2 they take as many vectors at once as its registers hold.
var longFormulas = map[string]int{
	"exp": 3, "expm1": 4, "log": 2, "tanh": 3, "erf": 2, "sigmoid": 4, "softplus": 2, "gelu": 3, "silu": 3, "cubicGate": 3, "expSum": 4,
}

func init() {
	families["vector"] = func(t target) {
		for _, p := range primitives {
			p.emit(t)
		}
		transposeSquares(t)
	}
}

// The layout of vec.Operand.
const (
	operandRow  = 8
	operandStep = 16
	operandSize = 24
)

// sweeper is a primitive on its way along a row.
type sweeper struct {
	primitive
	target
	dst      reg.GPVirtual
	at, step []reg.GPVirtual // of each operand
	totals   value
	ahead    Mem
}

// stream is some bytes that a turn of a loop reads or writes.
type stream struct {
	at    reg.Register
	bytes int
}

// prefetch asks for what the streams will reach after the bytes in a field, unless that is 0. The
// processor's own prefetching stops at each page, and is late for stores.
func prefetch(ahead Mem, label string, streams ...stream) {
	distance := loadField(ahead)
	ifNotZero(label, distance, func() {
		for _, s := range streams {
			for offset := 0; offset < s.bytes; offset += lineBytes {
				PREFETCHT0(Mem{Base: s.at, Index: distance, Scale: 1, Disp: offset})
			}
		}
	})
}

func (p primitive) emit(t target) {
	s := sweeper{primitive: p, target: t}
	field := t.structFunction(p.name, "Args")
	s.ahead = field("Ahead")
	splats := AllocLocal((p.operands + 1) * t.bytes())
	for i := range p.operands {
		step := loadField(field("In").Offset(i*operandSize + operandStep))
		IMUL3Q(U32(t.lanes), step, step)
		s.step = append(s.step, step)
	}
	left, row := loadField(field("Cols")), GP64()
	ANDQ(U32(t.lanes-1), left)
	edge := t.firstLanes(left)
	XORQ(row, row)
	rowOf := func(operand Mem) reg.GPVirtual {
		at := loadField(operand.Offset(operandRow))
		IMULQ(row, at)
		ADDQ(operand, at)
		return at
	}

	whileRoom("row", row, 1, field("Rows"), func() {
		for i, step := range s.step {
			at := rowOf(field("In").Offset(i * operandSize))
			s.at = append(s.at, at)
			// One value for the whole row is spread over a vector on the stack, which the loop rereads.
			dense := "dense" + string(rune('A'+i))
			TESTQ(step, step)
			JNZ(LabelRef(dense))
			splat := t.broadcast(Mem{Base: at})
			LEAQ(splats.Offset((i+1)*t.bytes()), at)
			ANDQ(I32(-t.bytes()), at)
			VMOVUPS(splat, Mem{Base: at})
			Label(dense)
		}
		if p.stores {
			s.dst = rowOf(field("Dst"))
		}
		MOVQ(field("Cols"), left)
		s.row(left, edge)
		if p.fold != nil {
			total, to := s.total(), loadField(field("Totals"))
			VMOVSS(total.AsX(), Mem{Base: to, Index: row, Scale: 4})
		}
	})
	t.ret()
}

func (s *sweeper) row(left reg.GPVirtual, edge reg.Register) {
	unrolled := s.lanes / 4 // as many as the registers allow
	if s.fold != nil {
		for range unrolled {
			s.totals = append(s.totals, s.constant(s.fold.identity))
		}
	}
	if size, long := longFormulas[s.name]; long && s.target == avx2 {
		unrolled = size
	}
	for i, label := range []string{"many", "one"} {
		size := []int{unrolled, 1}[i]
		SUBQ(U32(size*s.lanes), left)
		JL(LabelRef(label + "Done"))
		Label(label)
		if size > 1 {
			s.prefetch(size * s.bytes())
		}
		s.vectors(size, nil)
		SUBQ(U32(size*s.lanes), left)
		JGE(LabelRef(label))
		Label(label + "Done")
		ADDQ(U32(size*s.lanes), left)
	}
	JZ(LabelRef("whole"))
	s.vectors(1, edge)
	Label("whole")
}

// prefetch covers the first two operands: any others are mostly scalars.
func (s *sweeper) prefetch(bytes int) {
	var streams []stream
	if s.stores {
		streams = append(streams, stream{s.dst, bytes})
	}
	for _, at := range s.at[:min(2, s.operands)] {
		streams = append(streams, stream{at, bytes})
	}
	prefetch(s.ahead, "near", streams...)
}

// vectors computes the next few vectors of the row.
func (s *sweeper) vectors(size int, mask reg.Register) {
	b, operands := batch{s.target, size}, make([]value, s.operands)
	for i, at := range s.at {
		for v := 0; v < size; v += 2 {
			operands[i] = append(operands[i], s.loadMasked(Mem{Base: at}, mask))
			if v+1 < size {
				operands[i] = append(operands[i], s.load(Mem{Base: at, Index: s.step[i], Scale: 1}))
			}
			LEAQ(Mem{Base: at, Index: s.step[i], Scale: uint8(min(size-v, 2))}, at)
		}
	}
	result := s.formula(b, operands)
	if s.stores {
		for v, x := range result {
			s.storeMasked(x, Mem{Base: s.dst, Disp: v * s.bytes()}, mask)
		}
		ADDQ(U32(size*s.bytes()), s.dst)
	}
	if s.fold == nil {
		return
	}
	if mask != nil {
		result = value{s.blend(mask, result[0], s.constant(s.fold.identity))}
	}
	for part := range slices.Chunk(result, len(s.totals)) {
		for v, total := range s.fold.combine(batch{s.target, len(part)}, s.totals, part) {
			VMOVAPS(total, s.totals[v])
		}
	}
}

// total folds the running totals into the first lane.
func (s *sweeper) total() reg.VecVirtual {
	total := s.totals
	for n := len(total) / 2; n > 0; n /= 2 {
		total = s.fold.combine(batch{s.target, n}, total[:n], total[n:])
	}
	b := batch{s.target, 1}
	merge := func(swap func(...Op), pattern U8) {
		other := b.binary(func(o ...Op) { swap(pattern, o[0], o[1], o[2]) }, total, total)
		total = s.fold.combine(b, total, other)
	}
	const swapHalves, swapNeighbours = 0b01_00_11_10, 0b10_11_00_01
	if s.target == avx512 {
		merge(VSHUFF32X4, swapHalves)
		merge(VSHUFF32X4, swapNeighbours)
	} else {
		merge(func(o ...Op) { VPERM2F128(o[0], o[1], o[2], o[3]) }, 1)
	}
	merge(VSHUFPS, swapHalves)
	merge(VSHUFPS, swapNeighbours)
	return total[0]
}

// transposeSquares emits a copy whose source is dense down its columns, in squares of 8 by 8.
// Wider squares gain nothing, so every target uses this one.
func transposeSquares(t target) {
	if t != avx2 {
		return
	}
	field := t.structFunction("transpose", "Args")
	srcStep, dstRow := loadField(field("In").Offset(operandStep)), loadField(field("Dst").Offset(operandRow))
	row, col := GP64(), GP64()
	place := func(operand string, far, stride, near reg.GPVirtual) reg.GPVirtual {
		at := GP64()
		MOVQ(far, at)
		IMULQ(stride, at)
		ADDQ(field(operand), at)
		LEAQ(Mem{Base: at, Index: near, Scale: 4}, at)
		return at
	}
	XORQ(row, row)
	whileRoom("row", row, 8, field("Rows"), func() {
		XORQ(col, col)
		whileRoom("col", col, 8, field("Cols"), func() {
			src, dst := place("In", col, srcStep, row), place("Dst", row, dstRow, col)
			// Each half of a register takes a square of 4 by 4, so no shuffle crosses the halves.
			upper, lower := value(t.vecs(4)), value(t.vecs(4))
			for i := range 4 {
				for half, v := range []reg.VecVirtual{upper[i], lower[i]} {
					VBROADCASTF128(Mem{Base: src, Disp: 16 * half}, v)
					VINSERTF128(U8(1), Mem{Base: src, Index: srcStep, Scale: 4, Disp: 16 * half}, v, v)
				}
				ADDQ(srcStep, src)
			}
			b := batch{t, 2}
			for _, v := range []value{upper, lower} {
				even, odd := value{v[0], v[2]}, value{v[1], v[3]}
				low, high := b.binary(VUNPCKLPS, even, odd), b.binary(VUNPCKHPS, even, odd)
				left, right := value{low[0], high[0]}, value{low[1], high[1]}
				first, second := b.binary(VUNPCKLPD, left, right), b.binary(VUNPCKHPD, left, right)
				for _, line := range (value{first[0], second[0], first[1], second[1]}) {
					VMOVUPS(line, Mem{Base: dst})
					ADDQ(dstRow, dst)
				}
			}
		})
	})
	t.ret()
}
