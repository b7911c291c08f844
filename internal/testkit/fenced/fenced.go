// Package fenced gives tests memory that ends at an unreadable page, so that
// assembly that runs past an operand crashes the test. It also counts their allocations.
package fenced

import (
	"math/rand/v2"
	"testing"
	"unsafe"
)

// Floats returns n zeros that last until the test ends.
func Floats(tb testing.TB, n int) []float32 {
	tb.Helper()
	data, free := allocate(4*n, false)
	tb.Cleanup(free)
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(data))), n)
}

// Integers returns n fenced values from -4 to 4. Their sums and products are exact in float32.
func Integers(tb testing.TB, r *rand.Rand, n int) []float32 {
	tb.Helper()
	values := Floats(tb, n)
	for i := range values {
		values[i] = float32(r.IntN(9) - 4)
	}
	return values
}
