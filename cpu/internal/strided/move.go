package strided

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
)

// Axis is one loop of a copy, with the bytes from one item to the next in the result and in the source.
type Axis struct{ Len, To, From int }

// Single is the axis of one item.
var Single = Axis{Len: 1}

func (a Axis) of(n int) Axis { return Axis{n, a.To, a.From} }

func (a Axis) isRun(size int) bool { return a.To == size && a.From == size }

// Move copies a rectangle of items of any size. It needs no plan, and runs on the caller's goroutine.
func Move(dst, src unsafe.Pointer, size int, down, across Axis) {
	const leastFilled = 48 // bytes in a row
	if across.Len == 1 {
		down, across = Single, down
	}
	if across.isRun(size) {
		size, down, across = size*across.Len, Single, down
	}
	if across.From == 0 && across.To == size && across.Len*size >= leastFilled && size <= wideItem {
		for r := range down.Len {
			Repeat(bytesAt(dst, r*down.To, across.Len*size), bytesAt(src, r*down.From, size))
		}
		return
	}
	if across.Len < 8 && down.Len > across.Len && size <= wideItem {
		down, across = across, down
	}
	switch {
	case size == 1:
		moveEach[[1]byte](dst, src, down, across)
	case size == 2:
		moveEach[[2]byte](dst, src, down, across)
	case size == 4:
		moveEach[[4]byte](dst, src, down, across)
	case size == 8:
		moveEach[[8]byte](dst, src, down, across)
	case size == wideItem:
		moveEach[[wideItem]byte](dst, src, down, across)
	case size == 0 || size > 2*wideItem:
		for r := range down.Len {
			for c := range across.Len {
				copy(bytesAt(dst, r*down.To+c*across.To, size), bytesAt(src, r*down.From+c*across.From, size))
			}
		}
	case size < 4:
		moveEnds[[2]byte](dst, src, size, down, across)
	case size < 8:
		moveEnds[[4]byte](dst, src, size, down, across)
	case size < wideItem:
		moveEnds[[8]byte](dst, src, size, down, across)
	default:
		moveEnds[[wideItem]byte](dst, src, size, down, across)
	}
}

func moveEach[T any](dst, src unsafe.Pointer, down, across Axis) {
	for r := range down.Len {
		moveLine[T](unsafe.Add(dst, r*down.To), unsafe.Add(src, r*down.From), across.Len, across.To, across.From)
	}
}

func moveLine[T any](dst, src unsafe.Pointer, n, dstStep, srcStep int) {
	d, s := 0, 0
	for ; n >= 2; n, d, s = n-2, d+2*dstStep, s+2*srcStep {
		*(*T)(unsafe.Add(dst, d)) = *(*T)(unsafe.Add(src, s))
		*(*T)(unsafe.Add(dst, d+dstStep)) = *(*T)(unsafe.Add(src, s+srcStep))
	}
	if n > 0 {
		*(*T)(unsafe.Add(dst, d)) = *(*T)(unsafe.Add(src, s))
	}
}

// moveEnds moves each item as its first and its last T, which may overlap.
func moveEnds[T any](dst, src unsafe.Pointer, size int, down, across Axis) {
	last := size - int(unsafe.Sizeof(*new(T)))
	for r := range down.Len {
		d, s := r*down.To, r*down.From
		for range across.Len {
			*(*T)(unsafe.Add(dst, d)) = *(*T)(unsafe.Add(src, s))
			*(*T)(unsafe.Add(dst, d+last)) = *(*T)(unsafe.Add(src, s+last))
			d, s = d+across.To, s+across.From
		}
	}
}

// Repeat fills dst with copies of an element, which is not empty.
func Repeat(dst, element []byte) {
	const mostStored = 512 // bytes; doubling them is faster from here on
	done := 0
	if word, fits := repeatedWord(element); fits && word == 0 {
		clear(dst)
		return
	} else if fits {
		for ; done+16 <= min(len(dst), mostStored); done += 16 {
			*(*[2]uint64)(unsafe.Pointer(&dst[done])) = [2]uint64{word, word}
		}
	}
	if done == 0 {
		done = copy(dst, element)
	}
	for done < len(dst) {
		done += copy(dst[done:], dst[:done])
	}
}

func repeatedWord(element []byte) (word uint64, fits bool) {
	switch p := unsafe.Pointer(&element[0]); len(element) {
	case 1:
		return uint64(*(*uint8)(p)) * 0x0101010101010101, true
	case 2:
		return uint64(*(*uint16)(p)) * 0x0001000100010001, true
	case 4:
		return uint64(*(*uint32)(p)) * 0x0000000100000001, true
	case 8:
		return *(*uint64)(p), true
	default:
		return 0, false
	}
}

func bytesAt(p unsafe.Pointer, offset, n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(p, offset)), n)
}

// Transpose is Move for elements that are neighbours down the source, and across the result.
func Transpose(level isa.Level, dst, src unsafe.Pointer, size int, down, across Axis) {
	var rows, cols int
	switch {
	case size == 4:
		rows, cols = vec.Transpose(level, vec.Operand{Ptr: dst, Row: down.To}, vec.Operand{Ptr: src, Step: across.From}, down.Len, across.Len)
	case size == 8:
		rows, cols = down.Len, across.Len&^7
		for c := 0; c < cols; c += 8 {
			transposeWords(unsafe.Add(dst, 8*c), unsafe.Add(src, c*across.From), rows, down.To, across.From)
		}
	case size < 4 && hasShuffles(level) && across.Len >= zippedRows:
		height := windowBytes / size
		rows, cols = down.Len&^(height-1), across.Len&^(zippedRows-1)
		for r := 0; r < rows; r += height {
			transposeBand(size, &sweep{
				dst: unsafe.Add(dst, r*down.To), src: unsafe.Add(src, r*size), count: cols / zippedRows,
				dstStep: down.To, srcStep: across.From, dstSkip: zippedRows * size,
			})
		}
	}
	if cols < across.Len && rows > 0 {
		Move(unsafe.Add(dst, cols*size), unsafe.Add(src, cols*across.From), size, down.of(rows), across.of(across.Len-cols))
	}
	if rows < down.Len {
		Move(unsafe.Add(dst, rows*down.To), unsafe.Add(src, rows*size), size, down.of(down.Len-rows), across)
	}
}

// transposeWords makes rows of 8 values, a cache line each, from 8 rows that it reads in order.
func transposeWords(dst, src unsafe.Pointer, rows, dstStep, srcStep int) {
	for r := range rows {
		line, left, right := (*[8]uint64)(unsafe.Add(dst, r*dstStep)), unsafe.Add(src, 8*r), unsafe.Add(src, 8*r+4*srcStep)
		line[0], line[1] = *(*uint64)(left), *(*uint64)(unsafe.Add(left, srcStep))
		line[2], line[3] = *(*uint64)(unsafe.Add(left, 2*srcStep)), *(*uint64)(unsafe.Add(left, 3*srcStep))
		line[4], line[5] = *(*uint64)(right), *(*uint64)(unsafe.Add(right, srcStep))
		line[6], line[7] = *(*uint64)(unsafe.Add(right, 2*srcStep)), *(*uint64)(unsafe.Add(right, 3*srcStep))
	}
}

// TransposeFloats makes rows by cols values of dst from a matrix of cols rows. Strides count values.
func TransposeFloats(level isa.Level, dst []float32, dstStride int, src []float32, srcStride, rows, cols int) {
	_, _ = dst[(rows-1)*dstStride+cols-1], src[(cols-1)*srcStride+rows-1]
	Transpose(level, unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0]), 4, Axis{rows, 4 * dstStride, 4}, Axis{cols, 4, 4 * srcStride})
}
