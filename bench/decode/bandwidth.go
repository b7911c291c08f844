package main

import (
	"sync"
	"time"

	"github.com/kiln/kiln/internal/host/hostmem"
)

// bandwidth returns the most bytes in a second that some threads read from memory, in a few tries.
// Each has its own block, which is larger than any cache.
func bandwidth(threads int) (best float64) {
	const total, tries = 1 << 30, 9
	blocks, sums := make([][]byte, threads), make([]byte, threads)
	for i := range blocks {
		blocks[i] = hostmem.Bytes(total / threads)
		for at := range blocks[i] {
			blocks[i][at] = byte(at)
		}
	}
	for range tries {
		var readers sync.WaitGroup
		start := time.Now()
		for i, block := range blocks {
			readers.Go(func() { sums[i] = touchLines(block) })
		}
		readers.Wait()
		best = max(best, total/time.Since(start).Seconds())
	}
	return best
}

// touchLines reads a byte of each cache line, in four streams: one alone leaves the memory idle at times.
func touchLines(block []byte) (sum byte) {
	const line = 64
	n := len(block)/4 - 771*line // streams a power of two apart would meet in the same banks
	a, b, c, d := block[:n], block[n:][:n], block[2*n:][:n], block[3*n:][:n]
	for at := 0; at < n; at += line {
		sum += a[at] + b[at] + c[at] + d[at]
	}
	return sum
}
