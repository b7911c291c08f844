// Package gemm multiplies float32 matrices: C = A·B, then bias, residual and clamp.
//
// B is packed into column panels, once if it is a weight. A is read where it
// lies, by a row stride or through a table of row starts, which is how
// convolution avoids im2col. Every element of C is then summed in an order that
// depends only on the level and on K, so results do not vary with the number
// of rows or threads. Weights may also be kept in a smaller [Form]. A Batch may read a B that is not packed yet in place, in an order that suits its shape.
package gemm

//go:generate go run -C ../../../tools ./asmgen gemm gemm

import "math"

// maxDepth is the most rows of B that one pass over C takes. Such a piece of
// a panel, the next one and a block of A fit in the L2 cache together.
const maxDepth = 512

// Clamp limits values to a range and keeps NaN. The zero Clamp does nothing.
type Clamp struct {
	HasLow, HasHigh bool
	Low, High       float32
}

// Bounds returns the range, with infinities for the bounds that it lacks.
func (c Clamp) Bounds() (low, high float32) {
	low, high = float32(math.Inf(-1)), float32(math.Inf(1))
	if c.HasLow {
		low = c.Low
	}
	if c.HasHigh {
		high = c.High
	}
	return low, high
}

// Epilogue is what happens to a result while it is still in registers, in this order.
type Epilogue struct {
	Bias           []float32 // one value per column, or nil
	Residual       []float32 // a matrix to add, or nil; it must not overlap the result
	ResidualStride int       // may be zero, to add one row to all
	Clamp          Clamp
}

// From returns the epilogue of the part of a result that starts at row and col.
func (e *Epilogue) From(row, col int) (part Epilogue) {
	part.setPart(e, row, col)
	return part
}

// setPart makes a zero epilogue whole.From(row, col), in place.
func (e *Epilogue) setPart(whole *Epilogue, row, col int) {
	e.ResidualStride, e.Clamp = whole.ResidualStride, whole.Clamp
	if whole.Bias != nil {
		e.Bias = whole.Bias[col:]
	}
	if whole.Residual != nil {
		e.Residual = whole.Residual[row*whole.ResidualStride+col:]
	}
}

// Apply finishes the first row of a result in plain Go.
func (e Epilogue) Apply(row []float32) {
	for j, x := range row {
		if e.Bias != nil {
			x += e.Bias[j]
		}
		if e.Residual != nil {
			x += e.Residual[j]
		}
		if e.Clamp.HasLow && x < e.Clamp.Low {
			x = e.Clamp.Low
		}
		if e.Clamp.HasHigh && x > e.Clamp.High {
			x = e.Clamp.High
		}
		row[j] = x
	}
}

// Check panics unless the operands cover a result of the given size.
func (e *Epilogue) Check(rows, cols int) {
	if e.Bias != nil {
		_ = e.Bias[:cols:len(e.Bias)]
	}
	if e.Residual != nil && rows > 0 {
		_ = e.Residual[: (rows-1)*e.ResidualStride+cols : len(e.Residual)]
	}
}

// Span is a run of neighbouring values in a row of A, counted from the row's start.
type Span struct{ Offset, Len int }

// Spans cuts runs of length values, one at each offset, into spans that suit Product.
func Spans(offsets []int, length int) []Span {
	spans := make([]Span, 0, len(offsets))
	step := EvenPart(length, maxDepth, 1)
	for _, offset := range offsets {
		for at := 0; at < length; at += step {
			spans = append(spans, Span{offset + at, min(step, length-at)})
		}
	}
	return spans
}

// Product describes one multiplication. Strides count elements.
type Product struct {
	A       []float32
	AStride int
	// RowStarts, if not nil, replaces AStride: row r starts at A[RowStarts[r]]. It never decreases.
	RowStarts []int
	// Spans, if not nil, lists where in a row its B.K values lie, by rising offset.
	Spans []Span
	// SpanRows, if not nil, is the row of B at which each span starts. Other rows are left out.
	SpanRows []int
	B        Packed
	C        []float32
	CStride  int
	Scratch  []float32 // as much as the form of B needs
	Epilogue
}

// Block is a rectangle of C. Col is a multiple of the panel width, and so is
// Col+Cols unless it is the last column.
type Block struct{ Row, Rows, Col, Cols int }

// Finisher goes on with each finished block of a result while it is still in the cache.
type Finisher interface {
	Finish(worker int, block Block)
}

// pass is the part of a product that one call of a panel kernel does.
type pass struct {
	Block
	spans       []Span
	depth       int       // the spans' total length
	b           []float32 // depth rows of the panel
	next        []float32 // what the following pass will read of B
	rowScales   []float32 // of words
	first, last bool
}

// Multiply computes one block of C on the calling goroutine.
func (p *Product) Multiply(block Block) {
	if block.Rows == 0 || block.Cols == 0 {
		return
	}
	p.checkBounds(block)
	if p.B.form.Rounds() {
		p.roundAndMultiply(block)
		return
	}
	if sweptPanels(block.Rows) > 1 {
		if block = p.sweep(block); block.Cols == 0 {
			return
		}
	}
	k, width, end := p.B.K, PanelWidth(p.B.level), block.Col+block.Cols
	step, span := EvenPart(k, maxDepth, 1), 0
	var whole [1]Span
	for done := 0; ; {
		var s pass
		s.Row, s.Rows, s.first = block.Row, block.Rows, done == 0 && span == 0
		if len(p.Spans) == 0 {
			whole[0] = Span{done, min(step, k-done)}
			s.spans, s.depth, s.last = whole[:], whole[0].Len, done+whole[0].Len == k
		} else {
			if p.SpanRows != nil {
				done = p.SpanRows[span]
			}
			from := span
			for ; span < len(p.Spans) && s.depth+p.Spans[span].Len <= maxDepth && (p.SpanRows == nil || p.SpanRows[span] == done+s.depth); span++ {
				s.depth += p.Spans[span].Len
			}
			s.spans, s.last = p.Spans[from:span], span == len(p.Spans)
		}
		for s.Col = block.Col; s.Col < end; s.Col += width {
			s.Cols, s.b = min(width, end-s.Col), p.B.from(done, s.Col)
			switch {
			case s.Col+width < end:
				s.next = p.B.from(done, s.Col+width)
			case !s.last && p.SpanRows != nil:
				s.next = p.B.from(p.SpanRows[span], block.Col)
			case !s.last:
				s.next = p.B.from(done+s.depth, block.Col)
			case end < p.B.N:
				s.next = p.B.from(0, end)
			default:
				s.next = p.B.following()
			}
			if p.B.form != Floats {
				p.widen(&s)
			}
			p.multiplyPanel(&s)
		}
		if done += s.depth; s.last {
			return
		}
	}
}

// mostSweptRows is the most rows that a sweep is faster for. It takes them three at a time.
const mostSweptRows = 8

// sweptPanels is how many panels the kernels read side by side for so many rows.
func sweptPanels(rows int) int {
	switch {
	case rows == 1:
		return 4
	case rows <= mostSweptRows:
		return 2
	default:
		return 1
	}
}

// checkBounds panics, as Go code would, if the assembly would leave an operand.
func (p *Product) checkBounds(b Block) {
	p.checkResult(b)
	p.checkRows(b.Row + b.Rows - 1)
}

func (p *Product) checkResult(b Block) {
	row, col := b.Row+b.Rows-1, b.Col+b.Cols-1
	_ = p.C[row*p.CStride+col]
	p.Check(row+1, col+1)
}

// checkRows is checkBounds for the rows of A up to a last one.
func (p *Product) checkRows(row int) {
	reach := p.B.K
	if n := len(p.Spans); n > 0 {
		reach = p.Spans[n-1].Offset + p.Spans[n-1].Len
	}
	if reach > 0 {
		_ = p.A[p.rowStart(row)+reach-1]
	}
}

func (p *Product) rowStart(row int) int {
	if p.RowStarts != nil {
		return p.RowStarts[row]
	}
	return row * p.AStride
}

// CeilDiv divides and rounds up.
func CeilDiv(a, b int) int { return (a + b - 1) / b }

// EvenPart returns the size that cuts total into the fewest nearly equal
// parts of about limit or less, rounded up to a multiple of unit.
func EvenPart(total, limit, unit int) int {
	if total <= limit && unit == 1 {
		return max(total, 1)
	}
	parts := max(CeilDiv(total, limit), 1)
	return max(CeilDiv(CeilDiv(total, parts), unit), 1) * unit
}
