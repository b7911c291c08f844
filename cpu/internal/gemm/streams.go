package gemm

import "unsafe"

// Streams paces a kernel's prefetches of the weights that come next. A core fetches eight pages side by side
// half as fast again as one, so each round asks for a line from every eighth of them. The zero Streams is not usable.
type Streams struct {
	at          uintptr // is never loaded from
	apart, step int
}

// Aim spreads as much of some memory as it can over so many rounds.
func (s *Streams) Aim(memory []byte, rounds int) {
	const streams, line = 8, 64
	s.at, s.apart = uintptr(unsafe.Pointer(unsafe.SliceData(memory))), min(CeilDiv(len(memory), streams), rounds*line)
	s.step = CeilDiv(s.apart, max(rounds, 1))
}
