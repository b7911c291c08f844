package driver

import (
	"runtime"
	"unsafe"
)

// Kernel is a loaded device function.
type Kernel uintptr

// LoadKernel loads a compiled image and returns its function, which stays until Close.
func (c *Context) LoadKernel(image []byte, name string) (Kernel, error) {
	var module uintptr
	if err := cu.moduleLoad.call(uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&image[0]))); err != nil {
		return 0, err
	}
	c.mu.Lock()
	c.modules = append(c.modules, module)
	c.mu.Unlock()
	var k Kernel
	err := cu.moduleGetFunction.call(uintptr(unsafe.Pointer(&k)), module, uintptr(unsafe.Pointer(terminated(name))))
	return k, err
}

// AllowShared lets a kernel's launches ask for this much dynamic shared memory.
func (*Context) AllowShared(k Kernel, bytes int) error {
	const maxDynamicShared = 8
	return cu.funcSetAttribute.call(uintptr(k), maxDynamicShared, uintptr(bytes))
}

// Launch is one call of a kernel that has a single parameter.
type Launch struct {
	Kernel    Kernel
	Grid      [3]int
	Threads   int
	Shared    int    // bytes of dynamic shared memory
	Cluster   [3]int // blocks that run together; zero for none
	Parameter []byte
	Operands  []Operand // the driver has no use for these; a simulator holds the kernel to them
}

// Operand is a tensor that a Launch's parameter points to.
type Operand struct {
	Name    string
	Offset  int // of the pointer, in the parameter
	Bytes   int
	Written bool
}

// launchConfig is CUlaunchConfig, followed by what it points to.
type launchConfig struct {
	grid, block [3]uint32
	shared      uint32
	stream      Stream
	attributes  *launchAttribute
	count       uint32

	list      [2]launchAttribute
	parameter *byte
}

type launchAttribute struct {
	id    uint64
	value [16]uint32
}

// Overlaps reports whether a kernel may start while the one before it is still running. It must
// then execute griddepcontrol.wait before it touches memory that kernels write.
func (c *Context) Overlaps() bool {
	// Graphs can hold such launches from CUDA 12.3 on.
	return c.properties.Capability >= 90 && (c.driver.Major > 12 || c.driver.Minor >= 3)
}

// Launch queues a kernel.
func (c *Context) Launch(s Stream, l *Launch) error {
	const clusterDimension, programmaticSerialization = 4, 6
	config := &launchConfig{
		grid:   [3]uint32{uint32(l.Grid[0]), uint32(l.Grid[1]), uint32(l.Grid[2])},
		block:  [3]uint32{uint32(l.Threads), 1, 1},
		shared: uint32(l.Shared), stream: s, parameter: &l.Parameter[0],
	}
	config.attributes = &config.list[0]
	add := func(id uint64, value [16]uint32) {
		config.list[config.count] = launchAttribute{id, value}
		config.count++
	}
	if c.Overlaps() {
		add(programmaticSerialization, [16]uint32{1})
	}
	if l.Cluster[0] > 0 {
		add(clusterDimension, [16]uint32{uint32(l.Cluster[0]), uint32(l.Cluster[1]), uint32(l.Cluster[2])})
	}
	err := cu.launchEx.call(uintptr(unsafe.Pointer(config)), uintptr(l.Kernel), uintptr(unsafe.Pointer(&config.parameter)), 0)
	runtime.KeepAlive(l)
	return err
}
