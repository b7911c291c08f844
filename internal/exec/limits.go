package exec

import (
	"fmt"

	"github.com/kiln/kiln/internal/ops"
)

// charge holds a run to the memory limit, given bytes that it is about to take. Stages free memory
// as well, so their sum only says when it is worth counting what the workspace really holds.
func (w *workspace) charge(bytes float64) error {
	if w.charged += bytes; w.charged <= float64(w.plan.limits.MaxMemory()) {
		return nil
	}
	w.charged = bytes
	for i := range w.cells {
		if c := &w.cells[i]; c.value != nil {
			w.charged += ops.ValueBytes(c.value)
		} else if c.present[onHost] {
			w.charged += float64(c.size())
		}
	}
	if err := w.plan.limits.CheckMemory(w.charged); err != nil {
		return fmt.Errorf("the run is too large: %w", err)
	}
	return nil
}

// reserve holds a binding to the memory limit before it makes tables or constants of some size.
func (b *binder) reserve(bound *boundStep, bytes float64) error {
	bound.bytes = bytes
	if err := b.env.Limits.CheckMemory(b.bytes + bytes); err != nil {
		return err
	}
	return b.env.Room(bytes)
}

// hostBytes returns what a run of a finished binding needs on the host.
func (b *binder) hostBytes() float64 {
	if b.seg.place != onHost {
		return b.bytes
	}
	bytes := b.bytes + float64(b.arena)
	for _, blk := range b.blocks {
		if blk.base != arenaBase {
			bytes += float64(blk.bytes)
		}
	}
	return bytes
}
