//go:build amd64 || arm64

package gemm

//go:generate go run -C ../../../tools ./asmgen sweep gemm

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
)

// sweep computes the first columns of a block of very few rows, and returns the rest of it.
// Such a product waits for B, which arrives fastest as several panels, each read from end to end.
// The sums are taken in the order of any other tile.
func (p *Product) sweep(block Block) Block {
	level, k := p.B.level, p.B.K
	if level == isa.Generic || len(p.Spans) > 0 || k == 0 {
		return block
	}
	width, step, fewest, bytes := PanelWidth(level), EvenPart(k, maxDepth, 1), 2, 4
	if p.B.form != Floats { // the other tiles would need a strip
		fewest, bytes = 1, 2
	}
	var (
		s    pass
		span [1]Span
	)
	s.Row, s.Rows, s.spans = block.Row, block.Rows, span[:]
	for panels := sweptPanels(block.Rows); panels >= fewest; panels /= 2 {
		for ; block.Cols >= panels*width; block.Col, block.Cols = block.Col+panels*width, block.Cols-panels*width {
			for done := 0; done < k; done += step {
				span[0] = Span{done, min(step, k-done)}
				s.Col, s.b, s.first, s.last = block.Col, p.B.from(done, block.Col), done == 0, done+step >= k
				p.sweepPanels(&s, panels, bytes*k*width)
			}
		}
	}
	return block
}

// sweepPanels does a pass over several whole panels, which lie some bytes apart.
func (p *Product) sweepPanels(s *pass, panels, apart int) {
	const mostRows = 3
	var args tileArgs // a literal would be built elsewhere, and copied
	args.a, args.aStride, args.rowStarts, args.spans = &p.A[0], 4*p.AStride, unsafe.SliceData(p.RowStarts), &s.spans[0]
	args.b, args.panelStride, args.rowScales = &s.b[0], apart, unsafe.SliceData(s.rowScales)
	args.c, args.cStride, args.lastLanes, args.accumulate = &p.C[s.Col], 4*p.CStride, Lanes(p.B.level), Flag(!s.first)
	args.setEpilogue(&p.Epilogue, s.Col, s.first, s.last)
	for left := s.Rows; left > 0; {
		rows := EvenPart(left, mostRows, 1)
		args.row, left = s.Row+s.Rows-left, left-rows
		runSweep(&p.B, panels/2*mostRows+rows-1, &args)
	}
}

// sweepsOfAForm is the number of kernels for 1 to 3 rows by one or two panels, and for one row by four.
const sweepsOfAForm = 7

// widen turns a pass over weights of 16 bits into one over a strip of floats.
func (p *Product) widen(s *pass) {
	values := s.depth * p.B.width(s.Col)
	strip := p.Scratch[:values]
	if values > 0 {
		_ = s.b[values/2-1]
		runWiden(&p.B, &as[byte](strip)[0], &as[byte](s.b)[0], values/Lanes(p.B.level))
	}
	s.b, s.next = strip, s.next[:min(len(s.next), values/2)]
}
