package gguf

import (
	"math"

	"github.com/kiln/kiln/internal/num/minifloat"
)

// These formats have evenly spaced levels, or 4-bit floats, under one step of scales.

func decodeQ1(b block, y []float32) {
	d := b.half(0)
	for i := range y {
		y[i] = times(d, 2*b[2:].field(1, i)-1)
	}
}

func decodeQ2(b block, y []float32) {
	d := b.half(0)
	for i := range y {
		y[i] = times(d, b[2:].field(2, i)-1)
	}
}

func decodeQ4(b block, y []float32) {
	d := b.half(0)
	for i := range y {
		y[i] = times(d, b[2:].layered(4, 16, i)-8)
	}
}

func decodeOffsetQ4(b block, y []float32) {
	d, offset := b.half(0), b.half(2)
	for i := range y {
		y[i] = times(d, b[4:].layered(4, 16, i)) + offset
	}
}

// fiveBits reads 32 top bits, followed by the low four of each level.
func fiveBits(b block, i int) int { return b.field(1, i)<<4 | b[4:].layered(4, 16, i) }

func decodeQ5(b block, y []float32) {
	d := b.half(0)
	for i := range y {
		y[i] = times(d, fiveBits(b[2:], i)-16)
	}
}

func decodeOffsetQ5(b block, y []float32) {
	d, offset := b.half(0), b.half(2)
	for i := range y {
		y[i] = times(d, fiveBits(b[4:], i)) + offset
	}
}

// decodeQ8 passes over the sum that Q8_1 has before its levels.
func decodeQ8(b block, y []float32) { scaleBytes(b.half(0), b[len(b)-len(y):], y) }

func scaleBytes(d float32, levels block, y []float32) {
	for i := range y {
		y[i] = times(d, int(int8(levels[i])))
	}
}

// decodeTQ1 reads each byte as a fraction of 256, whose digits in base 3 are levels.
func decodeTQ1(b block, y []float32) {
	d := b.half(52)
	for _, run := range []struct{ bytes, digits int }{{32, 5}, {16, 5}, {4, 4}} {
		for i, fraction := range b[:run.bytes] {
			for digit := range run.digits {
				y[digit*run.bytes+i] = times(d, int(fraction)*3>>8-1)
				fraction *= 3
			}
		}
		b, y = b[run.bytes:], y[run.bytes*run.digits:]
	}
}

func decodeTQ2(b block, y []float32) {
	d := b.half(64)
	for i := range y {
		y[i] = times(d, b.layered(2, 32, i)-1)
	}
}

// scaleFloat4 takes the pattern of negative zero for zero, as GGUF does.
func scaleFloat4(scale float64, patterns block, y []float32) {
	for i := range y {
		level := minifloat.E2M1.Decode(uint16(patterns.layered(4, len(y)/2, i)))
		if level == 0 {
			level = 0
		}
		y[i] = float32(scale * level)
	}
}

// decodeMXFP4 has no NaN: the top exponent is one more power of two.
func decodeMXFP4(b block, y []float32) { scaleFloat4(math.Ldexp(1, int(b[0])-127), b[1:], y) }

// decodeNVFP4 has a scale for every 16 elements: an unsigned E4M3 float, whose NaN stands for zero.
func decodeNVFP4(b block, y []float32) {
	for i, pattern := range b[:4] {
		scale := minifloat.E4M3FN.Decode(uint16(pattern & 0x7f))
		switch pattern {
		case 0x7f:
			scale = 0
		case 0xff: // only the pattern without the spare bit is special
			scale = 480
		}
		scaleFloat4(scale, b[4+8*i:], y[16*i:][:16])
	}
}
