// Package nbits multiplies float32 activations by weights that are quantised in blocks, and that
// stay packed in memory.
//
// Weights lie in panels of columns, so that each lane of a vector belongs to one column and no sum
// crosses lanes. A panel is one stream: for each block along K, the columns' scales, their zero
// points if they have any, and then rows of 32-bit words, a word for each column, with the
// numbers in the order of the file. Those of 4 bits may be codes into a table, without zero points.
//
// Activations are cut into groups of at most 32, each within a block. A group's record has its
// sum, from which the zero point is taken off once, its scale if it is int8, and its values.
// The records of the rows of a tile alternate.
package nbits

//go:generate go run -C ../../../tools ./asmgen nbits nbits

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops/blockquant"
)

const (
	stepSize  = 16
	groupSize = 32
)

// How a block's header holds its zero points.
const (
	sharedZero = iota // not at all
	wholeZeros        // as bytes
	floatingZeros
)

// Source is a matrix of weights as MatMulNBits stores it.
type Source struct {
	K, N, Bits, Block int
	Levels            []byte
	Scales, Zeros     []float32 // N by the number of blocks
	// Order, if not nil, has for each place in each block the position along K that takes it, or -1.
	Order []int
	// Table, if not nil, has the number for each level of 4 bits. Zeros is then nil.
	Table *blockquant.Table
}

// Weights is a packed matrix.
type Weights struct {
	level         isa.Level
	k, n          int
	bits          int // 4 or 8
	block, blocks int
	order         []int
	width         int // of a panel
	zeros         int
	zero          float32 // if it is shared
	headerBytes   int
	halfScales    bool              // they all fit float16, and are kept so. Only on amd64, with a shared zero point
	table         *blockquant.Table // may be nil
	loose         *looseCodes       // if not nil, the data has no panels
	data          []byte
	// Next, if not nil, is likely to be multiplied after these weights, so its start is prefetched.
	Next *Weights
}

// Pack lays out weights for a level's kernels. It widens 2 bits to 4.
func Pack(level isa.Level, src Source, threads int) *Weights {
	w := &Weights{
		level: level, k: src.K, n: src.N, bits: max(src.Bits, 4), order: src.Order, width: gemm.PanelWidth(level),
		block: min(src.Block, gemm.CeilDiv(src.K, groupSize)*groupSize), blocks: gemm.CeilDiv(src.K, src.Block), table: src.Table,
	}
	if src.Table == nil {
		w.zero = src.Zeros[0]
	}
	w.headerBytes = 4 * w.width
	switch {
	case slices.ContainsFunc(src.Zeros, func(zero float32) bool { return zero != float32(uint8(int(zero))) }):
		w.zeros, w.headerBytes = floatingZeros, 8*w.width
	case slices.ContainsFunc(src.Zeros, func(zero float32) bool { return zero != w.zero }):
		w.zeros, w.headerBytes = wholeZeros, 5*w.width
	case level >= isa.AVX2 && src.Table == nil && !slices.ContainsFunc(src.Scales, func(x float32) bool { return float16.Fromfloat32(x).Float32() != x }):
		w.halfScales, w.headerBytes = true, 2*w.width
	}
	w.data = hostmem.Bytes(w.panels() * w.panelBytes())
	pool.For(min(threads, len(w.data)>>16), w.panels(), &packer{w, src})
	return w
}

// Size returns the bytes that the weights take.
func (w *Weights) Size() int {
	if w.loose != nil {
		return len(w.data) + 4*len(w.loose.scales)
	}
	return len(w.data)
}

func (w *Weights) panels() int     { return gemm.CeilDiv(w.n, w.width) }
func (w *Weights) depth() int      { return w.blocks * w.block }
func (w *Weights) group() int      { return min(w.block, groupSize) }
func (w *Weights) blockBytes() int { return w.headerBytes + w.block*w.bits/8*w.width }
func (w *Weights) panelBytes() int { return w.blocks * w.blockBytes() }

// fetchRounds is how many rounds of prefetches a kernel makes in a panel.
func (w *Weights) fetchRounds() int { return w.blocks * (1 + w.block*w.bits/64) }

func (w *Weights) blockAt(panel, block int) []byte {
	return w.data[(panel*w.blocks+block)*w.blockBytes():][:w.blockBytes()]
}

type packer struct {
	*Weights
	src Source
}

func (p *packer) Chunk(_, panel int) {
	rowBytes, runBytes := len(p.src.Levels)/p.n, p.block*p.bits/8
	var rearranged []byte
	if p.order != nil || p.bits != p.src.Bits {
		rearranged = make([]byte, p.blocks*runBytes)
	}
	for col := range min(p.width, p.n-panel*p.width) {
		n := panel*p.width + col
		levels := p.src.Levels[n*rowBytes:][:rowBytes]
		if rearranged != nil {
			levels = p.rearrange(rearranged, levels)
		}
		for block := range p.blocks {
			dst, at := p.blockAt(panel, block), n*p.blocks+block
			if p.halfScales {
				binary.LittleEndian.PutUint16(dst[2*col:], float16.Fromfloat32(p.src.Scales[at]).Bits())
			} else {
				binary.LittleEndian.PutUint32(dst[4*col:], math.Float32bits(p.src.Scales[at]))
			}
			switch p.zeros {
			case wholeZeros:
				dst[4*p.width+col] = byte(p.src.Zeros[at])
			case floatingZeros:
				binary.LittleEndian.PutUint32(dst[4*(p.width+col):], math.Float32bits(p.src.Zeros[at]))
			}
			run := levels[block*runBytes:][:runBytes]
			for from, to := 0, p.headerBytes+4*col; from < len(run); from, to = from+4, to+4*p.width {
				*(*[4]byte)(dst[to:]) = [4]byte(run[from:])
			}
		}
	}
}

// rearrange fills dst with one column's numbers, in the order and at the width of the packed form.
func (p *packer) rearrange(dst, levels []byte) []byte {
	clear(dst)
	for place := range p.depth() {
		k := place
		if p.order != nil {
			k = p.order[place]
		}
		if k >= 0 {
			dst[place*p.bits/8] |= blockquant.Field(levels, k, p.src.Bits) << (place * p.bits % 8)
		}
	}
	return dst
}
