package gemm

import "math"

// In Tiles, both operands are rounded to bfloat16, and AMX sums their products in float32.
//
// B is strips of 32 columns. For every step of 32 rows a strip has two tiles, one for each 16 columns,
// and a line of a tile has two rows of B, in turns. Rounded rows of A have a line each for every step.
const (
	tileSide  = 32
	stepSize  = tileSide * tileSide / 2
	tileSums  = tileSide * tileSide
	pairWidth = 16
)

func tileSteps(k int) int { return CeilDiv(k, tileSide) }

func tilesSize(k, n int) int { return tileSteps(k) * tileSteps(n) * stepSize }

// tileRoom is the lines in a step of so many rows of A. A tile may reach past the last row, and an
// odd number keeps the steps of one row out of each other's way in the cache.
func tileRoom(rows int) int { return (rows + pairWidth) | 1 }

// tileLine returns the memory that starts at the line with an element.
func (b *Packed) tileLine(row, col int) []float32 {
	step := col/tileSide*tileSteps(b.K) + row/tileSide
	return b.data[step*stepSize+(col%tileSide/pairWidth*pairWidth+row%tileSide/2)*lineValues:]
}

func (b *Packed) tileElement(row, col int) float32 {
	return math.Float32frombits(uint32(as[uint16](b.tileLine(row, col))[col%pairWidth*2+row%2]) << 16)
}
