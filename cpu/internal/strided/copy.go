// Package strided copies between two strided views of one shape.
package strided

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/internal/num/nest"
)

const (
	tileBytes  = 16 << 10 // a tile and its copy fit in the L1 cache
	chunkBytes = 64 << 10 // less is not worth another thread
	wideItem   = 16       // bytes in the largest element

	leastShuffled = 512 // elements that pay for planning a shuffle
)

// The axes of a tile.
const (
	planes = iota
	rows
	cols
	tileRank
)

// Copy moves the elements of one view to another. It is for one goroutine at a time.
type Copy struct {
	level      isa.Level
	size       int
	axes       [tileRank]Axis
	extents    [tileRank]int // of a whole tile
	transposes bool
	shuffle    shuffle
	// loops visit the tiles. Their views are the start of a tile on each of its axes, and its place in dst and src.
	loops           []nest.Axis
	tiles, perChunk int
	dst, src        unsafe.Pointer
}

// NewCopy plans a copy of elements of 1, 2, 4, 8 or 16 bytes. Strides count elements; those of
// the source may be zero or negative.
func NewCopy(level isa.Level, size int, shape, dstStrides, srcStrides []int) *Copy {
	axes, count := make([]Axis, 0, len(shape)), 1
	for _, a := range nest.Merge(shape, dstStrides, srcStrides) {
		axes, count = append(axes, Axis{a.Len, a.Strides[0] * size, a.Strides[1] * size}), count*a.Len
	}
	take := func(i int) Axis {
		if i < 0 {
			return Single
		}
		a := axes[i]
		axes = slices.Delete(axes, i, i+1)
		return a
	}
	inner := take(len(axes) - 1)
	if run := inner.Len * size; inner.isRun(size) && run > 0 && run <= wideItem && run&(run-1) == 0 {
		inner, size = take(len(axes)-1), run // a short run moves as one element
	}
	c := &Copy{level: level, size: size}
	area, width := tileBytes/size, tileBytes/size
	along := -1 // the axis on which the source has neighbours, if the result has them on another
	if inner.From > size || inner.From < -size {
		along = slices.IndexFunc(axes, func(a Axis) bool { return a.From == size })
	}
	side := max(8, windowBytes/size)
	c.transposes = along >= 0 && inner.To == size && axes[along].Len >= side && inner.Len >= 8
	if !c.transposes && hasShuffles(level) && count >= leastShuffled && len(axes) > 0 && inner.Len < side {
		if c.shuffle = planShuffle(size, axes[len(axes)-1], inner); c.shuffle != nil {
			along = -1
		}
	}
	if c.shuffle == nil && !c.transposes && hasShuffles(level) && count >= leastShuffled && inner.From != size {
		c.shuffle = planShuffle(size, inner, Single)
	}
	var innermost []Axis
	switch {
	case len(c.shuffle) == 1:
		// Its few channels take turns on each tile of the source, while that is in the cache.
		if c.axes[rows], c.axes[cols] = inner, Single; along >= 0 {
			innermost = append(innermost, take(along))
			area /= min(innermost[0].Len, mostWindows)
		}
	case along >= 0:
		c.axes[rows], c.axes[cols] = take(along), inner
		width = max(64, area/max(1, c.axes[rows].Len)&^15)
	default:
		c.axes[rows], c.axes[cols] = take(len(axes)-1), inner
	}
	// Small tiles would spend their time being located, so then the longest axis gives the planes.
	outer := len(axes) - 1
	for i, a := range axes {
		if a.Len > axes[outer].Len && axes[len(axes)-1].Len*c.axes[rows].Len*c.axes[cols].Len < area/16 {
			outer = i
		}
	}
	c.axes[planes] = take(outer)
	c.cut(axes, innermost, area, width)
	return c
}

// cut makes tiles of about area elements, at most width columns wide, and the loops around them.
func (c *Copy) cut(outer, innermost []Axis, area, width int) {
	c.extents[cols] = max(1, min(width, c.axes[cols].Len))
	height := max(1, area/c.extents[cols])
	if height > windowBytes {
		height &^= windowBytes - 1 // whole periods and squares
	}
	c.extents[rows] = max(1, min(height, c.axes[rows].Len))
	face := c.extents[rows] * c.extents[cols]
	c.extents[planes] = max(1, min(area/face, c.axes[planes].Len))
	c.tiles, c.perChunk = 1, chunkBytes/(c.size*face*c.extents[planes])
	add := func(a Axis, axis, extent int) {
		if steps := (a.Len + extent - 1) / extent; steps != 1 {
			strides := []int{tileRank: a.To * extent, a.From * extent}
			if axis < tileRank {
				strides[axis] = extent
			}
			c.loops, c.tiles = append(c.loops, nest.Axis{Len: steps, Strides: strides}), c.tiles*steps
		}
	}
	for _, a := range outer {
		add(a, tileRank, 1)
	}
	for axis, a := range c.axes {
		add(a, axis, c.extents[axis])
	}
	for _, a := range innermost {
		add(a, tileRank, 1)
	}
}

// Run copies between views that start at dst and src, and do not overlap.
func (c *Copy) Run(threads int, dst, src unsafe.Pointer) {
	c.dst, c.src = dst, src
	pool.For(threads, (c.tiles+c.perChunk-1)/c.perChunk, c)
	c.dst, c.src = nil, nil
}

// Chunk implements pool.Task.
func (c *Copy) Chunk(_, chunk int) {
	for i := chunk * c.perChunk; i < min((chunk+1)*c.perChunk, c.tiles); i++ {
		var at [tileRank + 2]int
		nest.Locate(at[:], c.loops, i)
		tile := c.axes
		for axis := range tile {
			tile[axis].Len = min(c.extents[axis], tile[axis].Len-at[axis])
		}
		c.tile(unsafe.Add(c.dst, at[tileRank]), unsafe.Add(c.src, at[tileRank+1]), &tile)
	}
}

func (c *Copy) tile(dst, src unsafe.Pointer, t *[tileRank]Axis) {
	switch {
	case c.shuffle != nil && t[rows].Len*c.size >= windowBytes:
		c.shuffle.run(dst, src, c.size, t[planes], t[rows])
	case t[cols].isRun(c.size):
		Move(dst, src, t[cols].Len*c.size, t[planes], t[rows])
	default:
		for p := range t[planes].Len {
			if dst, src := unsafe.Add(dst, p*t[planes].To), unsafe.Add(src, p*t[planes].From); c.transposes {
				Transpose(c.level, dst, src, c.size, t[rows], t[cols])
			} else {
				Move(dst, src, c.size, t[rows], t[cols])
			}
		}
	}
}
