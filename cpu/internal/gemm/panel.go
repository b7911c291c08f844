//go:build amd64 || arm64

package gemm

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
)

// tileArgs tells a tile kernel to compute tiles tiles, from row downwards, of
// one panel. Strides are in bytes, and flags are words so that one instruction
// tests any field.
type tileArgs struct {
	row, tiles int // the kernel counts row up, and may count tiles down

	a         *float32
	aStride   int
	rowStarts *int
	spans     *Span
	spanCount int
	rowScales *float32 // of words

	b           *float32
	panelStride int // for the kernels that sweep several
	// ahead sweeps the next piece of B with prefetches, so that weights arrive
	// from main memory while the current piece is in use. It is never loaded from.
	ahead     uintptr
	aheadStep int
	// A panel of several cache lines has as many prefetches in a round, and the last of them takes this step.
	aheadBack int

	c, bias, residual       *float32
	cStride, residualStride int
	lastLanes               int // columns in each row's last vector
	accumulate              int
	hasLow, hasHigh         int
	low, high               float32
}

func (p *Product) multiplyPanel(s *pass) {
	level := p.B.level
	if level == isa.Generic {
		p.multiplyPortable(s)
		return
	}
	vectors, tiles := CeilDiv(s.Cols, Lanes(level)), CeilDiv(s.Rows, tileRows)
	var args tileArgs // a literal would be built elsewhere, and copied
	args.row, args.a, args.aStride, args.rowStarts = s.Row, unsafe.SliceData(p.A), 4*p.AStride, unsafe.SliceData(p.RowStarts)
	args.spans, args.spanCount, args.b, args.rowScales = &s.spans[0], len(s.spans), unsafe.SliceData(s.b), unsafe.SliceData(s.rowScales)
	args.c, args.cStride, args.lastLanes, args.accumulate = &p.C[s.Col], 4*p.CStride, s.Cols-(vectors-1)*Lanes(level), Flag(!s.first)
	if below := (s.Row + 2*tileRows) * s.depth; p.B.N == s.Cols && p.AStride == s.depth && p.RowStarts == nil && s.rowScales == nil && tiles > 8 && below+s.Rows*s.depth < len(p.A) {
		// Tall products by one panel wait for A, whose rows they fetch two tiles ahead.
		step := 4 * 4 * tileRows / CeilDiv(vectors*Lanes(level), 16)
		args.ahead, args.aheadStep, args.aheadBack = uintptr(unsafe.Pointer(&p.A[below])), step, step
	} else {
		args.setPrefetch(s, tiles, vectors*Lanes(level))
	}
	args.setEpilogue(&p.Epilogue, s.Col, s.first, s.last)
	// Tiles differ by at most one row: a last tile of one or two rows would wait on loads.
	rows, taller := s.Rows/tiles, s.Rows%tiles
	if args.tiles = taller; taller > 0 {
		runTiles(&p.B, rows+1, vectors, &args)
	}
	args.tiles = tiles - taller
	runTiles(&p.B, rows, vectors, &args)
}

// setPrefetch paces the kernel's prefetches, of which there is one for every four lines of B that it reads.
func (args *tileArgs) setPrefetch(s *pass, tiles, width int) {
	const line, page = 64, 4096
	if streams := CeilDiv(4*width, line); streams > 1 && tiles > 1 {
		// A core fetches several streams faster than one, so each prefetch of a round has its own part of the piece.
		part := min(s.depth*line, 4*len(s.next)/streams)
		step := min(CeilDiv(part, tiles*max(s.depth/4, 1)), line)
		args.ahead, args.aheadStep, args.aheadBack = uintptr(unsafe.Pointer(unsafe.SliceData(s.next))), part, step-(streams-1)*part
		return
	}
	ahead, step := s.next, 4*line
	if tiles < 3 { // too few to fetch the next piece, so they run a page ahead in this one
		ahead = s.b[min(page/4, max(len(s.b)-1, 0)):]
	} else {
		step = min(CeilDiv(step, tiles), line)
	}
	// Past the end of B there may be no memory, and each prefetch would then walk the page tables.
	if count := tiles * CeilDiv(s.depth, 4) * CeilDiv(4*width, line); count*step > 4*len(ahead) {
		step = 4 * len(ahead) / count
	}
	args.ahead, args.aheadStep, args.aheadBack = uintptr(unsafe.Pointer(unsafe.SliceData(ahead))), step, step
}

// setEpilogue asks for the parts of an epilogue that belong to the first or the last pass over a column.
func (args *tileArgs) setEpilogue(e *Epilogue, col int, first, last bool) {
	if first && e.Bias != nil {
		args.bias = &e.Bias[col]
	}
	if last {
		if e.Residual != nil {
			args.residual, args.residualStride = &e.Residual[col], 4*e.ResidualStride
		}
		args.hasLow, args.hasHigh, args.low, args.high = Flag(e.Clamp.HasLow), Flag(e.Clamp.HasHigh), e.Clamp.Low, e.Clamp.High
	}
}

// packBlocks packs as much of a panel as vectors can, and says how much that was.
func packBlocks(level isa.Level, dst []float32, width int, m Matrix, scale float32) (rows, cols int) {
	if level == isa.Generic || m.Cols < 8 {
		return 0, 0
	}
	_ = m.Data[(m.Rows-1)*m.RowStride+(m.Cols-1)*m.ColStride]
	switch {
	case m.ColStride == 1:
		copyRows(&dst[0], 4*width, &m.Data[0], 4*m.RowStride, m.Rows, m.Cols/8, scale)
		return m.Rows, m.Cols &^ 7
	case m.RowStride == 1 && m.Rows >= 8:
		for col := 0; col+8 <= m.Cols; col += 8 {
			transposeStrip(&dst[col], 4*width, &m.Data[col*m.ColStride], 4*m.ColStride, m.Rows/8, scale)
		}
		return m.Rows &^ 7, m.Cols &^ 7
	default:
		return 0, 0
	}
}
