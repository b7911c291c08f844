package conv

import (
	"github.com/kiln/kiln/internal/cpu/gemm"
	"github.com/kiln/kiln/internal/cpu/isa"
	"github.com/kiln/kiln/internal/cpu/pool"
)

const (
	winogradUnit = 16 // channel counts are multiples of this, so the transforms need no masks
	winogradCols = 64 // output channels in a chunk
	maxPlanes    = 36
)

// winogradPoints are where a tile side's polynomials are evaluated, besides
// infinity. They round several times less than the textbook's 0, ±1, ±2.
// The generated transforms assume them.
var winogradPoints = map[int][]float64{2: {0, 1, -1}, 4: {0, 0.625, -0.625, 1.5, -1.5}}

// winogradSide chooses the side of the output tile, or zero for no Winograd.
// Wider layers come with smaller images, where a large tile's fourfold
// weights take longer to fetch than its fewer multiplications save.
func winogradSide(level isa.Level, f Filter) int {
	switch pairs := f.In * f.Out; {
	case level < isa.AVX2 || f.Groups != 1 || f.H != 3 || f.W != 3:
		return 0
	case f.In%winogradUnit != 0 || f.Out%winogradUnit != 0 || min(f.In, f.Out) < 2*winogradUnit:
		return 0
	case pairs <= 256*256:
		return 4
	case pairs <= 512*512:
		return 2
	default:
		return 0
	}
}

// planes is the number of values in a transformed patch. Each has a product of its own.
func (l Layout) planes() int { return (l.side + 2) * (l.side + 2) }

// plane returns one plane's weights for the chunk of output channels that starts at col.
func (l Layout) plane(packed []float32, col, plane int) gemm.Packed {
	cols := min(winogradCols, l.Out-col)
	return gemm.NewPacked(l.level, packed[(col*l.planes()+plane*cols)*l.In:], l.In, cols)
}

// filterTransform returns the matrix that takes a filter's nine taps to its planes.
func filterTransform(side int) []float32 {
	var line [][3]float64
	for _, p := range winogradPoints[side] {
		scale := 1.0
		for _, q := range winogradPoints[side] {
			if q != p {
				scale /= p - q
			}
		}
		line = append(line, [3]float64{scale, scale * p, scale * p * p})
	}
	line = append(line, [3]float64{0, 0, 1})
	var matrix []float32
	for _, down := range line {
		for _, across := range line {
			for tap := range 9 {
				matrix = append(matrix, float32(down[tap/3]*across[tap%3]))
			}
		}
	}
	return matrix
}

// packWinograd transforms a chunk of output channels. The transform is a
// product over the taps, which writes one row of a panel in every plane.
func (p *Packer) packWinograd(col int) {
	cols, width := min(winogradCols, p.Out-col), gemm.PanelWidth(p.level)
	taps := gemm.Aligned(9 * winogradUnit * width)
	transform := gemm.Product{A: filterTransform(p.side), AStride: 9, CStride: p.In * cols}
	for panel := 0; panel < cols; panel += width {
		n := min(width, cols-panel)
		for in := 0; in < p.In; in += winogradUnit {
			weights := gemm.Matrix{Data: p.weights[((col+panel)*p.In+in)*9:], Rows: 9 * winogradUnit, Cols: n, RowStride: 1, ColStride: 9 * p.In}
			gemm.NewPacked(p.level, taps, weights.Rows, n).Fill(weights, 1)
			for channel := range winogradUnit {
				transform.B = gemm.NewPacked(p.level, taps[channel*9*n:], 9, n)
				transform.C = p.dst[(col*p.planes()+panel)*p.In+(in+channel)*n:]
				transform.Multiply(gemm.Block{Rows: p.planes(), Cols: n})
			}
		}
	}
}

// winograd is 3x3 convolution by Winograd's minimal filtering. A chunk takes a
// block of tiles through all three stages, so that nothing between them leaves the cache.
type winograd struct {
	Layout
	Operands
	shape               Shape
	down, across, tiles int // tiles in an image's column, in its row, and in the batch
	blockTiles, threads int
	// Planes are a cache line further apart than they need be, to fall in different cache sets.
	inStride, outStride int
	zeros               []float32
	spread              []int // for each worker, the block of tiles whose input planes it holds
}

func newWinograd(l Layout, s Shape, threads int) *winograd {
	const blockTiles, tileRows = 30, 6
	k := &winograd{Layout: l, shape: s, down: gemm.CeilDiv(s.H.Out, l.side), across: gemm.CeilDiv(s.W.Out, l.side)}
	k.tiles, k.zeros = s.Batch*k.down*k.across, make([]float32, max(l.In, winogradCols))
	k.blockTiles = gemm.EvenPart(k.tiles, blockTiles, 1)
	if k.chunks() < 4*threads && threads > 1 {
		k.blockTiles = gemm.EvenPart(k.tiles, 3*tileRows, 1)
	}
	k.threads = max(1, min(threads, k.chunks()))
	k.inStride, k.outStride = k.blockTiles*l.In+winogradUnit, k.blockTiles*winogradCols+winogradUnit
	k.spread = make([]int, k.threads)
	return k
}

func (k *winograd) chunks() int {
	return gemm.CeilDiv(k.tiles, k.blockTiles) * gemm.CeilDiv(k.Out, winogradCols)
}

// A worker's scratch is its input planes, its output planes, the transforms'
// spare memory, and a pixel to which tiles write what lies outside Y.
func (k *winograd) workerScratch() int {
	return k.planes()*(k.inStride+k.outStride) + maxPlanes*winogradUnit + winogradCols
}

func (k *winograd) Scratch() int { return k.threads * k.workerScratch() }

func (k *winograd) Run(o Operands) {
	k.Operands = o
	// The assembly trusts these lengths.
	s := k.shape
	_, _ = o.X[:s.Batch*s.H.In*s.W.In*k.In:len(o.X)], o.Y[:s.outPixels()*k.Out:len(o.Y)]
	o.Check(s.outPixels(), k.Out)
	for worker := range k.spread {
		k.spread[worker] = -1
	}
	pool.For(k.threads, k.chunks(), k)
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
		k.spreadTiles(in, spare, first, tiles)
	}
	p := gemm.Product{AStride: k.In, CStride: winogradCols}
	for plane := range k.planes() {
		p.A, p.B, p.C = in[plane*k.inStride:], k.plane(k.Operands.Filter, col, plane), out[plane*k.outStride:]
		p.Multiply(gemm.Block{Rows: tiles, Cols: cols})
	}
	k.gatherTiles(out, spare, gemm.Block{Row: first, Rows: tiles, Col: col, Cols: cols})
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

func (k *winograd) spreadTiles(planes, spare []float32, first, tiles int) {
	args := transformArgs{planeStride: 4 * k.inStride, channelBytes: 4 * k.In, spare: &spare[0]}
	h, w, side := k.shape.H, k.shape.W, k.side+2
	for i := range tiles {
		image, top, left := k.locate(first + i)
		for row := range side {
			y, pixels := top+row-h.Pad, args.pixels[row*side:][:side]
			for col := range pixels {
				if x := left + col - w.Pad; y >= 0 && y < h.In && x >= 0 && x < w.In {
					pixels[col] = &k.X[((image*h.In+y)*w.In+x)*k.In]
				} else {
					pixels[col] = &k.zeros[0]
				}
			}
		}
		args.planes = &planes[i*k.In]
		spread(k.level, k.side, &args)
	}
}

// gatherTiles writes Y from the output planes. The rows of block are tiles.
func (k *winograd) gatherTiles(planes, spare []float32, block gemm.Block) {
	args := transformArgs{planeStride: 4 * k.outStride, channelBytes: 4 * block.Cols, spare: &spare[0], bias: &k.zeros[0]}
	args.low, args.high = k.Clamp.Bounds()
	if k.Bias != nil {
		args.bias = &k.Bias[block.Col]
	}
	height, width := k.shape.H.Out, k.shape.W.Out
	for i := range block.Rows {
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
