package simt

import (
	"math/bits"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

func init() {
	register(map[string]func(*decoder){
		"bar": decodeBarrier, "barrier": decodeBarrier, "shfl": decodeShuffle,
		"griddepcontrol": func(d *decoder) {
			d.since(90)
			waits := d.choose("wait launch_dependents") == "wait"
			d.acts(func(w *warp, mask uint32) { w.inputs |= mask & -uint32(flag(waits)) })
		},
	})
}

// barrierState is a warp's part in the barriers of its block and its cluster.
type barrierState struct {
	arrived, released            bool
	clusterArrives, clusterWaits int
}

func decodeBarrier(d *decoder) {
	switch {
	case d.has("cluster"):
		decodeClusterBarrier(d)
	case d.in.Opcode == "bar" && d.has("warp"):
		d.require("sync")
		members := d.nextSource(u32)
		d.waits(func(w *warp, mask uint32) bool {
			if mask == w.live { // a barrier of fewer lanes orders nothing here, which errs towards a race
				w.seen[w.agent] = w.block.cluster.tick()
			}
			return w.gathered(members, mask)
		})
	default:
		d.require("sync")
		if d.has("aligned"); d.nextImmediate() != 0 {
			failf("unknown form: only barrier 0 is simulated")
		}
		d.waits(func(w *warp, mask uint32) bool { return mask == w.live && w.passBarrier() })
	}
}

// gathered reports whether all the live lanes that a member mask names are present.
func (w *warp) gathered(members int, present uint32) bool {
	for lane := range lanesOf(present) {
		named := uint32(w.registers[members][lane])
		if named>>lane&1 == 0 {
			w.lane = lane
			failf("deadlock: the thread is not in its own member mask %#08x", named)
		}
		if named&w.live&^present != 0 {
			return false
		}
	}
	return true
}

func (w *warp) passBarrier() bool {
	if !w.barrier.arrived {
		w.barrier.arrived = true
		w.block.waiting++
		w.block.releaseIfComplete()
	}
	passes := w.barrier.released
	if passes {
		w.barrier.arrived, w.barrier.released = false, false
	}
	return passes
}

// releaseIfComplete counts exited warps as arrived, as a card does.
func (b *block) releaseIfComplete() {
	if b.waiting == 0 || b.waiting < b.running {
		return
	}
	joined, now := b.warps[0].seen, b.cluster.tick()
	for _, w := range b.warps {
		joined.join(w.seen)
		joined[w.agent] = now
	}
	joined[b.agent], b.waiting = now, 0
	for _, w := range b.warps {
		copy(w.seen, joined)
		w.barrier.released = true
	}
	b.publishProxyFences()
}

// clusterBarrier is barrier.cluster, whose arrival and wait are apart.
type clusterBarrier struct {
	running, arrived int // warps
	phases           int // that are complete
	relaxed          bool
	gathering        clock // what the arrivals so far have released
	released         clock
}

func decodeClusterBarrier(d *decoder) {
	d.since(90)
	d.require("aligned")
	if d.choose("arrive wait") == "arrive" {
		releases := d.optional("relaxed release") != "relaxed"
		d.actsTogether(func(w *warp) { w.block.cluster.arrive(w, releases) })
		return
	}
	d.has("acquire")
	d.waits(func(w *warp, mask uint32) bool {
		barrier := &w.block.cluster.barrier
		if mask != w.live || barrier.phases <= w.barrier.clusterWaits {
			return false
		}
		w.barrier.clusterWaits++
		w.seen.join(barrier.released)
		return true
	})
}

func (c *cluster) arrive(w *warp, releases bool) {
	b := &c.barrier
	if w.barrier.clusterArrives > w.barrier.clusterWaits {
		failf("missing barrier.cluster.wait: the warp arrives twice")
	}
	if b.gathering == nil {
		b.gathering = make(clock, len(w.seen))
	}
	if releases {
		w.release(b.gathering)
	}
	w.barrier.clusterArrives++
	w.publishMbarriers()
	b.arrived, b.relaxed = b.arrived+1, b.relaxed || !releases
	c.completeIfAllArrived()
}

// release adds the warp's accesses, and all that they follow, to a clock.
func (w *warp) release(to clock) {
	to.join(w.seen)
	to[w.agent] = w.block.cluster.tick()
}

func (c *cluster) leave(w *warp) {
	if c.barrier.running--; w.barrier.clusterArrives > c.barrier.phases {
		c.barrier.arrived--
	}
	c.completeIfAllArrived()
}

func (c *cluster) completeIfAllArrived() {
	b := &c.barrier
	if b.arrived == 0 || b.arrived < b.running {
		return
	}
	if now := c.tick(); !b.relaxed {
		for group := range int(firstBlock) + len(c.blocks) {
			b.gathering[group] = now
		}
	}
	*b = clusterBarrier{running: b.running, phases: b.phases + 1, released: b.gathering}
}

// decodeShuffle orders no memory, as the manual promises none.
func decodeShuffle(d *decoder) {
	d.require("sync b32")
	mode, first, inRange := d.choose("up down bfly idx"), d.next(), -1
	if first.Kind == ptx.Pair {
		inRange, _ = d.predicate(first.List[1])
		first = first.List[0]
	}
	result, _ := d.result(first)
	source, steps, bounds, members := d.nextSource(u32), d.nextSource(u32), d.nextSource(u32), d.nextSource(u32)
	partner := map[string]func(lane, step, segment int) int{
		"up":   func(lane, step, _ int) int { return lane - step },
		"down": func(lane, step, _ int) int { return lane + step },
		"bfly": func(lane, step, _ int) int { return lane ^ step },
		"idx":  func(lane, step, segment int) int { return lane&segment | step&^segment },
	}[mode]
	up := mode == "up"
	d.waits(func(w *warp, mask uint32) bool {
		if !w.gathered(members, mask) {
			return false
		}
		values, valid := w.registers[source], uint32(0)
		for rest := mask; rest != 0; rest &= rest - 1 {
			lane := bits.TrailingZeros32(rest) % warpSize
			bound := int(w.registers[bounds][lane])
			segment := bound >> 8 % warpSize
			from, limit := partner(lane, int(w.registers[steps][lane]%warpSize), segment), lane&segment|bound%warpSize&^segment
			if up && from >= limit || !up && from <= limit {
				valid |= 1 << lane
			} else {
				from = lane
			}
			if mask>>from&1 == 0 {
				w.lane = lane
				failf("unwritten memory: a shuffle reads lane %d, which takes no part", from)
			}
			w.registers[result][lane] = values[from]
		}
		if inRange >= 0 {
			w.setPredicate(inRange, valid, mask)
		}
		return true
	})
}
