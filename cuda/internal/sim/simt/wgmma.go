package simt

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

func init() { decoders["wgmma"] = decodeWgmma }

const warpgroupWarps = 4

// wgmmaState is a warp's asynchronous products. Each warp computes its 16 rows as soon as they are
// asked for, but their registers and shared memory may not be touched before the wait.
type wgmmaState struct {
	fences             int32
	committed, retired int32 // groups
	issued, line       int   // how many products, and the line of the last
	fragments          []fragmentState
	reading            []pendingRead
}

type fragmentState struct {
	needsFences int32 // before a product may use the register
	needsGroups int32 // to retire before anything else may
}

type pendingRead struct {
	cells []cell
	group int32
	line  int32
}

func decodeWgmma(d *decoder) {
	if d.Capability != 90 || !d.Specific {
		failf("unknown instruction on this target: it needs sm_90a")
	}
	d.hasWgmma, d.out.mentions = true, nil
	switch d.choose("fence commit_group wait_group mma_async") {
	case "fence":
		d.actsAsWholeWarp(func(w *warp) { w.wgmma.fences++ })
	case "commit_group":
		d.actsAsWholeWarp(func(w *warp) { w.wgmma.committed++ })
	case "wait_group":
		left := int32(d.nextImmediate())
		d.actsAsWholeWarp(func(w *warp) { w.retireProducts(left) })
	default:
		decodeWarpgroupProduct(d)
	}
}

// checkFragments comes before every other instruction.
func (w *warp) checkFragments(in *instruction) {
	s := &w.wgmma
	if in.isCopy && in.a < len(s.fragments) { // the assembler gives both one register
		s.fragments[in.d] = s.fragments[in.a]
		return
	}
	for _, register := range in.mentions {
		if s.fragments[register].needsGroups > s.retired {
			failf("missing wgmma.wait_group: the product of line %d may still be using a register", s.line)
		}
		s.fragments[register].needsFences = s.fences + 1
	}
}

func (w *warp) claimFragments(registers []int) {
	s := &w.wgmma
	for _, register := range registers {
		if register >= len(s.fragments) { // a constant
			continue
		}
		if s.fences < max(s.fragments[register].needsFences, 1) {
			failf("missing wgmma.fence: none lies between this product and the last use of its registers")
		}
		s.fragments[register].needsGroups = s.committed + 1
	}
}

func (w *warp) retireProducts(left int32) {
	s, done := &w.wgmma, 0
	s.retired = max(s.retired, s.committed-left)
	mine := w.stamp()
	for ; done < len(s.reading) && s.reading[done].group < s.retired; done++ {
		mine.line = s.reading[done].line
		for i := range s.reading[done].cells {
			c := &s.reading[done].cells[i]
			c.products--
			w.noteRead(c, mine)
		}
	}
	s.reading = slices.Delete(s.reading, 0, done)
}

// checkWarpgroup runs at the end. On a card, the warps of a group would have waited for each other.
func (w *warp) checkWarpgroup() {
	if len(w.wgmma.reading) > 0 {
		w.line, w.lane = w.wgmma.line, -1
		failf("missing wgmma.wait_group: the warp exits while this product runs")
	}
	first := w.index / warpgroupWarps * warpgroupWarps
	for index := first; index < first+warpgroupWarps && w.wgmma.issued > 0; index++ {
		if index >= len(w.block.warps) || w.block.warps[index].wgmma.issued < w.wgmma.issued {
			w.line, w.lane = w.wgmma.line, -1
			failf("deadlock: warp %d of the warpgroup does not take part", index)
		}
	}
}

func decodeWarpgroupProduct(d *decoder) {
	var columns, depth int
	at := slices.IndexFunc(d.modifiers, func(m string) bool { return strings.HasPrefix(m, "m64n") })
	if at >= 0 {
		_, _ = fmt.Sscanf(d.choose(d.modifiers[at]), "m64n%dk%d", &columns, &depth) // zeros are refused below
	}
	d.require("f32")
	t := d.scalar("f16 bf16 tf32")
	if d.require(t.name); columns < 8 || columns > 256 || columns%8 != 0 || depth*int(t.bits) != 256 {
		failf("unknown modifier: the shape is not one of wgmma's")
	}
	sums, a, descriptorA := d.nextResults(columns/2), []int(nil), 0
	if d.more() && d.in.Operands[1].Kind == ptx.Vector {
		a = d.nextSources(4, u32)
	} else {
		descriptorA = d.nextSource(u64)
	}
	descriptorB := d.nextSource(u64)
	adds, invert := d.predicate(d.next())
	plain := []int{1, 1} // the operands' signs, then whether those in shared memory are transposed
	if t.bits == 16 {
		plain = append(plain, make([]int, 1+flag(a == nil))...)
	}
	for _, want := range plain {
		if d.nextImmediate() != want {
			failf("unknown form: negated and transposed operands are not simulated")
		}
	}
	unpack, zeros := unpacker(t), slices.Repeat([]int{d.constant(0)}, 4)
	d.actsAsWholeWarp(func(w *warp) {
		c := w.block.cluster
		w.claimFragments(sums)
		w.claimFragments(a)
		w.wgmma.issued, w.wgmma.line = w.wgmma.issued+1, w.line
		if a != nil {
			w.gather(c.left[:], a, unpack)
		} else {
			w.fetch(c.left[:], w.index%warpgroupWarps*16, descriptorA, unpack)
		}
		w.fetch(c.right[:columns], 0, descriptorB, unpack)
		for i := range columns / 8 {
			addends := sums[4*i:]
			if (w.predicate(adds)^invert)&1 == 0 {
				addends = zeros
			}
			w.multiply(sums[4*i:], addends, &c.left, (*[8]matrixRow)(c.right[8*i:]), depth)
		}
	})
}

// fetch reads rows of the matrix that a descriptor gives. Eight rows lie side by side, and the
// swizzle xors the number of a 16-byte chunk with that of the 128 bytes which hold it.
func (w *warp) fetch(rows []matrixRow, first, register int, unpack func(*matrixRow, int, uint32)) {
	descriptor := w.registers[register][0]
	if !w.isUniform(register) {
		failf("race: the lanes of a warp give wgmma different descriptors")
	}
	start, stride, swizzle, baseOffset := descriptor&lowBits(14)<<4, descriptor>>32&lowBits(14)<<4, descriptor>>62, descriptor>>49&7
	if swizzle == 0 || baseOffset != 0 {
		failf("unknown form: the descriptor %#x has no swizzle or has a base offset", descriptor)
	}
	pitch := uint64(256) >> swizzle
	for i := range rows {
		row := uint64(first + i)
		for chunk := range 2 {
			address := start + row/8*stride + row%8*pitch + uint64(16*chunk)
			data := w.readAsync(address ^ address>>7%(pitch/16)<<4)
			for word := range 4 {
				unpack(&rows[i], 4*chunk+word, binary.LittleEndian.Uint32(data[4*word:]))
			}
		}
	}
}

// readAsync starts to read 16 bytes of shared memory through the async proxy.
func (w *warp) readAsync(address uint64) []byte {
	cells := w.block.cellsAt(address, 16)
	for i := range cells {
		c := &cells[i]
		if !w.follows(&c.write) {
			w.conflict(w.block, address, "read", "write", c.write)
		}
		if !w.asyncProxySees(&c.write) {
			failf("missing fence.proxy.async: wgmma may not see the write of line %d to shared memory at %#x", c.write.line, address)
		}
		c.products++
	}
	w.wgmma.reading = append(w.wgmma.reading, pendingRead{cells, w.wgmma.committed, int32(w.line)})
	return w.block.shared[address:][:16]
}
