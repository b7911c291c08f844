// Package gpu runs kernels on one card: it compiles and caches them, builds their launches, and
// keeps streams and memory. It knows nothing of operators.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/kiln/kiln/cuda/internal/driver"
)

// Context is what a Card needs of [driver.Context]. Tests without a GPU supply their own.
type Context interface {
	Properties() driver.Properties
	Enter() error
	Leave()
	Close() error

	Alloc(bytes int) (uint64, error)
	Free(address uint64) error
	FreeMemory() (int, error)
	AllocPinned(bytes int) ([]byte, error)
	FreePinned(memory []byte) error

	NewStream() (driver.Stream, error)
	DestroyStream(s driver.Stream) error
	Synchronize(s driver.Stream) error
	Upload(s driver.Stream, dst uint64, src []byte) error
	Download(s driver.Stream, dst []byte, src uint64) error
	Copy(s driver.Stream, dst, src uint64, bytes int) error
	Capture(s driver.Stream, queue func() error) (driver.Graph, error)
	Replay(s driver.Stream, g driver.Graph) error
	DestroyGraph(g driver.Graph) error

	LoadKernel(image []byte, name string) (driver.Kernel, error)
	AllowShared(k driver.Kernel, bytes int) error
	Launch(s driver.Stream, l *driver.Launch) error
	Multiplier(p driver.Product) (driver.Multiplier, error)
}

// CheckCapability refuses a card that is older than those the kernels are written for.
func CheckCapability(p driver.Properties) error {
	if p.Capability < 75 {
		return fmt.Errorf("%s has compute capability %d.%d, and Kiln needs 7.5", p.Name, p.Capability/10, p.Capability%10)
	}
	return nil
}

// ErrClosed is returned for a card that has been closed.
var ErrClosed = errors.New("the device is closed")

// Card is an open GPU. It stays open while anything holds it.
type Card struct {
	driver.Properties
	context  Context
	compiler *compiler
	pinned   pinnedRanges
	faults   faultTable

	mu      sync.Mutex
	holders int
	modules map[moduleKey]*module

	transferring sync.Mutex
	transfers    *Stream // for copies that are no part of a run
}

// Open takes over a context, and closes it on failure. The caller is the card's first holder.
// Without NVRTC, its kernels must be in the cache.
func Open(context Context) (*Card, error) {
	p := context.Properties()
	err := CheckCapability(p)
	if err != nil {
		return nil, errors.Join(err, context.Close())
	}
	c := &Card{Properties: p, context: context, holders: 1, modules: map[moduleKey]*module{}}
	c.compiler = newCompiler(p, c.Simulated())
	if c.transfers, err = c.NewStream(); err != nil {
		return nil, errors.Join(err, context.Close())
	}
	return c, nil
}

// OpenWith opens the card of the context that connect gets from the driver. cuBLASLt is
// large and optional, so it is left to the first product that wants it.
func OpenWith(connect func(*driver.Driver) (*driver.Context, error)) (*Card, error) {
	d, err := driver.Load()
	if err != nil {
		return nil, err
	}
	context, err := connect(d)
	if err != nil {
		return nil, err
	}
	return Open(context)
}

// Label is the card's name as a device, such as "cuda:0".
func (c *Card) Label() string { return fmt.Sprintf("cuda:%d", c.Ordinal) }

// Hold keeps the card open until a matching Release.
func (c *Card) Hold() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holders == 0 {
		return ErrClosed
	}
	c.holders++
	return nil
}

// Release undoes Open or Hold. The last one closes the card.
func (c *Card) Release() error {
	c.mu.Lock()
	c.holders--
	last := c.holders == 0
	c.mu.Unlock()
	if !last {
		return nil
	}
	return cmp.Or(c.transfers.Close(), c.context.Close())
}

// within runs f with the card's context current.
func (c *Card) within(f func() error) error {
	if err := c.context.Enter(); err != nil {
		return err
	}
	defer c.context.Leave()
	return f()
}

// Transfer lets queue put copies on a stream of the card's, and waits for them.
func (c *Card) Transfer(queue func(*Stream) error) (err error) {
	if err := c.Hold(); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, c.Release()) }()
	c.transferring.Lock()
	defer c.transferring.Unlock()
	return c.within(func() error { return cmp.Or(queue(c.transfers), c.transfers.Wait()) })
}

// FreeMemory returns the bytes that the card has left.
func (c *Card) FreeMemory() (free int, err error) {
	if err := c.Hold(); err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, c.Release()) }()
	err = c.within(func() (err error) {
		free, err = c.context.FreeMemory()
		return err
	})
	return free, err
}
