package exec

import (
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Carry takes an output of one run to an input of the next. A tensor stays on the device that made
// it. A run reads one place and writes another, or appends to a cache in the room after it, so a
// failure loses nothing.
type Carry struct {
	Input, Output int
	// Resumed says that the run's input is what Value returned.
	Resumed bool

	now, next kept
	grown     *tensor.Tensor // the value, if the run has extended it in place
	share     *share         // nil without a budget
}

// kept is a value in memory that later runs reuse.
type kept struct {
	value  tensor.Value
	tensor *tensor.Tensor
	host   store
	room   device.Room // of Size 0 if the value is contiguous
	remote tensor.DeviceMemory
}

// Value returns the input for the next run, or nil if there is none. It is only for that: a cache
// has the right type and address, but its elements are not where the tensor says.
func (c *Carry) Value() tensor.Value { return c.now.value }

// Reset forgets the value, and keeps the memory.
func (c *Carry) Reset() { c.now.value = nil }

// Close frees the memory.
func (c *Carry) Close() error {
	err := errors.Join(c.now.close(), c.next.close())
	if c.share != nil {
		c.share.giveUp()
	}
	return err
}

// share is a Carry's part of a budget.
type share struct {
	budget *budget
	bytes  int
}

func (s *share) giveUp() {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.budget.states -= s.bytes
	s.bytes = 0
	s.budget.serve()
}

// settleAccount moves what a run has allocated or freed for a Carry from its account to the Carry's.
func (w *workspace) settleAccount(c *Carry) {
	pool, a := &w.plan.pool, &w.account
	if pool.budget == nil {
		return
	}
	for _, k := range []*kept{&c.now, &c.next} {
		if a.yielded && (k == &c.next || k.value == nil) {
			w.release(k.bytes())
			_ = k.close() // a broken device fails the next attempt
		}
	}
	if c.share == nil {
		c.share = &share{budget: pool.budget}
		runtime.AddCleanup(c, (*share).giveUp, c.share) // for a state that is never closed
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	change := c.now.bytes() + c.next.bytes() - c.share.bytes
	c.share.bytes += change
	pool.budget.states += change
	a.used -= change
	pool.budget.hold(a, a.held-change)
}

func (k *kept) bytes() int { return k.bytesIn(onHost) + k.bytesIn(onRemote) }

func (k *kept) bytesIn(where place) int {
	switch {
	case where == onHost:
		return k.host.bytes
	case k.remote == nil:
		return 0
	default:
		return k.remote.Size()
	}
}

// finish takes on the output of a run that succeeded, and undoes one that did not.
func (c *Carry) finish(succeeded bool) {
	switch {
	case !succeeded:
		c.now.room.Restore()
	case c.grown != nil:
		c.now.room.Forget()
		c.now.value = c.grown
	default:
		c.now, c.next = c.next, c.now
	}
	c.grown = nil
}

func (k *kept) close() (err error) {
	if k.remote != nil {
		err = k.remote.Close()
	}
	*k = kept{}
	return err
}

// leastSpare is the fewest positions that a cache gets beyond those it needs. A remote one gets
// more, because each move costs a new recording.
var leastSpare = [places]int{onHost: 16, onRemote: 256}

// extend gives a cell the memory for a longer cache: the present one's if that has room, and
// otherwise room for twice the length, so that a growing cache is copied only now and then.
func (w *workspace) extend(c *cell, axis int, where place) error {
	carry, length := c.carry, c.shape[axis]
	k := &carry.now
	if !carry.Resumed || k.room.Size < length || !c.extends(k.value, axis) {
		k = &carry.next
		position := c.size() / length
		k.value, k.tensor, k.room.Size = nil, nil, 0
		if k.bytesIn(where) < c.size() {
			if err := w.renewKept(k, where, c.size(), position*(length+max(length, leastSpare[where]))); err != nil {
				return err
			}
		}
		k.room.Axis, k.room.Size = axis, k.bytesIn(where)/position
	}
	t := ops.Must(k.tensorLike(c, where))
	if k == &carry.now {
		carry.grown = t
	} else {
		k.value = t
	}
	_, c.at[where] = locate(t)
	c.present[where], c.room = true, &k.room
	return nil
}

// renewKept replaces k's memory in a place with the bytes that are wanted, or under a budget at least those needed.
func (w *workspace) renewKept(k *kept, where place, needed, wanted int) error {
	if where == onHost {
		_, err := w.renew(&k.host, onHost, needed, wanted)
		return err
	}
	w.release(k.bytes())
	if err := k.close(); err != nil {
		return err
	}
	bytes, err := w.take(needed, wanted)
	if err != nil {
		return err
	}
	if k.remote, err = w.plan.remote().Alloc(bytes); err != nil {
		k.remote = nil
		w.release(bytes)
	}
	return err
}

// tensorLike returns a tensor of a cell's type and shape at the start of k's memory in a place.
func (k *kept) tensorLike(c *cell, where place) (*tensor.Tensor, error) {
	if where == onHost {
		return tensor.FromBytes(c.dtype, bytesAt(k.host.pointer, c.size()), c.shape...)
	}
	return tensor.FromDevice(c.dtype, k.remote, c.shape...)
}

// extends reports whether the cell's shape is that of a tensor, apart from one axis.
func (c *cell) extends(v tensor.Value, axis int) bool {
	t, ok := v.(*tensor.Tensor)
	if !ok || t.Rank() != len(c.shape) {
		return false
	}
	for i, d := range c.shape {
		if i != axis && t.Dim(i) != d {
			return false
		}
	}
	return true
}

// resume tells the cells of the main graph what a run carries.
func (w *workspace) resume(carries []*Carry) {
	main := w.plan.main
	for _, carry := range carries {
		if from := main.outputs[carry.Output]; from.cell != none {
			w.cells[from.cell].carry = carry
		}
		if c := &w.cells[main.inputs[carry.Input]]; carry.Resumed && carry.now.room.Size > 0 {
			c.value, c.room = nil, &carry.now.room
		}
	}
}

func isCarried(carries []*Carry, output int) bool {
	return slices.ContainsFunc(carries, func(c *Carry) bool { return c.Output == output })
}

// tensorFor returns a tensor of k's for a cell's contents, in a place.
func (w *workspace) tensorFor(k *kept, c *cell, where place) (_ *tensor.Tensor, err error) {
	if k.tensor != nil && c.fits(k.tensor) {
		if at, _ := locate(k.tensor); at == where {
			return k.tensor, nil
		}
	}
	k.value, k.tensor, k.room.Size = nil, nil, 0
	needed := c.size()
	if where == onRemote {
		needed = max(needed, 1) // even an empty tensor names its device through its memory
	}
	if held := k.bytesIn(where); held < needed {
		if err := w.renewKept(k, where, needed, grown(held, needed)); err != nil {
			return nil, err
		}
	}
	k.tensor, err = k.tensorLike(c, where)
	return k.tensor, err
}

func bytesAt(p device.Pointer, size int) []byte {
	if size == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(p.Host), size)
}

// keep hands an output to its Carry.
func (w *workspace) keep(carry *Carry) (err error) {
	k, from := &carry.next, w.plan.main.outputs[carry.Output]
	if from.cell == none || !w.cells[from.cell].dtype.Valid() {
		k.room.Size = 0
		k.value, err = w.deliver(from)
		return err
	}
	c, where := &w.cells[from.cell], onHost
	if c.room != nil {
		return nil
	}
	if c.present[onRemote] {
		where = onRemote
	}
	t := k.tensor
	if !c.inTarget || c.target != t {
		if t, err = w.tensorFor(k, c, where); err != nil {
			return err
		}
		err = w.copyOut(t, c)
	}
	k.value = t
	return err
}
