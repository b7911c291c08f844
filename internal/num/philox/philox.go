// Package philox is the counter-based random generator behind every random operator.
//
// A value depends only on its source and its index, so any device and any number of threads
// produce the same numbers. The generator is Philox4x32-10 (Salmon et al., SC 2011).
package philox

import (
	"math"
	"math/bits"
)

// Source is one sequence of random values.
type Source struct {
	Key   uint64 // seed and stream
	Nonce uint64 // run number and loop iterations
}

// Mix folds a value into a state. For one state, distinct values give distinct results.
func Mix(state, value uint64) uint64 {
	const golden = 0x9E3779B97F4A7C15
	return scramble(scramble(state+golden) ^ value)
}

// scramble is the SplitMix64 finaliser, a bijection.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return x ^ x>>31
}

// Block returns the 128 random bits that belong to an index.
func (s Source) Block(index uint64) [4]uint32 {
	c0, c1, c2, c3 := uint32(index), uint32(index>>32), uint32(s.Nonce), uint32(s.Nonce>>32)
	k0, k1 := uint32(s.Key), uint32(s.Key>>32)
	for range 10 {
		hi0, lo0 := bits.Mul32(0xD2511F53, c0)
		hi1, lo1 := bits.Mul32(0xCD9E8D57, c2)
		c0, c1, c2, c3 = hi1^c1^k0, lo1, hi0^c3^k1, lo0
		k0 += 0x9E3779B9
		k1 += 0xBB67AE85
	}
	return [4]uint32{c0, c1, c2, c3}
}

// Bits returns the first 64 bits of an index's block.
func (s Source) Bits(index uint64) uint64 {
	b := s.Block(index)
	return uint64(b[1])<<32 | uint64(b[0])
}

// Uniform returns a multiple of 2^-53 in [0, 1).
func (s Source) Uniform(index uint64) float64 {
	return float64(s.Bits(index)>>11) * 0x1p-53
}

// Normal returns a standard normal value, by the Box-Muller transform.
func (s Source) Normal(index uint64) float64 {
	b := s.Block(index)
	radius := float64((uint64(b[1])<<32|uint64(b[0]))>>11+1) * 0x1p-53
	turn := float64((uint64(b[3])<<32|uint64(b[2]))>>11) * 0x1p-53
	return math.Sqrt(-2*math.Log(radius)) * math.Cos(2*math.Pi*turn)
}

// Between returns a uniform value in [low, high) for a type whose rounding is round.
// A draw that would round up to high becomes low, which keeps the interval half open.
func (s Source) Between(index uint64, low, high float64, round func(float64) float64) float64 {
	x := round(math.FMA(s.Uniform(index), high-low, low))
	if low < high && x >= high {
		return round(low)
	}
	return x
}
