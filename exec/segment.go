package exec

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// maxBindings bounds the bindings that a workspace keeps for one segment.
const maxBindings = 64

func (w *workspace) runSegment(seg *segment) error {
	if err := w.fetchEntries(seg); err != nil {
		return err
	}
	b, err := w.bindingFor(seg)
	if err != nil {
		return err
	}
	if err := w.charge(b.needs); err != nil {
		return err
	}
	if seg.place == onHost {
		defer b.detach()
	}
	if err := w.attach(seg, b); err != nil {
		return err
	}
	switch {
	case !seg.recordable || w.observer != nil || len(b.launches) <= 1:
		return w.launchAll(b.launches)
	case b.hasRoom():
		return w.runWithRoom(seg, b)
	default:
		return w.replay(b)
	}
}

func (w *workspace) fetchEntries(seg *segment) error {
	for _, at := range seg.entries {
		sl := &seg.slots[at]
		c := &w.cells[sl.cell]
		if !c.dtype.Valid() {
			return fmt.Errorf("value %q is %v, but the model says %s", sl.name, c.value, sl.static)
		}
		if sl.valued {
			if err := w.fetch(c, onHost); err != nil {
				return err
			}
		}
		if sl.read {
			if err := w.fetch(c, seg.place); err != nil {
				return err
			}
		}
	}
	return w.settle()
}

// bindingFor returns the binding for the shapes that enter a segment, and the contents it depends on.
func (w *workspace) bindingFor(seg *segment) (*binding, error) {
	w.key = w.key[:0]
	for _, at := range seg.entries {
		sl := &seg.slots[at]
		c := &w.cells[sl.cell]
		w.key = binary.AppendUvarint(append(w.key, byte(c.dtype)), uint64(len(c.shape)))
		for _, d := range c.shape {
			w.key = binary.AppendUvarint(w.key, uint64(d))
		}
		if sl.valued {
			w.key = append(w.key, c.hostBytes()...)
		}
	}
	b := w.bindings[seg.id][string(w.key)]
	if b == nil {
		start := w.startTimer()
		bound := w.binders[seg.id]
		// An observer may keep the binder. Remote bindings share launches only where each run has a new length.
		if bound == nil || w.observer != nil || seg.place == onRemote && !seg.grows {
			bound = newBinder(seg, w.streams[seg.place], &w.env)
		}
		w.binders[seg.id] = nil // a failure leaves it half done
		if err := bound.bind(w.entryTypes(seg)); err != nil {
			return nil, err
		}
		if w.observer == nil {
			w.binders[seg.id] = bound
		}
		b = bound.binding
		w.remember(seg, b)
		if err := w.stopTimer(Event{Start: start, binder: bound}); err != nil {
			return nil, err
		}
	}
	w.clock++
	b.lastUsed = w.clock
	return b, nil
}

func (w *workspace) entryTypes(seg *segment) []graph.Type {
	types := make([]graph.Type, len(seg.entries))
	for i, at := range seg.entries {
		c := &w.cells[seg.slots[at].cell]
		types[i] = graph.TensorOf(c.dtype, graph.KnownShape(c.shape...))
		if seg.slots[at].valued {
			types[i].Const = ops.Must(tensor.FromBytes(c.dtype, slices.Clone(c.hostBytes()), c.shape...))
		}
	}
	return types
}

// bindingBytes estimates what one binding of the segment takes: MiniLM's have 0.9 to 1.5 kB for each step.
func (seg *segment) bindingBytes() int { return 1536 * len(seg.steps) }

// remember caches b under the current key, in place of the least recently used if the cache is full.
// A budget counts every binding but a segment's first, and the cache is full when it has no room to spare.
func (w *workspace) remember(seg *segment, b *binding) {
	if w.bindings[seg.id] == nil {
		w.bindings[seg.id] = map[string]*binding{}
	}
	cache := w.bindings[seg.id]
	if len(cache) >= maxBindings || len(cache) > 0 && !w.affordsAnother(seg) {
		var oldest string
		for key, old := range cache {
			if cache[oldest] == nil || old.lastUsed < cache[oldest].lastUsed {
				oldest = key
			}
		}
		cache[oldest].forgetRecordings()
		delete(cache, oldest)
	}
	cache[string(w.key)] = b
}

// affordsAnother counts one more binding, if there is room for it without waiting.
func (w *workspace) affordsAnother(seg *segment) bool {
	bytes, _ := w.take(0, seg.bindingBytes()) // a need for nothing is never refused
	w.spareBindings += bytes
	return bytes == seg.bindingBytes()
}

func (w *workspace) forgetBindings() {
	w.forgetRecordings()
	for _, cache := range w.bindings {
		clear(cache)
	}
	clear(w.binders)
	clear(w.calls)
	w.release(w.spareBindings)
	w.spareBindings = 0
}

// attach points every buffer of a binding at this run's memory.
func (w *workspace) attach(seg *segment, b *binding) (err error) {
	if b.bases[arenaBase], err = w.reserve(&w.arenas[seg.place], seg.place, b.arena); err != nil {
		return err
	}
	b.bases[literalBase] = device.HostPointer(b.literals)
	if seg.place == onRemote && len(b.literals) > 0 {
		b.bases[literalBase] = b.bases[arenaBase].Add(b.literal)
		if err := w.remote.Upload(b.bases[literalBase], b.literals); err != nil {
			return err
		}
	}
	entries := b.bases[firstCellBase:]
	for i, at := range seg.entries {
		if sl := &seg.slots[at]; sl.read {
			entries[i], b.cells[i].Room = w.cells[sl.cell].at[seg.place], w.cells[sl.cell].room
		}
	}
	exports := entries[len(seg.entries):]
	for i, at := range seg.exports {
		sl, e := &seg.slots[at], &b.exports[i]
		c := &w.cells[sl.cell]
		if e.value != nil {
			c.set(e.value)
			continue
		}
		if err := w.prepare(c, e, seg.place, sl); err != nil {
			return err
		}
		exports[i], b.cells[len(seg.entries)+i].Room = c.at[seg.place], c.room
	}
	for _, r := range b.refs {
		r.buffer.Pointer = b.bases[r.base].Add(r.offset)
	}
	for _, c := range b.constants {
		c.buffer.Pointer = c.pointer
	}
	return nil
}

// detach lets go of host memory, which a cached binding would otherwise keep from the collector.
func (b *binding) detach() {
	clear(b.bases)
	for _, r := range b.refs {
		r.buffer.Host = nil
	}
	for _, buffer := range b.cells {
		buffer.Room = nil
	}
}

func (w *workspace) launchAll(launches []launch) error {
	for i := range launches {
		if err := w.env.Context.Err(); err != nil {
			return err
		}
		if err := w.queue(launches[i : i+1]); err != nil {
			return err
		}
	}
	return nil
}

// queue is launchAll that cannot be cancelled.
func (w *workspace) queue(launches []launch) error {
	for i := range launches {
		l := &launches[i]
		w.running, w.env.Stream = l, l.step.node.Stream
		start := w.startTimer()
		err := l.run(&w.env)
		if err == nil {
			err = w.stopTimer(Event{Node: l.step.placement, Start: start, launch: l})
		}
		if err != nil {
			return ops.Blame(l.step.node, l.types, err)
		}
	}
	w.running = nil
	return nil
}

func (w *workspace) startTimer() time.Time {
	if w.observer == nil {
		return time.Time{}
	}
	return time.Now()
}

func (w *workspace) stopTimer(e Event) (err error) {
	if w.observer == nil {
		return nil
	}
	if w.remote != nil {
		err = w.remote.Wait()
	}
	e.Elapsed = time.Since(e.Start)
	w.observer(e)
	return err
}
