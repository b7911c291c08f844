package exec

import (
	"fmt"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// cell carries one value between stages. A tensor is copied to another place when a stage there
// first reads it.
type cell struct {
	// value is the contents as a host value that nothing will overwrite, if there is one.
	value tensor.Value
	owned bool // this run made value, and nothing else refers to its memory

	// The rest applies to tensors of numbers.
	dtype   tensor.DType
	shape   []int
	present [places]bool
	at      [places]device.Pointer
	room    *device.Room // of a cache, which only some kernels read

	target   *tensor.Tensor // where the caller wants it
	carry    *Carry         // supplies the target, once the shape is known
	inTarget bool
	stores   [places]store // kept from run to run
	counted  int           // the bytes of value that the budget counts
}

// store is memory that a workspace keeps, and grows when needed.
type store struct {
	pointer device.Pointer
	bytes   int
}

func (c *cell) size() int { return ops.Product(c.shape) * c.dtype.Size() }

func (c *cell) hostBytes() []byte { return bytesAt(c.at[onHost], c.size()) }

func (c *cell) clear() {
	c.value, c.owned, c.dtype, c.shape = nil, false, 0, c.shape[:0]
	c.present, c.at, c.room, c.inTarget = [places]bool{}, [places]device.Pointer{}, nil, false
}

// drop lets go of a cell's value.
func (w *workspace) drop(c *cell) {
	w.release(c.counted)
	c.counted = 0
	c.clear()
}

// count has the budget cover a value of a cell's that is in none of its stores, in place of the last.
func (w *workspace) count(c *cell, bytes int) (err error) {
	w.release(c.counted)
	c.counted, err = w.take(bytes, bytes)
	return err
}

// countResult counts a value whose size was not known until a call had made it.
func (w *workspace) countResult(c *cell) error {
	if w.plan.pool.budget == nil {
		return nil
	}
	return w.count(c, sizeOf(c.value))
}

// locate returns the memory of a contiguous tensor of numbers.
func locate(t *tensor.Tensor) (place, device.Pointer) {
	if memory, offset := t.DeviceMemory(); memory != nil {
		return onRemote, device.Pointer{Device: memory.Address() + uint64(offset)}
	}
	return onHost, device.HostPointer(ops.Must(t.Bytes()))
}

func isAligned(p device.Pointer) bool { return p.Device%device.RemoteAlignment == 0 }

// set stores a value, whose tensors are contiguous, without copying it.
func (c *cell) set(v tensor.Value) {
	c.clear()
	c.value = v
	t, ok := v.(*tensor.Tensor)
	if !ok || t.DType() == tensor.String {
		return
	}
	c.dtype = t.DType()
	for axis := range t.Rank() {
		c.shape = append(c.shape, t.Dim(axis))
	}
	where, pointer := locate(t)
	c.present[where], c.at[where] = true, pointer
	if where == onRemote {
		c.value = nil
	}
}

// fits reports whether t has the cell's type and shape.
func (c *cell) fits(t *tensor.Tensor) bool {
	if t.DType() != c.dtype || t.Rank() != len(c.shape) {
		return false
	}
	for axis, d := range c.shape {
		if t.Dim(axis) != d {
			return false
		}
	}
	return true
}

// grown leaves room to spare, so that a size that creeps up does not reallocate on every run.
func grown(held, needed int) int { return max(needed, held+held/4, 1) }

func (w *workspace) reserve(s *store, where place, bytes int) (device.Pointer, error) {
	if bytes <= s.bytes {
		return s.pointer, nil
	}
	return w.renew(s, where, bytes, grown(s.bytes, bytes))
}

// renew replaces a store's memory with the bytes that are wanted, or under a budget at least those needed.
func (w *workspace) renew(s *store, where place, needed, bytes int) (_ device.Pointer, err error) {
	if where == onHost {
		if err := hostmem.Check(bytes); err != nil {
			return device.Pointer{}, fmt.Errorf("the run is too large: %w", err)
		}
	}
	w.free(s)
	if bytes, err = w.take(needed, bytes); err != nil {
		return device.Pointer{}, err
	}
	if where == onHost {
		*s = store{device.AllocHost(bytes), bytes}
		return s.pointer, nil
	}
	pointer, err := w.remote.Alloc(bytes)
	if w.starved = err != nil; w.starved {
		w.release(bytes)
		return pointer, err
	}
	*s = store{pointer, bytes}
	return pointer, nil
}

func (w *workspace) free(s *store) {
	if s.bytes > 0 && s.pointer.Host == nil {
		w.remote.Free(s.pointer)
	}
	w.release(s.bytes)
	*s = store{}
}

// prepare gives a cell memory for a result that a segment is about to write.
func (w *workspace) prepare(c *cell, e *export, where place, sl *slot) (err error) {
	c.clear()
	c.dtype, c.shape = e.dtype, append(c.shape, e.shape...)
	if c.carry != nil {
		if sl.growth != nil && sl.growth.input == c.carry.Input && c.size() > 0 {
			return w.extend(c, sl.growth.axis, where)
		}
		if c.target, err = w.tensorFor(&c.carry.next, c, where); err != nil {
			return err
		}
	}
	if t := c.target; t != nil && c.fits(t) && t.IsContiguous() {
		if targetPlace, pointer := locate(t); targetPlace == where && isAligned(pointer) {
			c.present[where], c.at[where], c.inTarget = true, pointer, true
			return nil
		}
	}
	if sl.escapes && where == onHost {
		if err := hostmem.Check(c.size()); err != nil {
			return err
		}
		if err := w.count(c, c.size()); err != nil {
			return err
		}
		t, err := tensor.FromBytes(e.dtype, hostmem.Dirty(c.size()), e.shape...)
		if err == nil {
			c.set(t)
			c.owned = true
			w.fresh += c.size()
		}
		return err
	}
	c.at[where], err = w.reserve(&c.stores[where], where, c.size())
	c.present[where] = err == nil
	return err
}

// fetch makes a cell's tensor present in a place. On the host it is there only after settle.
func (w *workspace) fetch(c *cell, where place) (err error) {
	given := c.at[where]
	if c.present[where] && isAligned(given) || c.size() == 0 {
		return nil
	}
	if c.at[where], err = w.reserve(&c.stores[where], where, c.size()); err != nil {
		return err
	}
	if c.present[where] {
		return w.remote.Copy(c.at[where], given, c.size())
	}
	c.present[where] = true
	if where == onRemote {
		return w.remote.Upload(c.at[onRemote], c.hostBytes())
	}
	w.downloading = true
	return w.remote.Download(c.hostBytes(), c.at[onRemote])
}

// settle waits for the downloads that have been queued.
func (w *workspace) settle() error {
	if !w.downloading {
		return nil
	}
	w.downloading = false
	return w.remote.Wait()
}

// copyOut writes a cell's tensor into a contiguous tensor that fits it. The copy may need settle.
func (w *workspace) copyOut(dst *tensor.Tensor, c *cell) error {
	if c.size() == 0 {
		return nil
	}
	switch where, pointer := locate(dst); {
	case where == onRemote && c.present[onRemote]:
		return w.remote.Copy(pointer, c.at[onRemote], c.size())
	case where == onRemote:
		return w.remote.Upload(pointer, c.hostBytes())
	case c.present[onHost]:
		err := w.settle()
		copy(ops.Must(dst.Bytes()), c.hostBytes())
		return err
	default:
		w.downloading = true
		return w.remote.Download(ops.Must(dst.Bytes()), c.at[onRemote])
	}
}

// hostValue returns a source's contents as a value that nothing will overwrite. They may need settle.
func (w *workspace) hostValue(from source) (tensor.Value, error) {
	switch {
	case from.constant != nil:
		return from.constant, nil
	case from.cell == none:
		return nil, nil
	}
	c := &w.cells[from.cell]
	if c.value != nil {
		return c.value, nil
	}
	t, err := tensor.New(c.dtype, c.shape...)
	if err != nil {
		return nil, fmt.Errorf("reading a result: %w", err)
	}
	if err := w.copyOut(t, c); err != nil {
		return nil, err
	}
	c.value, c.owned = t, true
	_, c.at[onHost] = locate(t)
	c.present[onHost] = true
	return t, nil
}
