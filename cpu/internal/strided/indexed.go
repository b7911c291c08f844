package strided

import (
	"unsafe"

	"github.com/kiln/kiln/tensor"
)

// Take copies the items at some positions of each row of src, which it trusts, to a row of dst.
func Take(dst, src unsafe.Pointer, size int, positions []int, down Axis) {
	switch size {
	case 1:
		takeEach[[1]byte](dst, src, positions, down)
	case 2:
		takeEach[[2]byte](dst, src, positions, down)
	case 4:
		takeEach[[4]byte](dst, src, positions, down)
	case 8:
		takeEach[[8]byte](dst, src, positions, down)
	case wideItem:
		takeEach[[wideItem]byte](dst, src, positions, down)
	default:
		for r := range down.Len {
			takeRuns(unsafe.Add(dst, r*down.To), unsafe.Add(src, r*down.From), size, positions)
		}
	}
}

// takeRuns moves a short run as its two ends. With no calls between them, the misses of many runs overlap.
func takeRuns(dst, src unsafe.Pointer, size int, positions []int) {
	type item = [wideItem]byte
	switch {
	case size > 8 && size < wideItem:
		takeEnds[[8]byte](dst, src, size, positions)
	case size > wideItem && size <= 2*wideItem:
		takeEnds[item](dst, src, size, positions)
	case size > 2*wideItem && size <= 4*wideItem:
		for i, at := range positions {
			to, from := unsafe.Add(dst, i*size), unsafe.Add(src, at*size)
			toEnd, fromEnd := (*[2]item)(unsafe.Add(to, size-2*wideItem)), (*[2]item)(unsafe.Add(from, size-2*wideItem))
			(*[2]item)(to)[0] = (*[2]item)(from)[0]
			(*[2]item)(to)[1] = (*[2]item)(from)[1]
			toEnd[0] = fromEnd[0]
			toEnd[1] = fromEnd[1]
		}
	default:
		for i, at := range positions {
			copy(bytesAt(dst, i*size, size), bytesAt(src, at*size, size))
		}
	}
}

func takeEnds[T any](dst, src unsafe.Pointer, size int, positions []int) {
	last := size - int(unsafe.Sizeof(*new(T)))
	for i, at := range positions {
		*(*T)(unsafe.Add(dst, i*size)) = *(*T)(unsafe.Add(src, at*size))
		*(*T)(unsafe.Add(dst, i*size+last)) = *(*T)(unsafe.Add(src, at*size+last))
	}
}

func takeEach[T any](dst, src unsafe.Pointer, positions []int, down Axis) {
	for r := range down.Len {
		to, from := unsafe.Slice((*T)(unsafe.Add(dst, r*down.To)), len(positions)), unsafe.Add(src, r*down.From)
		for i, at := range positions {
			to[i] = *(*T)(unsafe.Add(from, at*int(unsafe.Sizeof(to[0]))))
		}
	}
}

// Slices is the part of a scatter that one goroutine does: Width elements of the slices from Low to below High.
// Slices of one element are not shared out that way.
type Slices struct{ Len, Width, Low, High int }

// Put applies the consecutive slices of src, in order, to those at some positions of dst.
type Put func(dst, src unsafe.Pointer, positions []int, part Slices)

type number interface {
	float32 | float64 | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

// PutOf returns the Put of a reduction, which is none, add, mul, max or min. It is nil for other types than Go has.
func PutOf(reduction string, dtype tensor.DType) Put {
	if reduction == "none" {
		return map[int]Put{1: replace[[1]byte], 2: replace[[2]byte], 4: replace[[4]byte], 8: replace[[8]byte], 16: replace[[16]byte]}[dtype.Size()]
	}
	switch dtype {
	case tensor.Float32:
		return reducer[float32](reduction)
	case tensor.Float64:
		return reducer[float64](reduction)
	case tensor.Int8:
		return reducer[int8](reduction)
	case tensor.Int16:
		return reducer[int16](reduction)
	case tensor.Int32:
		return reducer[int32](reduction)
	case tensor.Int64:
		return reducer[int64](reduction)
	case tensor.Uint8:
		return reducer[uint8](reduction)
	case tensor.Uint16:
		return reducer[uint16](reduction)
	case tensor.Uint32:
		return reducer[uint32](reduction)
	case tensor.Uint64:
		return reducer[uint64](reduction)
	case tensor.Bool:
		if reduction == "add" {
			reduction = "max"
		}
		return reducer[uint8](reduction)
	default:
		return nil
	}
}

func element[T any](p unsafe.Pointer, i int) *T {
	return (*T)(unsafe.Add(p, i*int(unsafe.Sizeof(*new(T)))))
}

func replace[T any](dst, src unsafe.Pointer, positions []int, part Slices) {
	if part.Len == 1 {
		for i, at := range positions {
			*element[T](dst, at) = *element[T](src, i)
		}
		return
	}
	for i, at := range positions {
		if at >= part.Low && at < part.High {
			copy(unsafe.Slice(element[T](dst, at*part.Len), part.Width), unsafe.Slice(element[T](src, i*part.Len), part.Width))
		}
	}
}

func reducer[T number](reduction string) Put {
	switch reduction {
	case "add":
		return combine[T, adding]
	case "mul":
		return combine[T, multiplying]
	case "max":
		return combine[T, maximising]
	default:
		return combine[T, minimising]
	}
}

// The reductions are types of different sizes, so that each gets its own loops, with no call or test in them.
type (
	adding      [0]byte
	multiplying [1]byte
	maximising  [2]byte
	minimising  [3]byte

	reduction interface {
		adding | multiplying | maximising | minimising
	}
)

func reduced[T number, R reduction](a, b T) T {
	switch unsafe.Sizeof(*new(R)) {
	case unsafe.Sizeof(adding{}):
		return a + b
	case unsafe.Sizeof(multiplying{}):
		return a * b
	case unsafe.Sizeof(maximising{}):
		return max(a, b)
	default:
		return min(a, b)
	}
}

func combine[T number, R reduction](dst, src unsafe.Pointer, positions []int, part Slices) {
	if part.Len == 1 {
		for i, update := range unsafe.Slice((*T)(src), len(positions)) {
			to := element[T](dst, positions[i])
			*to = reduced[T, R](*to, update)
		}
		return
	}
	for i, at := range positions {
		if at >= part.Low && at < part.High {
			to := unsafe.Slice(element[T](dst, at*part.Len), part.Width)
			for j, update := range unsafe.Slice(element[T](src, i*part.Len), part.Width) {
				to[j] = reduced[T, R](to[j], update)
			}
		}
	}
}
