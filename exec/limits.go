package exec

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/ops"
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

// checkOutputs holds the outputs to the memory limit. Each gets a copy, even if all are one value.
func (w *workspace) checkOutputs() error {
	bytes := 0.0
	for _, from := range w.plan.main.outputs {
		switch {
		case from.constant != nil:
			bytes += ops.ValueBytes(from.constant)
		case from.cell == none:
		case w.cells[from.cell].dtype.Valid():
			bytes += float64(w.cells[from.cell].size())
		default:
			bytes += ops.ValueBytes(w.cells[from.cell].value)
		}
	}
	if err := w.plan.limits.CheckMemory(bytes); err != nil {
		return fmt.Errorf("the outputs are too large: %w", err)
	}
	return nil
}

// roomToPack checks that the machine can hold a copy of a node's weights, which many nodes may share.
func roomToPack(n *graph.Node) error {
	largest := 0.0
	for _, v := range n.Inputs {
		if v.Const() != nil {
			largest = max(largest, v.Type.Bytes())
		}
	}
	return limit.CheckFree(largest)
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
