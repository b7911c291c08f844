package simt

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

func init() {
	register(map[string]func(*decoder){
		"bra": func(d *decoder) {
			d.has("uni")
			d.out.control, d.out.target = branches, d.next().Index
		},
		"exit": func(d *decoder) {
			d.has("uni")
			d.out.control = exits
		},
		"trap": func(d *decoder) { d.acts(func(*warp, uint32) { failf("a trap") }) },
	})
}

// path is some lanes of a warp that are at the same instruction.
type path struct {
	pc      int
	mask    uint32
	stalled bool
}

type warp struct {
	registers []lanes
	block     *block
	index     int    // in the block
	live      uint32 // lanes that have not exited
	paths     []path
	turns     int // of loops
	local     []byte

	line, lane int // what is running, for errors; lane is -1 for all

	agent   agent
	seen    clock
	inputs  uint32 // lanes that have waited for the kernel before
	barrier barrierState
	copies  [warpSize]copyQueue
	proxy   proxyState
	wgmma   wgmmaState
}

func lanesOf(mask uint32) iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; mask != 0; mask &= mask - 1 {
			if !yield(bits.TrailingZeros32(mask) % warpSize) {
				return
			}
		}
	}
}

func (w *warp) isUniform(register int) bool {
	r := &w.registers[register]
	return [warpSize - 1]uint64(r[1:]) == [warpSize - 1]uint64(r[:warpSize-1])
}

func (w *warp) fill(register int, mask uint32, value uint64) {
	r := &w.registers[register]
	for lane := range lanesOf(mask) {
		r[lane] = value
	}
}

// run executes the warp until all its lanes wait or have exited, and reports whether any moved.
// The path that is furthest behind goes first, so that paths meet again as early as they can.
func (w *warp) run(p *Program) (moved bool) {
	for i := range w.paths {
		w.paths[i].stalled = false
	}
	for {
		next := slices.IndexFunc(w.paths, func(p path) bool { return !p.stalled })
		if next < 0 {
			return moved
		}
		current, meeting := w.paths[next], math.MaxInt
		if w.paths = slices.Delete(w.paths, next, next+1); next < len(w.paths) {
			meeting = w.paths[next].pc
		}
		moved = w.follow(p, current.pc, current.mask, meeting) || moved
	}
}

// park adds lanes to the paths, which are in the order of the code.
func (w *warp) park(p path) {
	at, found := slices.BinarySearchFunc(w.paths, p.pc, func(other path, pc int) int { return other.pc - pc })
	if found {
		w.paths[at] = path{pc: p.pc, mask: p.mask | w.paths[at].mask}
	} else {
		w.paths = slices.Insert(w.paths, at, p)
	}
}

// maxTurns ends a loop that waits for something which never comes.
const maxTurns = 1 << 24

// follow runs lanes from an instruction until they part, wait, exit or come to a meeting.
func (w *warp) follow(p *Program, pc int, active uint32, meeting int) (moved bool) {
	registers := w.registers
	for ; pc < meeting; moved = true {
		in, mask := &p.code[pc], active
		if pc++; in.guard >= 0 {
			if mask &= uint32(registers[in.guard][0]) ^ in.invert; mask == 0 {
				continue
			}
		}
		if w.line, w.lane = in.line, -1; p.hasWgmma {
			w.checkFragments(in)
		}
		switch in.control {
		case computes:
			if mask == w.live {
				in.compute(&registers[in.d], &registers[in.a], &registers[in.b], &registers[in.c])
				continue
			}
			all := &w.block.cluster.spare
			in.compute(all, &registers[in.a], &registers[in.b], &registers[in.c])
			for lane := range lanesOf(mask) {
				registers[in.d][lane] = all[lane]
			}
		case acts:
			in.act(w, mask)
		case waits:
			if !in.wait(w, mask) {
				w.park(path{pc - 1, mask, true})
				w.part(pc, active&^mask)
				return moved
			}
		case branches:
			if w.turns += int(flag(in.target < pc)); w.turns > maxTurns {
				failf("deadlock: a loop has not ended after %d turns", maxTurns)
			}
			if mask != active {
				w.part(in.target, mask)
				w.part(pc, active&^mask)
				return true
			}
			pc = in.target
		case exits:
			w.exit(mask)
			w.part(pc, active&^mask)
			return true
		}
	}
	w.part(pc, active)
	return moved
}

func (w *warp) part(pc int, mask uint32) {
	if mask != 0 {
		w.park(path{pc: pc, mask: mask})
	}
}

func (w *warp) exit(mask uint32) {
	if w.live &^= mask; w.live == 0 {
		w.block.warpExited(w)
		return
	}
	for i := range w.paths { // they may have been waiting for these lanes
		w.paths[i].stalled = false
	}
}
