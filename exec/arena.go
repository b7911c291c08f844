package exec

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
)

// block is the memory under one or more values of a binding.
type block struct {
	base        int // which of the binding's bases it counts from, or fixed
	offset      int
	pointer     device.Pointer // if fixed
	bytes       int
	first, last int // the steps during which it holds data
}

func aligned(bytes int) int { return (bytes + device.Alignment - 1) &^ (device.Alignment - 1) }

// mostLive keeps packing linear. More live blocks are left below a floor until the last of them ends.
const mostLive = 512

// packArena gives each arena block the lowest offset that is free for its whole life, and returns
// the arena's size. The blocks come in the order of their first steps.
func packArena(blocks []*block) int {
	var live []*block // by offset
	size, floor, floorEnd := 0, 0, 0
	for _, b := range blocks {
		if b.base != arenaBase {
			continue
		}
		live = slices.DeleteFunc(live, func(old *block) bool { return old.last < b.first })
		if len(live) > mostLive {
			for _, old := range live {
				floorEnd = max(floorEnd, old.last)
			}
			floor, live = aligned(size), live[:0]
		} else if b.first > floorEnd {
			floor = 0
		}
		at := 0
		b.offset = floor
		for ; at < len(live) && b.offset+b.bytes > live[at].offset; at++ {
			b.offset = aligned(live[at].offset + live[at].bytes)
		}
		live = slices.Insert(live, at, b)
		size = max(size, b.offset+b.bytes)
	}
	return size
}
