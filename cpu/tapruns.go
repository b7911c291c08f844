package cpu

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
)

// This file has the kernels that take one plane at a time through its runs of taps, at any rank.

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, _ *spatial.Col2Im) error { return needFloat32(n.Inputs[0]) }, compileCol2Im)
}

// goesByRuns reports whether a pool is one that the window kernels lack.
func goesByRuns(n *graph.Node, op *spatial.Pool) bool {
	return op.Kind == spatial.LpPool || len(n.Outputs) > 1 && n.Outputs[1] != nil
}

// tapBlock is rows runs of one tap, which lie evenly apart among the windows and among the pixels.
type tapBlock struct {
	spatial.TapRun
	rows, windowStride, pixelStride int
}

func tapBlocks(runs []spatial.TapRun) (blocks []tapBlock) {
	for _, run := range runs {
		if len(blocks) > 0 {
			b := &blocks[len(blocks)-1]
			if b.rows == 1 {
				b.windowStride, b.pixelStride = run.Window-b.Window, run.Pixel-b.Pixel
			}
			if run.Tap == b.Tap && run.Count == b.Count && run.Window == b.Window+b.rows*b.windowStride && run.Pixel == b.Pixel+b.rows*b.pixelStride {
				b.rows++
				continue
			}
		}
		blocks = append(blocks, tapBlock{TapRun: run, rows: 1})
	}
	return blocks
}

// planeLoop visits each plane, and within it each block of taps.
type planeLoop struct {
	*loop
	geometry      spatial.Geometry
	blocks        []tapBlock
	listed        bool
	stop          pool.Stop
	start, finish func(worker, plane int)
	add           func(worker, plane int, b *tapBlock)
}

func (s *session) newPlaneLoop(g spatial.Geometry, planes int) *planeLoop {
	const tapsBetweenPolls = 64
	pixels, windows, taps := g.Sizes()
	l := &planeLoop{loop: s.newLoop(planes, max(pixels, windows*min(taps, pixels))), geometry: g}
	l.body = func(worker, from, to int) {
		for plane := from; plane < to; plane++ {
			l.start(worker, plane)
			for i := range l.blocks {
				if l.add(worker, plane, &l.blocks[i]); (i+1)%tapsBetweenPolls == 0 && pool.Stopped(l.stop) {
					return
				}
			}
			l.finish(worker, plane)
		}
	}
	return l
}

// launch lists the taps on its first run, whose limits say how much memory that may take.
func (l *planeLoop) launch(env *ops.Env) error {
	if !l.listed {
		l.blocks, l.listed = tapBlocks(l.geometry.Runs(env)), true
	}
	l.stop = env.Context
	pool.Until(l.stop, l.workers, l.chunks, l.loop)
	l.stop = nil
	return nil
}

// perWorker returns each worker's n values of scratch memory.
func perWorker[T float64 | int64](args *device.Args, workers, n int) func(worker int) []T {
	const line = 8
	memory := args.Scratch(8 * workers * (n + line))
	return func(worker int) []T { return device.Slice[T](memory)[worker*(n+line):][:n] }
}

func planeOf[T any](b *device.Buffer, plane, size int) []T {
	return device.Slice[T](b)[plane*size:][:size]
}

func (s *session) bindLpPool(args *device.Args, g spatial.Geometry, p float64) device.Launch {
	pixels, windows, _ := g.Sizes()
	x, y := args.In[0], args.Out[0]
	l := s.newPlaneLoop(g, y.Len()/windows)
	powers, sums := perWorker[float64](args, l.workers, pixels), perWorker[float64](args, l.workers, windows)
	l.start = func(worker, plane int) {
		clear(sums(worker))
		to := powers(worker)
		for i, v := range planeOf[float32](x, plane, pixels) {
			if to[i] = float64(v) * float64(v); p != 2 {
				to[i] = math.Pow(math.Abs(float64(v)), p)
			}
		}
	}
	l.add = func(worker, _ int, b *tapBlock) {
		for row := range b.rows {
			from, to, step := powers(worker)[b.Pixel+row*b.pixelStride:], sums(worker)[b.Window+row*b.windowStride:][:b.Count], b.Step
			for i := range to {
				to[i] += from[i*step]
			}
		}
	}
	l.finish = func(worker, plane int) {
		to := planeOf[float32](y, plane, windows)
		for i, sum := range sums(worker) {
			if to[i] = float32(math.Sqrt(sum)); p != 2 {
				to[i] = float32(math.Pow(sum, 1/p))
			}
		}
	}
	return l.launch
}

// bindIndexedMaxPool keeps a value's rank above its position in one word, so that the greatest word
// is the first maximum, and no branch depends on the data.
func (s *session) bindIndexedMaxPool(args *device.Args, n *graph.Node, g spatial.Geometry, columnMajor bool) device.Launch {
	pixels, windows, _ := g.Sizes()
	if pixels > math.MaxInt32 {
		return func(env *ops.Env) error { return runReference(env, n, args) }
	}
	x, y, indices := args.In[0], args.Out[0], args.Out[1]
	l := s.newPlaneLoop(g, y.Len()/windows)
	l.start = func(_, plane int) {
		best := planeOf[int64](indices, plane, windows)
		for i := range best {
			best[i] = math.MinInt64
		}
	}
	l.add = func(_, plane int, b *tapBlock) {
		best, image := planeOf[int64](indices, plane, windows), planeOf[float32](x, plane, pixels)
		for row := range b.rows {
			keepRanked(best[b.Window+row*b.windowStride:][:b.Count], image, b.Pixel+row*b.pixelStride, b.Step)
		}
	}
	l.finish = func(_, plane int) {
		best, image, values := planeOf[int64](indices, plane, windows), planeOf[float32](x, plane, pixels), planeOf[float32](y, plane, windows)
		for i, word := range best {
			if word == math.MinInt64 {
				values[i], best[i] = float32(math.Inf(-1)), -1
				continue
			}
			pixel := int(^word & math.MaxInt32)
			if values[i] = image[pixel]; columnMajor {
				pixel = transposedPixel(g, pixel)
			}
			best[i] = int64(plane*pixels + pixel)
		}
	}
	return l.launch
}

func keepRanked(best []int64, image []float32, pixel, step int) {
	const nan = 0x7f800001 // all of which rank alike
	for i, word := range best {
		bits := int64(int32(math.Float32bits(image[pixel])))
		rank := bits & math.MaxInt32
		if rank >= nan {
			rank, bits = nan, 0
		}
		rank = (rank ^ bits>>63) - bits>>63
		best[i] = max(word, rank<<32|int64(math.MaxInt32-pixel))
		pixel += step
	}
}

func transposedPixel(g spatial.Geometry, pixel int) (position int) {
	for _, a := range slices.Backward(g) {
		pixel, position = pixel/a.In, position*a.In+pixel%a.In
	}
	return position
}

func compileCol2Im(s *session, _ *graph.Node, op *spatial.Col2Im) (*device.Kernel, error) {
	return s.kernel("col2im", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		block, _ := args.Types[2].Ints()
		g := op.Slide(y.Shape[2:], block)
		pixels, windows, taps := g.Sizes()
		l := s.newPlaneLoop(g, y.Len()/pixels)
		runners := s.runnersFor(l.loop)
		l.start, l.finish = func(_, plane int) { clear(planeOf[float32](y, plane, pixels)) }, func(int, int) {}
		l.add = func(worker, plane int, b *tapBlock) {
			image, columns := planeOf[float32](y, plane, pixels)[b.Pixel:], planeOf[float32](x, plane*taps+b.Tap, windows)[b.Window:]
			if sums := vec.Matrix(image, b.pixelStride); b.Step == 1 {
				runners[worker].Size(b.rows, b.Count).Map(vec.Add, sums, sums, vec.Matrix(columns, b.windowStride))
				return
			}
			for row := range b.rows {
				to, step := image[row*b.pixelStride:], b.Step
				for i, v := range columns[row*b.windowStride:][:b.Count] {
					to[i*step] += v
				}
			}
		}
		return l.launch, nil
	}, op.ValueInputs()...), nil
}
