// Command peak prints the GFLOP/s of float32 multiply-adds that never touch memory, at the level
// that Kiln would use, or 0 at a level for which it has no such loop.
package main

import (
	"flag"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
)

// sums is the number of independent vectors that a loop updates on each turn.
const sums = 12

func main() {
	threads := flag.Int("threads", 1, "goroutines that multiply side by side")
	flag.Parse()
	level, err := isa.Detect()
	if err != nil {
		log.Fatal(err)
	}
	speeds := make([]float64, *threads)
	var running sync.WaitGroup
	for i := 0; i < *threads && loops[level] != nil; i++ {
		running.Go(func() { speeds[i] = measure(level) })
	}
	running.Wait()
	fmt.Println(floats.Sum(speeds))
}

// measure takes the median of short trials, which leaves out those that were interrupted, but not
// the effect of a busy sibling thread.
func measure(level isa.Level) float64 {
	const trials, turns = 2000, 1 << 16
	times := make([]time.Duration, trials)
	for i := range times {
		start := time.Now()
		loops[level](turns)
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return 2 * float64(gemm.Lanes(level)) * sums * turns / float64(times[trials/2])
}
