package attend

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/vec"
)

var unseen, zero = float32(math.Inf(-1)), float32(0)

// block is the scores of some queries of a head, from key first up to key end.
type block struct{ head, row, rows, first, end int }

// visible returns the keys that a query sees, of which there is at least one.
func (k *Kernel) visible(head, row int) (first, end int) {
	if k.operands.Extents == nil {
		return 0, k.Keys
	}
	e := k.operands.Extents[head/k.Heads]
	if end = e.End; k.Causal {
		end = min(end, e.Cached+row+1)
	}
	if k.Window > 0 {
		first = max(end-k.Window, 0)
	}
	return first, end
}

// adjust caps and replaces scores, adds the mask if that is still to do, and rounds them.
func (k *Kernel) adjust(w *worker, b block, addMask bool) {
	scores := vec.Matrix(w.scores[b.first:], k.scoreStride)
	w.Size(b.rows, b.end-b.first)
	if k.Softcap > 0 {
		w.Map(vec.Div, scores, scores, vec.Scalar(&k.Softcap))
		w.Map(vec.Tanh, scores, scores)
		w.Map(vec.Mul, scores, scores, vec.Scalar(&k.Softcap))
	}
	if k.operands.Seen != nil {
		w.Map(vec.IfEqual, scores, k.over(b, k.operands.Seen, &k.Seen), vec.Scalar(&zero), vec.Scalar(&k.Fill), scores)
	}
	if addMask {
		w.Map(vec.Add, scores, scores, k.over(b, k.operands.Mask, &k.Mask))
	}
	for r := 0; k.Round != nil && r < b.rows; r++ {
		k.Round(w.scores[r*k.scoreStride:][b.first:b.end])
	}
}

// over returns the part of an operand that lies over a block of scores.
func (k *Kernel) over(b block, data []float32, l *Layout) vec.Operand {
	part := vec.Matrix(k.from(data, l, b.head, b.row)[b.first*l.Strides[3]:], l.Strides[2])
	part.Step *= l.Strides[3]
	return part
}

// hide takes from each query the keys of the block that it does not see.
func (k *Kernel) hide(w *worker, b block) {
	for r := 0; r < b.rows && k.operands.Extents != nil; r++ {
		first, end := k.visible(b.head, b.row+r)
		scores := w.scores[r*k.scoreStride:]
		for _, hidden := range [2][]float32{scores[b.first:first], scores[end:b.end]} {
			for i := range hidden {
				hidden[i] = unseen
			}
		}
	}
}

// weigh turns scores into weights, and leaves the total of each row to divide by: dividing the
// result is cheaper than dividing the weights.
func (k *Kernel) weigh(w *worker, b block) {
	scores, peaks, sink := vec.Matrix(w.scores[b.first:], k.scoreStride), w.peaks[:b.rows], unseen
	w.Size(b.rows, b.end-b.first).Fold(vec.RowMax, peaks, vec.Operand{}, scores)
	if sinks := k.operands.Sinks; sinks != nil {
		sink = sinks[b.head%k.Heads]
		for r, peak := range peaks {
			peaks[r] = max(peak, sink)
		}
	}
	w.Fold(vec.ExpSum, w.totals, scores, scores, vec.Column(peaks))
	for r, peak := range peaks {
		if sink != unseen {
			w.totals[r] += float32(math.Exp(float64(sink - peak)))
		}
		if k.ZeroMaskedRows && math.IsNaN(float64(w.totals[r])) || k.ZeroBlindRows && peak == unseen {
			clear(w.scores[r*k.scoreStride:][b.first:b.end])
			w.totals[r] = 1
		}
	}
}
