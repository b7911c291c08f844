package exec

import (
	"unsafe"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/tensor"
)

// Kept receives an output that a later run takes as an input. A tensor stays on the device that
// made it, in memory that the Kept reuses. The zero Kept is empty.
type Kept struct {
	// Value is the output of the last run that succeeded with it.
	Value tensor.Value

	tensor *tensor.Tensor
	host   store
	remote tensor.DeviceMemory
}

// Close frees the memory, and leaves k empty.
func (k *Kept) Close() (err error) {
	if k.remote != nil {
		err = k.remote.Close()
	}
	*k = Kept{}
	return err
}

// room returns a tensor of k's for a cell's contents, in a place.
func (w *workspace) room(k *Kept, c *cell, where place) (_ *tensor.Tensor, err error) {
	if k.tensor != nil && c.fits(k.tensor) {
		if at, _ := locate(k.tensor); at == where {
			return k.tensor, nil
		}
	}
	k.tensor = nil
	if where == onHost {
		pointer, _ := w.reserve(&k.host, onHost, c.size()) // the host never refuses
		k.tensor, err = tensor.FromBytes(c.dtype, bytesAt(pointer, c.size()), c.shape...)
		return k.tensor, err
	}
	if k.remote == nil || k.remote.Size() < c.size() {
		held := 0
		if k.remote != nil {
			held = k.remote.Size()
		}
		if err := k.Close(); err != nil {
			return nil, err
		}
		if k.remote, err = w.plan.remote().Alloc(grown(held, c.size())); err != nil {
			return nil, err
		}
	}
	k.tensor, err = tensor.FromDevice(c.dtype, k.remote, c.shape...)
	return k.tensor, err
}

func bytesAt(p device.Pointer, size int) []byte {
	if size == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(p.Host), size)
}

// keep hands an output to k.
func (w *workspace) keep(k *Kept, from source) (err error) {
	if from.cell == none || !w.cells[from.cell].dtype.Valid() {
		k.Value, err = w.deliver(from)
		return err
	}
	c, where := &w.cells[from.cell], onHost
	if c.present[onRemote] {
		where = onRemote
	}
	t := k.tensor
	if !c.inTarget || c.target != t {
		if t, err = w.room(k, c, where); err != nil {
			return err
		}
		err = w.copyOut(t, c)
	}
	k.Value = t
	return err
}
