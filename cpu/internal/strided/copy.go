// Package strided copies between two strided views of one shape.
package strided

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/internal/num/nest"
)

const (
	to, from   = 0, 1     // the views of a Copy
	tileBytes  = 16 << 10 // a tile and its copy fit in the L1 cache
	chunkBytes = 64 << 10 // less is not worth another thread
	wideItem   = 16       // bytes in the largest element
)

// Copy moves the elements of one view to another. It is for one goroutine at a time.
type Copy struct {
	level    isa.Level
	size     int
	tiling   nest.Tiling
	perChunk int
	dst, src unsafe.Pointer
}

// NewCopy plans a copy of elements of 1, 2, 4, 8 or 16 bytes. Strides count elements; those of
// the source may be zero or negative.
func NewCopy(level isa.Level, size int, shape, dstStrides, srcStrides []int) *Copy {
	axes := nest.Merge(shape, dstStrides, srcStrides)
	for _, axis := range axes {
		axis.Strides[to] *= size
		axis.Strides[from] *= size
	}
	outer, inner := nest.Pop(axes, 2)
	if run := inner.Len * size; isRun(inner, size) && run > 0 && run <= wideItem && run&(run-1) == 0 {
		axes, size = outer, run // a short run moves as one element
		outer, inner = nest.Pop(axes, 2)
	}
	area := tileBytes / size
	width := area
	// A transposition reads along one axis and writes along another, so it takes square tiles of those two.
	if along := slices.IndexFunc(outer, func(a nest.Axis) bool { return a.Strides[from] == size }); along >= 0 && inner.Strides[from] > size {
		rows := outer[along]
		axes = append(slices.Delete(outer, along, along+1), rows, inner)
		width = max(64, area/max(1, rows.Len)&^15)
	}
	c := &Copy{level: level, size: size, tiling: nest.NewTiling(axes, 2, area, width)}
	c.perChunk = chunkBytes / (size * c.tiling.Area())
	return c
}

func isRun(a nest.Axis, size int) bool { return a.Strides[to] == size && a.Strides[from] == size }

// Run copies between views that start at dst and src, and do not overlap.
func (c *Copy) Run(threads int, dst, src unsafe.Pointer) {
	c.dst, c.src = dst, src
	pool.For(threads, (c.tiling.Count+c.perChunk-1)/c.perChunk, c)
	c.dst, c.src = nil, nil
}

// Chunk implements pool.Task.
func (c *Copy) Chunk(_, chunk int) {
	var offsets [2]int
	for i := chunk * c.perChunk; i < min((chunk+1)*c.perChunk, c.tiling.Count); i++ {
		rows, cols := c.tiling.Tile(i, offsets[:])
		c.tile(unsafe.Add(c.dst, offsets[to]), unsafe.Add(c.src, offsets[from]), rows, cols)
	}
}

func (c *Copy) tile(dst, src unsafe.Pointer, rows, cols int) {
	down, across := c.tiling.Rows, c.tiling.Cols
	down.Len, across.Len = rows, cols
	if n := cols * c.size; isRun(across, c.size) && n > wideItem {
		for r := range rows {
			copy(bytesAt(dst, r*down.Strides[to], n), bytesAt(src, r*down.Strides[from], n))
		}
		return
	}
	if across.Strides[from] == 0 && across.Strides[to] == c.size && cols >= 32 {
		for r := range rows {
			Repeat(bytesAt(dst, r*down.Strides[to], cols*c.size), bytesAt(src, r*down.Strides[from], c.size))
		}
		return
	}
	if c.size == 4 && across.Strides[to] == 4 && down.Strides[from] == 4 {
		down.Len, across.Len = vec.Transpose(c.level, vec.Operand{Ptr: dst, Row: down.Strides[to]}, vec.Operand{Ptr: src, Step: across.Strides[from]}, rows, cols)
		if done := across.Len; done < cols {
			c.moveEach(unsafe.Add(dst, 4*done), unsafe.Add(src, done*across.Strides[from]), down, nest.Axis{Len: cols - done, Strides: across.Strides})
		}
		if done := down.Len; done < rows {
			c.moveEach(unsafe.Add(dst, done*down.Strides[to]), unsafe.Add(src, 4*done), nest.Axis{Len: rows - done, Strides: down.Strides}, nest.Axis{Len: cols, Strides: across.Strides})
		}
		return
	}
	c.moveEach(dst, src, down, across)
}

func (c *Copy) moveEach(dst, src unsafe.Pointer, down, across nest.Axis) {
	if across.Len < 8 && down.Len > across.Len {
		down, across = across, down
	}
	switch c.size {
	case 1:
		moveEach[[1]byte](dst, src, down, across)
	case 2:
		moveEach[[2]byte](dst, src, down, across)
	case 4:
		moveEach[[4]byte](dst, src, down, across)
	case 8:
		moveEach[[8]byte](dst, src, down, across)
	default:
		moveEach[[wideItem]byte](dst, src, down, across)
	}
}

// Repeat fills dst with copies of an element, which is not empty.
func Repeat(dst, element []byte) {
	for done := copy(dst, element); done < len(dst); {
		done += copy(dst[done:], dst[:done])
	}
}

func bytesAt(p unsafe.Pointer, offset, n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(p, offset)), n)
}

func moveEach[T any](dst, src unsafe.Pointer, down, across nest.Axis) {
	dstStep, srcStep := across.Strides[to], across.Strides[from]
	for r := range down.Len {
		d, s := r*down.Strides[to], r*down.Strides[from]
		for range across.Len {
			*(*T)(unsafe.Add(dst, d)) = *(*T)(unsafe.Add(src, s))
			d, s = d+dstStep, s+srcStep
		}
	}
}
