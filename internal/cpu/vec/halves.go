package vec

import (
	"unsafe"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/cpu/isa"
	"github.com/kiln/kiln/tensor"
)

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
