package vec

import (
	"math"
	"unsafe"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/num/minifloat"
	"github.com/kiln/kiln/tensor"
)

//go:generate go run -C ../../../tools ./asmgen convert vec

const convertLanes = 8

// WidenHalves converts src into the start of dst.
func WidenHalves(level isa.Level, dst []float32, src []float16.Float16) {
	for i := convertWhole(conversion(level, tensor.Float16, tensor.Float32), dst, src); i < len(src); i++ {
		dst[i] = src[i].Float32()
	}
}

// NarrowToHalves rounds src into the start of dst.
func NarrowToHalves(level isa.Level, dst []float16.Float16, src []float32) {
	for i := convertWhole(conversion(level, tensor.Float32, tensor.Float16), dst, src); i < len(src); i++ {
		dst[i] = float16.Fromfloat32(src[i])
	}
}

// Rounder returns the function that rounds values in place to a float of 16 bits, or nil for another type.
func Rounder(level isa.Level, to tensor.DType) func([]float32) {
	switch to {
	case tensor.Float16:
		return func(values []float32) {
			halves := unsafe.Slice((*float16.Float16)(unsafe.Pointer(unsafe.SliceData(values))), 2*len(values))
			NarrowToHalves(level, halves, values)             // into the first half, behind what it reads
			for end := len(values); end > 0; end -= end / 2 { // from the back, by parts that do not overlap
				if end == 1 {
					values[0] = halves[0].Float32()
					return
				}
				WidenHalves(level, values[end-end/2:end], halves[end-end/2:end])
			}
		}
	case tensor.BFloat16:
		return func(values []float32) {
			for i, x := range values {
				values[i] = math.Float32frombits(uint32(minifloat.BFloat16.Encode(float64(x), false)) << 16)
			}
		}
	default:
		return nil
	}
}

// convertWhole converts the whole vectors of src, if there is a way to, and returns how many values that was.
func convertWhole[To, From any](convert func(dst, src *byte, vectors int), dst []To, src []From) int {
	whole := len(src) &^ (convertLanes - 1)
	if convert == nil || whole == 0 {
		return 0
	}
	_ = dst[whole-1]
	convert((*byte)(unsafe.Pointer(&dst[0])), (*byte)(unsafe.Pointer(&src[0])), whole/convertLanes)
	return whole
}
