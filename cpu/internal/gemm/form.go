package gemm

import (
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
)

// Form is how a packed matrix keeps its values. Memory is counted in float32 values in every form.
type Form uint8

// The forms. Only Floats exists at the generic level.
const (
	Floats Form = iota
	// Halves and BFloats hold values that fit 16 bits, and give the very results of Floats.
	Halves
	BFloats
	// Words are scaled 16-bit integers, by which A is multiplied after a like rounding. See words.go.
	Words
	// DotWords are Words that VNNI multiplies.
	DotWords
	// Tiles are rounded to bfloat16, for AMX. See tiles.go.
	Tiles
)

// String returns what a kernel's name says of the form.
func (f Form) String() string {
	return [...]string{"float32", "float16", "bfloat16", "int16", "int16", "amx"}[f]
}

// Rounds reports whether products in this form are less exact than float32.
func (f Form) Rounds() bool { return f >= Words }

func (f Form) isWords() bool { return f == Words || f == DotWords }

const lineValues = 16

func wholeLines(values int) int { return CeilDiv(values, lineValues) * lineValues }

// Size is the memory that a packed k by n matrix takes.
func (f Form) Size(level isa.Level, k, n int) int {
	switch {
	case f == Floats:
		return PackedSize(level, k, n)
	case f == Tiles:
		return tilesSize(k, n)
	case f.Rounds():
		return wholeLines(k) + wholeLines(PackedSize(level, wordRows(k), n))
	default:
		return wholeLines(PackedSize(level, k, n) / 2)
	}
}

// Over is NewPacked for any form.
func (f Form) Over(level isa.Level, memory []float32, k, n int) (b Packed) {
	b.layOver(level, f, memory, k, n)
	return b
}

// Scratch is the Product.Scratch that blocks of so many rows need.
func (f Form) Scratch(level isa.Level, rows, k int) int {
	switch {
	case f == Floats:
		return 0
	case f.Rounds():
		return roundedSize(f, rows, k)
	default:
		return min(k, maxDepth) * PanelWidth(level)
	}
}

// MostScratch is Scratch for any depth up to k.
func (f Form) MostScratch(level isa.Level, rows, k int) int {
	return f.Scratch(level, rows, CeilDiv(k, mostWordDepth)*mostWordDepth)
}

// NarrowForm returns the form of 16 bits that a sample of the values fits, or Floats. Conversion checks them all.
func NarrowForm(level isa.Level, values []float32, scale float32) Form {
	const samples = 499
	halves, bfloats := level != isa.Generic, level != isa.Generic
	for i := 0; i < len(values) && (halves || bfloats); i += len(values)/samples | 1 {
		x := scale * values[i]
		halves, bfloats = halves && float16.Fromfloat32(x).Float32() == x, bfloats && uint16(math.Float32bits(x)) == 0
	}
	switch {
	case bfloats:
		return BFloats
	case halves:
		return Halves
	default:
		return Floats
	}
}

func as[T any](memory []float32) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), 4*len(memory)/int(unsafe.Sizeof(*new(T))))
}

// narrowPanel stores a panel of float32 values in 16 bits, and reports whether they all fit.
func (b *Packed) narrowPanel(col int, panel []float32) bool {
	dst := b.from(0, col)
	if b.form == BFloats {
		var lost uint32
		words := as[uint16](dst)[:len(panel)]
		for i, bits := range as[uint32](panel) {
			words[i], lost = uint16(bits>>16), lost|bits
		}
		return uint16(lost) == 0
	}
	vec.NarrowToHalves(b.level, as[float16.Float16](dst), panel)
	var again [1 << 10]float32
	for at := 0; at < len(panel); at += len(again) {
		part := panel[at:min(at+len(again), len(panel))]
		vec.WidenHalves(b.level, again[:], as[float16.Float16](dst)[at:][:len(part)])
		if string(as[byte](part)) != string(as[byte](again[:len(part)])) {
			return false
		}
	}
	return true
}

// At returns one element.
func (b Packed) At(row, col int) float32 {
	if b.form == Tiles {
		return b.tileElement(row, col)
	}
	inPanel := col % PanelWidth(b.level)
	switch col -= inPanel; b.form {
	case Floats:
		return b.from(row, col)[inPanel]
	case Halves:
		return as[float16.Float16](b.from(row, col))[inPanel].Float32()
	case BFloats:
		return math.Float32frombits(uint32(as[uint16](b.from(row, col))[inPanel]) << 16)
	default:
		step := wordDepth(b.K)
		block := b.wordBlock(row/step, col)
		word := as[int16](block[(1+row%step/2)*b.width(col)+inPanel:])[row%2]
		return float32(word) * block[inPanel] * b.factors()[row]
	}
}
