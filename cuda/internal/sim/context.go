// Package sim is a CUDA card made of Go. It runs the PTX that NVRTC makes of Kiln's kernels, and is
// stricter than a card: docs/internals/simulator.md says what it checks. Only tests, and programs built with
// the tag cudasim, link it.
package sim

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/sim/simt"
)

// Variable is the environment variable that names the card to simulate.
const Variable = "KILN_CUDA_SIM"

// Chosen returns the card that the environment names, or "".
func Chosen() string { return os.Getenv(Variable) }

var cards = map[string]driver.Properties{
	"sm_75": {Name: "simulated T4", Capability: 75, Multiprocessors: 40, SharedPerBlock: 64 << 10, Memory: 16 << 30},
	"sm_80": {Name: "simulated A100", Capability: 80, Multiprocessors: 108, SharedPerBlock: 163 << 10, Memory: 40 << 30},
	"sm_90": {Name: "simulated H100", Capability: 90, Multiprocessors: 132, SharedPerBlock: 227 << 10, Memory: 80 << 30},
}

// Context implements gpu.Simulator. Queued work runs only when its stream is waited for, which is
// as late as a card may leave it.
type Context struct {
	card driver.Properties

	mu          sync.Mutex
	allocations []*allocation // in the order of their addresses
	next        uint64
	used        int
	handles     uintptr
	streams     map[driver.Stream]*stream
	graphs      map[driver.Graph][]work
	kernels     map[driver.Kernel]*kernel
}

type kernel struct {
	*simt.Program
	maxShared int // dynamic bytes
}

// Open returns a card of a kind, such as "sm_90".
func Open(name string) (*Context, error) {
	card, found := cards[name]
	if !found {
		return nil, fmt.Errorf("%s is %q, and must be one of %s", Variable, name, strings.Join(slices.Sorted(maps.Keys(cards)), ", "))
	}
	return &Context{
		card: card, next: firstAddress,
		streams: map[driver.Stream]*stream{}, graphs: map[driver.Graph][]work{}, kernels: map[driver.Kernel]*kernel{},
	}, nil
}

// Properties describes the card.
func (c *Context) Properties() driver.Properties { return c.card }

// Enter does nothing: the card belongs to no thread.
func (*Context) Enter() error { return nil }

// Leave undoes Enter.
func (*Context) Leave() {}

// Close fails if anything has not been freed.
func (c *Context) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.allocations)+len(c.streams)+len(c.graphs) > 0 {
		return fmt.Errorf("the card closes with %d allocations, %d streams and %d graphs", len(c.allocations), len(c.streams), len(c.graphs))
	}
	return nil
}

// Multiplier refuses every product, so Kiln's own kernels run.
func (*Context) Multiplier(driver.Product) (driver.Multiplier, error) {
	return nil, errors.New("a simulated card has no cuBLASLt")
}

// keep stores a value under a new handle.
func keep[H ~uintptr, T any](c *Context, table map[H]T, value T) H {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handles++
	table[H(c.handles)] = value
	return H(c.handles)
}

func lookUp[H ~uintptr, T any](c *Context, table map[H]T, handle H) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, found := table[handle]
	if !found {
		return value, fmt.Errorf("there is no %T %d", handle, handle)
	}
	return value, nil
}

func drop[H ~uintptr, T any](c *Context, table map[H]T, handle H) error {
	_, err := lookUp(c, table, handle)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(table, handle)
	return err
}
