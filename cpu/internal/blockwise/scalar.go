package blockwise

import (
	"math"

	"github.com/x448/float16"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/num/minifloat"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// The kernels here are plain Go loops, for what has no vector form and what one leaves. A boolean is a uint8.

type (
	integer interface {
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
	}
	float  interface{ float32 | float64 }
	number interface{ integer | float }
)

// loops makes the kernels whose operands have one element type.
type loops struct {
	apply  func(region.Func) vec.Kernel
	castTo func(tensor.DType) vec.Kernel
}

var types = map[tensor.DType]loops{
	tensor.Float32: {onFloats[float32], fromFloat[float32]},
	tensor.Float64: {onFloats[float64], fromFloat[float64]},
	tensor.Int8:    {onIntegers[int8], convert[int8]},
	tensor.Int16:   {onIntegers[int16], convert[int16]},
	tensor.Int32:   {onIntegers[int32], convert[int32]},
	tensor.Int64:   {onIntegers[int64], convert[int64]},
	tensor.Uint8:   {onIntegers[uint8], convert[uint8]},
	tensor.Uint16:  {onIntegers[uint16], convert[uint16]},
	tensor.Uint32:  {onIntegers[uint32], convert[uint32]},
	tensor.Uint64:  {onIntegers[uint64], convert[uint64]},
	tensor.Bool:    {onBooleans, convert[uint8]},
}

// movers and choosers are indexed by the size of an element.
var (
	movers   = [...]vec.Kernel{1: cast[uint8, uint8], 2: cast[uint16, uint16], 4: cast[uint32, uint32], 8: cast[uint64, uint64]}
	choosers = [...]vec.Kernel{1: choose[uint8], 2: choose[uint16], 4: choose[uint32], 8: choose[uint64]}
)

func isHalf(d tensor.DType) bool { return d == tensor.Float16 || d == tensor.BFloat16 }

func truth(holds bool) uint8 {
	if holds {
		return 1
	}
	return 0
}

// onNumbers returns the common functions that Go's operators define, or nil.
func onNumbers[T number](f region.Func) vec.Kernel {
	switch f {
	case region.Add:
		return vec.Binary(func(a, b T) T { return a + b })
	case region.Sub:
		return vec.Binary(func(a, b T) T { return a - b })
	case region.Mul:
		return vec.Binary(func(a, b T) T { return a * b })
	case region.Equal:
		return vec.Binary(func(a, b T) uint8 { return truth(a == b) })
	case region.Less:
		return vec.Binary(func(a, b T) uint8 { return truth(a < b) })
	case region.LessOrEqual:
		return vec.Binary(func(a, b T) uint8 { return truth(a <= b) })
	default:
		return nil
	}
}

func withFallback[T number](f region.Func, define func(a, b T) T) vec.Kernel {
	if kernel := onNumbers[T](f); kernel != nil {
		return kernel
	}
	if f.Arity() == 1 {
		return vec.Unary(func(a T) T { return define(a, a) })
	}
	return vec.Binary(define)
}

func onFloats[T float](f region.Func) vec.Kernel {
	return withFallback(f, func(a, b T) T { return T(f.OnFloats(float64(a), float64(b))) })
}

func onIntegers[T integer](f region.Func) vec.Kernel {
	if f == region.Div || f == region.Mod || f == region.Fmod {
		return func(args *vec.Args) { divide[T](f, args) }
	}
	if isSigned := ^T(0) < 0; isSigned {
		return withFallback(f, func(a, b T) T { return T(f.OnSigned(int64(a), int64(b))) })
	}
	return withFallback(f, func(a, b T) T { return T(f.OnUnsigned(uint64(a), uint64(b))) })
}

// divide makes no call for each element, since hashes are too large for the vector form.
func divide[T integer](f region.Func, args *vec.Args) {
	a, b := args.In[0], args.In[1]
	for row := range args.Rows {
		for dst, col := vec.DstRow[T](args, row), 0; col < len(dst); col++ {
			x, y := vec.Element[T](&a, row, col), vec.Element[T](&b, row, col)
			if y == 0 {
				x, y = 0, 1
			}
			result := x / y
			if f != region.Div {
				result = x - result*y
			}
			if f == region.Mod {
				result += y & -T(truth(result != 0)&truth(result^y < 0))
			}
			dst[col] = result
		}
	}
}

func onBooleans(f region.Func) vec.Kernel {
	switch f {
	case region.Not:
		return vec.Unary(func(a uint8) uint8 { return a ^ 1 })
	case region.And:
		return vec.Binary(func(a, b uint8) uint8 { return a & b })
	default:
		return onIntegers[uint8](f)
	}
}

// choose is Where on bit patterns, without a branch to mispredict.
func choose[T uint8 | uint16 | uint32 | uint64](args *vec.Args) {
	test, yes, no := args.In[0], args.In[1], args.In[2]
	for row := range args.Rows {
		for dst, col := vec.DstRow[T](args, row), 0; col < len(dst); col++ {
			mask := -T(truth(vec.Element[uint8](&test, row, col) != 0))
			dst[col] = vec.Element[T](&yes, row, col)&mask | vec.Element[T](&no, row, col)&^mask
		}
	}
}

// caster converts between plain types, from a 16-bit float to float32, or to one from a wider float.
func caster(from, to tensor.DType) vec.Kernel {
	switch {
	case from == tensor.Float16:
		return vec.Unary(float16.Float16.Float32)
	case from == tensor.BFloat16:
		return vec.Unary(func(x uint16) uint32 { return uint32(x) << 16 })
	case from == tensor.Float32 && to == tensor.Float16:
		return vec.Unary(float16.Fromfloat32)
	default:
		return types[from].castTo(to)
	}
}

func cast[From, To number](args *vec.Args) {
	src := args.In[0]
	for row := range args.Rows {
		for dst, col := vec.DstRow[To](args, row), 0; col < len(dst); col++ {
			dst[col] = To(vec.Element[From](&src, row, col))
		}
	}
}

func convert[T number](to tensor.DType) vec.Kernel {
	switch to {
	case tensor.Float32:
		return cast[T, float32]
	case tensor.Float64:
		return cast[T, float64]
	case tensor.Bool:
		return vec.Unary(func(x T) uint8 { return truth(x != 0) })
	default:
		return [...]vec.Kernel{1: cast[T, uint8], 2: cast[T, uint16], 4: cast[T, uint32], 8: cast[T, uint64]}[to.Size()]
	}
}

// fromFloat follows tensor.CopyFrom: NaN becomes 0, and a value saturates to 32 or 64 bits and then wraps.
func fromFloat[T float](to tensor.DType) vec.Kernel {
	switch to {
	case tensor.Float16:
		return vec.Unary(func(x T) uint16 { return minifloat.Float16.Encode(float64(x), false) })
	case tensor.BFloat16:
		return vec.Unary(func(x T) uint16 { return minifloat.BFloat16.Encode(float64(x), false) })
	case tensor.Int8, tensor.Uint8:
		return vec.Unary(func(x T) uint8 { return uint8(saturate32(float64(x))) })
	case tensor.Int16, tensor.Uint16:
		return vec.Unary(func(x T) uint16 { return uint16(saturate32(float64(x))) })
	case tensor.Int32:
		return vec.Unary(func(x T) int32 { return saturate32(float64(x)) })
	case tensor.Uint32:
		return vec.Unary(func(x T) uint32 { return uint32(saturate64(float64(x))) })
	case tensor.Int64:
		return vec.Unary(func(x T) int64 { return saturate64(float64(x)) })
	case tensor.Uint64:
		return vec.Unary(func(x T) uint64 { return saturateUnsigned(float64(x)) })
	default:
		return convert[T](to)
	}
}

func saturate32(x float64) int32 { return int32(min(max(saturate64(x), math.MinInt32), math.MaxInt32)) }

func saturate64(x float64) int64 {
	switch {
	case math.IsNaN(x):
		return 0
	case x >= 0x1p63:
		return math.MaxInt64
	default:
		return int64(max(x, -0x1p63))
	}
}

func saturateUnsigned(x float64) uint64 {
	switch {
	case x >= 0x1p64:
		return math.MaxUint64
	case x >= 0:
		return uint64(x)
	default:
		return uint64(saturate64(x))
	}
}
