package driver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"
)

// Context is a CUDA context. Apart from Enter, Properties and Close, its methods must be called
// between Enter and Leave.
type Context struct {
	driver     *Driver
	handle     uintptr
	properties Properties
	primary    bool

	mu      sync.Mutex
	modules []uintptr
	blas    *blas
}

// Open returns the primary context of a card, which the CUDA runtime shares.
func (d *Driver) Open(ordinal int) (*Context, error) {
	properties, err := d.Properties(ordinal)
	if err != nil {
		return nil, err
	}
	c := &Context{driver: d, properties: properties, primary: true}
	return c, cu.primaryCtxRetain.call(uintptr(unsafe.Pointer(&c.handle)), uintptr(ordinal))
}

// Adopt wraps a context that another library made, and goes on owning.
func (d *Driver) Adopt(handle uintptr) (*Context, error) {
	if handle == 0 {
		return nil, errors.New("the CUDA context is nil")
	}
	c := &Context{driver: d, handle: handle}
	if err := c.Enter(); err != nil {
		return nil, err
	}
	defer c.Leave()
	var ordinal int32
	err := cu.ctxGetDevice.call(uintptr(unsafe.Pointer(&ordinal)))
	if err == nil {
		c.properties, err = d.Properties(int(ordinal))
	}
	return c, err
}

// Properties describes the context's card.
func (c *Context) Properties() Properties { return c.properties }

// Enter makes the context current until Leave. A context belongs to an OS thread, so this also pins
// the goroutine to its thread; it is the only place that does. Calls may nest.
func (c *Context) Enter() error {
	runtime.LockOSThread()
	err := cu.ctxPush.call(c.handle)
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Leave restores the thread's previous context.
func (*Context) Leave() {
	var popped uintptr
	_ = cu.ctxPop.call(uintptr(unsafe.Pointer(&popped))) // fails only if Enter did
	runtime.UnlockOSThread()
}

// Close unloads the kernels and lets go of the context.
func (c *Context) Close() error {
	err := c.unload()
	if c.primary {
		err = errors.Join(err, cu.primaryCtxRelease.call(uintptr(c.properties.Ordinal)))
	}
	return err
}

func (c *Context) unload() error {
	err := c.Enter()
	if err != nil {
		return err
	}
	defer c.Leave()
	for _, module := range c.modules {
		err = errors.Join(err, cu.moduleUnload.call(module))
	}
	if c.blas != nil {
		err = errors.Join(err, lt.destroy.call(c.blas.handle))
	}
	return err
}

// Alloc returns device memory, aligned to 256 bytes.
func (c *Context) Alloc(bytes int) (uint64, error) {
	var address uint64
	err := cu.memAlloc.call(uintptr(unsafe.Pointer(&address)), uintptr(bytes))
	if errors.Is(err, ErrOutOfMemory) || err != nil && bytes > c.properties.Memory {
		free, _ := c.FreeMemory()
		return 0, fmt.Errorf("%w: asked for %d MiB, with %d MiB free", ErrOutOfMemory, bytes>>20, free>>20)
	}
	return address, err
}

// Free releases memory from Alloc.
func (*Context) Free(address uint64) error { return cu.memFree.call(uintptr(address)) }

// FreeMemory returns the bytes that the card has left.
func (*Context) FreeMemory() (int, error) {
	var free, total int
	err := cu.memGetInfo.call(uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, err
}

// AllocPinned returns host memory that copies and kernels can reach directly, at its own address.
func (*Context) AllocPinned(bytes int) ([]byte, error) {
	const portable, deviceMap = 1, 2
	var start *byte
	if err := cu.memHostAlloc.call(uintptr(unsafe.Pointer(&start)), uintptr(bytes), portable|deviceMap); err != nil {
		return nil, err
	}
	return unsafe.Slice(start, bytes), nil
}

// FreePinned releases memory from AllocPinned.
func (*Context) FreePinned(memory []byte) error {
	return cu.memFreeHost.call(uintptr(unsafe.Pointer(unsafe.SliceData(memory))))
}
