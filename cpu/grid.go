package cpu

import (
	"math"

	"github.com/kiln/kiln/cpu/internal/blend"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
)

func init() {
	device.Register(registry, nil, compileGridSample)
	device.Register(registry, nil, compileAffineGrid)
}

const mostGridAxes = 3

// gridAxis turns a grid's coordinates into the taps of one axis of the image.
type gridAxis struct {
	size          int
	taps          int     // 1 for nearest, 2 for linear and 4 for cubic
	scale, shift  float64 // from a coordinate plus 1 to pixels
	zeros, border bool    // otherwise the padding reflects
	aligned       bool
}

func compileGridSample(s *session, n *graph.Node, op *spatial.GridSample) (*device.Kernel, error) {
	if x := n.Inputs[0].Type; !x.Ranked || x.Rank() > 2+mostGridAxes {
		return nil, device.Refuse("the tuned kernel takes images of up to %d known axes", mostGridAxes)
	}
	mode, padding, aligned := op.Form()
	width := map[string]int{"nearest": 1, "linear": 2, "cubic": 4}[mode]
	return s.kernel("grid-sample", func(args *device.Args) (device.Launch, error) {
		var axes []gridAxis
		taps := 1
		for _, size := range args.In[0].Shape[2:] {
			a := gridAxis{size: size, taps: width, scale: float64(size) / 2, shift: -0.5, zeros: padding == "zeros", border: padding == "border", aligned: aligned}
			if aligned {
				a.scale, a.shift = float64(size-1)/2, 0
			}
			axes, taps = append(axes, a), taps*width
		}
		points := ops.Product(args.Out[0].Shape[2:])
		gridOf := func(group, from, to int) []float32 {
			return device.Slice[float32](args.In[1])[(group*points+from)*len(axes):][:(to-from)*len(axes)]
		}
		sm := sampler{usual: taps, mostRoom: taps, image: func(group int) int { return group }}
		isBilinear := width == 2 && len(axes) == 2 && args.In[0].Len() > 0
		sm.emit = func(b *blend.Batch, _, group, from, to int) {
			for grid := gridOf(group, from, to); len(grid) > 0; grid = grid[len(axes):] {
				if !isBilinear || !emitBilinear(b, axes, grid) {
					emitPoint(b, axes, grid)
				}
			}
		}
		if isBilinear && max(axes[0].size, axes[1].size) < 1<<24 { // within its fixed point
			sm.shortcut = func(dst, src blend.Matrix, group, from, to int) bool {
				return bilinearPlanes(dst, src, &axes[0], &axes[1], gridOf(group, from, to))
			}
		}
		return s.bindSampler(args, sm), nil
	}), needFloat32(n.Inputs...)
}

// emitBilinear takes the first point of a grid if it needs no padding.
func emitBilinear(b *blend.Batch, axes []gridAxis, grid []float32) bool {
	down, across := &axes[0], &axes[1]
	x, y := across.place(grid[0]), down.place(grid[1])
	if inside := x >= 0 && x < float64(across.size-1) && y >= 0 && y < float64(down.size-1); !inside {
		return false
	}
	col, row := int(x), int(y)
	right, lower, at := x-float64(col), y-float64(row), row*across.size+col
	taps := (*[4]blend.Tap)(b.Room(4))
	taps[0] = blend.Tap{At: at, Weight: float32((1 - lower) * (1 - right))}
	taps[1] = blend.Tap{At: at + 1, Weight: float32((1 - lower) * right)}
	taps[2] = blend.Tap{At: at + across.size, Weight: float32(lower * (1 - right))}
	taps[3] = blend.Tap{At: at + across.size + 1, Weight: float32(lower * right)}
	b.End()
	return true
}

// neighbours is the two pixels around a coordinate, and their weights.
type neighbours struct {
	first, second int
	near, far     float32
}

// neighboursOf finds those of every other coordinate, or reports that one is huge or NaN. In place of a zero
// of the padding it gives a pixel of weight 0, which takes no jump. It counts in fixed point: conversions between
// floats wait for their register, so each coordinate would wait for the last.
func (a *gridAxis) neighboursOf(all []neighbours, grid []float32) bool {
	const bits, whole = 37, 1 << 37 // of a pixel's fraction
	span, last := int64(2*a.scale), a.size-1
	limit, start := float32(1<<24)/float32(span+1), span*whole/2+int64(a.shift*whole)
	outside := -int64(gemm.Flag(!a.zeros)) // the mask of a weight there
	for i := range all {
		coordinate, n := grid[2*i], &all[i]
		if !(coordinate < limit && coordinate > -limit) {
			return false
		}
		x := int64(coordinate*(whole/2))*span + start
		pixel, fraction := int(x>>bits), x&(whole-1)
		n.first, n.second = pixel, pixel+1
		n.near = float32((whole-fraction)&(outside|-int64(gemm.Flag(uint(pixel) <= uint(last))))) / whole
		n.far = float32(fraction&(outside|-int64(gemm.Flag(uint(pixel+1) <= uint(last))))) / whole
	}
	if a.zeros || a.border {
		for i := range all {
			all[i].first, all[i].second = min(max(all[i].first, 0), last), min(max(all[i].second, 0), last)
		}
		return true
	}
	for i := range all {
		if n := &all[i]; n.first < 0 || n.second > last {
			n.first, n.second = int(a.padded(int64(n.first))), int(a.padded(int64(n.second)))
		}
	}
	return true
}

// bilinearPlanes samples each plane of src. It gives up on any result that is not finite, which
// a pixel of weight 0 may have spoilt.
func bilinearPlanes(dst, src blend.Matrix, down, across *gridAxis, grid []float32) bool {
	var room [2][blend.BatchPoints]neighbours
	rows, cols := room[0][:len(grid)/2], room[1][:len(grid)/2]
	if !down.neighboursOf(rows, grid[1:]) || !across.neighboursOf(cols, grid) {
		return false
	}
	var spoilt float32
	for c := range len(src.Data) / src.Stride {
		out, plane, width := dst.Data[c*dst.Stride:][:len(rows)], src.Data[c*src.Stride:][:src.Stride], across.size
		for i := range out {
			y, x := &rows[i], &cols[i]
			upper, lower := y.first*width, y.second*width
			out[i] = y.near*(x.near*plane[upper+x.first]+x.far*plane[upper+x.second]) + y.far*(x.near*plane[lower+x.first]+x.far*plane[lower+x.second])
			spoilt += out[i] * 0
		}
	}
	return spoilt == 0
}

// emitPoint takes the first point of a grid, whose coordinates start with the last axis.
func emitPoint(b *blend.Batch, axes []gridAxis, grid []float32) {
	var room [mostGridAxes][4]blend.Tap
	room[0][0].Weight, room[1][0].Weight = 1, 1
	each, sizes := [mostGridAxes][]blend.Tap{room[0][:1], room[1][:1]}, [mostGridAxes]int{}
	for i := range axes {
		at := mostGridAxes - len(axes) + i
		each[at], sizes[at] = axes[i].tapsAt(&room[at], grid[len(axes)-1-i]), axes[i].size
	}
	taps, n := b.Room(len(each[0])*len(each[1])*len(each[2])), 0
	for _, plane := range each[0] {
		for _, row := range each[1] {
			start, weight := (plane.At*sizes[1]+row.At)*sizes[2], plane.Weight*row.Weight
			for _, col := range each[2] {
				taps[n], n = blend.Tap{At: start + col.At, Weight: weight * col.Weight}, n+1
			}
		}
	}
	b.End()
}

func (a *gridAxis) place(coordinate float32) float64 {
	return float64((float64(coordinate)+1)*a.scale) + a.shift
}

func (a *gridAxis) tapsAt(room *[4]blend.Tap, coordinate float32) []blend.Tap {
	const far = 1 << 52 // beyond any image, and safe to convert
	x, count := a.place(coordinate), a.taps
	if count == 1 { // grids that aim between two pixels rely on float32 to land exactly there
		x = float64(float32(float64(coordinate+1)*2*a.scale))/2 + a.shift
	}
	if !(x > -far && x < far) {
		x = min(max(x, -far), far)
	}
	floor := math.Floor(x)
	first, fraction := int64(floor), x-floor
	var weights [4]float64
	switch {
	case math.IsNaN(x) && count > 1:
		first, weights[0], count = 0, x, 1
	case math.IsNaN(x):
		first, weights[0] = 0, 1
	case count == 1:
		first, weights[0] = int64(math.RoundToEven(x)), 1
	case count == 2:
		weights[0], weights[1] = floor+1-x, fraction
	default:
		first--
		for i := range weights {
			weights[i] = spatial.CubicWeight(-0.75, math.Abs(floor-1+float64(i)-x))
		}
	}
	n := 0
	for i, weight := range weights[:count] {
		pixel := first + int64(i)
		if uint64(pixel) >= uint64(a.size) {
			if a.zeros || a.size == 0 {
				continue
			}
			pixel = a.padded(pixel)
		}
		room[n], n = blend.Tap{At: int(pixel), Weight: float32(weight)}, n+1
	}
	return room[:n]
}

// padded returns the pixel that stands for one outside.
func (a *gridAxis) padded(pixel int64) int64 {
	size := int64(a.size)
	if a.border || size == 1 {
		return min(max(pixel, 0), size-1)
	}
	period, mirror := 2*size, 2*size-1
	if a.aligned {
		period, mirror = 2*size-2, 2*size-2
	}
	pixel = (pixel%period + period) % period
	return min(pixel, mirror-pixel)
}

// compileAffineGrid adds what the last axis gives, which is the same for every row of an image, to what the others give.
func compileAffineGrid(s *session, n *graph.Node, op *spatial.AffineGrid) (*device.Kernel, error) {
	return s.kernel("affine-grid", func(args *device.Args) (device.Launch, error) {
		y, axes := args.Out[0], args.In[0].Shape[1]
		sizes := y.Shape[1 : 1+axes]
		width, rows := sizes[axes-1]*axes, ops.Product(sizes[:axes-1])
		l := s.newLoop(y.Shape[0]*rows, width/4)
		runners, room := s.runnersFor(l), workerScratch[float32](args, l.workers, width)
		l.body = func(worker, from, to int) {
			eachMatrix(from, to, rows, func(image, first, end int) {
				theta, along := device.Slice[float32](args.In[0])[image*axes*(axes+1):], room(worker)
				for col := range sizes[axes-1] {
					for axis, x := 0, op.Coordinate(col, sizes[axes-1]); axis < axes; axis++ {
						along[col*axes+axis] = float32(float64(theta[axis*(axes+1)]) * x)
					}
				}
				for row := first; row < end; row++ {
					point, rest := [mostGridAxes + 1]float64{}, [mostGridAxes]float32{}
					point[axes] = 1
					for i, left := 1, row; i < axes; i++ {
						size := sizes[axes-1-i]
						point[i], left = op.Coordinate(left%size, size), left/size
					}
					for axis := range axes {
						sum := 0.0
						for i := 1; i <= axes; i++ {
							sum += float64(theta[axis*(axes+1)+i]) * point[i]
						}
						rest[axis] = float32(sum)
					}
					dst := device.Slice[float32](y)[(image*rows+row)*width:][:width]
					fillFloats(dst, rest[:axes]...)
					runners[worker].Size(1, width).Map(vec.Add, vec.Matrix(dst, 0), vec.Matrix(dst, 0), vec.Matrix(along, 0))
				}
			})
		}
		return launchOf(l.run), nil
	}, op.ValueInputs()...), needFloat32(n.Inputs[0])
}
