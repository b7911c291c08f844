//go:build linux && (amd64 || arm64)

package driver_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/ops"
)

func errorOf[T any](_ T, err error) error { return err }

func launchWith(change func(*driver.Launch)) func(bench) error {
	return func(b bench) error {
		l := b.launch()
		change(l)
		return b.Launch(b.stream, l)
	}
}

func productWith(change func(*driver.Operands)) func(bench) error {
	return func(b bench) error {
		at, _ := b.problem(smallProduct(), false)
		change(&at)
		return errors.Join(ops.Must(b.Multiplier(smallProduct()))(b.stream, at), b.Synchronize(b.stream))
	}
}

var misuses = []struct {
	name, status, rule string
	ordinal            int
	commit             func(b bench) error
}{
	{"a call without Enter", "INVALID_CONTEXT", "no current context", hopper, func(b bench) error {
		result := make(chan error)
		go func() { result <- errorOf(b.Alloc(1)) }()
		return <-result
	}},
	{"Enter after Close", "INVALID_CONTEXT", "no such context", hopper, func(bench) error {
		c := ops.Must(ops.Must(driver.Load()).Open(ampere))
		ops.Must0(c.Close())
		return c.Enter()
	}},
	{"another context's stream", "INVALID_HANDLE", "no such stream", hopper, func(b bench) error {
		c := ops.Must(ops.Must(driver.Load()).Open(ampere))
		defer c.Close()
		ops.Must0(c.Enter())
		defer c.Leave()
		return c.Synchronize(b.stream)
	}},
	{"a destroyed stream", "INVALID_HANDLE", "no such stream", hopper, func(b bench) error {
		stream := ops.Must(b.NewStream())
		ops.Must0(b.DestroyStream(stream))
		return b.Synchronize(stream)
	}},
	{"a destroyed graph", "INVALID_HANDLE", "no such executable graph", hopper, func(b bench) error {
		graph := ops.Must(b.Capture(b.stream, func() error { return nil }))
		ops.Must0(b.DestroyGraph(graph))
		return b.Replay(b.stream, graph)
	}},
	{"waiting in a capture", "STREAM_CAPTURE_INVALIDATED", "cuStreamSynchronize: the stream is capturing", hopper, func(b bench) error {
		return errorOf(b.Capture(b.stream, func() error {
			expectStatus(b.t, b.Synchronize(b.stream), "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")
			return nil
		}))
	}},
	{"a capture in a capture", "ILLEGAL_STATE", "the stream is capturing", hopper, func(b bench) error {
		return errorOf(b.Capture(b.stream, func() error { return errorOf(b.Capture(b.stream, nil)) }))
	}},
	{"Go's memory in a capture", "STREAM_CAPTURE_UNSUPPORTED", "not pinned", hopper, func(b bench) error {
		return errorOf(b.Capture(b.stream, func() error { return b.Upload(b.stream, b.alloc(1), []byte{1}) }))
	}},
	{"a graph of freed memory", "ILLEGAL_ADDRESS", "uses freed memory", hopper, func(b bench) error {
		address := ops.Must(b.Alloc(2))
		graph := ops.Must(b.Capture(b.stream, func() error { return b.Copy(b.stream, address, address+1, 1) }))
		ops.Must0(errors.Join(b.Free(address), b.Replay(b.stream, graph), b.DestroyGraph(graph)))
		return b.Synchronize(b.stream)
	}},
	{"a second Free", "INVALID_VALUE", "live allocation", hopper, func(b bench) error {
		address := ops.Must(b.Alloc(1))
		ops.Must0(b.Free(address))
		return b.Free(address)
	}},
	{"a copy past the end", "INVALID_VALUE", "not in one device allocation", hopper, func(b bench) error {
		return b.Upload(b.stream, b.alloc(4)+1, make([]byte, 4))
	}},
	{"a download to Go's memory", "INVALID_VALUE", "not pinned", hopper, func(b bench) error {
		return b.Download(b.stream, make([]byte, 4), b.alloc(4))
	}},
	{"a wrong name", "NOT_FOUND", "no such kernel", hopper, func(b bench) error {
		return errorOf(b.LoadKernel([]byte(".entry k() {}\x00"), "other"))
	}},
	{"more shared memory than the card has", "INVALID_VALUE", "than the card has", ampere, func(b bench) error {
		return b.AllowShared(b.launch().Kernel, 100<<10)
	}},
	{"shared memory without asking", "INVALID_VALUE", "than the kernel was allowed", hopper,
		launchWith(func(l *driver.Launch) { l.Shared = 49 << 10 })},
	{"an empty grid", "INVALID_VALUE", "grid is empty", hopper, launchWith(func(l *driver.Launch) { l.Grid[2] = 0 })},
	{"a tall grid", "INVALID_VALUE", "grid is too large", hopper, launchWith(func(l *driver.Launch) { l.Grid[1] = 1 << 16 })},
	{"an uneven cluster", "INVALID_CLUSTER_SIZE", "does not divide", hopper,
		launchWith(func(l *driver.Launch) { l.Cluster = [3]int{1, 2, 1} })},
	{"a cluster on Ampere", "NOT_SUPPORTED", "clusters need", ampere, launchWith(func(l *driver.Launch) { l.Cluster = [3]int{1, 1, 1} })},
	{"a misaligned matrix", "NOT_SUPPORTED", "less aligned", hopper, productWith(func(at *driver.Operands) { at.B -= 4 })},
	{"a short matrix", "ILLEGAL_ADDRESS", "matrix is not in one", hopper, productWith(func(at *driver.Operands) { at.Out += 16 })},
}

// The other tests pass by breaking no rule, which means something only if the stand-in notices.
func TestTheStandInCatchesMisuse(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		for _, m := range misuses {
			t.Run(m.name, func(t *testing.T) {
				expectText(t, m.commit(newBench(t, s, m.ordinal)), "_"+m.status)
				if broken := s.Broken(); len(broken) != 1 || !strings.Contains(broken[0], m.rule) {
					t.Errorf("the broken rules are %q, want one with %q", broken, m.rule)
				}
			})
		}
	})
}

func TestTheStandInListsWhatWouldLeak(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, hopper)
		b.alloc(1)
		b.pinned(1)
		b.launch()
		graph := ops.Must(b.Capture(b.stream, func() error { return nil }))
		expectLines(t, s.Live(), "context", "device memory", "executable graph", "module", "pinned memory", "push of a context", "stream")
		ops.Must0(b.DestroyGraph(graph))
	})
}
