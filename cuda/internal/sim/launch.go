package sim

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/sim/simt"
)

// defaultShared is what a block may have without asking.
const defaultShared = 48 << 10

// LoadKernel decodes PTX.
func (c *Context) LoadKernel(image []byte, name string) (driver.Kernel, error) {
	p, err := simt.Load(string(bytes.TrimRight(image, "\x00")), name)
	switch {
	case err != nil:
		return 0, err
	case p.Capability > c.card.Capability:
		return 0, fmt.Errorf("kernel %s is for sm_%d, and the card is sm_%d", name, p.Capability, c.card.Capability)
	case p.StaticShared > defaultShared:
		return 0, fmt.Errorf("kernel %s has %d bytes of static shared memory", name, p.StaticShared)
	}
	return keep(c, c.kernels, &kernel{p, defaultShared - p.StaticShared}), nil
}

// AllowShared lets a kernel's launches ask for this much dynamic shared memory.
func (c *Context) AllowShared(handle driver.Kernel, size int) error {
	k, err := lookUp(c, c.kernels, handle)
	if err != nil {
		return err
	}
	if size+k.StaticShared > c.card.SharedPerBlock {
		return fmt.Errorf("kernel %s: %d bytes of shared memory are too many for the %s", k.Name, size+k.StaticShared, c.card.Name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	k.maxShared = size
	return nil
}

// Launch queues a kernel. Its faults are errors of Synchronize.
func (c *Context) Launch(s driver.Stream, l *driver.Launch) error {
	k, err := lookUp(c, c.kernels, l.Kernel)
	if err != nil {
		return err
	}
	launch := simt.Launch{Grid: l.Grid, Cluster: l.Cluster, Threads: l.Threads, Shared: l.Shared, Parameters: bytes.Clone(l.Parameter), Find: c.find}
	if l.Cluster[0] == 0 {
		launch.Cluster = [3]int{1, 1, 1}
	}
	if err := c.checkLimits(k, &launch); err != nil {
		return fmt.Errorf("kernel %s: %w", k.Name, err)
	}
	operands := slices.Clone(l.Operands)
	return c.Enqueue(s, func() (err error) {
		if launch.Tensors, err = c.tensors(operands, launch.Parameters); err != nil {
			return fmt.Errorf("kernel %s: %w", k.Name, err)
		}
		return k.Run(launch)
	})
}

func (c *Context) checkLimits(k *kernel, l *simt.Launch) error {
	const maxThreads, maxParameters, maxCluster = 1024, 4096, 8
	c.mu.Lock()
	defer c.mu.Unlock()
	switch blocks := l.Cluster[0] * l.Cluster[1] * l.Cluster[2]; {
	case slices.Min(l.Grid[:]) < 1 || l.Grid[0] >= 1<<31 || max(l.Grid[1], l.Grid[2]) >= 1<<16:
		return fmt.Errorf("no card launches %v blocks", l.Grid)
	case l.Threads < 1 || l.Threads > maxThreads || k.MaxThreads > 0 && l.Threads > k.MaxThreads:
		return fmt.Errorf("a block cannot have %d threads", l.Threads)
	case l.Shared > k.maxShared:
		return fmt.Errorf("it asks for %d bytes of shared memory, and is allowed %d", l.Shared, k.maxShared)
	case len(l.Parameters) != k.ParameterBytes || k.ParameterBytes > maxParameters:
		return fmt.Errorf("it takes %d bytes of parameters, of at most %d, and is given %d", k.ParameterBytes, maxParameters, len(l.Parameters))
	case blocks < 1 || blocks > maxCluster || blocks > 1 && c.card.Capability < 90 ||
		l.Grid[0]%l.Cluster[0]+l.Grid[1]%l.Cluster[1]+l.Grid[2]%l.Cluster[2] != 0:
		return fmt.Errorf("the %s cannot split %v blocks into clusters of %v", c.card.Name, l.Grid, l.Cluster)
	}
	return nil
}

func (c *Context) tensors(operands []driver.Operand, parameters []byte) ([]simt.Tensor, error) {
	tensors := make([]simt.Tensor, len(operands))
	for i, o := range operands {
		r, err := c.region(binary.LittleEndian.Uint64(parameters[o.Offset:]), o.Bytes)
		if err != nil {
			return nil, fmt.Errorf("tensor %s: %w", o.Name, err)
		}
		r.Name, r.ReadOnly = "tensor "+o.Name, !o.Written
		if a := c.holder(r.Address, o.Bytes); a != nil {
			if o.Written {
				a.kernelsWrite.Store(true)
			}
			r.Volatile = c.card.Capability >= 90 && a.kernelsWrite.Load() // such cards overlap launches
		}
		tensors[i] = simt.Tensor{Region: r, Offset: o.Offset}
	}
	return tensors, nil
}

func (c *Context) find(address uint64) (simt.Region, bool) {
	if a := c.holder(address, 1); a != nil {
		return a.Region, true
	}
	return simt.Region{}, false
}
