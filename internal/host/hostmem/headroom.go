package hostmem

import (
	"math/bits"
	"runtime/debug"
	"sync"
	"weak"

	"github.com/kiln/kiln/internal/host/limit"
)

const (
	runsPerCollection = 16
	leastHeadroom     = 4 << 20  // the collector leaves this much by itself
	mostHeadroom      = 32 << 20 // with more, results would fall out of the last cache before their memory is reused
)

// Headroom spaces out the collections that fresh results cause. The collector lets garbage grow to the
// size of the live heap, so with a small model it would run every few results, and give their pages back
// to the system in between. A Headroom keeps alive a block that counts as heap but is never touched.
// All of them share the largest one, which is freed with its last holder.
type Headroom struct {
	block   *[]byte
	covers  int // the most that has been wanted
	garbage int // since then
}

var sharedHeadroom struct {
	sync.Mutex
	block weak.Pointer[[]byte]
}

// Cover notes the bytes of the results that one run made.
func (h *Headroom) Cover(bytes int) {
	want := min(runsPerCollection<<bits.Len(uint(bytes)/2), mostHeadroom)
	if want < leastHeadroom || want <= h.covers {
		return
	}
	// A single run gains nothing.
	if h.garbage += bytes; h.garbage == bytes {
		return
	}
	h.covers, h.garbage = want, 0
	const shareOfLimit = 32
	size := int(min(int64(want), int64(limit.Machine())/shareOfLimit, debug.SetMemoryLimit(-1)/shareOfLimit))
	if size < leastHeadroom {
		return
	}
	sharedHeadroom.Lock()
	defer sharedHeadroom.Unlock()
	if h.block = sharedHeadroom.block.Value(); h.block == nil || len(*h.block) < size {
		h.block = new(uncleared(size))
		sharedHeadroom.block = weak.Make(h.block)
	}
}
