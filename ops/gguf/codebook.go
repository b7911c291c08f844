package gguf

import (
	_ "embed" // for the codebooks
	"math/bits"

	"github.com/x448/float16"
)

// The IQ formats store indices into fixed lists of levels, or of vectors of levels.

// codebooks holds the formats' vectors as int8, one list after another. models/conformance/gguf.py
// writes it, and codebooks.LICENSE covers it.
//
//go:embed codebooks.bin
var codebooks string

// codebook is where a list starts in codebooks, and the length of its vectors.
type codebook struct{ start, width int }

func (c codebook) next(vectors, width int) codebook {
	return codebook{c.start + vectors*c.width, width}
}

var (
	iq2xxs = codebook{0, 8}
	iq2xs  = iq2xxs.next(256, 8)
	iq2s   = iq2xs.next(512, 8)
	iq3xxs = iq2s.next(1024, 4)
	iq3s   = iq3xxs.next(256, 4)
	iq1    = iq3s.next(512, 8)
)

func (c codebook) level(vector, i int) int { return int(int8(codebooks[c.start+vector*c.width+i])) }

// signed stores a scaled vector, negated where signs has a bit.
func (c codebook) signed(y []float32, vector int, scale float32, signs int) {
	for i := range c.width {
		y[i] = times(scale, c.level(vector, i)*(1-signs>>i&1*2))
	}
}

// evenSigns completes seven signs with the one that makes the negative ones even in number.
func evenSigns(seven int) int { return seven | bits.OnesCount(uint(seven))&1<<7 }

// oddScale is how these formats read a small scale, so that none is zero.
func oddScale(d float32, scale int) float32 { return times(d, 2*scale+1) }

func decodeIQ2XXS(b block, y []float32) {
	for i := range 32 {
		group := b[2+i/4*8:]
		iq2xxs.signed(y[8*i:], int(group[i%4]), oddScale(b.half(0)/8, group.bits(60, 4)), evenSigns(group[4:].field(7, i%4)))
	}
}

func decodeIQ2XS(b block, y []float32) {
	for i := range 32 {
		entry := b[2+2*i:]
		iq2xs.signed(y[8*i:], entry.bits(0, 9), oddScale(b.half(0)/8, b[66:].field(4, i/2)), evenSigns(entry.bits(9, 7)))
	}
}

func decodeIQ2S(b block, y []float32) {
	for i := range 32 {
		iq2s.signed(y[8*i:], b[66:].field(2, i)<<8|int(b[2+i]), oddScale(b.half(0)/8, b[74:].field(4, i/2)), int(b[34+i]))
	}
}

func decodeIQ3XXS(b block, y []float32) {
	for i := range 64 {
		group := b[66+i/8*4:]
		signs := evenSigns(group.field(7, i/2%4)) >> (i % 2 * 4)
		iq3xxs.signed(y[4*i:], int(b[2+i]), oddScale(b.half(0)/4, group.bits(28, 4)), signs)
	}
}

func decodeIQ3S(b block, y []float32) {
	for i := range 64 {
		iq3s.signed(y[4*i:], b[66:].field(1, i)<<8|int(b[2+i]), oddScale(b.half(0), b[106:].field(4, i/8)), b[74:].field(4, i))
	}
}

// shiftedTernary stores a vector of -1, 0 and 1, moved by an eighth up or down.
func shiftedTernary(y []float32, vector int, scale float32, down int) {
	for i := range iq1.width {
		y[i] = times(scale/8, 8*iq1.level(vector, i)+1-2*down)
	}
}

func decodeIQ1S(b block, y []float32) {
	for i := range 32 {
		group := b[34+i/4*2:]
		shiftedTernary(y[8*i:], group.field(3, i%4)<<8|int(b[2+i]), oddScale(b.half(0), group.bits(12, 3)), group.bits(15, 1))
	}
}

// decodeIQ1M finds the block's scale in the top four bits of each of its last four words.
func decodeIQ1M(b block, y []float32) {
	pattern := 0
	for word := range 4 {
		pattern |= b[48+2*word:].bits(12, 4) << (4 * word)
	}
	d := float16.Frombits(uint16(pattern)).Float32()
	for i := range 32 {
		extra := b[32:].field(4, i)
		shiftedTernary(y[8*i:], extra&7<<8|int(b[i]), oddScale(d, b[48+i/8*2:].field(3, i/2%4)), extra>>3)
	}
}

var iq4Levels = [16]int{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

func decodeIQ4NL(b block, y []float32) {
	d := b.half(0)
	for i := range y {
		y[i] = times(d, iq4Levels[b[2:].layered(4, 16, i)])
	}
}

func decodeIQ4XS(b block, y []float32) {
	d := b.half(0)
	for i := range y {
		scale := b[2:].field(2, i/32)<<4 | b[4:].field(4, i/32)
		y[i] = times(times(d, scale-32), iq4Levels[b[8:].layered(4, 16, i)])
	}
}
