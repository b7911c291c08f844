package conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// Filter is the shape of a convolution's weights. In and Out count the channels of one group.
type Filter struct {
	Groups, Out, In int
	D, H, W         int  // D may be zero for images
	Steady          bool // along a row, taps are neighbours and the stride is 1 or 2
}

func (f Filter) slices() int { return max(f.D, 1) }

func (f Filter) taps() int { return f.slices() * f.H * f.W }

func (f Filter) depthwise() bool { return f.In == 1 && f.Out == 1 }

// Layout is an algorithm and the order in which it wants a filter's weights.
type Layout struct {
	Filter
	level  isa.Level
	form   gemm.Form     // of its matrices
	dense  bool          // each group is a matrix, however small
	picks  []int32       // of the mixed kernel, or nil
	side   int           // of a Winograd tile, or zero
	direct *directFilter // of Winograd's method, whose Layout therefore serves one filter
}

// NewLayout chooses the algorithm for a filter. Set winograd only when every
// stride is 1 and the filter is packed once for many runs.
func NewLayout(level isa.Level, f Filter, winograd bool) Layout {
	l := Layout{Filter: f, level: level, picks: mixedPicks(level, f)}
	if winograd {
		l.side, l.direct = winogradSide(level, f), new(directFilter)
	}
	return l
}

// DenseLayout packs each group as a matrix with a row per tap and input channel.
func DenseLayout(level isa.Level, f Filter) Layout {
	return Layout{Filter: f, level: level, dense: true}
}

// IsWinograd reports whether the algorithm is Winograd's.
func (l Layout) IsWinograd() bool { return l.side > 0 }

// String names the algorithm.
func (l Layout) String() string {
	switch {
	case l.depthwise() || l.repeats():
		return "depthwise"
	case l.picks != nil:
		return "mixed"
	case l.splitsTaps():
		return "tap-sums"
	case l.side == 2:
		return "winograd2"
	case l.side == 4:
		return "winograd4"
	case l.taps() == 1:
		return "pointwise"
	default:
		return "indirect"
	}
}

// acrossChannels reports whether the weights have a row of all output channels for each tap and input.
func (l Layout) acrossChannels() bool {
	return !l.dense && (l.depthwise() || l.repeats() || l.picks != nil)
}

// Size is the number of values in the packed filter.
func (l Layout) Size() int {
	switch {
	case l.acrossChannels():
		return l.Groups * l.Out * l.In * l.taps()
	case l.splitsTaps():
		return gemm.PackedSize(l.level, l.In, l.Out*l.taps())
	case l.side > 0:
		return l.stacked().planesSize() + l.slices()*l.In*l.Out // and the signs
	default:
		return l.Groups * l.form.Size(l.level, l.In*l.taps(), l.Out)
	}
}

// Plan returns the kernel for one shape.
func (l Layout) Plan(s Shape, threads int) Kernel {
	switch s = s.solid(); {
	case l.depthwise():
		return newWindows(l.level, depthwise, s, l.Groups, threads)
	case l.picks != nil:
		return newGrouped(l, mixed, s, threads)
	case l.repeats():
		return newRepeated(l, s, threads)
	case l.splitsTaps():
		return newTapSums(l, s, threads)
	case l.side > 0:
		return newWinograd(l, s, threads)
	case l.suitsGrouped(s.W):
		return newGrouped(l, grouped, s, threads)
	default:
		return newIndirect(l, s, threads)
	}
}

// group returns one group's weights as a matrix with a row per tap and input channel.
func (l Layout) group(packed []float32, group int) gemm.Packed {
	k := l.In * l.taps()
	return l.form.Over(l.level, packed[group*l.form.Size(l.level, k, l.Out):], k, l.Out)
}

// Packer packs filters of one layout, one at a time.
type Packer struct {
	Layout
	dst, weights []float32
}

// Pack writes weights, which are in ONNX's order (output, input, taps), to dst.
// It allocates only for Winograd.
func (p *Packer) Pack(dst, weights []float32, threads int) {
	switch {
	case p.acrossChannels():
		channels, taps := p.Groups*p.Out, p.taps()
		for pair := range channels * p.In {
			for tap, w := range weights[pair*taps:][:taps] {
				dst[(tap*p.In+pair%p.In)*channels+pair/p.In] = w
			}
		}
	case p.side > 0 && p.D > 1:
		(&Packer{Layout: p.stacked()}).Pack(dst, p.stack(weights), threads)
	case p.splitsTaps():
		p.packTaps(dst, weights)
	case len(weights) > 0:
		p.dst, p.weights = dst, weights
		pool.For(min(threads, len(weights)/leastMoved), p.Groups*gemm.CeilDiv(p.Out, p.chunkWidth()), p)
		p.dst, p.weights = nil, nil
	}
}

func (p *Packer) chunkWidth() int {
	if p.side > 0 {
		return winogradCols
	}
	return gemm.PanelWidth(p.level)
}

// Chunk packs a few output channels of one group.
func (p *Packer) Chunk(_, chunk int) {
	if p.side > 0 {
		p.packWinograd(chunk * winogradCols)
		return
	}
	panels, k := gemm.CeilDiv(p.Out, p.chunkWidth()), p.In*p.taps()
	group := chunk / panels
	b, weights := p.group(p.dst, group), p.weights[group*p.Out*k:]
	for tap := range p.taps() {
		b.FillPanel(chunk%panels, tap*p.In, gemm.Matrix{Data: weights[tap:], Rows: p.In, Cols: p.Out, RowStride: p.taps(), ColStride: k}, 1)
	}
}
