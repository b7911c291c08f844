package simt

import "encoding/binary"

// allWritten reports whether each of 1, 2, 4, 8 or 16 flags is set.
func allWritten(flags []byte) bool {
	const ones = 0x0101010101010101
	switch len(flags) {
	case 16:
		return binary.LittleEndian.Uint64(flags)&binary.LittleEndian.Uint64(flags[8:]) == ones
	case 4:
		return binary.LittleEndian.Uint32(flags) == ones>>32
	}
	for _, f := range flags {
		if f == 0 {
			return false
		}
	}
	return true
}

var sixteenOnes = [16]byte{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}

func (g *grid) region(address uint64) *Region {
	if window := address>>windowShift - firstRegionWindow; window < uint64(len(g.regions)) {
		return &g.regions[window]
	}
	if address>>windowShift == absoluteWindow && g.Find != nil {
		if r, found := g.Find(address); found {
			return &r
		}
	}
	failf("out of bounds: %#x is in no tensor", address)
	return nil
}

// global checks an access by the running lane, and returns its bytes.
func (w *warp) global(address uint64, size int, writes bool) []byte {
	r := w.block.cluster.region(address)
	offset := address - r.Address
	if offset > uint64(len(r.Data)) || int(offset)+size > len(r.Data) {
		failf("out of bounds: %d bytes at offset %d of %s, which has %d", size, int64(offset), r.Name, len(r.Data))
	}
	if r.Volatile && w.inputs>>w.lane&1 == 0 {
		failf("missing griddepcontrol.wait: the kernel before may still be using %s", r.Name)
	}
	switch flags := r.Written[offset:][:size]; {
	case writes && r.ReadOnly:
		failf("out of bounds: a store to %s, which is an input", r.Name)
	case writes:
		copy(flags, sixteenOnes[:])
	case !allWritten(flags):
		failf("unwritten memory: nothing wrote offset %d of %s", offset, r.Name)
	}
	return r.Data[offset:][:size]
}

// within returns a part of a thread's local memory or of the parameters.
func within(memory []byte, what string, address uint64, size int) []byte {
	if address > uint64(len(memory)) || int(address)+size > len(memory) {
		failf("out of bounds: %d bytes at offset %d of %s, which has %d", size, int64(address), what, len(memory))
	}
	return memory[address:][:size]
}
