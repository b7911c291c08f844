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

func float64Key(x float64) uint64 {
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
func (l *Line) Read(items []Item, first int) { l.readUpTo(items, first, NoBar) }

// readUpTo reads as many elements as items has room for, and returns how many of them have passed a bar.
func (l *Line) readUpTo(items []Item, first int, bar uint64) int {
	r := reading{items, first, l.Data, l.Step, l.Flip, bar}
	if l.DType.IsInteger() && !l.DType.IsUnsigned() {
		r.flip ^= 1 << (l.DType.Bits() - 1)
	}
	switch size := l.DType.Size(); {
	case l.DType == tensor.Float32:
		return readFloats[float32](&r)
	case l.DType == tensor.Float64:
		return readFloats[float64](&r)
	case size == 1:
		return readIntegers[uint8](&r)
	case size == 2:
		return readIntegers[uint16](&r)
	case size == 4:
		return readIntegers[uint32](&r)
	default:
		return readIntegers[uint64](&r)
	}
}

type reading struct {
	items     []Item
	first     int
	data      unsafe.Pointer
	step      int
	flip, bar uint64
}

func readFloats[T float32 | float64](r *reading) (kept int) {
	items, data, step, flip, bar := r.items, r.data, r.step, r.flip, r.bar
	for at, end := r.first, r.first+len(items); at < end; at++ {
		var key uint64
		if x := (*T)(unsafe.Add(data, at*step)); unsafe.Sizeof(*x) == 4 {
			key = Float32Key(*(*float32)(unsafe.Pointer(x))) ^ flip
		} else {
			key = float64Key(float64(*x)) ^ flip
		}
		items[kept] = Item{key, at}
		kept += bit(key <= bar)
	}
	return kept
}

func readIntegers[T uint8 | uint16 | uint32 | uint64](r *reading) (kept int) {
	items, data, step, flip, bar := r.items, r.data, r.step, r.flip, r.bar
	for at, end := r.first, r.first+len(items); at < end; at++ {
		if key := uint64(*(*T)(unsafe.Add(data, at*step))) ^ flip; key <= bar {
			items[kept], kept = Item{key, at}, kept+1
		}
	}
	return kept
}

// bit compiles to no jump.
func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
