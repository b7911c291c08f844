package simt

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/kiln/kiln/cuda/internal/sim/ptx"
)

func init() {
	register(map[string]func(*decoder){
		"ld": decodeLoad, "st": decodeStore, "atom": decodeAtomic, "cvta": decodeAddressConversion,
		"prefetch": func(d *decoder) { // a hint, which may name any address
			d.require("global L2")
			d.nextPlace(ptx.Global, 1)
			d.acts(func(*warp, uint32) {})
		},
	})
}

// clusterShared is the space shared::cluster.
const clusterShared ptx.Space = -1

var spaces = map[string]ptx.Space{
	"": ptx.Generic, "global": ptx.Global, "const": ptx.Global, "local": ptx.Local, "param": ptx.Param,
	"shared": ptx.Shared, "shared::cta": ptx.Shared, "shared::cluster": clusterShared,
}

const spaceNames = "global const local param shared shared::cta shared::cluster"

// place is an operand in brackets, and the size of what is accessed there.
type place struct {
	space        ptx.Space
	base         int
	offset, mask uint64
	size         int
}

func (d *decoder) nextPlace(space ptx.Space, size int) place {
	o := d.next()
	if o.Kind != ptx.Address {
		failf("an operand is no address")
	}
	p := place{space: space, offset: o.Bits, mask: u64.mask(), size: size}
	base := o.List[0]
	if base.Kind == ptx.Register {
		p.base, p.mask = d.result(base)
	} else {
		p.base = d.source(base, u64)
	}
	if base.Kind == ptx.Symbol && space != clusterShared {
		p.space = base.Variable.Space
	}
	if p.space == ptx.Shared || p.space == clusterShared {
		p.mask = u32.mask()
	}
	if p.mask == u32.mask() || p.space == ptx.Generic && (d.StaticShared > 0 || d.hasDynamic) {
		d.grainShift = min(d.grainShift, bits.TrailingZeros(uint(size)))
	}
	return p
}

// address makes a lane the running one, and returns its aligned address.
func (w *warp) address(p *place, lane int) uint64 {
	w.lane = lane
	address := (w.registers[p.base][lane] + p.offset) & p.mask
	if address&uint64(p.size-1) != 0 {
		misaligned(address, p.size)
	}
	return address
}

func misaligned(address uint64, size int) {
	failf("misaligned: an access of %d bytes is %d past such a boundary", size, address%uint64(size))
}

// access checks and returns the bytes that a lane reads or writes.
func (w *warp) access(p *place, lane int, writes bool) []byte {
	address, space := w.address(p, lane), p.space
	if space == ptx.Generic {
		space = ptx.Global
		if window := address >> windowShift; window != absoluteWindow && window < firstRegionWindow {
			space, address = [...]ptx.Space{sharedWindow: clusterShared, localWindow: ptx.Local, paramWindow: ptx.Param}[window], address&windowMask
		}
	}
	owner := w.block
	switch space {
	case ptx.Global:
		return w.global(address, p.size, writes)
	case ptx.Local:
		each := len(w.local) / warpSize
		return within(w.local[lane*each:][:each], "local memory", address, p.size)
	case ptx.Param:
		if writes {
			failf("out of bounds: a store to the kernel's parameters")
		}
		return within(owner.cluster.Parameters, "the parameters", address, p.size)
	case clusterShared:
		owner, address = w.ownerOf(address)
		owner.noteVisit(w, w.stamp())
	}
	if writes {
		return w.writeShared(owner, address, p.size, w.stamp())
	}
	return w.readShared(owner, address, p.size)
}

func readElement(data []byte, size int) uint64 {
	switch size {
	case 4:
		return uint64(binary.LittleEndian.Uint32(data))
	case 8:
		return binary.LittleEndian.Uint64(data)
	case 2:
		return uint64(binary.LittleEndian.Uint16(data))
	}
	return uint64(data[0])
}

func writeElement(data []byte, size int, x uint64) {
	switch size {
	case 4:
		binary.LittleEndian.PutUint32(data, uint32(x))
	case 8:
		binary.LittleEndian.PutUint64(data, x)
	case 2:
		binary.LittleEndian.PutUint16(data, uint16(x))
	default:
		data[0] = byte(x)
	}
}

// elements takes the type and the vector length of a load or a store.
func (d *decoder) elements() (t scalar, count, size int) {
	t, count = d.scalar(memoryTypes), map[string]int{"": 1, "v2": 2, "v4": 4}[d.optional("v2 v4")]
	if size = int(t.bits / 8); count*size > 16 {
		failf("unknown modifier: a vector of more than 16 bytes")
	}
	return t, count, size
}

func decodeLoad(d *decoder) {
	d.optional("nc volatile weak") // every access goes to memory here
	space := spaces[d.optional(spaceNames)]
	t, count, size := d.elements()
	results, sign, width := make([]int, count), t.orderBias(), uint64(0)
	for i, o := range d.vector(count) {
		var mask uint64
		if results[i], mask = d.result(o); o.Kind != ptx.Sink {
			width = mask
		}
	}
	p := d.nextPlace(space, count*size)
	words := p.space == ptx.Shared && size == 4 && sign == 0
	d.acts(func(w *warp, mask uint32) {
		if words && mask == math.MaxUint32 {
			w.loadSharedWords(&p, results)
			return
		}
		if p.space == ptx.Param && w.isUniform(p.base) {
			data := w.access(&p, bits.TrailingZeros32(mask), false)
			for i, r := range results {
				w.fill(r, mask, (readElement(data[i*size:], size)^sign-sign)&width)
			}
			return
		}
		for lane := range lanesOf(mask) {
			data := w.access(&p, lane, false)
			for i, r := range results {
				w.registers[r][lane] = (readElement(data[i*size:], size) ^ sign - sign) & width
			}
		}
	})
}

// loadSharedWords is the load that exact products spend their time in. Their lanes share a few
// addresses, and each is checked once.
func (w *warp) loadSharedWords(p *place, results []int) {
	var addresses [warpSize]uint32
	var recent [64]uint8 // a lane plus one, by address
	var repeats, repeated uint32
	for lane := range addresses {
		address := uint32(w.address(p, lane))
		addresses[lane] = address
		slot := &recent[(address>>4^address>>10)%64]
		if first := (*slot - 1) % warpSize; *slot != 0 && addresses[first] == address {
			repeats, repeated = repeats|1<<lane, repeated|1<<first
		} else {
			*slot = uint8(lane + 1)
		}
	}
	for lane := range lanesOf(^repeats) {
		if w.lane = lane; repeated>>lane&1 != 0 {
			w.lane = severalLanes
		}
		w.readShared(w.block, uint64(addresses[lane]), p.size)
	}
	for i, r := range results {
		to, from := &w.registers[r], w.block.shared[4*i:]
		for lane, address := range &addresses {
			to[lane] = uint64(binary.LittleEndian.Uint32(from[address : address+4]))
		}
	}
}

func decodeStore(d *decoder) {
	if d.has("async") {
		decodeAsyncStore(d)
		return
	}
	d.optional("volatile weak")
	space := spaces[d.optional(spaceNames)]
	t, count, size := d.elements()
	p, values := d.nextPlace(space, count*size), d.nextSources(count, t)
	d.acts(func(w *warp, mask uint32) {
		for lane := range lanesOf(mask) {
			if p.space != ptx.Shared || !w.repeatsStore(&p, values, lane, mask) {
				w.scatter(w.access(&p, lane, true), values, lane)
			}
		}
	})
}

// repeatsStore reports whether an earlier lane of this instruction stored the same values in the same
// place. CUDA lets one of such lanes write, so that is no race.
func (w *warp) repeatsStore(p *place, values []int, lane int, mask uint32) bool {
	address := w.address(p, lane)
	last := w.block.cellsAt(address, p.size)[0].write
	other := int(last.lane)
	return last.agent == w.agent && other >= 0 && other < lane && mask>>other&1 != 0 && w.address(p, other) == address &&
		!slices.ContainsFunc(values, func(r int) bool { return w.registers[r][lane] != w.registers[r][other] })
}

func (w *warp) scatter(data []byte, registers []int, lane int) {
	size := len(data) / len(registers)
	for i, r := range registers {
		writeElement(data[i*size:], size, w.registers[r][lane])
	}
}

// decodeAtomic knows integers in global memory.
func decodeAtomic(d *decoder) {
	d.has("global")
	operation, t := d.choose("cas exch add min max"), d.scalar("b32 b64 u32 u64 s32 s64")
	result, p, operand := d.nextResult(), d.nextPlace(ptx.Global, int(t.bits/8)), d.nextSource(t)
	replacement, bias := operand, t.orderBias()
	if operation == "cas" {
		replacement = d.nextSource(t)
	}
	d.acts(func(w *warp, mask uint32) {
		w.block.cluster.atomics.Lock()
		defer w.block.cluster.atomics.Unlock()
		for lane := range lanesOf(mask) {
			old, x := readElement(w.access(&p, lane, false), p.size), w.registers[operand][lane]
			switch {
			case operation == "add":
				x += old
			case operation == "min":
				x = min(old^bias, x^bias) ^ bias
			case operation == "max":
				x = max(old^bias, x^bias) ^ bias
			case operation == "cas" && old != x:
				x = old
			default:
				x = w.registers[replacement][lane]
			}
			writeElement(w.access(&p, lane, true), p.size, x)
			w.registers[result][lane] = old
		}
	})
}

func decodeAddressConversion(d *decoder) {
	fromGeneric, space, t := d.has("to"), spaces[d.choose("global const local param shared shared::cta")], d.scalar("u64")
	offset := windowOf[space] << windowShift
	if fromGeneric {
		offset = -offset
	}
	d.computes(eachLane(func(a, _, _ uint64) uint64 { return a + offset }), t)
}
