package gguf

import (
	"encoding/binary"
	"math"
)

// In the K formats, each 16 or 32 elements have a small integer scale, under the block's own.

func decodeQ2K(b block, y []float32) {
	d, offset := b.half(80), b.half(82)
	for i := range y {
		y[i] = times(times(d, b.field(4, i/16*2)), b[16:].layered(2, 32, i)) - times(offset, b.field(4, i/16*2+1))
	}
}

func decodeQ3K(b block, y []float32) {
	d := b.half(108)
	for i := range y {
		scale := b[104:].layered(2, 4, i/16)<<4 | b[96:].layered(4, 8, i/16)
		level := b.layered(1, 32, i)<<2 | b[32:].layered(2, 32, i)
		y[i] = times(times(d, scale-32), level-4)
	}
}

// sixBitPair returns one of the eight scales and offsets that 12 bytes hold. The last four pairs
// keep their top bits above the first four.
func sixBitPair(b block, i int) (scale, offset int) {
	if i < 4 {
		return int(b[i] & 63), int(b[4+i] & 63)
	}
	return int(b[i-4]>>6<<4 | b[4+i]&15), int(b[i]>>6<<4 | b[4+i]>>4)
}

func decodeWithPairs(b block, y []float32, level func(i int) int) {
	d, dOffset := b.half(0), b.half(2)
	for i := range y {
		scale, offset := sixBitPair(b[4:], i/32)
		y[i] = times(times(d, scale), level(i)) - times(dOffset, offset)
	}
}

func decodeQ4K(b block, y []float32) {
	decodeWithPairs(b, y, func(i int) int { return b[16:].layered(4, 32, i) })
}

func decodeQ5K(b block, y []float32) {
	decodeWithPairs(b, y, func(i int) int { return b[16:].layered(1, 32, i)<<4 | b[48:].layered(4, 32, i) })
}

func decodeQ6K(b block, y []float32) {
	d := b.half(208)
	for i := range y {
		level := b[128:].layered(2, 32, i)<<4 | b.layered(4, 64, i)
		y[i] = times(times(d, int(int8(b[192+i/16]))), level-32)
	}
}

func decodeQ8K(b block, y []float32) {
	scaleBytes(math.Float32frombits(binary.LittleEndian.Uint32(b)), b[4:], y)
}
