// Package offline stands in for a GPU, in tests and to fill the kernel cache. Kernels are really
// compiled, and their launches are checked against the card's limits, but nothing runs: results are garbage.
package offline

import (
	"fmt"
	"sync/atomic"

	"github.com/kiln/kiln/cuda/internal/driver"
)

// Context implements gpu.Context, and counts what it is asked to do.
type Context struct {
	Card driver.Properties

	Uploads, Downloads, Launches, Allocations atomic.Int64 // Allocations are those not yet freed
	next                                      atomic.Uint64
}

// Turing is a card of the oldest kind that Kiln supports.
func Turing() *Context {
	return &Context{Card: driver.Properties{Name: "T4", Capability: 75, Multiprocessors: 40, SharedPerBlock: 64 << 10, Memory: 16 << 30}}
}

// Hopper is a card with every feature that Kiln uses.
func Hopper() *Context {
	return &Context{Card: driver.Properties{Name: "H100", Capability: 90, Multiprocessors: 132, SharedPerBlock: 227 << 10, Memory: 80 << 30}}
}

//revive:disable:exported The methods are those of gpu.Context.

func (c *Context) Properties() driver.Properties { return c.Card }
func (*Context) Enter() error                    { return nil }
func (*Context) Leave()                          {}
func (*Context) Close() error                    { return nil }

func (c *Context) Alloc(bytes int) (uint64, error) {
	if bytes > c.Card.Memory {
		return 0, driver.ErrOutOfMemory
	}
	c.Allocations.Add(1)
	return c.next.Add(1) << 40, nil
}

func (c *Context) Free(uint64) error {
	c.Allocations.Add(-1)
	return nil
}

func (c *Context) FreeMemory() (int, error)                       { return c.Card.Memory, nil }
func (*Context) AllocPinned(bytes int) ([]byte, error)            { return make([]byte, bytes), nil }
func (*Context) FreePinned([]byte) error                          { return nil }
func (*Context) NewStream() (driver.Stream, error)                { return 1, nil }
func (*Context) DestroyStream(driver.Stream) error                { return nil }
func (*Context) Synchronize(driver.Stream) error                  { return nil }
func (*Context) Copy(driver.Stream, uint64, uint64, int) error    { return nil }
func (*Context) Replay(driver.Stream, driver.Graph) error         { return nil }
func (*Context) DestroyGraph(driver.Graph) error                  { return nil }
func (*Context) LoadKernel([]byte, string) (driver.Kernel, error) { return 1, nil }

func (c *Context) Upload(driver.Stream, uint64, []byte) error {
	c.Uploads.Add(1)
	return nil
}

func (c *Context) Download(driver.Stream, []byte, uint64) error {
	c.Downloads.Add(1)
	return nil
}

func (*Context) Capture(_ driver.Stream, queue func() error) (driver.Graph, error) { return 1, queue() }

func (c *Context) AllowShared(_ driver.Kernel, bytes int) error {
	if bytes > c.Card.SharedPerBlock {
		return fmt.Errorf("%d bytes of shared memory are too many for the %s", bytes, c.Card.Name)
	}
	return nil
}

func (c *Context) Launch(_ driver.Stream, l *driver.Launch) error {
	c.Launches.Add(1)
	if l.Grid[0] >= 1<<31 || max(l.Grid[1], l.Grid[2]) >= 1<<16 || l.Threads < 1 || l.Threads > 1024 || len(l.Parameter) > 4096 {
		return fmt.Errorf("no card launches %v blocks of %d threads with %d bytes of arguments", l.Grid, l.Threads, len(l.Parameter))
	}
	for axis, blocks := range l.Cluster {
		if l.Cluster[0] > 0 && (c.Card.Capability < 90 || blocks < 1 || l.Grid[axis]%blocks != 0) {
			return fmt.Errorf("the %s cannot split %v blocks into clusters of %v", c.Card.Name, l.Grid, l.Cluster)
		}
	}
	return nil
}

func (c *Context) Multiplier(p driver.Product) (driver.Multiplier, error) {
	if min(p.M, p.N, p.K, p.Batch) < 1 {
		return nil, fmt.Errorf("cuBLASLt takes no empty product: %+v", p)
	}
	return func(driver.Stream, driver.Operands) error {
		c.Launches.Add(1)
		return nil
	}, nil
}
