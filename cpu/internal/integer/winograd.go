package integer

import (
	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/pool"
)

// F(2x2, 3x3) finds a patch of 2 by 2 results with 16 multiplications for each channel, not 36. On
// integers it is exact: the weights are scaled by 4 to avoid halves, and both transforms fit in words.
// So it suits the kernels that work on words anyway.
const (
	planes      = 16
	patchCols   = 32 // are summed at a time
	mostPatches = 56
	// Four times a sum must fit in int32.
	mostPatchChannels = (1 << 29) / (9 * 255 * 255)
)

// patchKernels are the transforms.
type patchKernels struct {
	fromBytes func(*windowArgs)
	terms     func(*prepareArgs)
	toSums    func(*patchArgs)
}

// SuitsWinograd reports whether PackConstant uses F(2x2, 3x3) for a filter.
func (k *Kernels) SuitsWinograd(f Filter) bool {
	return k.patches != nil && f.Winograd && f.Groups == 1 && f.In%group == 0 && f.In >= 2*group && f.In <= mostPatchChannels && f.Out >= patchCols
}

// IsWinograd reports whether the weights are packed for F(2x2, 3x3).
func (w *Weights) IsWinograd() bool { return w.patchOffsets != nil }

// packWinograd stores, for each panel, its 16 planes of words.
func (w *Weights) packWinograd(weights, zeros []byte, threads int) {
	size := w.panelsInGroup() * planes * 2 * w.In * w.kernels.panelCols
	w.packed, w.source, w.patchOffsets = as[byte](&gemm.Aligned(size / 4)[0], size), weights, make([]int32, 4*roundUp(w.Out, patchCols))
	clear(w.packed)
	w.setZeros(zeros)
	pool.For(threads, w.panelsInGroup(), (*patchPacker)(w))
	w.source, w.hasZeros = nil, false
}

type patchPacker Weights

// Chunk implements pool.Task.
func (w *patchPacker) Chunk(_, panel int) {
	width := w.kernels.panelCols
	plane := w.In * width
	words, first := as[int16](&w.packed[2*panel*planes*plane], planes*plane), panel*width
	pairs := make([][4][4]int32, min(width, w.Out-first))
	for channel := 0; channel < w.In; channel += 4 {
		for lane := range pairs {
			var quad [4][4][4]int32
			for i := range quad {
				w.transform(&quad[i], first+lane, channel+i)
			}
			for i := range planes {
				y, x := i/4, i%4
				b0, b1, b2, b3, at := quad[0][y][x], quad[1][y][x], quad[2][y][x], quad[3][y][x], words[i*plane+channel*width+2*lane:]
				at[0], at[1], at[2*width], at[2*width+1] = int16(b0), int16(b1), int16(b2), int16(b3)
				pairs[lane][y][x] -= b0*b2 + b1*b3
			}
		}
	}
	ends := func(m [4]int32) [2]int32 { return [2]int32{m[0] + m[1] + m[2], m[1] - m[2] - m[3]} }
	for lane, m := range pairs {
		col := first + lane
		for x := range 2 {
			for y, offset := range ends([4]int32{ends(m[0])[x], ends(m[1])[x], ends(m[2])[x], ends(m[3])[x]}) {
				w.patchOffsets[(col/patchCols*4+2*y+x)*patchCols+col%patchCols] = offset
			}
		}
	}
}

// transform spreads the nine weights of a column and a channel over the planes, and adds them to the total.
func (w *patchPacker) transform(to *[4][4]int32, col, channel int) {
	spread := func(a, b, c int32) [4]int32 { return [4]int32{2 * a, a + b + c, a - b + c, 2 * c} }
	var g [9]int32
	flip, zero, total := byte(flipBits(w.Signed, true)), w.zeros[col], int32(0)
	for i, b := range w.source[(col*w.In+channel)*9:][:9] {
		g[i] = int32(int8(b^flip)) - zero
		total += g[i]
	}
	w.totals[col] += total
	left, middle, right := spread(g[0], g[3], g[6]), spread(g[1], g[4], g[7]), spread(g[2], g[5], g[8])
	for y := range to {
		to[y] = spread(left[y], middle[y], right[y])
	}
}

// winograd is a product whose rows are patches, once for each plane.
type winograd struct {
	product
	patches   windows // 4 by 4 pixels, two apart
	finishing []patchArgs
	pixelsAt  int
}

func newWinograd(w *Weights, shape conv.Shape, threads int) *winograd {
	halved := func(a conv.Axis) conv.Axis {
		a.Out, a.Kernel, a.Stride = gemm.CeilDiv(a.Out, 2), 4, 2
		return a
	}
	grid := conv.Shape{Batch: shape.Batch, H: halved(shape.H), W: halved(shape.W)}
	p := &winograd{product: product{result: result{weights: w}, shape: shape, m: grid.Batch * grid.H.Out * grid.W.Out}}
	p.stride = roundUp(2*w.In, cacheLine) | cacheLine
	threads = max(1, min(threads, p.m*planes*w.In*w.Out/(2*leastWork)))
	p.cut(threads, mostPatches, patchCols)
	p.workers, p.finishing, p.patches = make([]productWorker, threads), make([]patchArgs, threads), newWindows(grid, w.In, planes, 1)
	p.patches.hire(threads)
	p.sumAt = planes * p.height() * p.stride
	p.pixelsAt = p.sumAt + planes*p.height()*4*patchCols
	p.termsAt = p.pixelsAt + 4*p.rows*4*patchCols
	p.workerBytes = p.termsAt + roundUp(planes*p.height()*8, cacheLine)
	return p
}

// height is the rows in a plane. An odd number spreads the planes over the cache.
func (p *winograd) height() int { return p.rows | 1 }

// Scratch implements Plan.
func (p *winograd) Scratch() int { return p.product.Scratch() + p.patches.paddingBytes() }

// Run implements Plan.
func (p *winograd) Run(o Operands) {
	p.begin(o, false)
	fill(o.Scratch[p.product.Scratch():p.Scratch()], byte(o.XZero))
	p.share(p)
	p.patches.release()
	clear(p.finishing)
}

// Chunk implements pool.Task.
func (p *winograd) Chunk(number, chunk int) {
	w, k, worker := p.weights, p.weights.kernels, &p.workers[number]
	memory := p.Operands.Scratch[p.scratch()+number*p.workerBytes:][:p.workerBytes]
	block, first := chunk/p.colBlocks, chunk%p.colBlocks*p.cols
	from, height := block*p.rows, p.height()
	to := min(from+p.rows, p.m)
	sums, terms := as[int32](&memory[p.sumAt], planes*height*patchCols), as[rowTerms](&memory[p.termsAt], planes*height)
	if worker.block != block {
		worker.block = block
		p.transformInput(number, memory, terms, from, to)
	}
	t, size, end := &worker.tile, 2*w.In*k.panelCols, min(first+p.cols, w.Out)
	t.aStride, t.sumsStride, t.steps = p.stride, 4*patchCols, w.In/k.depthStep
	for strip := first; strip < end; strip += patchCols {
		for col := strip; col < min(strip+patchCols, end); col += k.panelCols {
			for plane := range planes {
				row, panel := plane*height, w.packed[(col/k.panelCols*planes+plane)*size:]
				t.b = &panel[0]
				runTiles(t, k.wideTiles, sums[row*patchCols+col-strip:], memory[row*p.stride:], terms[row:][:to-from], panel, size)
			}
		}
		pixels, f := as[int32](&memory[p.pixelsAt], 4*p.rows*patchCols), &p.finishing[number]
		f.top, f.bottom, f.sums, f.offsets = &pixels[0], &pixels[len(pixels)/2], &sums[0], &w.patchOffsets[4*strip]
		f.plane, f.patches = height*4*patchCols, to-from
		k.patches.toSums(f)
		p.storePatches(number, pixels, from, to, gemm.Block{Col: strip, Cols: min(patchCols, end-strip)})
	}
}

func (p *winograd) transformInput(number int, memory []byte, terms []rowTerms, from, to int) {
	k, worker, across := p.weights.kernels.patches, &p.patches.workers[number], p.patches.shape.W.Out
	for patch, a := from, &worker.args; patch < to; patch += a.pixels {
		col := patch % across
		p.patches.aim(worker, p.X, p.Operands.Scratch[p.product.Scratch():], patch/across, col, col+to-patch)
		a.dst, a.dstStride, a.plane = &memory[(patch-from)*p.stride], p.stride, p.height()*p.stride
		a.channels, a.flip = p.weights.In, flipBits(p.XSigned, false)
		k.fromBytes(a)
	}
	a := &p.workers[number].prepare
	for plane := range planes {
		row := plane * p.height()
		a.src, a.terms, a.srcStride, a.rows, a.count = &memory[row*p.stride], &terms[row], p.stride, to-from, p.weights.In
		k.terms(a)
	}
}

// storePatches finishes the pixels of some patches, but for those beyond the image.
func (p *winograd) storePatches(number int, pixels []int32, from, to int, b gemm.Block) {
	across, down, width, height := p.patches.shape.W.Out, p.patches.shape.H.Out, p.shape.W.Out, p.shape.H.Out
	for patch, count := from, 0; patch < to; patch += count {
		line, col := patch/across, patch%across
		count = min(across-col, to-patch)
		for half, y := 0, 2*(line%down); half < 2 && y < height; half, y = half+1, y+1 {
			b.Row, b.Rows = (line/down*height+y)*width+2*col, min(2*count, width-2*col)
			p.store(&p.workers[number].finish, b, pixels[half*len(pixels)/2+2*(patch-from)*patchCols:], patchCols, &noTerms)
			if p.Finisher != nil {
				p.Finisher.Finish(number, b)
			}
		}
	}
}
