package gpu

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/kiln/kiln/cuda/internal/driver"
)

// moduleKey is a kernel's source in two parts, so that looking one up does not copy the long one.
type moduleKey struct {
	source    *Source
	generated string
}

// module is one specialisation of a kernel. It compiles in the background from the moment a launch
// is bound, so a model's kernels compile side by side.
type module struct {
	image func() ([]byte, error)        // waits for the compiler
	load  func() (driver.Kernel, error) // likewise; needs the context

	mu     sync.Mutex
	shared int // the most dynamic shared memory that it has been allowed
}

var compileSlots = make(chan struct{}, runtime.GOMAXPROCS(0))

func (c *Card) module(key moduleKey, text func() string) *module {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.modules[key]; m != nil {
		return m
	}
	compiled := sync.OnceValues(func() ([]byte, error) {
		compileSlots <- struct{}{}
		defer func() { <-compileSlots }()
		return c.compiler.image(key.source.Name, text())
	})
	go compiled() //nolint:errcheck // load reports the error
	var kernel driver.Kernel
	m := &module{image: compiled}
	m.load = func() (driver.Kernel, error) {
		image, err := compiled()
		m.mu.Lock()
		defer m.mu.Unlock()
		if err == nil && kernel == 0 { // a load that ran out of memory is tried again
			kernel, err = c.context.LoadKernel(image, entryName(key.source))
		}
		return kernel, err
	}
	c.modules[key] = m
	return m
}

// kernel returns the loaded function, allowed to use this much dynamic shared memory.
func (m *module) kernel(context Context, shared int) (driver.Kernel, error) {
	k, err := m.load()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && shared > m.shared {
		if err = context.AllowShared(k, shared); err == nil {
			m.shared = shared
		}
	}
	if err != nil {
		return 0, err
	}
	return k, nil
}

// Precompiled describes the kernels that a card's launches have asked for.
type Precompiled struct {
	Kernels int
	Folder  string
	NVRTC   string // its version
}

// Precompile waits until the kernel of every launch that has been bound is in the cache.
func (c *Card) Precompile() (Precompiled, error) {
	c.mu.Lock()
	modules := slices.Collect(maps.Values(c.modules))
	c.mu.Unlock()
	err := c.compiler.missing
	for _, m := range modules {
		_, failure := m.image()
		err = cmp.Or(err, failure)
	}
	if err != nil {
		return Precompiled{}, err
	}
	if unsaved := c.compiler.unsaved.Load(); unsaved != nil {
		return Precompiled{}, *unsaved
	}
	return Precompiled{len(modules), c.compiler.folder, c.compiler.nvrtc.Version}, nil
}
