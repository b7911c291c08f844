//go:build linux && (amd64 || arm64)

package driver_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/ops"
)

func TestDescribesTheDriverAndItsCards(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		d := ops.Must(driver.Load())
		if want := fmt.Sprintf("CUDA %d.%d", s.Major, s.Minor); d.Version != want {
			t.Errorf("the version is %q, want %q", d.Version, want)
		}
		for ordinal, want := range []driver.Properties{
			{Name: "Stand-in Hopper", Capability: 90, Multiprocessors: 132, SharedPerBlock: 227 << 10, Memory: 80 << 30},
			{Name: "Stand-in Ampere", Capability: 86, Multiprocessors: 84, SharedPerBlock: 99 << 10, Memory: 24 << 30, Ordinal: 1},
		} {
			if got := newBench(t, s, ordinal).Properties(); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
		_, err := d.Open(2)
		expectText(t, err, "no cuda:2", "has 2 NVIDIA GPUs")
	})
}

func TestAnOldDriverIsRefused(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		s.SetDriverVersion(11, 8)
		_, err := driver.Load()
		expectText(t, err, "CUDA 11.8", "525")
	})
}

func TestADriverWithoutCardsIsAnError(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		s.Refuse("cuInit", "CUDA_ERROR_NO_DEVICE", func() {
			_, err := driver.Load()
			expectStatus(t, err, "CUDA_ERROR_NO_DEVICE")
		})
	})
}

func TestThePrimaryContextLastsUntilItsLastClose(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		d := ops.Must(driver.Load())
		first, second := ops.Must(d.Open(ampere)), ops.Must(d.Open(ampere))
		ops.Must0(first.Close())
		expectLines(t, s.Live(), "context")
		ops.Must0(second.Close())
		expectLines(t, s.Live())
	})
}

// After a kernel has faulted, any call may fail with that error.
func TestCloseReleasesABrokenContext(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		c := ops.Must(ops.Must(driver.Load()).Open(hopper))
		s.Refuse("cuCtxPushCurrent_v2", "CUDA_ERROR_ILLEGAL_ADDRESS", func() { expectStatus(t, c.Close(), "CUDA_ERROR_ILLEGAL_ADDRESS") })
		expectLines(t, s.Live())
	})
}

func TestAnAdoptedContextStaysItsOwners(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		runtime.LockOSThread()
		d := ops.Must(driver.Load())
		handle := s.CreateContext(ampere)
		c := ops.Must(d.Adopt(handle))
		if got := c.Properties(); got.Ordinal != ampere || got.Capability != 86 {
			t.Errorf("got %+v, want the second card", got)
		}
		ops.Must0(c.Enter())
		bench{Context: c}.launch()
		c.Leave()
		ops.Must0(c.Close())
		expectLines(t, s.Live(), "context", "push of a context")
		s.DestroyContext(handle)

		_, err := d.Adopt(0)
		expectText(t, err, "nil")
	})
}

func TestLeaveRestoresThePreviousContext(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		outer, inner := newBench(t, s, ampere), ops.Must(ops.Must(driver.Load()).Open(hopper))
		ops.Must0(inner.Enter())
		within := ops.Must(inner.FreeMemory())
		inner.Leave()
		if after := ops.Must(outer.FreeMemory()); within != 80<<30 || after != 24<<30 {
			t.Errorf("the current card had %d GiB and then %d, want 80 and 24", within>>30, after>>30)
		}
		ops.Must0(inner.Close())
	})
}

func TestAContextFollowsItsGoroutine(t *testing.T) {
	standin.Run(t, func(t *testing.T, _ *standin.StandIn) {
		c := ops.Must(ops.Must(driver.Load()).Open(hopper))
		var wg sync.WaitGroup
		for worker := range 16 {
			wg.Go(func() {
				for range 50 {
					ops.Must0(c.Enter())
					time.Sleep(time.Duration(worker) * 20 * time.Microsecond) // an unpinned goroutine wakes on any thread
					ops.Must(c.FreeMemory())
					c.Leave()
				}
			})
		}
		wg.Wait()
		ops.Must0(c.Close())
	})
}

func TestAllocationsAreCounted(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, ampere)
		b.alloc(1 << 20)
		if free := ops.Must(b.FreeMemory()); free != 24<<30-1<<20 {
			t.Errorf("%d bytes are free, want 1 MiB less than the card has", free)
		}
		b.pinned(100)
		expectLines(t, s.Decoded(), "pin 100 portable mapped")
	})
}

func TestWhateverDoesNotFitIsErrOutOfMemory(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, ampere)
		_, err := b.Alloc(25 << 30)
		if expectText(t, err, "asked for 25600 MiB, with 24576 MiB free"); !errors.Is(err, driver.ErrOutOfMemory) {
			t.Errorf("got %v, want ErrOutOfMemory", err)
		}
		for symbol, call := range map[string]func(){
			"cuMemAlloc_v2":               func() { _, err = b.Alloc(1) },
			"cuStreamCreate":              func() { _, err = b.NewStream() },
			"cuModuleLoadData":            func() { _, err = b.LoadKernel([]byte{0}, "k") },
			"cuLaunchKernelEx":            func() { err = b.Launch(b.stream, b.launch()) },
			"cuGraphInstantiateWithFlags": func() { _, err = b.Capture(b.stream, func() error { return nil }) },
			"cuDevicePrimaryCtxRetain":    func() { _, err = ops.Must(driver.Load()).Open(hopper) },
		} {
			for status, want := range map[string]bool{"CUDA_ERROR_OUT_OF_MEMORY": true, "CUDA_ERROR_INVALID_VALUE": false} {
				if s.Refuse(symbol, status, call); err == nil || errors.Is(err, driver.ErrOutOfMemory) != want {
					t.Errorf("%s returned %s, and the error is %v", symbol, status, err)
				}
			}
		}
		s.Refuse("cuMemHostAlloc", "CUDA_ERROR_OUT_OF_MEMORY", func() { _, err = b.AllocPinned(1) })
		if expectStatus(t, err, "CUDA_ERROR_OUT_OF_MEMORY"); errors.Is(err, driver.ErrOutOfMemory) {
			t.Error("a lack of the host's memory was blamed on the card")
		}
	})
}
