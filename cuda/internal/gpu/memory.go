package gpu

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/kiln/kiln/tensor"
)

// Memory is an allocation on a card. It implements tensor.DeviceMemory.
type Memory struct {
	card    *Card
	address atomic.Uint64
	size    int
	foreign bool
}

// SizeOf checks that a tensor can live on a card, and returns its bytes.
func SizeOf(dtype tensor.DType, shape []int) (int, error) {
	t, err := tensor.FromDevice(dtype, &Memory{size: math.MaxInt}, shape...)
	if err != nil {
		return 0, err
	}
	return t.Len() * dtype.Size(), nil
}

// Alloc returns device memory, which holds the card open until it is closed.
func (c *Card) Alloc(bytes int) (*Memory, error) {
	if err := c.Hold(); err != nil {
		return nil, err
	}
	m := &Memory{card: c, size: bytes}
	if err := c.within(func() error {
		address, err := c.context.Alloc(max(bytes, 1))
		m.address.Store(address)
		return err
	}); err != nil {
		return nil, errors.Join(err, c.Release())
	}
	return m, nil
}

// Borrow wraps memory that another library allocated in the card's context. Close does not free it.
func (c *Card) Borrow(address uint64, bytes int) *Memory {
	m := &Memory{card: c, size: bytes, foreign: true}
	m.address.Store(address)
	return m
}

// Device returns the card's label.
func (m *Memory) Device() string { return m.card.Label() }

// Address returns the first byte's address, or 0 once closed.
func (m *Memory) Address() uint64 { return m.address.Load() }

// Size returns the length in bytes.
func (m *Memory) Size() int { return m.size }

// Close frees the memory. Later calls do nothing.
func (m *Memory) Close() error {
	address := m.address.Swap(0)
	if address == 0 || m.foreign {
		return nil
	}
	return errors.Join(m.card.within(func() error { return m.card.context.Free(address) }), m.card.Release())
}

// pinnedRanges lists the pinned memory that callers hold, which copies need not stage.
type pinnedRanges struct {
	sync.RWMutex
	list [][]byte
}

func addressOf(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

func (p *pinnedRanges) contain(data []byte) bool {
	p.RLock()
	defer p.RUnlock()
	return slices.ContainsFunc(p.list, func(r []byte) bool {
		return addressOf(data) >= addressOf(r) && addressOf(data)+uintptr(len(data)) <= addressOf(r)+uintptr(len(r))
	})
}

// AllocPinned returns zeroed host memory that is copied without staging, and the function that frees it.
func (c *Card) AllocPinned(bytes int) (memory []byte, free func() error, err error) {
	if err := c.Hold(); err != nil {
		return nil, nil, err
	}
	var whole []byte
	if err := c.within(func() (err error) {
		whole, err = c.context.AllocPinned(max(bytes, 1))
		return err
	}); err != nil {
		return nil, nil, errors.Join(err, c.Release())
	}
	clear(whole)
	c.pinned.Lock()
	defer c.pinned.Unlock()
	c.pinned.list = append(c.pinned.list, whole)
	return whole[:bytes], sync.OnceValue(func() error {
		c.pinned.Lock()
		c.pinned.list = slices.DeleteFunc(c.pinned.list, func(r []byte) bool { return addressOf(r) == addressOf(whole) })
		c.pinned.Unlock()
		return errors.Join(c.within(func() error { return c.context.FreePinned(whole) }), c.Release())
	}), nil
}
