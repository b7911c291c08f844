package simt

import "github.com/kiln/kiln/cuda/internal/sim/ptx"

func init() { register(map[string]func(*decoder){"cp": decodeAsyncCopy, "fence": decodeFence}) }

// copyQueue is a thread's cp.async copies. Their data moves at once, but their cells may not be
// touched before the wait.
type copyQueue struct {
	pending []pendingCopy
	groups  int // that have been committed
}

type pendingCopy struct {
	cells []cell
	group int
}

func decodeAsyncCopy(d *decoder) {
	d.since(80)
	d.require("async")
	switch kind := d.choose("cg ca commit_group wait_group wait_all"); kind {
	case "commit_group":
		d.acts(func(w *warp, mask uint32) {
			for lane := range lanesOf(mask) {
				w.copies[lane].groups++
			}
		})
	case "wait_group":
		left := d.nextImmediate()
		d.acts(func(w *warp, mask uint32) { w.awaitCopies(mask, left) })
	case "wait_all":
		d.acts(func(w *warp, mask uint32) { w.awaitCopies(mask, -1) })
	default:
		decodeCopyStart(d, kind)
	}
}

func decodeCopyStart(d *decoder, caching string) {
	d.choose("shared shared::cta")
	d.require("global")
	if len(d.in.Operands) < 3 {
		failf("an operand is missing")
	}
	size := int(d.in.Operands[2].Bits)
	if size != 16 && (caching == "cg" || size != 4 && size != 8) {
		failf("unknown form: cp.async.%s of %d bytes", caching, size)
	}
	to, from, present := d.nextPlace(ptx.Shared, size), d.nextPlace(ptx.Global, size), d.constant(uint64(d.nextImmediate()))
	if d.more() {
		present = d.nextSource(u32)
	}
	d.acts(func(w *warp, mask uint32) {
		for lane := range lanesOf(mask) {
			address := w.address(&to, lane)
			started := w.stamp()
			started.time = copying
			data, n := w.writeShared(w.block, address, size, started), int(w.registers[present][lane])
			if n > size {
				failf("out of bounds: a source of %d bytes for a copy of %d", n, size)
			}
			if clear(data[n:]); n > 0 {
				copy(data, w.global(w.address(&from, lane), n, false))
			}
			q := &w.copies[lane]
			q.pending = append(q.pending, pendingCopy{w.block.cellsAt(address, size), q.groups})
		}
	})
}

// awaitCopies completes all but some of the latest groups, for each thread alone.
func (w *warp) awaitCopies(mask uint32, left int) {
	now := w.block.cluster.now
	for lane := range lanesOf(mask) {
		q, done := &w.copies[lane], 0
		for ; done < len(q.pending) && q.pending[done].group < q.groups-left; done++ {
			for i := range q.pending[done].cells {
				q.pending[done].cells[i].write.time = now
			}
		}
		q.pending = q.pending[:copy(q.pending, q.pending[done:])]
	}
}

// proxyState says which ordinary writes the async proxy, through which wgmma reads, is sure to
// see. A fence does that from either side of the barrier between the writer and the reader.
type proxyState struct {
	fenced    [warpSize]uint32 // when each thread last fenced
	published [warpSize]uint32 // the same, as of the last barrier
	visible   uint32           // the last barrier that a fence has followed
}

func decodeFence(d *decoder) {
	d.since(90)
	if d.choose("proxy mbarrier_init") == "mbarrier_init" {
		d.require("release cluster")
		d.acts((*warp).fenceMbarriers)
		return
	}
	d.require("async")
	d.optional("shared::cta shared::cluster")
	d.acts(func(w *warp, mask uint32) {
		now := w.block.cluster.tick()
		for lane := range lanesOf(mask) {
			w.proxy.fenced[lane] = now
		}
		w.proxy.visible = w.seen[w.block.agent]
	})
}

func (b *block) publishProxyFences() {
	visible := uint32(0)
	for _, w := range b.warps {
		visible = max(visible, w.proxy.visible)
	}
	for _, w := range b.warps {
		w.proxy.published, w.proxy.visible = w.proxy.fenced, visible
	}
}

func (w *warp) asyncProxySees(write *stamp) bool {
	if write.time < w.proxy.visible {
		return true
	}
	writer := w.block.cluster.warpOf(write.agent)
	return writer != nil && write.time < writer.proxy.published[write.lane]
}
