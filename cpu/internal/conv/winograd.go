package conv

import (
	"math/bits"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/pool"
)

const (
	winogradUnit = 16 // the transforms take multiples of so many channels, and need no masks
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
	rows, cols          []lattice
	down, across, tiles int // tiles in a lattice's column, in its row, and in the batch
	blockTiles, threads int
	// Planes are a cache line further apart than they need be, to fall in different cache sets.
	inStride, outStride int
	// In words, a few tiles at a time are spread, and then rounded into planes of their own.
	spreadTogether, roundedStride int
	zeros                         []float32
	spread                        []int // for each worker, the block of tiles whose input planes it holds
	runners                       []vec.Runner
	uneven                        []uint64 // for each worker, a bit for each tile of that block that is computed directly
}

// lattice is every so many windows of a dilated axis, which are an undilated one over every so many pixels.
type lattice struct {
	Axis
	in, out int // its first pixel and its first window
}

func (a Axis) lattices() []lattice {
	all := make([]lattice, min(a.Dilation, a.Out))
	for out := range all {
		in := ((out-a.Pad)%a.Dilation + a.Dilation) % a.Dilation
		all[out] = lattice{Axis{
			In: gemm.CeilDiv(max(a.In-in, 0), a.Dilation), Out: gemm.CeilDiv(a.Out-out, a.Dilation),
			Kernel: a.Kernel, Stride: 1, Dilation: 1, Pad: (in + a.Pad - out) / a.Dilation,
		}, in, out}
	}
	return all
}

// place is where a tile lies: its image of Y, its lattices, and its first window in those.
type place struct {
	h, w             *lattice
	image, top, left int
}

func (k *winograd) locate(tile int) place {
	line, grid := tile/k.across, tile/(k.across*k.down)
	return place{
		h: &k.rows[grid/len(k.cols)%len(k.rows)], w: &k.cols[grid%len(k.cols)],
		image: grid / (len(k.cols) * len(k.rows)), top: line % k.down * k.side, left: tile % k.across * k.side,
	}
}

// advance moves p on to a tile from the one before it. Within a row, that takes no division.
func (k *winograd) advance(p *place, tile int) {
	if p.left += k.side; p.left == k.across*k.side {
		*p = k.locate(tile)
	}
}

// input returns where a pixel of a tile's lattices starts in a slice of X.
func (k *winograd) input(p *place, y, x int) int {
	return ((p.h.in+y*k.shape.H.Dilation)*k.shape.W.In + p.w.in + x*k.shape.W.Dilation) * k.channels
}

// output returns the pixel of Y for a window of a tile's lattices.
func (k *winograd) output(p *place, y, x int) int {
	return (p.image*k.shape.H.Out+p.h.out+y*k.shape.H.Dilation)*k.shape.W.Out + p.w.out + x*k.shape.W.Dilation
}

func newWinograd(l Layout, s Shape, threads int) *winograd {
	const blockTiles, tileRows = 30, 6
	k := &winograd{Layout: l.stacked(), channels: l.In, shape: s, rows: s.H.lattices(), cols: s.W.lattices()}
	k.down, k.across = gemm.CeilDiv(s.H.Out, l.side*s.H.Dilation), gemm.CeilDiv(s.W.Out, l.side*s.W.Dilation)
	k.tiles, k.zeros = s.Batch*s.D.Out*len(k.rows)*len(k.cols)*k.down*k.across, make([]float32, max(l.In, winogradCols))
	k.blockTiles = gemm.EvenPart(k.tiles, blockTiles, 1)
	if k.chunks() < 4*threads && threads > 1 {
		k.blockTiles = gemm.EvenPart(k.tiles, 3*tileRows, 1)
	}
	k.threads = max(1, min(threads, k.chunks()))
	if k.spreadTogether = k.blockTiles; l.form.Rounds() {
		k.spreadTogether, k.roundedStride = gemm.RoundedRows, l.form.Scratch(l.level, k.blockTiles, k.In)+winogradUnit
	}
	k.inStride, k.outStride = gemm.CeilDiv(k.spreadTogether*k.In, winogradUnit)*winogradUnit+winogradUnit, k.blockTiles*winogradCols+winogradUnit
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
	return k.planes()*(k.inStride+k.roundedStride+k.outStride) + max(maxPlanes*winogradUnit+winogradCols, k.guardScratch())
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
	rounded := in[k.planes()*k.inStride:]
	out := rounded[k.planes()*k.roundedStride:]
	spare := out[k.planes()*k.outStride:]
	p := gemm.Product{AStride: k.In, CStride: winogradCols}
	if k.spread[worker] != block {
		k.spread[worker] = block
		k.uneven[worker] = k.findUneven(worker, spare, first, tiles)
		for at := 0; at < tiles; at += k.spreadTogether {
			count := min(k.spreadTogether, tiles-at)
			k.spreadTiles(in, spare, first+at, count)
			p.B = k.plane(k.Operands.Filter, col, 0)
			for plane := 0; plane < k.planes() && k.form.Rounds(); plane++ {
				p.A, p.Scratch = in[plane*k.inStride:], rounded[plane*k.roundedStride:]
				p.Round(k.blockTiles, at, count)
			}
		}
	}
	for plane := range k.planes() {
		if p.B, p.C = k.plane(k.Operands.Filter, col, plane), out[plane*k.outStride:]; k.form.Rounds() {
			p.Scratch = rounded[plane*k.roundedStride:]
			p.MultiplyRounded(k.blockTiles, gemm.Block{Rows: tiles, Cols: cols})
		} else {
			p.A = in[plane*k.inStride:]
			p.Multiply(gemm.Block{Rows: tiles, Cols: cols})
		}
	}
	k.gatherTiles(out, spare, gemm.Block{Row: first, Rows: tiles, Col: col, Cols: cols}, k.uneven[worker])
	for left := k.uneven[worker]; left != 0; left &= left - 1 {
		k.convolveTile(spare, first+bits.TrailingZeros64(left), col, cols)
	}
	for tile := first; tile < first+tiles && k.Finisher != nil; {
		p, run := k.locate(tile), min(first+tiles-tile, k.across-tile%k.across)
		end, step := min(p.left+run*k.side, p.w.Out), run*k.side
		if k.shape.W.Dilation > 1 {
			step = 1
		}
		for y := p.top; y < min(p.top+k.side, p.h.Out); y++ {
			for x := p.left; x < end; x += step {
				k.finish(worker, gemm.Block{Row: k.output(&p, y, x), Rows: min(step, end-x), Col: col, Cols: cols})
			}
		}
		tile += run
	}
}

// slice returns the image of X that an image of Y reads through one plane of taps, or nil for padding.
func (k *winograd) slice(image, tap int) []float32 {
	s := &k.shape
	if s.D == Flat {
		return k.X[image*s.H.In*s.W.In*k.channels:]
	}
	if z := image%s.D.Out*s.D.Stride - s.D.Pad + tap*s.D.Dilation; z >= 0 && z < s.D.In {
		return k.X[(image/s.D.Out*s.D.In+z)*s.H.In*s.W.In*k.channels:]
	}
	return nil
}

func (k *winograd) spreadTiles(planes, spare []float32, first, tiles int) {
	args := transformArgs{planeStride: 4 * k.inStride, spare: &spare[0]}
	p := k.locate(first)
	for i := range tiles {
		for tap := range k.shape.D.Kernel {
			slice, row := k.slice(p.image, tap), planes[i*k.In+tap*k.channels:]
			k.spreadChannels(&args, &p, slice, row, 0, k.channels/winogradUnit*winogradUnit)
			if k.channels%winogradUnit != 0 { // the last ones overlap those before them
				k.spreadChannels(&args, &p, slice, row, k.channels-winogradUnit, winogradUnit)
			}
		}
		k.advance(&p, first+i+1)
	}
}

func (k *winograd) spreadChannels(args *transformArgs, p *place, slice, planes []float32, channel, channels int) {
	side, step, top, left := k.side+2, k.shape.W.Dilation*k.channels, p.top-p.h.Pad, p.left-p.w.Pad
	for row := range side {
		pixels, width := args.pixels[row*side:][:side], uint(p.w.In)
		if slice == nil || uint(top+row) >= uint(p.h.In) {
			width = 0
		}
		for col, at := 0, k.input(p, top+row, left)+channel; col < len(pixels); col, at = col+1, at+step {
			if uint(left+col) < width {
				pixels[col] = &slice[at]
			} else {
				pixels[col] = &k.zeros[0]
			}
		}
	}
	args.planes, args.channelBytes = &planes[channel], 4*channels
	spread(k.level, k.side, args)
}

// gatherTiles writes Y from the output planes. The rows of block are tiles, and skipped has a bit for each.
func (k *winograd) gatherTiles(planes, spare []float32, block gemm.Block, skipped uint64) {
	args := transformArgs{planeStride: 4 * k.outStride, channelBytes: 4 * block.Cols, spare: &spare[0], bias: &k.zeros[0]}
	args.low, args.high = k.Clamp.Bounds()
	if k.Bias != nil {
		args.bias = &k.Bias[block.Col]
	}
	p, step := k.locate(block.Row), k.shape.W.Dilation*k.Out
	for i := range block.Rows {
		for row := range k.side {
			for col, at := 0, k.output(&p, p.top+row, p.left)*k.Out+block.Col; col < k.side; col, at = col+1, at+step {
				pixel, residual := &spare[maxPlanes*winogradUnit], &k.zeros[0]
				if p.top+row < p.h.Out && p.left+col < p.w.Out {
					if pixel = &k.Y[at]; k.Residual != nil {
						residual = &k.Residual[at]
					}
				}
				args.pixels[row*k.side+col], args.residuals[row*k.side+col] = pixel, residual
			}
		}
		if args.planes = &planes[i*winogradCols]; skipped>>i&1 == 0 {
			gather(k.level, k.side, &args)
		}
		k.advance(&p, block.Row+i+1)
	}
}
