// Package compare decides whether a result matches the expected one.
package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Tolerance allows floats to differ by Absolute + Relative*|want|. The zero Tolerance allows nothing.
type Tolerance struct{ Relative, Absolute float64 }

// Values returns nil if got matches want, and otherwise says how it differs. Kinds, types, shapes
// and everything but floats must be the same, and NaN matches NaN.
func Values(got, want tensor.Value, tol Tolerance) error {
	switch want := want.(type) {
	case *tensor.Tensor:
		if got, ok := got.(*tensor.Tensor); ok {
			return tensors(got, want, tol)
		}
	case tensor.Sequence:
		if got, ok := got.(tensor.Sequence); ok && len(got) == len(want) {
			return Lists(got, want, tol)
		}
	case tensor.Map:
		if got, ok := got.(tensor.Map); ok {
			return Lists(byKey(got), byKey(want), tol)
		}
	case tensor.Optional:
		if got, ok := got.(tensor.Optional); ok {
			return Values(got.Value, want.Value, tol)
		}
	case nil:
		if got == nil {
			return nil
		}
	}
	return fmt.Errorf("got %v, want %v", got, want)
}

// Lists is Values for each pair.
func Lists(got, want []tensor.Value, tol Tolerance) error {
	if len(got) != len(want) {
		return fmt.Errorf("got %d values, want %d", len(got), len(want))
	}
	for i := range want {
		if err := Values(got[i], want[i], tol); err != nil {
			return fmt.Errorf("item %d: %w", i, err)
		}
	}
	return nil
}

// byKey returns the keys and the values of a map in the order of the keys, since a map has none of its own.
func byKey(m tensor.Map) []tensor.Value {
	var order []int
	if m.Keys.DType() == tensor.String {
		order = sortedPositions(ops.Must(tensor.Data[string](ops.Must(m.Keys.Clone()))))
	} else {
		order = sortedPositions(ops.Ints(m.Keys))
	}
	reorder := func(t *tensor.Tensor) tensor.Value {
		sorted := ops.Must(t.Clone())
		for to, from := range order {
			ops.Must0(ops.Must(sorted.Slice(0, to, to+1)).CopyFrom(ops.Must(t.Slice(0, from, from+1))))
		}
		return sorted
	}
	return []tensor.Value{reorder(m.Keys), reorder(m.Values)}
}

func sortedPositions[T cmp.Ordered](keys []T) []int {
	order := make([]int, len(keys))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(keys[a], keys[b]) })
	return order
}

func tensors(got, want *tensor.Tensor, tol Tolerance) error {
	if got.DType() != want.DType() || !slices.Equal(got.Shape(), want.Shape()) {
		return fmt.Errorf("got %s, want %s", got, want)
	}
	switch dtype := want.DType(); {
	case dtype.IsFloat():
		return elements(ops.Floats(got), ops.Floats(want), want.Shape(), tol.allows)
	case dtype == tensor.String:
		return exact[string](got, want)
	case dtype == tensor.Complex64:
		return exact[complex64](got, want)
	case dtype == tensor.Complex128:
		return exact[complex128](got, want)
	default:
		return exact[int64](ops.Must(got.Convert(tensor.Int64)), ops.Must(want.Convert(tensor.Int64)))
	}
}

func (tol Tolerance) allows(got, want float64) bool {
	if math.IsNaN(want) || math.IsInf(want, 0) {
		return got == want || math.IsNaN(got) && math.IsNaN(want)
	}
	return math.Abs(got-want) <= tol.Absolute+tol.Relative*math.Abs(want)
}

func exact[T tensor.Element](got, want *tensor.Tensor) error {
	data := func(t *tensor.Tensor) []T { return ops.Must(tensor.Data[T](ops.Must(t.Clone()))) }
	return elements(data(got), data(want), want.Shape(), func(a, b T) bool { return a == b })
}

func elements[T any](got, want []T, shape []int, same func(got, want T) bool) error {
	var first string
	differing := 0
	for i, at := range ops.Positions(shape) {
		if same(got[i], want[i]) {
			continue
		}
		if differing++; differing == 1 {
			first = fmt.Sprintf("at %v got %v, want %v", at, got[i], want[i])
		}
	}
	if differing == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d elements differ; %s", differing, len(want), first)
}
