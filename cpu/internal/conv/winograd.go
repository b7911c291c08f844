package conv

import (
	"math/bits"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/pool"
)

const (
	winogradUnit = 16 // channel counts are multiples of this, so the transforms need no masks
	winogradCols = 64 // output channels in a chunk
	maxPlanes    = 36
)

// winograd is 3x3 convolution by Winograd's minimal filtering. A chunk takes a
// block of tiles through all three stages, so that nothing between them leaves the cache.
// The slices of a volume that a window reads count as more input channels.
type winograd struct {
	Layout       // stacked
	channels int // of X
	Operands
	shape               Shape
	down, across, tiles int // tiles in an image's column, in its row, and in the batch
	blockTiles, threads int
	// Planes are a cache line further apart than they need be, to fall in different cache sets.
	inStride, outStride int
	zeros               []float32
	spread              []int // for each worker, the block of tiles whose input planes it holds
	runners             []vec.Runner
	uneven              []uint64 // for each worker, a bit for each tile of that block that is computed directly
}

func newWinograd(l Layout, s Shape, threads int) *winograd {
	const blockTiles, tileRows = 30, 6
	k := &winograd{Layout: l.stacked(), channels: l.In, shape: s, down: gemm.CeilDiv(s.H.Out, l.side), across: gemm.CeilDiv(s.W.Out, l.side)}
	k.tiles, k.zeros = s.Batch*s.D.Out*k.down*k.across, make([]float32, max(l.In, winogradCols))
	k.blockTiles = gemm.EvenPart(k.tiles, blockTiles, 1)
	if k.chunks() < 4*threads && threads > 1 {
		k.blockTiles = gemm.EvenPart(k.tiles, 3*tileRows, 1)
	}
	k.threads = max(1, min(threads, k.chunks()))
	k.inStride, k.outStride = k.blockTiles*k.In+winogradUnit, k.blockTiles*winogradCols+winogradUnit
	k.spread, k.runners = make([]int, k.threads), vec.NewRunners(l.level, k.threads)
	k.uneven = make([]uint64, k.threads)
	return k
}

func (k *winograd) chunks() int {
	return gemm.CeilDiv(k.tiles, k.blockTiles) * gemm.CeilDiv(k.Out, winogradCols)
}

// A worker's scratch is its input planes, its output planes, and spare memory. The transforms use
// that, with a pixel to which tiles write what lies outside Y, and so does the guard.
func (k *winograd) workerScratch() int {
	return k.planes()*(k.inStride+k.outStride) + max(maxPlanes*winogradUnit+winogradCols, k.guardScratch())
}

func (k *winograd) Scratch() int { return k.threads * k.workerScratch() }

func (k *winograd) Run(o Operands) {
	k.Operands = o
	// The assembly trusts these lengths.
	s := k.shape
	_, _ = o.X[:s.inPixels()*k.channels:len(o.X)], o.Y[:s.outPixels()*k.Out:len(o.Y)]
	o.Check(s.outPixels(), k.Out)
	for worker := range k.spread {
		k.spread[worker] = -1
	}
	pool.Until(o.Stop, k.threads, k.chunks(), k)
	k.Operands = Operands{}
}

// transformArgs tells a generated transform to do one tile. Strides are in bytes.
type transformArgs struct {
	pixels       [maxPlanes]*float32 // row by row: the patch to read, or the tile to write
	residuals    [16]*float32
	planes       *float32 // the tile's row in the first plane
	planeStride  int
	channelBytes int
	spare, bias  *float32
	low, high    float32
}

func (k *winograd) Chunk(worker, chunk int) {
	parts := gemm.CeilDiv(k.Out, winogradCols)
	block, col := chunk/parts, chunk%parts*winogradCols
	first := block * k.blockTiles
	tiles, cols := min(k.blockTiles, k.tiles-first), min(winogradCols, k.Out-col)
	in := k.Operands.Scratch[worker*k.workerScratch():][:k.workerScratch()]
	out := in[k.planes()*k.inStride:]
	spare := out[k.planes()*k.outStride:]
	if k.spread[worker] != block {
		k.spread[worker] = block
		k.uneven[worker] = k.findUneven(worker, spare, first, tiles)
		k.spreadTiles(in, spare, first, tiles)
	}
	p := gemm.Product{AStride: k.In, CStride: winogradCols}
	for plane := range k.planes() {
		p.A, p.B, p.C = in[plane*k.inStride:], k.plane(k.Operands.Filter, col, plane), out[plane*k.outStride:]
		p.Multiply(gemm.Block{Rows: tiles, Cols: cols})
	}
	k.gatherTiles(out, spare, gemm.Block{Row: first, Rows: tiles, Col: col, Cols: cols}, k.uneven[worker])
	for left := k.uneven[worker]; left != 0; left &= left - 1 {
		k.convolveTile(spare, first+bits.TrailingZeros64(left), col, cols)
	}
	for tile := first; tile < first+tiles && k.Finisher != nil; {
		image, top, left := k.locate(tile)
		run := min(first+tiles-tile, k.across-tile%k.across)
		for y := top; y < min(top+k.side, k.shape.H.Out); y++ {
			row := (image*k.shape.H.Out+y)*k.shape.W.Out + left
			k.finish(worker, gemm.Block{Row: row, Rows: min(run*k.side, k.shape.W.Out-left), Col: col, Cols: cols})
		}
		tile += run
	}
}

// locate returns a tile's image and its first pixel in Y.
func (k *winograd) locate(tile int) (image, top, left int) {
	return tile / k.across / k.down, tile / k.across % k.down * k.side, tile % k.across * k.side
}

// slice returns the image of X that an image of Y reads through one plane of taps, or nil for padding.
func (k *winograd) slice(image, tap int) []float32 {
	s := &k.shape
	if z := image%s.D.Out*s.D.Stride - s.D.Pad + tap*s.D.Dilation; z >= 0 && z < s.D.In {
		return k.X[(image/s.D.Out*s.D.In+z)*s.H.In*s.W.In*k.channels:]
	}
	return nil
}

func (k *winograd) spreadTiles(planes, spare []float32, first, tiles int) {
	args := transformArgs{planeStride: 4 * k.inStride, channelBytes: 4 * k.channels, spare: &spare[0]}
	h, w, side := k.shape.H, k.shape.W, k.side+2
	slices := k.shape.D.Kernel
	for i := range tiles * slices {
		image, top, left := k.locate(first + i/slices)
		slice := k.slice(image, i%slices)
		for row := range side {
			y, pixels := top+row-h.Pad, args.pixels[row*side:][:side]
			for col := range pixels {
				if x := left + col - w.Pad; slice != nil && y >= 0 && y < h.In && x >= 0 && x < w.In {
					pixels[col] = &slice[(y*w.In+x)*k.channels]
				} else {
					pixels[col] = &k.zeros[0]
				}
			}
		}
		args.planes = &planes[i*k.channels]
		spread(k.level, k.side, &args)
	}
}

// gatherTiles writes Y from the output planes. The rows of block are tiles, and skipped has a bit for each.
func (k *winograd) gatherTiles(planes, spare []float32, block gemm.Block, skipped uint64) {
	args := transformArgs{planeStride: 4 * k.outStride, channelBytes: 4 * block.Cols, spare: &spare[0], bias: &k.zeros[0]}
	args.low, args.high = k.Clamp.Bounds()
	if k.Bias != nil {
		args.bias = &k.Bias[block.Col]
	}
	height, width := k.shape.H.Out, k.shape.W.Out
	for i := range block.Rows {
		if skipped>>i&1 != 0 {
			continue
		}
		image, top, left := k.locate(block.Row + i)
		for row := range k.side {
			for col := range k.side {
				pixel, residual := &spare[maxPlanes*winogradUnit], &k.zeros[0]
				if y, x := top+row, left+col; y < height && x < width {
					at := ((image*height+y)*width+x)*k.Out + block.Col
					if pixel = &k.Y[at]; k.Residual != nil {
						residual = &k.Residual[at]
					}
				}
				args.pixels[row*k.side+col], args.residuals[row*k.side+col] = pixel, residual
			}
		}
		args.planes = &planes[i*winogradCols]
		gather(k.level, k.side, &args)
	}
}
