//go:build linux && (amd64 || arm64)

package driver_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/ops"
)

func TestMain(m *testing.M) { standin.Main(m) }

const hopper, ampere = 0, 1

// bench is an entered context of the stand-in, with a stream. It frees what it makes when the test ends.
type bench struct {
	*driver.Context
	t      *testing.T
	stream driver.Stream
}

func newBench(t *testing.T, s *standin.StandIn, ordinal int) bench {
	c := ops.Must(ops.Must(driver.Load()).Open(ordinal))
	ops.Must0(c.Enter())
	stream := ops.Must(c.NewStream())
	t.Cleanup(func() {
		ops.Must0(c.DestroyStream(stream))
		c.Leave()
		ops.Must0(c.Close())
	})
	s.Decoded()
	return bench{c, t, stream}
}

func (b bench) wait() { ops.Must0(b.Synchronize(b.stream)) }

func (b bench) alloc(bytes int) uint64 {
	address := ops.Must(b.Alloc(bytes))
	b.t.Cleanup(func() { ops.Must0(b.Free(address)) })
	return address
}

func (b bench) pinned(bytes int) []byte {
	memory := ops.Must(b.AllocPinned(bytes))
	b.t.Cleanup(func() { ops.Must0(b.FreePinned(memory)) })
	clear(memory)
	return memory
}

func (b bench) read(address uint64, bytes int) []byte {
	memory := b.pinned(bytes)
	ops.Must0(b.Download(b.stream, memory, address))
	b.wait()
	return memory
}

// launch returns the smallest launch of a kernel named k.
func (b bench) launch() *driver.Launch {
	k := ops.Must(b.LoadKernel([]byte(".visible .entry k() {}\x00"), "k"))
	return &driver.Launch{Kernel: k, Grid: [3]int{1, 1, 1}, Threads: 32, Parameter: make([]byte, 8)}
}

func expectLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func expectStatus(t *testing.T, err error, status string) {
	t.Helper()
	if failed := (*driver.Error)(nil); !errors.As(err, &failed) || failed.Message != status {
		t.Errorf("got %v, want %s", err, status)
	}
}

func expectText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
