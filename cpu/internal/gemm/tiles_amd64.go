package gemm

//go:generate go run -C ../../../tools ./asmgen amx gemm

import (
	"math"
	"unsafe"
)

// tilePanel stores a panel of float32 values as tiles.
func (b *Packed) tilePanel(col int, panel []float32) {
	width := b.width(col)
	_ = panel[b.K*width-1]
	for at := 0; at < width; at += tileSide {
		if strip := b.tileLine(0, col+at)[:tileSteps(b.K)*stepSize]; at+pairWidth == width {
			clear(strip)
		} else if b.K%tileSide != 0 {
			clear(strip[len(strip)-stepSize:])
		}
	}
	for at := 0; at < width; at += pairWidth {
		narrowStripAVX512(&b.tileLine(0, col+at)[0], &panel[at], 4*width, b.K)
	}
}

// narrowArgs tells a kernel to round a piece of some rows of A: a first step, some whole ones, and a last.
type narrowArgs struct {
	a, dst              *float32
	rowStarts           *int
	aStride, rows       int // aStride counts values
	step                int // in bytes
	lead, whole         int // the piece starts at value lead of its first step
	firstMask, lastMask uint64
}

var zeroStep [tileSide]float32

// narrow is round for Tiles, in which infinities and NaN need no care.
func (p *Product) narrow(r *rounded, at, first, count int) {
	const together = 16 // rows whose windows overlap while they are in the cache
	var args narrowArgs
	args.step = 4 * r.blockSize()
	end := tileSteps(p.B.K) * tileSide
	_ = r.memory[(tileSteps(p.B.K)-1)*r.blockSize()+(at+count)*lineValues-1]
	for done := 0; done < count; done += together {
		args.rows = min(together, count-done)
		write := func(from, length int) {
			args.dst, args.lead, args.firstMask = &r.memory[from/tileSide*r.blockSize()+(at+done)*lineValues], from%tileSide, 0
			if args.lead > 0 {
				part := min(length, tileSide-args.lead)
				args.firstMask, length = (1<<part-1)<<args.lead, length-part
			}
			args.whole, args.lastMask = length/tileSide, 1<<(length%tileSide)-1
			narrowRowsAVX512(&args)
		}
		filled := 0
		zeroTo := func(end int) {
			for args.a, args.aStride, args.rowStarts = &zeroStep[0], 0, nil; filled < end; {
				length := min(end-filled, tileSide-filled%tileSide)
				write(filled, length)
				filled += length
			}
		}
		p.eachPiece(0, p.B.K, func(offset, from, length int) {
			zeroTo(from)
			if args.aStride = p.AStride; p.RowStarts != nil {
				args.a, args.rowStarts = &p.A[offset], &p.RowStarts[first+done]
			} else {
				args.a = &p.A[(first+done)*p.AStride+offset]
			}
			write(from, length)
			filled = from + length
		})
		zeroTo(end)
	}
}

// amxArgs tells the kernel to multiply some rounded rows by some strips. Strides are in bytes.
type amxArgs struct {
	a, sums                 *float32
	b, c, bias, residual    *float32 // the kernel moves these on, but not after the last strip
	cStride, residualStride int
	rows, strips, steps     int
	aStep, stripBytes       int
	ahead                   Streams // the kernel aims it at each next strip
	aheadRounds             int     // in each step
	lastMask                uint64  // the columns of the last strip
	low, high               float32
}

// multiplyTiles is multiplyRounded for Tiles.
func (p *Product) multiplyTiles(r *rounded, at int, block Block) {
	const roundsInAStep = stepSize / lineValues / 8
	var (
		room [tileSums + lineValues]float32
		args amxArgs
	)
	e := p.From(block.Row, block.Col)
	args.a, args.aStep, args.sums = &r.memory[at*lineValues], 4*r.blockSize(), &room[-uintptr(unsafe.Pointer(&room[0]))/4%lineValues]
	args.rows, args.strips, args.steps = block.Rows, tileSteps(block.Cols), tileSteps(p.B.K)
	args.stripBytes, args.aheadRounds = 4*args.steps*stepSize, CeilDiv(roundsInAStep, tileSteps(block.Rows))
	args.ahead.Aim(as[byte](p.B.data[:args.steps*stepSize]), args.aheadRounds*args.steps*tileSteps(block.Rows))
	args.lastMask = math.MaxUint32 >> (args.strips*tileSide - block.Cols)
	args.low, args.high = e.Clamp.Bounds()
	args.cStride, args.residualStride = 4*p.CStride, 4*e.ResidualStride
	args.b, args.c = &p.B.tileLine(0, block.Col)[0], &p.C[block.Row*p.CStride+block.Col]
	args.bias, args.residual = unsafe.SliceData(e.Bias), unsafe.SliceData(e.Residual)
	multiplyInTilesAVX512(&args)
}
