package gputest

import (
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
)

// Counts is what a card has been asked to do. Launches include those that a graph captured.
type Counts struct{ Launches, Captures, Replays, Allocations, Copies, BytesMoved int }

// Counted is Card for one goroutine, with counts that the caller may reset.
func Counted(t testing.TB) (*gpu.Card, *Counts) {
	t.Helper()
	c := &counter{Context: connect(t)}
	if simulator, ok := c.Context.(gpu.Simulator); ok {
		return open(t, countedSimulator{c, simulator}), &c.Counts
	}
	return open(t, c), &c.Counts
}

type counter struct {
	gpu.Context
	Counts
}

type countedSimulator struct {
	*counter
	simulator gpu.Simulator
}

func (c countedSimulator) Discard(s driver.Stream, address uint64, bytes int) error {
	return c.simulator.Discard(s, address, bytes)
}

func (c *counter) Launch(s driver.Stream, l *driver.Launch) error {
	c.Launches++
	return c.Context.Launch(s, l)
}

func (c *counter) Capture(s driver.Stream, queue func() error) (driver.Graph, error) {
	c.Captures++
	return c.Context.Capture(s, queue)
}

func (c *counter) Replay(s driver.Stream, g driver.Graph) error {
	c.Replays++
	return c.Context.Replay(s, g)
}

func (c *counter) Alloc(bytes int) (uint64, error) {
	c.Allocations++
	return c.Context.Alloc(bytes)
}

func (c *counter) Copy(s driver.Stream, dst, src uint64, bytes int) error {
	c.Copies++
	return c.Context.Copy(s, dst, src, bytes)
}

func (c *counter) Upload(s driver.Stream, dst uint64, src []byte) error {
	c.BytesMoved += len(src)
	return c.Context.Upload(s, dst, src)
}

func (c *counter) Download(s driver.Stream, dst []byte, src uint64) error {
	c.BytesMoved += len(dst)
	return c.Context.Download(s, dst, src)
}
