package conv

import (
	"math"
	"sync"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
)

// The transforms mix a patch's pixels, so each output's rounding error follows the largest of them,
// even one that it multiplies by zero or does not read. A tile is therefore computed directly if the
// peaks of two of its pixels, over their channels, are further apart than widestRange.
const widestRange = 64

// Up to these, no transform or sum overflows.
const largestInput, largestWeight = 0x1p64, 0x1p32

// Transformable reports whether Winograd's method can take some weights.
func Transformable(level isa.Level, weights []float32) bool {
	var peak [1]float32
	vec.NewRunners(level, 1)[0].Size(1, len(weights)).Fold(vec.RowPeak, peak[:], vec.Operand{}, vec.Matrix(weights, 0))
	return peak[0] <= largestWeight
}

// guardScratch has room for the peaks of a row of patches, or for a tile's windows and results.
func (k *winograd) guardScratch() int {
	peaks := (k.side + 2) * (k.blockTiles*k.side + 2)
	return gemm.CeilDiv(max(peaks, k.side*k.side*(9*k.In+winogradCols)), winogradUnit) * winogradUnit
}

// findUneven returns a bit for each tile of a block that the transforms would get wrong.
func (k *winograd) findUneven(worker int, peaks []float32, first, tiles int) (uneven uint64) {
	for tap := range k.shape.D.Kernel {
		uneven |= k.findUnevenThrough(tap, worker, peaks, first, tiles)
	}
	return uneven
}

// findUnevenThrough looks at the slices that one plane of taps reads.
func (k *winograd) findUnevenThrough(tap, worker int, peaks []float32, first, tiles int) (uneven uint64) {
	patch := k.side + 2
	for tile := first; tile < first+tiles; {
		p := k.locate(tile)
		h, w, top, left := p.h, p.w, p.top, p.left
		run := min(first+tiles-tile, k.across-tile%k.across)
		slice := k.slice(p.image, tap)
		if slice == nil {
			tile += run
			continue
		}
		y, rows := h.within(top, patch)
		x, width := w.within(left, run*k.side+2)
		for row := 0; row < rows && width > 0; row++ {
			pixels := vec.Matrix(slice[k.input(&p, y+row, x):], k.shape.W.Dilation*k.channels)
			k.runners[worker].Size(width, k.channels).Fold(vec.RowPeak, peaks[row*width:], vec.Operand{}, pixels)
		}
		for end := tile + run; tile < end; tile, left = tile+1, left+k.side {
			start, cols := w.within(left, patch)
			if h.missesImage(top, k.side) || w.missesImage(left, k.side) || !isEven(peaks[start-x:], width, rows, cols) {
				uneven |= 1 << (tile - first)
			}
		}
	}
	k.runners[worker].Forget()
	return uneven
}

// within returns the pixels of the image among n positions from the start of a window.
func (a Axis) within(out, n int) (first, count int) {
	first = max(out-a.Pad, 0)
	return first, max(min(out-a.Pad+n, a.In)-first, 0)
}

// missesImage reports whether any of n neighbouring windows holds only padding.
func (a Axis) missesImage(out, n int) bool {
	return out+a.Kernel <= a.Pad || min(out+n, a.Out)-1-a.Pad >= a.In
}

// isEven compares magnitudes by their bits, which is faster, and makes NaN the greatest.
func isEven(peaks []float32, stride, rows, cols int) bool {
	least, greatest := uint32(math.MaxUint32), uint32(0)
	for row := range rows {
		for _, peak := range peaks[row*stride:][:cols] {
			least, greatest = min(least, math.Float32bits(peak)), max(greatest, math.Float32bits(peak))
		}
	}
	return math.Float32frombits(greatest) <= min(widestRange*math.Float32frombits(least), largestInput)
}

// directFilter is made only when a tile needs it, as few runs have a use for its memory.
type directFilter struct {
	once   sync.Once
	packed []float32
}

// convolveTile computes some channels of a tile without the transforms.
func (k *winograd) convolveTile(scratch []float32, tile, channel, channels int) {
	k.direct.once.Do(func() {
		packer := &Packer{Layout: NewLayout(k.level, k.Layout.Filter, false)}
		k.direct.packed = gemm.Aligned(packer.Size())
		packer.Pack(k.direct.packed, k.unpackWinograd(k.Operands.Filter), 1)
	})
	p := k.locate(tile)
	h, w, top, left, depth := p.h, p.w, p.top, p.left, 9*k.In
	rows, cols := min(k.side, h.Out-top), min(k.side, w.Out-left)
	windows, sums := scratch[:rows*cols*depth], scratch[rows*cols*depth:]
	clear(windows)
	for i := range rows * cols {
		y, height := h.within(top+i/cols, 3)
		x, width := w.within(left+i%cols, 3)
		for plane := range k.shape.D.Kernel {
			slice := k.slice(p.image, plane)
			for row := 0; row < height && slice != nil; row++ {
				tap := (y+row+h.Pad-top-i/cols)*3 + x + w.Pad - left - i%cols
				for col := range width {
					copy(windows[i*depth+(tap+col)*k.In+plane*k.channels:], slice[k.input(&p, y+row, x+col):][:k.channels])
				}
			}
		}
	}
	weights := gemm.NewPacked(k.level, k.direct.packed[channel*depth:], depth, channels) // whole panels
	product := gemm.Product{A: windows, AStride: depth, B: weights, C: sums, CStride: channels}
	product.Multiply(gemm.Block{Rows: rows * cols, Cols: channels})
	for i := range rows * cols {
		pixel, result := k.output(&p, top+i/cols, left+i%cols), sums[i*channels:][:channels]
		k.From(pixel, channel).Apply(result)
		copy(k.Y[pixel*k.Out+channel:], result)
	}
}
