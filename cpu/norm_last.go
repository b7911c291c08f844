package cpu

import (
	"cmp"
	"math"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
)

// bandRows is the height of the bands whose statistics are taken in float32, about their first row.
const bandRows = 64

// lastNorm is a group norm with its channels last. It sees an image as a matrix whose rows hold
// enough whole pixels to fill vectors.
type lastNorm struct {
	epsilon                            float64
	images, channels, groups           int
	rows, cols, bands                  int
	x, y, scale, bias                  *device.Buffer
	sums, squares, differences, affine *device.Buffer
}

func compileLastNorm(s *session, n *graph.Node, op *norm.GroupNorm) (*device.Kernel, error) {
	end, err := s.newEpilogue(n, 0)
	if err != nil {
		return nil, err
	}
	end.steps = nil
	return s.kernel("groupnorm", func(args *device.Args) (device.Launch, error) {
		x := args.In[0]
		k := &lastNorm{epsilon: op.Epsilon, images: x.Shape[0], channels: x.Shape[len(x.Shape)-1], x: x, scale: args.In[1], bias: args.In[2]}
		k.groups, k.cols, k.rows = cmp.Or(op.Groups, k.channels), k.channels, x.Len()/k.images/k.channels
		for k.cols <= 64 && k.rows%2 == 0 {
			k.cols, k.rows = 2*k.cols, k.rows/2
		}
		k.bands = gemm.CeilDiv(k.rows, bandRows)
		measure, apply := s.newLoop(k.images*k.bands, bandRows*k.cols), s.newLoop(k.images*k.bands, bandRows*k.cols)
		k.sums, k.squares = floatTensor(args, k.images*k.bands, k.cols), floatTensor(args, k.images*k.bands, k.cols)
		k.differences, k.affine = floatTensor(args, measure.workers, bandRows*k.cols), floatTensor(args, k.images, 3*k.cols)

		// The epilogue works on short rows best as a part of one long one.
		short, width := k.channels < 32, k.channels
		if short {
			width = k.rows * k.cols
		}
		finish := end.bind(args, width, false)
		k.y = finish.product
		measuring, applying := s.runnersFor(measure), s.runnersFor(apply)
		measure.body = func(worker, from, to int) {
			for band := from; band < to; band++ {
				k.measure(&measuring[worker], worker, band)
			}
		}
		apply.body = func(worker, from, to int) {
			for band := from; band < to; band++ {
				start, rows := k.apply(&applying[worker], band)
				block := gemm.Block{Row: start / k.channels, Rows: rows * k.cols / k.channels, Cols: k.channels}
				if short {
					block = gemm.Block{Row: band / k.bands, Rows: 1, Col: start % finish.cols, Cols: rows * k.cols}
				}
				if finish.rest != nil {
					finish.rest.Finish(worker, block)
				}
			}
		}
		return func(env *ops.Env) error {
			if measure.run(); !k.combine() {
				return runReference(env, n, args)
			}
			apply.run()
			return nil
		}, nil
	}), nil
}

// band returns where a band starts, and its height. The bands of all images count together.
func (k *lastNorm) band(band int) (start, rows int) {
	row := band % k.bands * bandRows
	return (band/k.bands*k.rows + row) * k.cols, min(bandRows, k.rows-row)
}

// measure sums each column's differences from the band's first row, and their squares.
func (k *lastNorm) measure(run *vec.Runner, worker, band int) {
	start, rows := k.band(band)
	x, d := device.Slice[float32](k.x)[start:], vec.Matrix(device.Slice[float32](k.differences)[worker*bandRows*k.cols:], k.cols)
	sums, squares := device.Slice[float32](k.sums)[band*k.cols:][:k.cols], device.Slice[float32](k.squares)[band*k.cols:][:k.cols]
	clear(sums)
	clear(squares)
	run.Size(rows, k.cols).Map(vec.Sub, d, vec.Matrix(x, k.cols), vec.Matrix(x, 0))
	run.Map(vec.Add, vec.Matrix(sums, 0), vec.Matrix(sums, 0), d)
	run.Map(vec.MulAdd, vec.Matrix(squares, 0), d, d, vec.Matrix(squares, 0))
}

// combine finds each column's centre, factor and offset. It reports whether float32 was wide enough.
func (k *lastNorm) combine() bool {
	floats := device.Slice[float32]
	x, sums, squares, scale, bias := floats(k.x), floats(k.sums), floats(k.squares), floats(k.scale), floats(k.bias)
	width, count := k.channels/k.groups, float64(k.rows*k.cols/k.groups)
	for item := range k.images * k.groups {
		image, first := item/k.groups, item%k.groups*width
		origin, sum, square := float64(x[image*k.rows*k.cols+first]), 0.0, 0.0
		for band := image * k.bands; band < (image+1)*k.bands; band++ {
			start, rows := k.band(band)
			for pixel := first; pixel < k.cols; pixel += k.channels {
				for col := pixel; col < pixel+width; col++ {
					shift, own := float64(x[start+col])-origin, float64(sums[band*k.cols+col])
					sum += own + float64(rows)*shift
					square += float64(squares[band*k.cols+col]) + shift*(2*own+float64(rows)*shift)
				}
			}
		}
		mean, variance := origin+sum/count, max(square-sum*sum/count, 0)/count+k.epsilon
		if !(variance > 1e-30 && variance <= math.MaxFloat32) {
			return false
		}
		affine, centre := floats(k.affine)[3*image*k.cols:], float32(mean)
		for pixel := 0; pixel < k.cols; pixel += k.channels {
			for channel := first; channel < first+width; channel++ {
				at := channel * len(scale) / k.channels
				factor := float64(scale[at]) / math.Sqrt(variance)
				affine[pixel+channel], affine[k.cols+pixel+channel] = centre, float32(factor)
				affine[2*k.cols+pixel+channel] = float32(float64(bias[at]) - (mean-float64(centre))*factor)
			}
		}
	}
	return true
}

func (k *lastNorm) apply(run *vec.Runner, band int) (start, rows int) {
	start, rows = k.band(band)
	affine, y := device.Slice[float32](k.affine)[band/k.bands*3*k.cols:], vec.Matrix(device.Slice[float32](k.y)[start:], k.cols)
	run.Size(rows, k.cols).Map(vec.SubMul, y, vec.Matrix(device.Slice[float32](k.x)[start:], k.cols), vec.Matrix(affine, 0), vec.Matrix(affine[k.cols:], 0))
	run.Map(vec.Add, y, y, vec.Matrix(affine[2*k.cols:], 0))
	return start, rows
}
