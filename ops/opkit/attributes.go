package opkit

import (
	"math"
	"slices"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// DTypeAttr returns an attribute that names an element type.
func DTypeAttr(a *ops.Attrs, name string, fallback tensor.DType) tensor.DType {
	code := a.Int(name, int(fallback))
	if dtype := tensor.DType(code); a.Has(name) && (int(dtype) != code || !dtype.Valid()) {
		a.Failf("attribute %q is %d, which is no element type", name, code)
	}
	return tensor.DType(code)
}

// IgnoreConsumedInputs accepts a hint about memory that operators had before opset 6.
func IgnoreConsumedInputs(a *ops.Attrs) {
	if a.Opset < 6 {
		a.Ignore("consumed_inputs")
	}
}

// BoundedInts reads a list of sizes, each at least low and small enough to multiply.
func BoundedInts(a *ops.Attrs, name string, low int) []int {
	values := a.Ints(name)
	if slices.ContainsFunc(values, func(v int) bool { return v < low || v > math.MaxInt32 }) {
		a.Failf("attribute %q is %v, want values from %d to %d", name, values, low, math.MaxInt32)
	}
	return values
}

// EntryOr returns an entry of a list, or the fallback if the list is empty.
func EntryOr(list []int, i, fallback int) int {
	if len(list) == 0 {
		return fallback
	}
	return list[i]
}
