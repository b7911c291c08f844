package hostmem

import (
	"bytes"
	"runtime"
	"testing"
	"unsafe"
)

func TestBlocksAreAlignedAndOutliveCollections(t *testing.T) {
	var blocks [][]byte
	for i, size := range []int{1, 13, leastHuge - 1, leastHuge, 3*leastHuge + 5, 5 << 20} {
		if zeros := Bytes(size); bytes.Count(zeros, []byte{0}) != size {
			t.Errorf("Bytes(%d) is not so many zeros", size)
		}
		block := Dirty(size)
		if len(block) != size || uintptr(unsafe.Pointer(&block[0]))%unsafe.Alignof(uint64(0)) != 0 {
			t.Errorf("Dirty(%d) has %d bytes at %p", size, len(block), block)
		}
		copy(block, bytes.Repeat([]byte{byte(i + 1)}, size))
		blocks = append(blocks, block)
		runtime.GC()
	}
	for i, block := range blocks {
		if bytes.Count(block, []byte{byte(i + 1)}) != len(block) {
			t.Errorf("the block of %d bytes was overwritten", len(block))
		}
	}
}

func TestARecyclerCollectsOnlyWhenThatIsWorthwhile(t *testing.T) {
	forced := func(dropped ...int) uint32 {
		var before, after runtime.MemStats
		var r Recycler
		runtime.GC()
		runtime.ReadMemStats(&before)
		for _, size := range dropped {
			r.Dropped(size)
		}
		runtime.ReadMemStats(&after)
		return after.NumForcedGC - before.NumForcedGC
	}
	if got := forced(10<<20, 10<<20, 10<<20); got != 1 {
		t.Errorf("a small heap was collected %d times, want 1", got)
	}
	pointers := make([]*int, 2<<20)
	if got := forced(10<<20, 10<<20, 10<<20); got != 0 {
		t.Errorf("a heap of many pointers was collected %d times", got)
	}
	runtime.KeepAlive(pointers)
}
