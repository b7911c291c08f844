package cpu

import (
	"cmp"
	"fmt"

	"github.com/kiln/kiln/cpu/internal/blend"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/ops/vision"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileRoiAlign)
	device.Register(registry, nil, compileMaxRoiPool)
}

// usualBinTaps is a guess, since the regions come from data.
const usualBinTaps = 12

func compileRoiAlign(s *session, n *graph.Node, op *vision.RoiAlign) (*device.Kernel, error) {
	return s.kernel("roi-align", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		images, convert := s.converted(args, args.In[2], tensor.Int64)
		height, width, across := x.Shape[2], x.Shape[3], y.Shape[3]
		cut := func(region int) (rows, cols vision.Bins, _ error) {
			roi := device.Slice[[4]float32](args.In[1])[region]
			rows, rowErr := op.Bins(float64(roi[1]), float64(roi[3]), y.Shape[2])
			cols, colErr := op.Bins(float64(roi[0]), float64(roi[2]), across)
			return rows, cols, cmp.Or(rowErr, colErr)
		}
		room := workerScratch[blend.Tap](args, s.threads, 2*(height+width))
		sm := sampler{usual: usualBinTaps, mostRoom: 2 * width, image: func(region int) int { return int(device.Slice[int64](images)[region]) }}
		if op.TakeMax {
			sm.op = blend.Greatest
		}
		sm.emit = func(b *blend.Batch, worker, region, from, to int) {
			rowBins, colBins, _ := cut(region)
			eachMatrix(from, to, across, func(row, first, end int) {
				rows, rowsInside := binTaps(room(worker)[:2*height], rowBins, row, op.TakeMax)
				for col := first; col < end; col++ {
					cols, colsInside := binTaps(room(worker)[2*height:], colBins, col, op.TakeMax)
					if op.TakeMax && (!rowsInside || !colsInside) {
						b.Zero() // a sample outside counts as 0
					}
					b.Cross(rows, cols, width)
					b.End()
				}
			})
		}
		sample := s.bindSampler(args, sm)
		return func(env *ops.Env) error {
			convert()
			for region, image := range device.Slice[int64](images) {
				if image < 0 || image >= int64(x.Shape[0]) {
					return fmt.Errorf("region %d names image %d of %d", region, image, x.Shape[0])
				}
				if _, _, err := cut(region); err != nil {
					return fmt.Errorf("region %d: %w", region, err)
				}
			}
			return sample(env)
		}, nil
	}), cmp.Or(needFloat32(n.Inputs[:2]...), needCasts(n.Inputs[2]))
}

// binTaps returns the taps of a bin along an axis, and whether it has samples and all are inside. room has two for
// each pixel, which is all that one needs however many samples read it. For a maximum, they have its greatest and its
// least weight. For a mean they have the sum, and 0 if some sample gives it that, which makes an infinity NaN.
func binTaps(room []blend.Tap, bins vision.Bins, bin int, takeMax bool) (_ []blend.Tap, allInside bool) {
	size, n, share := len(room)/2, 0, 1/float64(bins.Samples)
	allInside = bins.Samples > 0
	add := func(pixel int, weight float64) {
		slot := n - 1 // samples go one way, so a pixel is one of the last two
		if slot > 0 && room[slot].At != pixel {
			slot--
		}
		if slot < 0 || room[slot].At != pixel {
			room[n], room[size+n], n = blend.Tap{At: pixel}, blend.Tap{At: pixel, Weight: 1}, n+1
			slot = n - 1
		}
		if w := float32(weight); w < room[size+slot].Weight {
			room[size+slot].Weight = w
		}
		if takeMax {
			room[slot].Weight = max(room[slot].Weight, float32(weight))
		} else {
			room[slot].Weight += float32(weight * share)
		}
	}
	for i := range bins.Samples {
		if bins.Width < 0 {
			i = bins.Samples - 1 - i
		}
		at, inside := bins.Sample(bin, i, size)
		if !inside {
			allInside = false
			continue
		}
		if at <= 0 || at >= float64(size-1) {
			at = min(max(at, 0), float64(size-1))
		}
		pixel := int(at)
		add(pixel, 1-(at-float64(pixel)))
		add(min(pixel+1, size-1), at-float64(pixel))
	}
	for i, least := range room[size:][:n] {
		if least.Weight != room[i].Weight && (takeMax || least.Weight == 0) {
			room[n], n = least, n+1
		}
	}
	return room[:n], allInside
}

func compileMaxRoiPool(s *session, n *graph.Node, op *spatial.MaxRoiPool) (*device.Kernel, error) {
	return s.kernel("roi-pool", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		height, width, across := x.Shape[2], x.Shape[3], y.Shape[3]
		rois := func() [][5]float32 { return device.Slice[[5]float32](args.In[1]) }
		sample := s.bindSampler(args, sampler{
			op: blend.Greatest, usual: usualBinTaps, mostRoom: width, image: func(region int) int { return int(rois()[region][0]) },
			emit: func(b *blend.Batch, _, region, from, to int) {
				roi := &rois()[region]
				eachMatrix(from, to, across, func(bin, first, end int) {
					top, bottom := op.Span(float64(roi[2]), float64(roi[4]), bin, y.Shape[2], height)
					for col := first; col < end; col++ {
						left, right := op.Span(float64(roi[1]), float64(roi[3]), col, across, width)
						if top >= bottom || left >= right {
							b.Zero()
						}
						for row := top; row < bottom && left < right; row++ {
							taps := b.Room(right - left)
							for i := range taps {
								taps[i] = blend.Tap{At: row*width + left + i, Weight: 1}
							}
						}
						b.End()
					}
				})
			},
		})
		return func(env *ops.Env) error {
			for region, roi := range rois() {
				if image := float64(roi[0]); !(image >= 0 && image < float64(x.Shape[0])) {
					return fmt.Errorf("region %d names image %v of %d", region, image, x.Shape[0])
				}
			}
			return sample(env)
		}, nil
	}), needFloat32(n.Inputs...)
}
