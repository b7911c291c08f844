package simt

import (
	"encoding/binary"
	"math"
	"sync"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

func init() { register(map[string]func(*decoder){"mma": decodeMMA, "ldmatrix": decodeLoadMatrices}) }

// matrixRow runs along k. It takes 32 bytes in memory: eight words, of one element or two.
type matrixRow [16]float64

var halves = sync.OnceValue(func() *[1 << 16]float32 {
	table, read := new([1 << 16]float32), reader(scalars["f16"], false)
	for bits := range table {
		table[bits] = float32(read(uint64(bits)))
	}
	return table
})

// unpacker returns the function that puts the elements of a word in their place in a row.
func unpacker(t scalar) func(row *matrixRow, word int, x uint32) {
	switch t.name {
	case "f16":
		table := halves()
		return func(row *matrixRow, word int, x uint32) {
			row[2*word], row[2*word+1] = float64(table[uint16(x)]), float64(table[x>>16])
		}
	case "bf16":
		return func(row *matrixRow, word int, x uint32) {
			row[2*word], row[2*word+1] = float64(math.Float32frombits(x<<16)), float64(math.Float32frombits(x>>16<<16))
		}
	}
	return func(row *matrixRow, word int, x uint32) { row[word] = float64(math.Float32frombits(x >> 13 << 13)) }
}

// gather unpacks a fragment. Each register holds 8 rows of 4 words, a word to a lane; they go down
// the rows first, and then along k.
func (w *warp) gather(rows []matrixRow, fragment []int, unpack func(*matrixRow, int, uint32)) {
	down := len(rows) / 8
	for i, register := range fragment {
		for lane, x := range &w.registers[register] {
			unpack(&rows[i%down*8+lane/4], i/down*4+lane%4, uint32(x))
		}
	}
}

// multiply adds the product of 16 rows and 8 columns to c, and leaves it in d. Lane 4g+t has columns
// 2t and 2t+1 of row g, and then of row g+8. A card's sums are less exact than these.
func (w *warp) multiply(d, c []int, left *[16]matrixRow, right *[8]matrixRow, depth int) {
	r := w.registers
	d0, d1, d2, d3, c0, c1, c2, c3 := &r[d[0]], &r[d[1]], &r[d[2]], &r[d[3]], &r[c[0]], &r[c[1]], &r[c[2]], &r[c[3]]
	for lane := range warpSize {
		upper, lower, first, second := &left[lane/4], &left[lane/4+8], &right[lane%4*2], &right[lane%4*2+1]
		s0, s1, s2, s3 := float64(single(c0[lane])), float64(single(c1[lane])), float64(single(c2[lane])), float64(single(c3[lane]))
		for k, x := range upper[:depth] {
			s0, s1, s2, s3 = s0+x*first[k], s1+x*second[k], s2+lower[k]*first[k], s3+lower[k]*second[k]
		}
		d0[lane], d1[lane], d2[lane], d3[lane] = singleBits(float32(s0)), singleBits(float32(s1)), singleBits(float32(s2)), singleBits(float32(s3))
	}
}

// actsAsWholeWarp is for an instruction to which each of the 32 lanes brings data.
func (d *decoder) actsAsWholeWarp(act func(w *warp)) {
	d.require("sync aligned")
	d.actsTogether(func(w *warp) {
		if w.live != math.MaxUint32 {
			failf("deadlock: lanes %#08x of the warp have exited", ^w.live)
		}
		act(w)
	})
}

func decodeMMA(d *decoder) {
	if d.choose("row col") != "row" {
		failf("unknown modifier .col for the left operand")
	}
	d.require("col f32 f32")
	depth, t := map[string]int{"m16n8k8": 8, "m16n8k16": 16}[d.choose("m16n8k8 m16n8k16")], d.scalar("f16 bf16 tf32")
	d.require(t.name)
	words := depth * int(t.bits) / 32
	if words > 8 {
		failf("unknown modifier .m16n8k16 for tf32")
	}
	if t.name != "f16" || depth > 8 {
		d.since(80)
	}
	sums, a, b, addends := d.nextResults(4), d.nextSources(words/2, u32), d.nextSources(words/4, u32), d.nextSources(4, f32)
	unpack := unpacker(t)
	d.actsAsWholeWarp(func(w *warp) {
		c := w.block.cluster
		w.gather(c.left[:], a, unpack)
		w.gather(c.right[:8], b, unpack)
		w.multiply(sums, addends, &c.left, (*[8]matrixRow)(c.right[:]), depth)
	})
}

func decodeLoadMatrices(d *decoder) {
	d.require("m8n8 b16")
	d.choose("shared shared::cta")
	transposed, count := d.has("trans"), int(d.choose("x1 x2 x4")[1]-'0')
	results, p := d.nextResults(count), d.nextPlace(ptx.Shared, 16)
	d.actsAsWholeWarp(func(w *warp) {
		var rows [warpSize][16]byte
		for lane := range 8 * count {
			address := w.address(&p, lane)
			w.lane = severalLanes // other lanes receive the row
			rows[lane] = [16]byte(w.readShared(w.block, address, 16))
		}
		for i, register := range results {
			matrix := rows[8*i:][:8]
			for lane := range warpSize {
				g, t := lane/4, lane%4
				if transposed {
					w.registers[register][lane] = readElement(matrix[2*t][2*g:], 2) | readElement(matrix[2*t+1][2*g:], 2)<<16
				} else {
					w.registers[register][lane] = uint64(binary.LittleEndian.Uint32(matrix[g][4*t:]))
				}
			}
		}
	})
}
