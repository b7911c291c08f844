package main

import (
	"bytes"
	"sync"
	"time"

	"github.com/kiln/kiln/internal/hostmem"
)

// bandwidth returns the most bytes in a second that some threads read from memory, in a few tries.
// Each searches its own block, which is larger than any cache, for a byte that is not there.
func bandwidth(threads int) (best float64) {
	const total, tries = 1 << 30, 5
	blocks := make([][]byte, threads)
	for i := range blocks {
		blocks[i] = hostmem.Bytes(total / threads)
		for at := range blocks[i] {
			blocks[i][at] = byte(at) | 1
		}
	}
	for range tries {
		var readers sync.WaitGroup
		start := time.Now()
		for _, block := range blocks {
			readers.Go(func() {
				if bytes.IndexByte(block, 0) >= 0 {
					panic("the search ended early")
				}
			})
		}
		readers.Wait()
		best = max(best, total/time.Since(start).Seconds())
	}
	return best
}
