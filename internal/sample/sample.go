// Package sample makes seeded random tensors and shapes, for tests and benchmarks.
package sample

import (
	"math/rand/v2"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Source draws samples.
type Source struct{ *rand.Rand }

// New returns the Source of a seed.
func New(seed uint64) Source { return Source{rand.New(rand.NewPCG(seed, 0))} }

// Between returns an integer from low to high, both included.
func (s Source) Between(low, high int) int { return low + s.IntN(high-low+1) }

// Chance is true one time in n.
func (s Source) Chance(n int) bool { return s.IntN(n) == 0 }

// Pick returns one of the choices.
func Pick[T any](s Source, choices ...T) T { return choices[s.IntN(len(choices))] }

// Shape returns dimensions of at most limit. They are often 1, and now and then 0.
func (s Source) Shape(rank, limit int) []int {
	shape := make([]int, rank)
	for i := range shape {
		switch {
		case s.Chance(25):
		case s.Chance(6):
			shape[i] = 1
		default:
			shape[i] = s.Between(1, limit)
		}
	}
	return shape
}

// Broadcastable returns a shape that broadcasts to the given one.
func (s Source) Broadcastable(shape []int) []int {
	if s.Chance(3) {
		return shape
	}
	smaller := append([]int{}, shape[s.Between(0, len(shape)):]...)
	for i := range smaller {
		if s.Chance(3) {
			smaller[i] = 1
		}
	}
	return smaller
}

// Tensor returns floats from -2 to 2, integers from -9 (or 0) to 9, or booleans.
func (s Source) Tensor(dtype tensor.DType, shape ...int) *tensor.Tensor {
	switch {
	case dtype.IsFloat():
		return s.Uniform(dtype, -2, 2, shape...)
	case dtype == tensor.Bool:
		return s.Integers(dtype, 0, 1, shape...)
	case dtype.IsUnsigned():
		return s.Integers(dtype, 0, 9, shape...)
	default:
		return s.Integers(dtype, -9, 9, shape...)
	}
}

// Uniform returns floats from low to high.
func (s Source) Uniform(dtype tensor.DType, low, high float64, shape ...int) *tensor.Tensor {
	values := make([]float64, ops.Product(shape))
	for i := range values {
		values[i] = low + (high-low)*s.Float64()
	}
	return ops.Make(dtype, values, shape...)
}

// Integers returns whole numbers from low to high, both included.
func (s Source) Integers(dtype tensor.DType, low, high int, shape ...int) *tensor.Tensor {
	values := make([]int64, ops.Product(shape))
	for i := range values {
		values[i] = int64(s.Between(low, high))
	}
	return ops.Make(dtype, values, shape...)
}
