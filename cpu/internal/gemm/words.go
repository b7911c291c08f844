package gemm

import "math"

// In Words, K is cut into blocks. Within one, each row of A and each column of B is scaled to a fixed L2 norm
// and rounded to 16-bit integers. The two norms multiply to less than 2³¹, so no sum can overflow.
//
// Each row of B is first divided by a factor that brings it to the size of the others, and A's column is
// multiplied by it. So a large input with small weights does not drown the rest of its block.
//
// B is its factors, and then its panels. A panel has, for each block, a row of scales and then a row for every two of K.
const (
	mostWordDepth = 256
	leastWordSide = 32    // a smaller K or N does not repay the rounding of A and the scaling of sums
	wordUnit      = 32    // values that the widest kernel rounds at once
	rowNorm       = 32740 // and 65,500 for a column. Both leave room for rounding
)

func wordDepth(k int) int { return EvenPart(k, mostWordDepth, wordUnit) }

// wordRows is the rows that a panel has.
func wordRows(k int) int { return CeilDiv(k, wordDepth(k)) + CeilDiv(k, 2) }

func (b *Packed) factors() []float32 { return b.data[:b.K] }

// wordBlock returns the memory that starts at the scales of a block in the panel that starts at col.
func (b *Packed) wordBlock(block, col int) []float32 {
	return b.data[wholeLines(b.K)+col*wordRows(b.K)+block*(1+wordDepth(b.K)/2)*b.width(col):]
}

// RoundedRows is how many rows the kernel rounds at once. Memory for rounded rows is for a multiple of it.
const RoundedRows = 4

// rounded lays rows of A over memory. For each block of K, they have their scales and then their words.
type rounded struct {
	memory       []float32
	room, stride int // rows, and values in each
	scales       int // values before the rows; Tiles have none
}

func newRounded(form Form, memory []float32, rows, k int) rounded {
	if form == Tiles {
		return rounded{memory, tileRoom(rows), lineValues, 0}
	}
	room := CeilDiv(rows, RoundedRows) * RoundedRows
	return rounded{memory, room, wordDepth(k) / 2, wholeLines(room)}
}

func (r *rounded) blockSize() int { return r.scales + r.room*r.stride }

func roundedSize(form Form, rows, k int) int {
	r := newRounded(form, nil, rows, k)
	return CeilDiv(k, 2*r.stride) * r.blockSize()
}

func (r *rounded) from(block, row int) (scales, words []float32) {
	memory := r.memory[block*r.blockSize():][:r.blockSize()]
	return memory[row:r.room], memory[r.scales+row*r.stride:]
}

// eachPiece visits the parts of a row of A that meet some rows of B: where each lies, its first row of B, and its length.
func (p *Product) eachPiece(from, to int, visit func(offset, row, length int)) {
	if len(p.Spans) == 0 {
		visit(from, from, to-from)
	}
	for i, row := 0, 0; i < len(p.Spans); i, row = i+1, row+p.Spans[i].Len {
		if p.SpanRows != nil {
			row = p.SpanRows[i]
		}
		if first, end := max(row, from), min(row+p.Spans[i].Len, to); first < end {
			visit(p.Spans[i].Offset+first-row, first, end-first)
		} else if row >= to {
			return
		}
	}
}

// nextBlock returns the first block of so many rows of B, from one on, that any span meets, or one past the last.
// A product of nothing takes block 0.
func (p *Product) nextBlock(block, depth int) int {
	if p.SpanRows == nil || p.Spans[0].Len == 0 && block == 0 {
		return block
	}
	for i, row := range p.SpanRows {
		if row+p.Spans[i].Len > block*depth {
			return max(block, row/depth)
		}
	}
	return CeilDiv(p.B.K, depth)
}

// roundUnusual rounds a row whose squares are beyond float32's range, and reports whether it is finite.
// If not, it is left with a scale of zero.
func roundUnusual(scale *float32, words []int16, row []float32) bool {
	var squares float64
	for _, x := range row {
		squares += float64(x) * float64(x)
	}
	if !(squares <= math.MaxFloat64) {
		return false
	}
	*scale = math.Nextafter32(float32(math.Sqrt(squares)/rowNorm), math.MaxFloat32)
	for i, x := range row {
		words[i] = int16(math.RoundToEven(float64(x) / float64(*scale)))
	}
	return true
}

// redoInfinite computes the rows of a block that hold an infinity or a NaN. Their finite values do not count.
func (p *Product) redoInfinite(block Block) {
	for row := block.Row; row < block.Row+block.Rows; row++ {
		c, found, settled := p.C[row*p.CStride+block.Col:][:block.Cols], false, false
		p.eachPiece(0, p.B.K, func(offset, first, length int) {
			for i, x := range p.A[p.rowStart(row)+offset:][:length] {
				if x-x == 0 || settled {
					continue
				}
				if !found {
					clear(c)
				}
				found, settled = true, true
				for j := range c {
					if math.IsNaN(float64(x)) {
						c[j] = x
					} else {
						c[j] += x * p.B.At(first+i, block.Col+j)
					}
					settled = settled && math.IsNaN(float64(c[j]))
				}
			}
		})
		if found {
			p.From(row, block.Col).Apply(c)
		}
	}
}
