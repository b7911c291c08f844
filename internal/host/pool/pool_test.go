package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type taskFunc func(worker, chunk int)

func (f taskFunc) Chunk(worker, chunk int) { f(worker, chunk) }

func withProcs(t *testing.T, n int) {
	t.Helper()
	if runtime.GOARCH == "wasm" {
		t.Skip("wasm has one thread")
	}
	old := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(old) })
}

func TestEveryChunkRunsOnceUnderManyCallers(t *testing.T) {
	withProcs(t, 4)
	var callers sync.WaitGroup
	for caller := range 6 {
		callers.Go(func() {
			for round := range 300 {
				threads, runs := (caller+round)%6, make([]int, round%40)
				inUse := make([]atomic.Bool, max(threads, 1))
				For(threads, len(runs), taskFunc(func(worker, chunk int) {
					if inUse[worker].Swap(true) {
						t.Errorf("two goroutines are worker %d", worker)
					}
					runs[chunk]++
					runtime.Gosched()
					inUse[worker].Store(false)
				}))
				for chunk, n := range runs {
					if n != 1 {
						t.Errorf("chunk %d of %d ran %d times", chunk, len(runs), n)
					}
				}
			}
		})
	}
	callers.Wait()
}

// together runs one chunk on each of n goroutines; it hangs unless they really run side by side.
func together(n int, then func(worker int)) {
	var arrived sync.WaitGroup
	arrived.Add(n)
	For(n, n, taskFunc(func(worker, _ int) {
		arrived.Done()
		arrived.Wait()
		then(worker)
	}))
}

func TestPanicReachesTheCallerAndThePoolSurvives(t *testing.T) {
	withProcs(t, 3)
	for culprit := range 3 {
		func() {
			defer func() {
				if got := recover(); got != "broken" {
					t.Errorf("worker %d panicked, and the caller recovered %v", culprit, got)
				}
			}()
			together(3, func(worker int) {
				if worker == culprit {
					panic("broken")
				}
			})
		}()
	}
	if n := busy.Load(); n != 0 {
		t.Errorf("%d goroutines still count as busy", n)
	}
}

func TestIdleWorkersPark(t *testing.T) {
	withProcs(t, 3)
	together(3, func(int) {})
	deadline := time.Now().Add(time.Minute)
	for _, w := range *workers.Load() {
		for w.state.Load() != parked {
			if time.Now().After(deadline) {
				t.Fatal("an idle worker keeps spinning")
			}
			time.Sleep(time.Millisecond)
		}
	}
	together(3, func(int) {})
}

func TestFollowsGOMAXPROCS(t *testing.T) {
	withProcs(t, 2)
	For(8, 200, taskFunc(func(worker, _ int) {
		if worker >= 2 {
			t.Errorf("worker %d ran on two processors", worker)
		}
		runtime.Gosched()
	}))
	if Threads(0) != 2 || Threads(8) != 2 || Threads(1) != 1 {
		t.Errorf("Threads of 0, 8, 1 = %d, %d, %d; want 2, 2, 1", Threads(0), Threads(8), Threads(1))
	}
}

func TestForAllocatesNothing(t *testing.T) {
	withProcs(t, 2)
	// testing.AllocsPerRun would set GOMAXPROCS to 1 and miss the parallel path.
	const calls = 2000
	var task Task = taskFunc(func(int, int) {})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range calls {
		For(2, 8, task)
	}
	runtime.ReadMemStats(&after)
	if n := after.Mallocs - before.Mallocs; n > calls/10 {
		t.Errorf("%d allocations in %d calls", n, calls)
	}
}

func BenchmarkFor(b *testing.B) {
	var task Task = taskFunc(func(int, int) {})
	for b.Loop() {
		For(Threads(0), 8, task)
	}
}
