package exec

import (
	"math/rand/v2"
	"testing"
)

func TestManyLiveBlocksNeverOverlap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	blocks := make([]*block, 8*mostLive)
	for i := range blocks {
		life := 3 * mostLive
		if i > 3*mostLive {
			life = 10
		}
		blocks[i] = &block{base: arenaBase, bytes: 1 + r.IntN(2000), first: i, last: i + r.IntN(life)}
	}
	size := packArena(blocks)
	for i, a := range blocks {
		for _, b := range blocks[i+1:] {
			if b.first <= a.last && a.offset < b.offset+b.bytes && b.offset < a.offset+a.bytes || b.offset+b.bytes > size {
				t.Fatalf("%+v and %+v do not both fit in %d bytes", a, b, size)
			}
		}
	}
}
