package conv

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// reduction is what becomes of one channel of a window.
type reduction uint8

const (
	depthwise reduction = iota // a weighted sum
	grouped                    // a weighted sum of all its group's inputs; a group's outputs are one vector
	mixed                      // the same, where a vector has the outputs of several groups
	maximum
	average
)

// windows is a kernel that treats each channel or small group apart, and so is vectorised across channels.
type windows struct {
	Shape
	Operands
	level    isa.Level
	kind     reduction
	channels int
	// Of X, and those of them that one channel of Y reads.
	inChannels, inputs int
	byTaps             int // 1 if a pixel of X has channels for each tap, in the order of the filter
	picks              []int32
	counted            Margins
	origin             int // the pixel of the batch with which X starts
	// Windows wholeFrom to wholeTo-1 of a row touch no padding on either side.
	wholeFrom, wholeTo int
	// A chunk is chunkPixels by chunkChannels of Y.
	threads, chunkPixels, chunkChannels int
	// With few channels and a stride of 1, so many pixels count as one. Their filter and bias are repeated to match.
	together int
	repeated []float32
	zeros    []float32 // one pixel; set if a rolling or a wide kernel fits
}

// Margins is the padding that counts in an average's divisor.
type Margins struct{ Front, Top, Left, Back, Bottom, Right int }

// NewMaxPool returns a kernel for the largest value in each window, which is NaN if any is.
func NewMaxPool(level isa.Level, s Shape, channels, threads int) Kernel {
	if s = s.solid(); s.separates() {
		return newSeparated(level, s, channels, threads)
	}
	return newWindows(level, maximum, s, channels, threads)
}

// NewAveragePool returns a kernel for the mean of each window.
func NewAveragePool(level isa.Level, s Shape, channels int, counted Margins, threads int) Kernel {
	k := newWindows(level, average, s, channels, threads)
	k.counted = counted
	return k
}

// suitsGrouped reports whether each group's outputs fill just one vector, too little for a product's tile.
func (l Layout) suitsGrouped(w Axis) bool {
	return l.level != isa.Generic && l.Groups > 1 && l.In > 0 && l.Out == gemm.Lanes(l.level) &&
		w.Kernel == 3 && w.Dilation == 1 && w.Stride <= 2 && w.Out >= 4
}

func newGrouped(l Layout, kind reduction, s Shape, threads int) *windows {
	k := &windows{Shape: s, level: l.level, kind: kind, picks: l.picks, channels: l.Groups * l.Out, inChannels: l.Groups * l.In, inputs: l.In}
	return k.plan(threads)
}

func newWindows(level isa.Level, kind reduction, s Shape, channels, threads int) *windows {
	k := &windows{Shape: s, level: level, kind: kind, channels: channels, inChannels: channels, inputs: 1}
	return k.plan(threads)
}

func (k *windows) plan(threads int) *windows {
	k.Shape = k.solid()
	k.wholeFrom = gemm.CeilDiv(k.W.Pad, k.W.Stride)
	k.wholeTo = gemm.CeilDiv(max(k.W.In+k.W.Pad-(k.W.Kernel-1)*k.W.Dilation, 0), k.W.Stride)
	k.divide(threads)
	if k.fitsRowKernel() {
		k.zeros, k.chunkChannels = make([]float32, k.channels), k.channels
	}
	if lanes := gemm.Lanes(k.level); k.level != isa.Generic && k.channels < lanes && k.byTaps == 0 && k.W.Stride == 1 && k.wholeTo-k.wholeFrom >= lanes {
		if k.together = 2 * lanes; k.kind == depthwise {
			k.repeated = make([]float32, (k.taps()+1)*k.together*k.channels)
		}
	}
	return k
}

// repeatFilter fills repeated with each tap's weights, and then the bias.
func (k *windows) repeatFilter() {
	for tap := 0; len(k.repeated) > 0 && tap <= k.taps(); tap++ {
		weights := k.Bias
		if tap < k.taps() {
			weights = k.Filter[tap*k.channels:]
		}
		for pixel := range k.together {
			copy(k.repeated[(tap*k.together+pixel)*k.channels:][:k.channels], weights)
		}
	}
}

// fitsRowKernel reports whether a rolling or a wide kernel can compute the windows.
func (k *windows) fitsRowKernel() bool {
	if k.kind != depthwise {
		return k.hasGroups()
	}
	// Pixels a multiple of 2 KB apart share two sets of the L1 cache, which a wide kernel's long rows would thrash.
	wide := k.W.isWide() && (k.channels%512 != 0 || k.W.In <= widePixels)
	return k.level != isa.Generic && k.channels >= gemm.Lanes(k.level) && (k.rolls() || wide)
}

func (k *windows) hasGroups() bool { return k.kind == grouped || k.kind == mixed }

func (k *windows) rolls() bool {
	return k.kind == depthwise && k.D == Flat && k.H.Kernel == 3 && k.W.rolls()
}

func (k *windows) taps() int { return k.D.Kernel * k.H.Kernel * k.W.Kernel }

// divide cuts Y into chunks, for as many of the threads as the work is worth.
func (k *windows) divide(threads int) {
	const chunkValues, channelUnit = 1 << 14, 64
	pixels := k.outPixels()
	k.threads = max(1, min(threads, pixels*max(k.channels, gemm.Lanes(k.level))*k.taps()*gemm.CeilDiv(k.inputs, 8)/(4*leastMoved)))
	k.chunkPixels = gemm.EvenPart(pixels, max(1, min(chunkValues/max(k.channels, 1), pixels/(2*k.threads))), 1)
	if k.chunkPixels > k.W.Out/2 && k.W.Out > 0 {
		k.chunkPixels = max(k.chunkPixels/k.W.Out, 1) * k.W.Out
	}
	k.chunkChannels = max(k.channels, 1)
	if k.threads > max(pixels, 1) {
		k.chunkChannels = gemm.EvenPart(k.channels, gemm.CeilDiv(k.channels, k.threads), channelUnit)
	}
}

// rolls reports whether windows are three neighbouring pixels, overlap, and have their middle inside the image.
func (a Axis) rolls() bool {
	return a.Kernel == 3 && a.Dilation == 1 && a.Stride <= 2 && a.Pad <= 1 && a.reach()-a.Pad <= a.In+1
}

// widePixels is the most pixels of a line that one call of a wide kernel computes.
const widePixels = 8

// isWide reports whether windows are three, five or seven neighbouring pixels, most of which the next one shares.
func (a Axis) isWide() bool {
	return (a.Kernel == 3 || a.Kernel == 5 || a.Kernel == 7) && a.Dilation == 1 && a.Stride <= 2
}

func (k *windows) Scratch() int { return 0 }

func (k *windows) Run(o Operands) {
	k.Operands = o
	_ = o.X[: k.inPixels()*k.inChannels : len(o.X)]
	k.checkResult()
	k.repeatFilter()
	pool.Until(o.Stop, k.threads, gemm.CeilDiv(k.outPixels(), k.chunkPixels)*gemm.CeilDiv(k.channels, k.chunkChannels), k)
	k.Operands = Operands{}
}

// checkResult checks the lengths that the assembly trusts, other than X's.
func (k *windows) checkResult() {
	_ = k.Y[: k.outPixels()*k.channels : len(k.Y)]
	if k.kind == depthwise || k.hasGroups() {
		_ = k.Filter[: k.taps()*k.inputs*k.channels : len(k.Filter)]
		k.Check(k.outPixels(), k.channels)
	}
}

// strip is a run of output pixels whose windows have the same taps inside the image.
type strip struct {
	gemm.Block // of Y
	lineTaps
	cols        int // of taps; if none, planes is zero too
	src, weight int // where the first of those taps is, in X and in the filter
	divisor     float32
}

func (k *windows) Chunk(worker, chunk int) {
	parts := gemm.CeilDiv(k.channels, k.chunkChannels)
	block := gemm.Block{Row: chunk / parts * k.chunkPixels, Col: chunk % parts * k.chunkChannels}
	block.Rows, block.Cols = min(k.chunkPixels, k.outPixels()-block.Row), min(k.chunkChannels, k.channels-block.Col)
	k.compute(worker, block)
}

func (k *windows) compute(worker int, block gemm.Block) {
	for pixel, end := block.Row, block.Row+block.Rows; pixel < end; {
		line, x := pixel/k.W.Out, pixel%k.W.Out
		pixels := min(k.W.Out-x, end-pixel)
		switch {
		case k.zeros == nil || k.Residual != nil && !k.hasGroups():
			k.slideAlong(line, x, gemm.Block{Row: pixel, Rows: pixels, Col: block.Col, Cols: block.Cols})
		case k.rolls():
			k.roll(line/k.H.Out, line%k.H.Out, x, pixels)
		default:
			k.sweepWide(line, x, pixels)
		}
		pixel += pixels
	}
	k.finish(worker, block)
}

// slideAlong computes a block that lies in one line, from column x on.
func (k *windows) slideAlong(line, x int, block gemm.Block) {
	s, taps, countedRows := strip{Block: block}, k.lineTaps(line), 0
	if k.kind == average {
		_, deep := k.D.taps(line/k.H.Out%k.D.Out, -k.counted.Front, k.D.In+k.counted.Back)
		_, high := k.H.taps(line%k.H.Out, -k.counted.Top, k.H.In+k.counted.Bottom)
		countedRows = deep * high
	}
	for end := x + block.Rows; x < end; x, s.Row = x+s.Rows, s.Row+s.Rows {
		if s.Rows = 1; x >= k.wholeFrom && x < k.wholeTo {
			s.Rows = min(k.wholeTo, end) - x
		}
		left, cols := k.W.taps(x, 0, k.W.In)
		if s.lineTaps, s.cols = taps, cols; cols == 0 {
			s.lineTaps = lineTaps{}
		}
		s.weight = (taps.row*k.W.Kernel+left)*k.channels + s.Col
		s.src = (taps.line*k.W.In+x*k.W.Stride-k.W.Pad+left*k.W.Dilation-k.origin)*k.inChannels + k.byTaps*(s.weight-s.Col) + s.Col
		if k.kind == average {
			_, wide := k.W.taps(x, -k.counted.Left, k.W.In+k.counted.Right)
			s.divisor = float32(max(countedRows*wide, 1))
		}
		k.slide(&s)
	}
}

// tapOffsets returns how far a strip's tap lies from its first, in X and in the filter.
func (k *windows) tapOffsets(s *strip, tap int) (src, weight int) {
	plane, row, col := tap/s.cols/s.rows, tap/s.cols%s.rows, tap%s.cols
	src = (plane*k.D.Dilation*k.H.In+row*k.H.Dilation)*k.W.In + col*k.W.Dilation
	weight = ((plane*k.H.Kernel+row)*k.W.Kernel + col) * k.channels
	return src*k.inChannels + k.byTaps*weight, weight
}

// slidePortable computes a strip in plain Go.
func (k *windows) slidePortable(s *strip) {
	for pixel := range s.Rows {
		at := (s.Row+pixel)*k.channels + s.Col
		out, src := k.Y[at:][:s.Cols], s.src+pixel*k.W.Stride*k.inChannels
		if k.kind == average {
			k.averagePortable(out, src, s)
			continue
		}
		clear(out)
		if k.kind == maximum {
			for c := range out {
				out[c] = float32(math.Inf(-1))
			}
		}
		for tap := range s.planes * s.rows * s.cols {
			from, weight := k.tapOffsets(s, tap)
			in := k.X[src+from:][:len(out)]
			if k.kind == maximum {
				for c, x := range in {
					out[c] = max(out[c], x)
				}
				continue
			}
			for c, w := range k.Filter[s.weight+weight:][:len(out)] {
				out[c] += w * in[c]
			}
		}
		k.From(s.Row+pixel, s.Col).Apply(out)
	}
}

func (k *windows) averagePortable(out []float32, src int, s *strip) {
	const width = 32
	for ; len(out) > 0; src += width {
		var totals [width]float64
		sums := totals[:min(width, len(out))]
		for tap := range s.planes * s.rows * s.cols {
			from, _ := k.tapOffsets(s, tap)
			for c, x := range k.X[src+from:][:len(sums)] {
				sums[c] += float64(x)
			}
		}
		for c, sum := range sums {
			out[c] = float32(sum) / s.divisor
		}
		out = out[len(sums):]
	}
}
