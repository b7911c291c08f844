package gemm

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/internal/host/isa"
)

// Lanes is the number of values in one of the level's vectors.
func Lanes(level isa.Level) int {
	switch level {
	case isa.AVX512:
		return 16
	case isa.AVX2:
		return 8
	case isa.NEON:
		return 4
	default:
		return portableWidth
	}
}

// PanelWidth is the number of columns that the level's kernels compute at once.
func PanelWidth(level isa.Level) int {
	switch level {
	case isa.AVX512:
		return 64
	case isa.AVX2, isa.NEON:
		return 16
	default:
		return portableWidth
	}
}

// Flag returns a condition as the word that assembly kernels test.
func Flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// Aligned returns room for n values that starts on a cache line. It is not cleared.
func Aligned(n int) []float32 {
	const line = 16
	data := unsafe.Slice((*float32)(unsafe.Pointer(&hostmem.Dirty(4 * (n + line - 1))[0])), n+line-1)
	skip := int(-uintptr(unsafe.Pointer(&data[0])) / 4 % line)
	return data[skip : skip+n : skip+n]
}

// Matrix is a view of Rows by Cols values. Strides count elements.
type Matrix struct {
	Data                 []float32
	Rows, Cols           int
	RowStride, ColStride int
}

// Columns returns the view of n columns, from col onwards.
func (m Matrix) Columns(col, n int) Matrix {
	if m.Cols = n; m.Rows > 0 {
		m.Data = m.Data[col*m.ColStride:]
	}
	return m
}

// Packed is a K by N matrix as a sequence of panels. A panel holds
// PanelWidth columns row by row; the last is only as many vectors wide as it needs.
type Packed struct {
	K, N  int
	level isa.Level
	form  Form
	data  []float32 // may go on into the next matrix
}

// PackedSize is the number of values that a packed k by n matrix takes.
func PackedSize(level isa.Level, k, n int) int {
	spare := Lanes(level) - 1 // of a power of two
	return k * ((n + spare) &^ spare)
}

// NewPacked lays a k by n matrix over the start of memory, without writing to
// it. Whatever follows in memory is taken to be the next matrix in use, and is prefetched.
func NewPacked(level isa.Level, memory []float32, k, n int) Packed {
	return Floats.Over(level, memory, k, n)
}

// layOver is Form.Over in place.
func (b *Packed) layOver(level isa.Level, form Form, memory []float32, k, n int) {
	_ = memory[:form.Size(level, k, n):len(memory)]
	b.K, b.N, b.level, b.form, b.data = k, n, level, form, memory
}

// Panels is the number of panels.
func (b Packed) Panels() int { return CeilDiv(b.N, PanelWidth(b.level)) }

// width is the length of a row in the panel that starts at col.
func (b *Packed) width(col int) int { return min(PanelWidth(b.level), PackedSize(b.level, 1, b.N-col)) }

// from returns the memory that starts at a row of the panel that starts at col, in any form but words.
func (b *Packed) from(row, col int) []float32 {
	at := col*b.K + row*b.width(col)
	if b.form != Floats {
		at /= 2
	}
	return b.data[at:]
}

// Set changes one element. Like Fill, it is for Floats.
func (b Packed) Set(row, col int, value float32) {
	inPanel := col % PanelWidth(b.level)
	b.from(row, col-inPanel)[inPanel] = value
}

func (b *Packed) following() []float32 {
	if size := b.form.Size(b.level, b.K, b.N); size < len(b.data) {
		return b.data[size:]
	}
	return b.data
}

// Fill packs scale times m, which is K by N.
func (b Packed) Fill(m Matrix, scale float32) {
	for panel := range b.Panels() {
		b.FillPanel(panel, 0, m, scale)
	}
}

// FillPanel packs one panel's columns of scale times m, which has N columns, from row downwards.
func (b Packed) FillPanel(panel, row int, m Matrix, scale float32) {
	if m.Rows == 0 {
		return
	}
	col := panel * PanelWidth(b.level)
	width := b.width(col)
	dst := b.from(row, col)[:m.Rows*width]
	m = m.Columns(col, min(width, b.N-col))
	doneRows, doneCols := packBlocks(b.level, dst, width, m, scale)
	k := 0
	if doneCols == width {
		k = doneRows
	}
	for ; k < m.Rows; k++ {
		out, in, from := dst[k*width:][:width], m.Data[k*m.RowStride:], 0
		if k < doneRows {
			from = doneCols
		}
		for j := from; j < m.Cols; j++ {
			out[j] = scale * in[j*m.ColStride]
		}
		clear(out[m.Cols:])
	}
}
