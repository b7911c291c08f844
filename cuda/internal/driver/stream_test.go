//go:build linux && (amd64 || arm64)

package driver_test

import (
	"errors"
	"testing"

	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/ops"
)

func TestCopiesRunInOrder(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, hopper)
		stream := ops.Must(b.NewStream())
		expectLines(t, s.Decoded(), "stream non-blocking")

		first, second, text, got := b.alloc(8), b.alloc(8), []byte("abcdefgh"), b.pinned(4)
		ops.Must0(b.Upload(stream, first, text))
		clear(text)
		ops.Must0(b.Copy(stream, second+2, first+1, 5))
		ops.Must0(b.Download(stream, got, second+3))
		early := string(got)
		ops.Must0(b.Synchronize(stream))
		expectLines(t, []string{early, string(got)}, "\x00\x00\x00\x00", "cdef")
		ops.Must0(b.DestroyStream(stream))
	})
}

func TestAGraphRunsOnlyWhenReplayed(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, ampere)
		from, to, launch := b.alloc(3), b.alloc(3), b.launch()
		graph := ops.Must(b.Capture(b.stream, func() error {
			return errors.Join(b.Copy(b.stream, to, from, 3), b.Launch(b.stream, launch))
		}))
		launch.Parameter[0] = 1 // the graph has its own copy
		b.wait()
		expectLines(t, s.Decoded())
		for _, text := range []string{"one", "two"} {
			ops.Must0(b.Upload(b.stream, from, []byte(text)))
			ops.Must0(b.Replay(b.stream, graph))
			b.wait()
			expectLines(t, s.Decoded(), "replay 2", "launch k(0) grid 1x1x1 block 32x1x1 shared 0 cluster 0x0x0")
			expectLines(t, []string{string(b.read(to, 3))}, text)
			s.Decoded()
		}
		ops.Must0(b.DestroyGraph(graph))
	})
}

func TestAnyThreadMayAllocateAndLoadDuringACapture(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, hopper)
		allocate := func() {
			ops.Must0(b.Free(ops.Must(b.Alloc(1))))
			b.launch()
		}
		graph := ops.Must(b.Capture(b.stream, func() error {
			allocate()
			done := make(chan struct{})
			go func() {
				defer close(done)
				ops.Must0(b.Enter())
				defer b.Leave()
				allocate()
			}()
			<-done
			return nil
		}))
		ops.Must0(b.DestroyGraph(graph))
	})
}

func TestAFailedCaptureLeavesTheStreamUsable(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b, failure := newBench(t, s, hopper), errors.New("failure")
		if graph, err := b.Capture(b.stream, func() error { return failure }); graph != 0 || !errors.Is(err, failure) {
			t.Errorf("got graph %#x and error %v, want the queue's error alone", graph, err)
		}
		b.wait()
		func() {
			defer func() {
				if recover() == nil {
					t.Error("the panic was lost")
				}
			}()
			ops.Must(b.Capture(b.stream, func() error { panic(failure) }))
		}()
		b.wait()
	})
}
