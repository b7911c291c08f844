package tensor

import (
	"math"

	"github.com/kiln/kiln/internal/num/minifloat"
)

type number interface {
	float32 | float64 | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

// convert goes block by block through float64, int64 or uint64, whichever holds the source exactly.
func convert(to DType, dst []byte, from DType, src []byte) {
	switch {
	case from.IsFloat():
		convertThrough[float64](to, dst, from, src)
	case from == Uint64:
		convertThrough[uint64](to, dst, from, src)
	default:
		convertThrough[int64](to, dst, from, src)
	}
}

func convertThrough[W float64 | int64 | uint64](to DType, dst []byte, from DType, src []byte) {
	var buffer [256]W
	for len(src) > 0 {
		block := buffer[:min(len(buffer), len(src)/from.Size())]
		widen(block, from, src)
		if from.IsFloat() && to.IsInteger() {
			truncate(to, dst, reinterpret[float64](block))
		} else {
			narrow(to, dst, block)
		}
		dst, src = dst[len(block)*to.Size():], src[len(block)*from.Size():]
	}
}

func castAll[To, From number](dst []To, src []From) {
	for i := range min(len(dst), len(src)) {
		dst[i] = To(src[i])
	}
}

func widen[W number](dst []W, from DType, src []byte) {
	switch from {
	case Float32:
		castAll(dst, reinterpret[float32](src))
	case Float64:
		castAll(dst, reinterpret[float64](src))
	case Int8, Int4, Int2:
		castAll(dst, reinterpret[int8](src))
	case Int16:
		castAll(dst, reinterpret[int16](src))
	case Int32:
		castAll(dst, reinterpret[int32](src))
	case Int64:
		castAll(dst, reinterpret[int64](src))
	case Uint8, Uint4, Uint2, Bool:
		castAll(dst, src)
	case Uint16:
		castAll(dst, reinterpret[uint16](src))
	case Uint32:
		castAll(dst, reinterpret[uint32](src))
	case Uint64:
		castAll(dst, reinterpret[uint64](src))
	case Float16, BFloat16:
		for i, pattern := range reinterpret[uint16](src)[:len(dst)] {
			dst[i] = W(from.info().mini.Decode(pattern))
		}
	case Float8E8M0:
		for i := range dst {
			dst[i] = W(minifloat.DecodeE8M0(src[i]))
		}
	default:
		for i := range dst {
			dst[i] = W(from.info().mini.Decode(uint16(src[i])))
		}
	}
}

func narrow[W number](to DType, dst []byte, src []W) {
	switch to {
	case Float32:
		castAll(reinterpret[float32](dst), src)
	case Float64:
		castAll(reinterpret[float64](dst), src)
	case Int8, Uint8:
		castAll(dst, src)
	case Int16, Uint16:
		castAll(reinterpret[uint16](dst), src)
	case Int32, Uint32:
		castAll(reinterpret[uint32](dst), src)
	case Int64, Uint64:
		castAll(reinterpret[uint64](dst), src)
	case Float16, BFloat16:
		patterns := reinterpret[uint16](dst)
		for i, x := range src {
			patterns[i] = to.info().mini.Encode(float64(x), false)
		}
	default:
		for i, x := range src {
			dst[i] = narrowToByte(to, x)
		}
	}
}

func narrowToByte[W number](to DType, x W) byte {
	spare := 8 - to.Bits()
	switch to {
	case Bool:
		if x != 0 {
			return 1
		}
		return 0
	case Int4, Int2:
		return byte(int8(x) << spare >> spare)
	case Uint4, Uint2:
		return byte(x) << spare >> spare
	case Float8E8M0:
		return minifloat.EncodeE8M0(float64(x), true, minifloat.Up)
	default:
		return byte(to.info().mini.Encode(float64(x), true))
	}
}

// truncate converts floats to integers. ONNX leaves values out of range undefined, and processors
// disagree, so they are fixed here: NaN is 0, and the value saturates to 32 bits (64 for the wider
// types) and then wraps.
func truncate(to DType, dst []byte, src []float64) {
	whole := reinterpret[int64](src)
	for i, x := range src {
		if to.Bits() < 32 || to == Int32 {
			x = min(max(x, math.MinInt32), math.MaxInt32)
		}
		switch {
		case math.IsNaN(x):
			whole[i] = 0
		case to == Uint64 && x >= 0x1p64:
			whole[i] = -1
		case to == Uint64 && x >= 0:
			whole[i] = int64(uint64(x))
		case x >= 0x1p63:
			whole[i] = math.MaxInt64
		default:
			whole[i] = int64(max(x, -0x1p63))
		}
	}
	narrow(to, dst, whole)
}
