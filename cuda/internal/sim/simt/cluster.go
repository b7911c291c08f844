package simt

import (
	"math"
	"slices"
	"sync"
)

// cluster runs blocks that can see each other, on one goroutine. Without clusters it has one block.
type cluster struct {
	*grid
	blocks []*block
	warps  []*warp
	now    uint32 // goes up at every synchronisation
	agents int

	barrier clusterBarrier
	spare   lanes
	left    [16]matrixRow
	right   [256]matrixRow
	storage *storage
}

type block struct {
	cluster *cluster
	id      [3]int
	rank    int
	agent   agent
	warps   []*warp
	running int // warps
	waiting int // of those, at the barrier

	shared    []byte
	cells     []cell
	mbarriers map[uint64]*mbarrier
	visits    map[agent]stamp // the latest access of each agent from another block
}

// storage is the large memory of a cluster, which launches pass on to each other.
type storage struct {
	registers []lanes
	cells     []cell
	shared    []byte
}

var storages = sync.Pool{New: func() any { return new(storage) }}

func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

func newCluster(g *grid) *cluster {
	c := &cluster{grid: g, storage: storages.Get().(*storage)}
	blocks, warps := product(g.Cluster), alignUp(g.Threads, warpSize)/warpSize
	bytes := alignUp(int(g.dynamicAt)+g.Shared, 16)
	cells, s := bytes>>g.grainShift, c.storage
	s.registers, s.cells, s.shared = resized(s.registers, blocks*warps*g.registers), resized(s.cells, blocks*cells), resized(s.shared, blocks*bytes)
	for rank := range blocks {
		b := &block{cluster: c, rank: rank, agent: firstBlock + agent(rank), shared: s.shared[rank*bytes:][:bytes], cells: s.cells[rank*cells:][:cells]}
		for index := range warps {
			w := &warp{block: b, index: index, agent: firstBlock + agent(blocks+len(c.warps)), local: make([]byte, warpSize*g.localBytes)}
			w.registers = s.registers[len(c.warps)*g.registers:][:g.registers]
			for value, register := range g.constants {
				w.fill(register, math.MaxUint32, value)
			}
			b.warps, c.warps = append(b.warps, w), append(c.warps, w)
		}
		c.blocks = append(c.blocks, b)
	}
	return c
}

func (c *cluster) recycle() { storages.Put(c.storage) }

func (c *cluster) reset(index int) {
	c.now, c.agents, c.barrier = 1, int(firstBlock)+len(c.blocks)+len(c.warps), clusterBarrier{running: len(c.warps)}
	corner := unravel(index, [3]int{c.Grid[0] / c.Cluster[0], c.Grid[1] / c.Cluster[1], c.Grid[2] / c.Cluster[2]})
	for _, b := range c.blocks {
		for axis, within := range unravel(b.rank, c.Cluster) {
			b.id[axis] = corner[axis]*c.Cluster[axis] + within
		}
		b.running, b.waiting, b.mbarriers, b.visits = len(b.warps), 0, nil, nil
		b.forgetShared()
	}
	for _, w := range c.warps {
		w.live = uint32(lowBits(uint(min(c.Threads-w.index*warpSize, warpSize))))
		w.paths, w.turns, w.inputs = append(w.paths[:0], path{mask: w.live}), 0, 0
		w.barrier, w.proxy = barrierState{}, proxyState{}
		w.seen = resized(w.seen, c.agents+maxMbarriers)
		for i := range w.seen {
			w.seen[i] = c.now
		}
		for lane := range w.copies {
			w.copies[lane] = copyQueue{pending: w.copies[lane].pending[:0]}
		}
		if c.hasWgmma {
			w.wgmma = wgmmaState{fragments: resized(w.wgmma.fragments, len(c.Registers))}
			clear(w.wgmma.fragments)
		}
		for name, register := range c.specials {
			value := specialRegisters[name]
			for lane := range warpSize {
				w.registers[register][lane] = uint64(value(w, lane))
			}
		}
	}
}

// run executes the cluster with an index, a warp at a time. What the checks find does not depend on
// that order, because they ask what synchronisation promises and not what happened first.
func (c *cluster) run(index int) (err error) {
	c.reset(index)
	var w *warp
	defer catch(&err, func(problem string) error { return w.explain(problem) })
	for moved := true; moved; {
		moved = false
		for _, w = range c.warps {
			moved = w.run(c.Program) || moved
		}
	}
	for _, w = range c.warps {
		if w.live != 0 {
			w.line, w.lane = c.code[w.paths[0].pc].line, -1
			failf("deadlock: lanes %#08x wait here, and no thread can move", w.paths[0].mask)
		}
	}
	for _, w = range c.warps {
		w.checkWarpgroup()
		if w.index == 0 {
			w.checkVisits()
		}
	}
	return nil
}

// checkVisits demands that the block outlived every access to its shared memory.
func (w *warp) checkVisits() {
	for _, s := range w.block.visits {
		if !slices.ContainsFunc(w.block.warps, func(own *warp) bool { return s.time < own.seen[s.agent] }) {
			w.line, w.lane = int(s.line), -1
			failf("missing barrier: the block may have exited before this access from another")
		}
	}
}

func (b *block) noteVisit(w *warp, s stamp) {
	if b == w.block {
		return
	}
	if b.visits == nil {
		b.visits = map[agent]stamp{}
	}
	b.visits[s.agent] = s
}

func (b *block) warpExited(w *warp) {
	b.running--
	b.releaseIfComplete()
	b.cluster.leave(w)
}
