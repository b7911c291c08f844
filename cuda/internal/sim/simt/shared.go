package simt

import (
	"fmt"
	"math"
)

// agent is whatever can access shared memory: the whole cluster, then each block, each warp and
// each mbarrier. The cluster or a block stands for several readers in it.
type agent uint16

const (
	wholeCluster agent = iota
	firstBlock
)

// clock has, for each agent, the time before which its accesses are ordered before its holder's.
type clock []uint32

func (c clock) join(other clock) {
	for i, time := range other {
		c[i] = max(c[i], time)
	}
}

// stamp says who made an access, and when.
type stamp struct {
	time  uint32
	agent agent
	lane  int16 // or severalLanes
	line  int32
}

const severalLanes = -1

// A write's time may be one of these states, which no clock reaches.
const (
	unmapped = math.MaxUint32 - iota
	unwritten
	holdsMbarrier
	copying // until cp.async.wait_group
)

// cell has the history of one grain of shared memory.
type cell struct {
	write, read stamp
	products    int32 // wgmma instructions that are still reading
}

func (b *block) forgetShared() {
	c := b.cluster
	mark := func(s span, state uint32) {
		cells := b.cells[s.start>>c.grainShift : (s.start+s.bytes)>>c.grainShift]
		for i := range cells {
			cells[i] = cell{write: stamp{time: state}}
		}
	}
	mark(span{0, c.dynamicAt}, unmapped)
	mark(span{c.dynamicAt + uint64(c.Shared), uint64(len(b.shared)-c.Shared) - c.dynamicAt}, unmapped)
	mark(span{c.dynamicAt, uint64(c.Shared)}, unwritten)
	for _, s := range c.shared {
		mark(s, unwritten)
	}
}

func (w *warp) stamp() stamp {
	return stamp{w.block.cluster.now, w.agent, int16(w.lane), int32(w.line)}
}

// follows reports whether the running lane is ordered after an access.
func (w *warp) follows(s *stamp) bool {
	return s.time < w.seen[s.agent] || s.agent == w.agent && int(s.lane) == w.lane && s.lane != severalLanes && s.time < copying
}

func (b *block) cellsAt(address uint64, size int) []cell {
	if address+uint64(size) > uint64(len(b.shared)) {
		b.outOfBounds(address)
	}
	shift := b.cluster.grainShift & 7
	return b.cells[address>>shift:][:size>>shift]
}

func (b *block) outOfBounds(address uint64) {
	c := b.cluster
	failf("out of bounds: no shared variable holds %#x; the %d dynamic bytes start at %#x", address, c.Shared, c.dynamicAt)
}

// ownerOf splits a shared::cluster address.
func (w *warp) ownerOf(address uint64) (*block, uint64) {
	rank, blocks := int(address>>rankShift)-1, w.block.cluster.blocks
	switch {
	case rank < 0:
		return w.block, address
	case rank >= len(blocks):
		failf("out of bounds: the cluster has no block %d", rank)
	case blocks[rank] != w.block && w.barrier.clusterWaits == 0:
		failf("missing barrier: block %d of the cluster may not have started", rank)
	}
	return blocks[rank], address & lowBits(rankShift)
}

func (w *warp) readShared(b *block, address uint64, size int) []byte {
	cells, mine := b.cellsAt(address, size), w.stamp()
	for i := range cells {
		c := &cells[i]
		if !w.follows(&c.write) {
			w.conflict(b, address, "read", "write", c.write)
		}
		w.noteRead(c, mine)
	}
	return b.shared[address:][:size]
}

// noteRead keeps one stamp for all the reads that are not ordered with each other.
func (w *warp) noteRead(c *cell, mine stamp) {
	switch before := c.read.agent; {
	case w.follows(&c.read):
	case before == w.agent:
		mine.lane = severalLanes
	case before == w.block.agent || before >= w.block.warps[0].agent && int(before-w.block.warps[0].agent) < len(w.block.warps):
		mine.agent, mine.lane = w.block.agent, severalLanes
	default:
		mine.agent, mine.lane = wholeCluster, severalLanes
	}
	c.read = mine
}

// writeShared checks a write by the running lane, and leaves a stamp, which need not be that lane's.
func (w *warp) writeShared(b *block, address uint64, size int, s stamp) []byte {
	cells := b.cellsAt(address, size)
	for i := range cells {
		switch c := &cells[i]; {
		case c.write.time != unwritten && !w.follows(&c.write):
			w.conflict(b, address, "write", "write", c.write)
		case c.products > 0:
			failf("missing wgmma.wait_group: a product may still be reading shared memory at %#x", address)
		case !w.follows(&c.read):
			w.conflict(b, address, "write", "read", c.read)
		default:
			c.write, c.read = s, stamp{}
		}
	}
	return b.shared[address:][:size]
}

// conflict fails for an access that does not follow an earlier one.
func (w *warp) conflict(b *block, address uint64, mine, theirs string, s stamp) {
	c := b.cluster
	switch s.time {
	case unmapped:
		b.outOfBounds(address)
	case unwritten:
		failf("unwritten memory: nothing wrote shared memory at %#x, or a barrier is missing", address)
	case holdsMbarrier:
		failf("out of bounds: shared memory at %#x holds an mbarrier", address)
	case copying:
		failf("missing cp.async.wait_group: the copy of line %d to shared memory at %#x may not have arrived", s.line, address)
	}
	who := "several threads"
	if other := c.warpOf(s.agent); other != nil && s.lane != severalLanes {
		who = fmt.Sprintf("thread %d of block %v", other.index*warpSize+int(s.lane), other.block.id)
	} else if s.agent > c.warps[len(c.warps)-1].agent {
		failf("missing mbarrier wait: the st.async of line %d to shared memory at %#x may not have arrived", s.line, address)
	}
	failf("race: no barrier lies between this %s of shared memory at %#x and the %s on line %d by %s", mine, address, theirs, s.line, who)
}

// warpOf returns nil for another kind of agent.
func (c *cluster) warpOf(a agent) *warp {
	if index := int(a) - int(c.warps[0].agent); index >= 0 && index < len(c.warps) {
		return c.warps[index]
	}
	return nil
}

// tick returns a time that is later than every access so far.
func (c *cluster) tick() uint32 {
	c.now++
	return c.now
}
