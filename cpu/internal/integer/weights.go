package integer

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// Filter describes weights as a model stores them: [Groups*Out, In, Taps], or if ByRows, [In, Out].
type Filter struct {
	Groups, Out, In, Taps int
	ByRows                bool
	Signed                bool
	Winograd              bool // allows F(2x2, 3x3): the taps are 3 by 3, with strides and dilations of 1
}

func (f Filter) cols() int  { return f.Groups * f.Out }
func (f Filter) depth() int { return f.In * f.Taps }

// IsDepthwise reports whether each channel of the result comes from one of the input.
func (f Filter) IsDepthwise() bool { return f.Groups > 1 && f.In == 1 && f.Out == 1 }

// Weights are a filter in the order that some kernels read.
//
// Each group is cut into panels of columns. A panel holds, as int8, four values of each column for
// one step down after another. For kernels on words, the front two of all columns precede the back two.
type Weights struct {
	Filter
	kernels    *Kernels
	panelBytes int
	places     []int // of the weights in a column, in the order of the panels: channels within taps

	packed []byte
	// The true sum of a column is the kernel's, less the product of the input's zero point with
	// totals, less pairs, and less the product of the row's sum with zeros.
	totals, pairs, zeros []int32
	hasZeros             bool

	excess []excess     // of each panel, for kernels with 16-bit sums
	spare  atomic.Int64 // how many more extra steps they are worth

	patchOffsets []int32 // are to Winograd's planes what pairs are to a column

	source []byte // while packing
}

// NewWeights returns weights that are yet to be packed.
func (k *Kernels) NewWeights(f Filter) *Weights {
	w := &Weights{Filter: f, kernels: k, panelBytes: roundUp(max(f.depth(), 1), max(k.depthStep, k.depthUnit)) * k.panelCols, places: make([]int, f.depth())}
	w.totals, w.pairs, w.zeros = make([]int32, f.cols()), make([]int32, f.cols()), make([]int32, f.cols())
	for i := range w.places {
		if w.places[i] = i%f.In*f.Taps + i/f.In; f.ByRows {
			w.places[i] = i * f.Out
		}
	}
	return w
}

// PackConstant returns weights that are packed for the fastest kernels that are exact with them.
func (k *Kernels) PackConstant(f Filter, weights, zeros []byte, threads int) *Weights {
	w := k.NewWeights(f)
	if k.SuitsWinograd(f) {
		w.packWinograd(weights, zeros, threads)
		return w
	}
	memory := as[byte](&gemm.Aligned(w.Size()/4 + 1)[0], w.Size())
	if k.short != nil && !f.IsDepthwise() {
		short := k.short.NewWeights(f)
		short.excess = make([]excess, f.Groups*short.panelsInGroup())
		short.spare.Store(int64(short.Size() / (shortStep * k.panelCols) / stepsPerExtra))
		if short.Pack(memory, weights, zeros, threads); short.spare.Load() >= 0 {
			return short
		}
	}
	w.Pack(memory, weights, zeros, threads)
	return w
}

// Kernels returns the kernels that read the weights.
func (w *Weights) Kernels() *Kernels { return w.kernels }

func (w *Weights) panelsInGroup() int { return gemm.CeilDiv(w.Out, w.kernels.panelCols) }

// Size returns the bytes that Pack needs.
func (w *Weights) Size() int {
	if w.IsDepthwise() {
		return 2 * roundUp(w.Groups, group) * w.paddedTaps()
	}
	return w.Groups * w.panelsInGroup() * w.panelBytes
}

// Held returns the bytes that packed weights take, with their tables. Winograd's are several times Size.
func (w *Weights) Held() int {
	return len(w.packed) + 8*len(w.places) + 4*(len(w.totals)+len(w.pairs)+len(w.zeros)+len(w.patchOffsets))
}

// Pack fills memory of Size bytes, and keeps it. There may be no zero point, one, or one for each column.
func (w *Weights) Pack(memory, weights, zeros []byte, threads int) {
	w.packed, w.source, w.hasZeros = memory[:w.Size()], weights, false
	w.setZeros(zeros)
	if w.IsDepthwise() {
		w.packDepthwise()
	} else {
		pool.For(min(threads, 1+len(weights)>>15), w.Groups*w.panelsInGroup(), (*panelPacker)(w))
	}
	w.source = nil
}

func (w *Weights) setZeros(zeros []byte) {
	for col := range w.zeros {
		var zero int32
		if len(zeros) > 0 {
			zero = Value(zeros[min(col, len(zeros)-1)], w.Signed)
		}
		w.zeros[col] = flipped(zero, w.Signed, true)
		w.hasZeros = w.hasZeros || w.zeros[col] != 0
	}
}

type panelPacker Weights

// Chunk implements pool.Task.
func (p *panelPacker) Chunk(_, panel int) {
	w, k := (*Weights)(p), p.kernels
	if w.spare.Load() < 0 {
		return
	}
	inGroup := panel % w.panelsInGroup() * k.panelCols
	first, cols := panel/w.panelsInGroup()*w.Out+inGroup, min(k.panelCols, w.Out-inGroup)
	dst, totals, pairs := w.packed[panel*w.panelBytes:][:w.panelBytes], w.totals[first:][:cols], w.pairs[first:][:cols]
	clear(dst)
	clear(pairs)
	for col := range totals {
		totals[col] = -int32(w.depth()) * w.zeros[first+col]
	}
	along, flip, step, back := w.depth(), byte(flipBits(w.Signed, true)), 4, 2
	if w.ByRows {
		along = 1
	}
	if k.wideTiles != nil {
		step, back = 2, 2*k.panelCols
	}
	source := w.source[min(first*along, len(w.source)):] // weights of no depth are empty
	for depth := 0; depth < len(w.places); depth += 4 {
		quad, places := dst[depth*k.panelCols:][:4*k.panelCols], w.places[depth:]
		if len(places) < 4 {
			for col := range totals {
				var last [4]byte
				for i, place := range places {
					last[i] = source[col*along+place] ^ flip
				}
				packQuads(quad[col*step:], step, back, last[:], 0, [4]int{0, 1, 2, 3}, 0, totals[col:][:1], pairs[col:])
			}
		} else {
			packQuads(quad, step, back, source, along, [4]int(places), flip, totals, pairs)
		}
	}
	if k.wideTiles == nil {
		clear(pairs)
	}
	if w.excess != nil {
		w.excess[panel] = splitForShorts(dst, k.panelCols)
		w.spare.Add(-int64(len(w.excess[panel].places)))
	}
}

// packQuads copies four weights of each column, two of them to a place further back, and adds up their terms.
func packQuads(dst []byte, step, back int, source []byte, along int, places [4]int, flip byte, totals, pairs []int32) {
	_, _ = source[(len(totals)-1)*along+slices.Max(places[:])], dst[(len(totals)-1)*step+back+1]
	from, to, pairs := &source[0], &dst[0], pairs[:len(totals)]
	for col := range totals {
		weight := func(i int) byte { return *after(from, col*along+places[i]) ^ flip }
		b0, b1, b2, b3 := weight(0), weight(1), weight(2), weight(3)
		*(*[2]byte)(unsafe.Pointer(after(to, col*step))) = [2]byte{b0, b1}
		*(*[2]byte)(unsafe.Pointer(after(to, col*step+back))) = [2]byte{b2, b3}
		w0, w1, w2, w3 := int32(int8(b0)), int32(int8(b1)), int32(int8(b2)), int32(int8(b3))
		totals[col] += w0 + w1 + w2 + w3
		pairs[col] += w0*w2 + w1*w3
	}
}
