package fenced

import "testing"

// Allocations returns the fewest allocations that one of several warm calls made. A count covers the
// whole process, with its cleanups and timers, and the race detector makes a sync.Pool drop items at random.
func Allocations(call func()) float64 {
	least := testing.AllocsPerRun(1, call)
	for try := 0; try < 20 && least > 0; try++ {
		least = min(least, testing.AllocsPerRun(1, call))
	}
	return least
}
