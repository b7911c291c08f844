package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/sim/simt"
)

// firstAddress is above the host's addresses, which pinned memory keeps.
const firstAddress = 1 << 52

type allocation struct {
	simt.Region
	kernelsWrite atomic.Bool // so it is no weight
}

func (a *allocation) pinned() bool { return a.Address < firstAddress }

func (c *Context) search(address uint64) (int, bool) {
	return slices.BinarySearchFunc(c.allocations, address, func(a *allocation, address uint64) int { return cmp.Compare(a.Address, address) })
}

// Alloc returns device memory that nothing has written. No address is ever given twice.
func (c *Context) Alloc(size int) (uint64, error) {
	const alignment = 256
	c.mu.Lock()
	defer c.mu.Unlock()
	if size < 1 {
		return 0, fmt.Errorf("a card cannot allocate %d bytes", size)
	}
	if free := c.card.Memory - c.used; size > free {
		return 0, fmt.Errorf("%w: asked for %d MiB, with %d MiB free", driver.ErrOutOfMemory, size>>20, free>>20)
	}
	a := &allocation{Region: simt.Region{Name: "an allocation", Address: c.next, Data: make([]byte, size), Written: make([]byte, size)}}
	c.allocations, c.used, c.next = append(c.allocations, a), c.used+size, c.next+uint64(size/alignment+2)*alignment
	return a.Address, nil
}

// Free releases memory from Alloc.
func (c *Context) Free(address uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, found := c.search(address)
	if !found {
		return fmt.Errorf("no allocation starts at %#x", address)
	}
	if a := c.allocations[at]; !a.pinned() {
		c.used -= len(a.Data)
	}
	c.allocations = slices.Delete(c.allocations, at, at+1)
	return nil
}

// FreeMemory returns the bytes that the card has left.
func (c *Context) FreeMemory() (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.card.Memory - c.used, nil
}

func hostAddress(memory []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory))))
}

// AllocPinned returns host memory that kernels can reach. Like the driver's, it is not cleared.
func (c *Context) AllocPinned(size int) ([]byte, error) {
	const alignment = 16
	data := bytes.Repeat([]byte{0xa5}, size+alignment)
	data = data[-hostAddress(data)%alignment:][:size:size]
	a := &allocation{Region: simt.Region{Name: "pinned memory", Address: hostAddress(data), Data: data, Written: bytes.Repeat([]byte{1}, size)}}
	c.mu.Lock()
	defer c.mu.Unlock()
	at, _ := c.search(a.Address)
	c.allocations = slices.Insert(c.allocations, at, a)
	return data, nil
}

// FreePinned releases memory from AllocPinned.
func (c *Context) FreePinned(memory []byte) error { return c.Free(hostAddress(memory)) }

// holder returns the allocation that has some bytes, or nil.
func (c *Context) holder(address uint64, size int) *allocation {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, found := c.search(address)
	if !found {
		at--
	}
	if at < 0 || address-c.allocations[at].Address+uint64(size) > uint64(len(c.allocations[at].Data)) {
		return nil
	}
	return c.allocations[at]
}

func (c *Context) region(address uint64, size int) (simt.Region, error) {
	if size == 0 {
		return simt.Region{}, nil
	}
	a := c.holder(address, size)
	if a == nil {
		return simt.Region{}, fmt.Errorf("no allocation has the %d bytes at %#x", size, address)
	}
	offset := address - a.Address
	return simt.Region{Address: address, Data: a.Data[offset:][:size], Written: a.Written[offset:][:size]}, nil
}

// Read returns device memory at once, without a copy. All of it must have been written.
func (c *Context) Read(address uint64, size int) ([]byte, error) {
	r, err := c.region(address, size)
	if at := bytes.IndexByte(r.Written, 0); at >= 0 {
		return nil, fmt.Errorf("unwritten memory: nothing wrote offset %d of the %d bytes that are copied from the card", at, size)
	}
	return r.Data, err
}

// Write changes device memory at once.
func (c *Context) Write(address uint64, data []byte) error {
	r, err := c.region(address, len(data))
	copy(r.Data, data)
	for i := range r.Written {
		r.Written[i] = 1
	}
	return err
}
