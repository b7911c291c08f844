package integer

import "encoding/binary"

// Kernels with 16-bit sums add four products of a byte and a weight before they widen: weights 0, 1,
// 4 and 5 of a column's step, or 2, 3, 6 and 7. That is exact for all bytes if the positive ones of
// the four sum to 128 at most, and likewise the negative ones. Weights that share one scale seldom
// break this, so what exceeds it is moved into extra steps.
const (
	shortStep  = 8
	shortLimit = 128
	// With more extra steps than one in this many, the kernels on words are as fast.
	stepsPerExtra = 6
)

// excess is the extra steps of a panel.
type excess struct {
	places  []int // in a row
	weights []byte
}

// splitForShorts trims a panel to the limit, and returns the rest as steps that are within it too.
func splitForShorts(panel []byte, cols int) (e excess) {
	size := shortStep * cols
	rest := make([]byte, size)
	for at := 0; at < len(panel); at += size {
		for step := panel[at:][:size]; trim(step, rest); step = e.weights[len(e.weights)-size:] {
			e.places, e.weights = append(e.places, at/cols), append(e.weights, rest...)
			clear(rest)
		}
	}
	return e
}

// trim moves what is over the limit from a step to rest, which is zero, and reports whether there was any.
func trim(step, rest []byte) (moved bool) {
	half := len(step) / 2
	for i := 0; i < half/2; i++ {
		if i%4 == 0 && areWithinLimit(binary.LittleEndian.Uint64(step[2*i:]), binary.LittleEndian.Uint64(step[half+2*i:])) {
			i += 3
			continue
		}
		above, below := shortLimit, -shortLimit
		for _, at := range [...]int{2 * i, 2*i + 1, half + 2*i, half + 2*i + 1} {
			weight := int(int8(step[at]))
			kept := min(max(weight, below), above)
			above, below = above-max(kept, 0), below-min(kept, 0)
			step[at], rest[at], moved = byte(kept), byte(weight-kept), moved || kept != weight
		}
	}
	return moved
}

// areWithinLimit checks four sets of weights at once, each with two in a 16-bit lane of either word.
func areWithinLimit(front, back uint64) bool {
	const lanes = 0x0001000100010001
	var above, below uint64
	for _, word := range [...]uint64{front, front >> 8, back, back >> 8} {
		signs := word >> 7 & lanes
		negative := signs * 0xff
		above, below = above+word&(0xff*lanes)&^negative, below+^word&negative+signs
	}
	const slack = (0x7fff - shortLimit) * lanes
	return ((above+slack)|(below+slack))&(0x8000*lanes) == 0
}
