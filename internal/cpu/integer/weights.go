package integer

import (
	"unsafe"

	"github.com/kiln/kiln/internal/cpu/gemm"
	"github.com/kiln/kiln/internal/cpu/pool"
)

// Filter describes weights as a model stores them: [Groups*Out, In, Taps], or if ByRows, [In, Out].
type Filter struct {
	Groups, Out, In, Taps int
	ByRows                bool
	Signed                bool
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

	source []byte // while packing
}

// NewWeights returns weights that are yet to be packed.
func (k *Kernels) NewWeights(f Filter) *Weights {
	w := &Weights{Filter: f, kernels: k, panelBytes: roundUp(max(f.depth(), 1), k.depthStep) * k.panelCols, places: make([]int, f.depth())}
	w.totals, w.pairs, w.zeros = make([]int32, f.cols()), make([]int32, f.cols()), make([]int32, f.cols())
	for i := range w.places {
		if w.places[i] = i%f.In*f.Taps + i/f.In; f.ByRows {
			w.places[i] = i * f.Out
		}
	}
	return w
}

func (w *Weights) panelsInGroup() int { return gemm.CeilDiv(w.Out, w.kernels.panelCols) }

// Size returns the bytes that Pack needs.
func (w *Weights) Size() int {
	if w.IsDepthwise() {
		return 2 * roundUp(w.Groups, group) * w.paddedTaps()
	}
	return w.Groups * w.panelsInGroup() * w.panelBytes
}

// Pack fills memory of Size bytes, and keeps it. There may be no zero point, one, or one for each column.
func (w *Weights) Pack(memory, weights, zeros []byte, threads int) {
	w.packed, w.source, w.hasZeros = memory[:w.Size()], weights, false
	for col := range w.zeros {
		var zero int32
		if len(zeros) > 0 {
			zero = Value(zeros[min(col, len(zeros)-1)], w.Signed)
		}
		w.zeros[col] = flipped(zero, w.Signed, true)
		w.hasZeros = w.hasZeros || w.zeros[col] != 0
	}
	if w.IsDepthwise() {
		w.packDepthwise()
	} else {
		pool.For(min(threads, 1+len(weights)>>15), w.Groups*w.panelsInGroup(), (*panelPacker)(w))
	}
	w.source = nil
}

type panelPacker Weights

// Chunk implements pool.Task.
func (p *panelPacker) Chunk(_, panel int) {
	w, k := (*Weights)(p), p.kernels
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
	for depth := 0; depth < len(w.places); depth += 4 {
		quad, places := dst[depth*k.panelCols:][:4*k.panelCols], w.places[depth:min(depth+4, len(w.places))]
		for col := range totals {
			var b [4]int8
			source := w.source[(first+col)*along:]
			for i, place := range places {
				b[i&3] = int8(source[place] ^ flip)
			}
			*(*[2]int8)(unsafe.Pointer(&quad[col*step])) = [2]int8(b[:2])
			*(*[2]int8)(unsafe.Pointer(&quad[col*step+back])) = [2]int8(b[2:])
			b0, b1, b2, b3 := int32(b[0]), int32(b[1]), int32(b[2]), int32(b[3])
			totals[col] += b0 + b1 + b2 + b3
			pairs[col] += b0*b2 + b1*b3
		}
	}
	if k.wideTiles == nil {
		clear(pairs)
	}
}
