package gemm

//go:generate go run -C ../../../tools ./asmgen words gemm

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/kiln/kiln/internal/host/isa"
)

// wordForms lists the forms of words that a level has on this machine, slowest first.
func wordForms(level isa.Level) []Form {
	switch {
	case level == isa.AVX512 && cpu.X86.HasAVX512VNNI:
		return []Form{DotWords}
	case level == isa.AVX2 && cpu.X86.HasAVXVNNI:
		return []Form{Words, DotWords}
	case level == isa.AVX2:
		return []Form{Words}
	default:
		return nil
	}
}

// columnArgs tells a kernel to round one block of a panel, whose rows it first multiplies by inverses.
type columnArgs struct {
	src, dst, inverses *float32
	rows, stride       int // stride is in bytes, and is the width of both panels
}

// roundPanel stores a panel of float32 values as words, and reports whether no product by them can overflow early.
func (b *Packed) roundPanel(col int, panel, inverses []float32) bool {
	const largestScale = 0x1p60
	depth, width := wordDepth(b.K), b.width(col)
	_, _ = panel[b.K*width-1], inverses[b.K-1]
	for row := 0; row < b.K; row += depth {
		dst := b.wordBlock(row/depth, col)
		roundColumnsAVX2(&columnArgs{&panel[row*width], &dst[0], &inverses[row], min(depth, b.K-row), 4 * width})
		for _, scale := range dst[:width] {
			if !(scale <= largestScale) {
				return false
			}
		}
	}
	return true
}

const stagedRow = mostWordDepth + wordUnit

// stageArgs tells a kernel to multiply a piece of some rows of A by factors, into rows of stagedRow values.
// It fills the last vector of each with zeros.
type stageArgs struct {
	a, factors, dst       *float32
	rowStarts             *int
	aStride, rows         int // aStride counts values
	wholeBytes, lastLanes int
}

// roundArgs tells a kernel to round RoundedRows staged rows. It gives a scale of zero, and a bit of
// unusual, to a row whose squares add up to zero or to nothing in float32's range.
type roundArgs struct {
	src, dst, scales *float32
	bytes, dstStride int
	inverses         [RoundedRows]float32 //nolint:unused // the kernel spills them here
	unusual          uint
}

// round writes some rows of A to those from at on, and reports whether they are finite.
func (p *Product) round(r *rounded, at, first, count int) (finite bool) {
	if p.B.form == Tiles {
		p.narrow(r, at, first, count)
		return true
	}
	return p.roundToWords(r, at, first, count)
}

func (p *Product) roundToWords(r *rounded, at, first, count int) (finite bool) {
	var (
		room  [RoundedRows*stagedRow + lineValues]float32
		stage stageArgs
		args  roundArgs
	)
	staged := room[-uintptr(unsafe.Pointer(&room[0]))/4%lineValues:][:RoundedRows*stagedRow]
	k, depth, lanes, factors := p.B.K, 2*r.stride, Lanes(p.B.level), p.B.factors()
	stage.aStride, args.src, args.dstStride, finite = p.AStride, &staged[0], 4*r.stride, true
	for done := 0; done < count; done += RoundedRows {
		row, start := first+done, (first+done)*p.AStride
		if stage.rows = min(RoundedRows, count-done); p.RowStarts != nil {
			stage.rowStarts, start = &p.RowStarts[row], 0
		}
		for block := p.nextBlock(0, depth); block*depth < k; block = p.nextBlock(block+1, depth) {
			top, filled := block*depth, 0
			length := (min(depth, k-top) + wordUnit - 1) &^ (wordUnit - 1)
			zeroTo := func(end int) {
				for i := 0; i < stage.rows && filled < end; i++ {
					clear(staged[i*stagedRow:][filled:end])
				}
			}
			p.eachPiece(top, min(top+depth, k), func(offset, from, values int) {
				zeroTo(from - top)
				stage.a, stage.factors, stage.dst = &p.A[start+offset], &factors[from], &staged[from-top]
				stage.lastLanes = values & (lanes - 1)
				stage.wholeBytes, filled = 4*(values-stage.lastLanes), from-top+(values+lanes-1)&^(lanes-1)
				stageRows(p.B.level, &stage)
			})
			zeroTo(length)
			scales, words := r.from(block, at+done)
			_, _ = scales[RoundedRows-1], words[RoundedRows*r.stride-1]
			args.dst, args.scales, args.bytes = &words[0], &scales[0], 4*length
			roundRows(p.B.level, &args)
			for left := args.unusual & (1<<stage.rows - 1); left != 0; left &= left - 1 {
				i := bits.TrailingZeros(left)
				if values := staged[i*stagedRow:][:length]; !isZero(values) {
					finite = roundUnusual(&scales[i], as[int16](words[i*r.stride:]), values) && finite
				}
			}
		}
	}
	return finite
}

func isZero(values []float32) bool {
	const signs = 1<<63 | 1<<31
	var all uint64
	for pairs := as[uint64](values); len(pairs) >= 4; pairs = pairs[4:] {
		all |= pairs[0] | pairs[1] | pairs[2] | pairs[3]
	}
	return all&^signs == 0
}

func stageRows(level isa.Level, args *stageArgs) {
	if level == isa.AVX512 {
		stageRowsAVX512(args)
	} else {
		stageRowsAVX2(args)
	}
}

func roundRows(level isa.Level, args *roundArgs) {
	if level == isa.AVX512 {
		roundRowsAVX512(args)
	} else {
		roundRowsAVX2(args)
	}
}

// multiplyRounded computes a block from the rounded rows from at on.
func (p *Product) multiplyRounded(r *rounded, at int, block Block) {
	if p.B.form == Tiles {
		p.multiplyTiles(r, at, block)
	} else {
		p.multiplyWords(r, at, block)
	}
}

func (p *Product) multiplyWords(r *rounded, at int, block Block) {
	var (
		q    Product // of the words, with the block's first row as its row 0
		s    pass
		span [1]Span
	)
	q.B, q.C, q.CStride, q.AStride = p.B, p.C[block.Row*p.CStride:], p.CStride, r.stride
	q.setPart(&p.Epilogue, block.Row, 0)
	k, depth, width, end := p.B.K, 2*r.stride, PanelWidth(p.B.level), block.Col+block.Cols
	panelSize, first := width*wordRows(k), p.nextBlock(0, depth)
	wordsOf := func(i, col int) []float32 {
		return p.B.data[wholeLines(k)+col/width*panelSize+i*(1+r.stride)*p.B.width(col):]
	}
	s.Rows, s.spans = block.Rows, span[:]
	// A sweep reads its panels from end to end. Many rows go on to the next panel, while their words are in the cache.
	for col, cols := block.Col, 0; col < end; col += cols {
		panels := sweptPanels(block.Rows)
		for panels > 1 && col+panels*width > end {
			panels /= 2
		}
		if cols = panels * width; panels == 1 {
			cols = end - col
		}
		for i, next := first, 0; i*depth < k; i = next {
			next = p.nextBlock(i+1, depth)
			s.depth, s.first, s.last = (min(depth, k-i*depth)+1)/2, i == first, next*depth >= k
			span[0].Len = s.depth
			if s.rowScales, q.A = r.from(i, at); panels > 1 {
				s.Col, s.b = col, wordsOf(i, col)[width:]
				q.sweepPanels(&s, panels, 4*panelSize)
				continue
			}
			for s.Col = col; s.Col < end; s.Col += width {
				s.Cols, s.b = min(width, end-s.Col), wordsOf(i, s.Col)[p.B.width(s.Col):]
				switch {
				case s.Col+width < end:
					s.next = wordsOf(i, s.Col+width)
				case !s.last:
					s.next = wordsOf(next, col)
				case end < p.B.N:
					s.next = wordsOf(0, end)
				default:
					s.next = p.B.following()
				}
				q.multiplyPanel(&s)
			}
		}
	}
}
