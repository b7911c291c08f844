// Package order sorts and selects numbers of any type, by integer keys that have their order.
// All of it is stable, so equal numbers stay in the order of their positions.
package order

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/tensor"
)

// Item is the key of the element at a position.
type Item struct {
	Key uint64
	At  int
}

// Float32Key returns a key below 2³². The zeros are equal, and NaN is the greatest.
func Float32Key(x float32) uint64 {
	const infinity = 0x7f800000
	bits := int64(int32(math.Float32bits(x)))
	size, sign := bits&math.MaxInt32, bits>>63
	if size > infinity {
		return math.MaxUint32
	}
	return uint64((size ^ sign) - sign + 1<<31)
}

// Float64Key is like Float32Key.
func Float64Key(x float64) uint64 {
	if math.IsNaN(x) {
		return math.MaxUint64
	}
	bits := int64(math.Float64bits(x))
	size, sign := bits&math.MaxInt64, bits>>63
	return uint64((size^sign)-sign) ^ 1<<63
}

// Line is elements that lie a constant number of bytes apart.
type Line struct {
	DType tensor.DType // one that [Reads]
	Data  unsafe.Pointer
	Step  int
	Flip  uint64 // all ones to put the greatest first
}

// Reads reports whether a Line may have elements of a type.
func Reads(dtype tensor.DType) bool {
	return dtype == tensor.Float32 || dtype == tensor.Float64 || dtype == tensor.Bool || dtype.IsInteger() && dtype.Bits() >= 8
}

// Read fills items with the elements from a position on.
func (l *Line) Read(items []Item, first int) {
	data, step, flip := l.Data, l.Step, l.Flip
	switch l.DType {
	case tensor.Float32:
		for i := range items {
			items[i] = Item{Float32Key(*(*float32)(unsafe.Add(data, (first+i)*step))) ^ flip, first + i}
		}
	case tensor.Float64:
		for i := range items {
			items[i] = Item{Float64Key(*(*float64)(unsafe.Add(data, (first+i)*step))) ^ flip, first + i}
		}
	default:
		if l.DType != tensor.Bool && !l.DType.IsUnsigned() {
			flip ^= 1 << (l.DType.Bits() - 1)
		}
		switch l.DType.Size() {
		case 1:
			readIntegers[uint8](items, data, first, step, flip)
		case 2:
			readIntegers[uint16](items, data, first, step, flip)
		case 4:
			readIntegers[uint32](items, data, first, step, flip)
		default:
			readIntegers[uint64](items, data, first, step, flip)
		}
	}
}

func readIntegers[T uint8 | uint16 | uint32 | uint64](items []Item, data unsafe.Pointer, first, step int, flip uint64) {
	for i := range items {
		items[i] = Item{uint64(*(*T)(unsafe.Add(data, (first+i)*step))) ^ flip, first + i}
	}
}

// bit compiles to no jump.
func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
