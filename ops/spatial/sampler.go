// Package spatial has the operators that sample, fold and unpool images.
// None of its names is promised.
package spatial

import (
	"math"
	"slices"
)

// sampler interpolates an image of any rank at fractional coordinates.
type sampler struct {
	mode         string // nearest, linear or cubic
	padding      string // zeros, border or reflection
	alignCorners bool   // reflection is about the centres of the end pixels, not their outer edges
}

// tap is a row-major pixel and its weight.
type tap struct {
	pixel  int
	weight float64
}

// taps returns what contributes at a point, reusing the space of an earlier result.
func (s sampler) taps(taps []tap, image []int, point []float64) []tap {
	taps = append(taps[:0], tap{0, 1})
	for axis, size := range image {
		first, weights, count := s.filter(point[axis])
		outer := len(taps)
		for i, weight := range weights[:count] {
			if pixel, inside := s.pad(first+int64(i), int64(size)); inside {
				for _, t := range taps[:outer] {
					taps = append(taps, tap{t.pixel*size + int(pixel), t.weight * weight})
				}
			}
		}
		taps = slices.Delete(taps, 0, outer)
	}
	return taps
}

// filter returns the weights of consecutive pixels around a coordinate.
func (s sampler) filter(x float64) (first int64, weights [4]float64, count int) {
	const far = 1 << 52 // beyond any image, and safe to convert
	if math.IsNaN(x) {
		return 0, [4]float64{x}, 1
	}
	x = min(max(x, -far), far)
	floor := math.Floor(x)
	switch s.mode {
	case "nearest":
		return int64(math.RoundToEven(x)), [4]float64{1}, 1
	case "linear":
		return int64(floor), [4]float64{floor + 1 - x, x - floor}, 2
	}
	for i := range weights {
		weights[i] = CubicWeight(-0.75, math.Abs(floor-1+float64(i)-x))
	}
	return int64(floor) - 1, weights, 4
}

// pad returns the pixel that stands for one that may be outside, unless zero does.
func (s sampler) pad(pixel, size int64) (int64, bool) {
	switch {
	case s.padding == "zeros" || size == 0:
		return pixel, pixel >= 0 && pixel < size
	case s.padding == "border" || size == 1:
		return min(max(pixel, 0), size-1), true
	}
	period, mirror := 2*size, 2*size-1
	if s.alignCorners {
		period, mirror = 2*size-2, 2*size-2
	}
	pixel = (pixel%period + period) % period
	return min(pixel, mirror-pixel), true
}

func interpolate(plane []float64, taps []tap) float64 {
	sum := 0.0
	for _, t := range taps {
		sum += t.weight * plane[t.pixel]
	}
	return sum
}
