// Command peak prints the GFLOP/s of float32 multiply-adds that never touch memory, at the level
// that Kiln would use, or 0 at a level for which it has no such loop.
package main

import (
	"flag"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/kiln/kiln/internal/cpu/gemm"
	"github.com/kiln/kiln/internal/cpu/isa"
)

// sums is the number of independent vectors that a loop updates on each turn.
const sums = 12

func main() {
	const trials, turns = 40, 1 << 21
	threads := flag.Int("threads", 1, "goroutines that multiply side by side")
	flag.Parse()
	level, err := isa.Detect()
	if err != nil {
		log.Fatal(err)
	}
	best := 0.0
	for i := 0; i < trials && loops[level] != nil; i++ {
		var running sync.WaitGroup
		start := time.Now()
		for range *threads {
			running.Go(func() { loops[level](turns) })
		}
		running.Wait()
		best = max(best, 2*float64(*threads*gemm.Lanes(level))*sums*turns/float64(time.Since(start)))
	}
	fmt.Println(best)
}
