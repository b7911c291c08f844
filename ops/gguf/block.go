package gguf

import (
	"encoding/binary"

	"github.com/x448/float16"
)

// block is the bytes of a block, or of one of its fields onwards.
type block []byte

func (b block) half(at int) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(b[at:])).Float32()
}

// bits returns so many bits from a position, counting from the lowest bit of the first byte.
func (b block) bits(from, count int) int {
	word := 0
	for at := (from + count - 1) / 8; at >= from/8; at-- {
		word = word<<8 | int(b[at])
	}
	return word >> (from % 8) & (1<<count - 1)
}

// field returns entry i of a list of numbers of a width, which lie one after another.
func (b block) field(width, i int) int { return b.bits(i*width, width) }

// layered returns entry i of a list that is laid out for vector registers: a run of bytes has
// consecutive entries in its lowest bits, the next ones in the bits above, and so on.
func (b block) layered(width, run, i int) int {
	layer, layers := i/run, 8/width
	return int(b[layer/layers*run+i%run]) >> (layer % layers * width) & (1<<width - 1)
}

// times rounds its product, so that no processor fuses it with an addition.
func times(scale float32, level int) float32 { return float32(scale * float32(level)) }
