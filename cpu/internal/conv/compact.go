package conv

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
)

// Compact returns a packed filter in a smaller form, with its layout, or else both as they are. It also needs the weights.
func (l Layout) Compact(packed, weights []float32, o gemm.Options) (Layout, []float32, gemm.Choice) {
	if l.acrossChannels() || l.splitsTaps() || l.Out <= gemm.Lanes(l.level) || l.In == 0 { // kernels that are not products
		return l, packed, o.Choose(0, 0)
	}
	var (
		compact []float32
		choice  gemm.Choice
	)
	if l.side > 0 {
		compact, choice = l.roundPlanes(packed, weights, o)
	} else {
		compact, choice = o.Compact(l.Groups, gemm.NarrowForm(l.level, weights, 1), func(group int) gemm.Source {
			return l.group(packed, group).Source()
		})
	}
	if l.form = choice.Form; compact == nil {
		return l, packed, choice
	}
	return l, compact, choice
}

// roundPlanes gives all of Winograd's planes the same factors, so that they can share rounded inputs.
func (l Layout) roundPlanes(packed, weights []float32, o gemm.Options) ([]float32, gemm.Choice) {
	if l.D > 1 {
		l, weights = l.stacked(), l.stack(weights)
	}
	choice := o.Choose(l.In, l.Out)
	if choice.Form == gemm.Floats {
		return nil, choice
	}
	// The taps of a pair of channels mix, so the pair counts as its largest.
	peaks := make([]float32, l.Out*l.In)
	for i, w := range weights {
		peaks[i/9] = max(peaks[i/9], w, -w)
	}
	factors, refusal := gemm.Matrix{Data: peaks, Rows: l.In, Cols: l.Out, RowStride: 1, ColStride: l.In}.Source(l.level, 1).Balance(o.Threads)
	if factors == nil {
		return nil, gemm.Choice{Refusal: refusal}
	}
	words := l
	words.form = choice.Form
	rounded := gemm.Aligned(words.Size())
	copy(words.signs(rounded), l.signs(packed))
	for col := 0; col < l.Out; col += winogradCols {
		for plane := range l.planes() {
			if !l.plane(packed, col, plane).Source().Convert(words.plane(rounded, col, plane), factors, 1) {
				return nil, gemm.Choice{Refusal: "a weight is too large"}
			}
		}
	}
	return rounded, choice
}

// Compact is Layout.Compact for each phase. It changes t, and its Choice is that of the last phase with taps.
func (t *Transposed) Compact(packed, weights []float32, o gemm.Options) (all []float32, choice gemm.Choice) {
	parts := make([][]float32, len(t.phases))
	t.size = 0
	for i := range t.phases {
		p := &t.phases[i]
		if parts[i] = packed[p.at:][:p.Size()]; p.In > 0 {
			p.Layout, parts[i], choice = p.Compact(parts[i], weights, o)
		}
		p.at, t.size = t.size, t.size+gemm.CeilDiv(len(parts[i]), winogradUnit)*winogradUnit
	}
	if !slices.ContainsFunc(t.phases, func(p phase) bool { return p.form != gemm.Floats }) {
		return packed, choice
	}
	all = gemm.Aligned(t.size)
	for i, p := range t.phases {
		copy(all[p.at:], parts[i])
	}
	return all, choice
}
