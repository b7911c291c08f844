package hostmem

import (
	"runtime"
	"testing"
)

func TestHeadroomIsSharedBoundedAndFreed(t *testing.T) {
	var once, small, first, second Headroom
	once.Cover(1 << 30)
	for range 3 {
		small.Cover(1000)
		first.Cover(1 << 30)
		second.Cover(1 << 20)
	}
	if once.block != nil || small.block != nil {
		t.Error("one run, or small results, took a block")
	}
	if first.block == nil || first.block != second.block || len(*first.block) > mostHeadroom {
		t.Error("the others do not share one block within the bound")
	}
	first.block, second.block = nil, nil
	if runtime.GC(); sharedHeadroom.block.Value() != nil {
		t.Error("the block outlives its holders")
	}
}
