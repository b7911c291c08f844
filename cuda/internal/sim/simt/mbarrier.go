package simt

import "github.com/kiln/kiln/cuda/internal/sim/ptx"

func init() {
	register(map[string]func(*decoder){"mbarrier": decodeMbarrier, "mapa": decodeMapAddress})
}

// maxMbarriers is the room that clocks have for those of a cluster.
const maxMbarriers = 32

// mbarrier counts arrivals and bytes. What is sent through it is ordered before the whole of a
// warp in which any thread has waited.
type mbarrier struct {
	agent             agent
	expected, pending int // arrivals
	bytes             int // expected and not yet come
	phases            int // that are complete
	gathering         clock
	released          clock

	made      stamp
	fenced    bool // by fence.mbarrier_init
	published int  // the phase of the cluster's barrier that shows it to all; 0 for none
}

func decodeMbarrier(d *decoder) {
	d.since(90)
	d.require("b64")
	operation, space := d.choose("init arrive expect_tx try_wait"), spaces[d.choose("shared shared::cta shared::cluster")]
	d.optional("cta cluster")
	switch operation {
	case "init":
		p, count := d.nextPlace(ptx.Shared, 8), d.nextSource(u32)
		d.acts(func(w *warp, mask uint32) {
			for lane := range lanesOf(mask) {
				w.makeMbarrier(w.address(&p, lane), int(w.registers[count][lane]))
			}
		})
	case "try_wait":
		decodeMbarrierWait(d)
	default:
		decodeMbarrierArrival(d, space, operation == "arrive")
	}
}

func (w *warp) makeMbarrier(address uint64, count int) {
	b, c := w.block, w.block.cluster
	if c.agents == len(w.seen) {
		failf("unknown form: more than %d mbarriers in a cluster are not simulated", maxMbarriers)
	}
	w.writeShared(b, address, 8, stamp{time: holdsMbarrier})
	if b.mbarriers == nil {
		b.mbarriers = map[uint64]*mbarrier{}
	}
	b.mbarriers[address] = &mbarrier{agent: agent(c.agents), expected: count, pending: count, gathering: make(clock, len(w.seen)), made: w.stamp()}
	c.agents++
}

// mbarrierAt returns one whose making is ordered before the lane.
func (w *warp) mbarrierAt(p *place, lane int) (*mbarrier, *block) {
	owner, address := w.block, w.address(p, lane)
	if p.space == clusterShared {
		owner, address = w.ownerOf(address)
	}
	m := owner.mbarriers[address]
	if m == nil {
		failf("unwritten memory: no mbarrier.init made one at %#x, or a barrier is missing", address)
	}
	if !w.follows(&m.made) && (m.published == 0 || w.barrier.clusterWaits < m.published) {
		failf("missing barrier or fence.mbarrier_init: the mbarrier.init of line %d may not have happened", m.made.line)
	}
	return m, owner
}

func (w *warp) fenceMbarriers(mask uint32) {
	for _, m := range w.block.mbarriers {
		m.fenced = m.fenced || m.made.agent == w.agent && mask>>m.made.lane&1 != 0
	}
}

// publishMbarriers follows an arrival at the cluster's barrier, even a relaxed one.
func (w *warp) publishMbarriers() {
	for _, m := range w.block.mbarriers {
		if m.fenced && m.published == 0 && m.made.agent == w.agent {
			m.published = w.barrier.clusterArrives
		}
	}
}

func (m *mbarrier) completeIfDue(c *cluster) {
	if m.pending == 0 && m.bytes == 0 {
		m.gathering[m.agent] = c.tick()
		m.released = append(m.released[:0], m.gathering...)
		m.phases, m.pending = m.phases+1, m.expected
	}
}

func decodeMbarrierArrival(d *decoder, space ptx.Space, arrives bool) {
	expects := !arrives || d.has("expect_tx")
	if arrives {
		if d.has("release"); d.next().Kind != ptx.Sink {
			failf("unknown form: the state of an mbarrier is not simulated")
		}
	}
	p, bytes := d.nextPlace(space, 8), d.constant(0)
	if expects {
		bytes = d.nextSource(u32)
	}
	d.acts(func(w *warp, mask uint32) {
		for lane := range lanesOf(mask) {
			m, _ := w.mbarrierAt(&p, lane)
			if m.bytes += int(w.registers[bytes][lane]); arrives {
				if m.pending--; m.pending < 0 {
					failf("race: more threads arrive than the mbarrier expects")
				}
				w.release(m.gathering)
			}
			m.completeIfDue(w.block.cluster)
		}
	})
}

// decodeMbarrierWait never gives up, as it may on a card, so a wait in vain shows as a deadlock.
func decodeMbarrierWait(d *decoder) {
	d.require("parity")
	d.has("acquire")
	done, p, parity := d.nextResult(), d.nextPlace(ptx.Shared, 8), d.nextSource(u32)
	if d.more() {
		d.nextSource(u32) // how long to try
	}
	d.waits(func(w *warp, mask uint32) bool {
		for lane := range lanesOf(mask) {
			if m, _ := w.mbarrierAt(&p, lane); uint64(m.phases%2) == w.registers[parity][lane] {
				return false
			}
		}
		for lane := range lanesOf(mask) {
			m, _ := w.mbarrierAt(&p, lane)
			w.seen.join(m.released)
		}
		w.setPredicate(done, mask, mask)
		return true
	})
}

func decodeAsyncStore(d *decoder) {
	d.since(90)
	d.has("weak")
	d.require("shared::cluster mbarrier::complete_tx::bytes")
	t, count, size := d.elements()
	p, values, counter := d.nextPlace(clusterShared, count*size), d.nextSources(count, t), d.nextPlace(clusterShared, 8)
	d.acts(func(w *warp, mask uint32) {
		for lane := range lanesOf(mask) {
			m, holder := w.mbarrierAt(&counter, lane)
			owner, address := w.ownerOf(w.address(&p, lane))
			if owner != holder {
				failf("out of bounds: the data goes to block %d, and the mbarrier is in block %d", owner.rank, holder.rank)
			}
			sent := w.stamp()
			sent.agent, sent.lane = m.agent, severalLanes
			owner.noteVisit(w, sent)
			w.scatter(w.writeShared(owner, address, p.size, sent), values, lane)
			m.bytes -= p.size
			m.completeIfDue(owner.cluster)
		}
	})
}

func decodeMapAddress(d *decoder) {
	d.since(90)
	d.require("shared::cluster")
	t := d.scalar("u32 u64")
	d.computes(eachLane(func(address, rank, _ uint64) uint64 {
		return (rank+1)<<rankShift&t.mask() | address&lowBits(rankShift)
	}), t, u32)
}
