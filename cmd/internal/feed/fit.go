package feed

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// fit converts a tensor to the declared element type, and gives it the declared rank where there is
// one plain way to. Any other mismatch is left for the model to report.
func fit(v tensor.Value, declared graph.Type) (tensor.Value, error) {
	t, isTensor := v.(*tensor.Tensor)
	switch {
	case isTensor && declared.Kind == graph.OptionalKind:
		inner, err := fit(t, *declared.Elem)
		return tensor.Optional{Value: inner}, err
	case !isTensor || declared.Kind != graph.TensorKind:
		return v, nil
	}
	t, err := convert(t, declared.DType)
	if err != nil {
		return nil, err
	}
	shapes := [][]int{t.Shape(), batched(t.Shape())}
	if sample, known := sampleShape(declared); known && t.Rank() <= 1 {
		shapes = append(shapes, batched(sample))
		if ops.Product(sample) == 1 {
			shapes = append(shapes, slices.Concat([]int{t.Len()}, sample))
		}
	}
	return reshapeToFirst(t, declared, shapes...), nil
}

func batched(shape []int) []int { return slices.Concat([]int{1}, shape) }

// sampleShape returns the dimensions after the batch, if they are all fixed.
func sampleShape(declared graph.Type) ([]int, bool) {
	if declared.Rank() == 0 {
		return nil, false
	}
	return declared.Shape[1:].Ints()
}

// reshapeToFirst gives t the first of the shapes that both it and the declared type can have, if any.
func reshapeToFirst(t *tensor.Tensor, declared graph.Type, shapes ...[]int) *tensor.Tensor {
	for _, shape := range shapes {
		if reshaped, err := t.Reshape(shape...); err == nil && declared.Ranked && !declared.Shape.Differs(graph.KnownShape(shape...)) {
			return reshaped
		}
	}
	return t
}

// convert changes the element type. Floats may round, but no other value may change.
func convert(t *tensor.Tensor, dtype tensor.DType) (*tensor.Tensor, error) {
	if t.DType() == dtype {
		return t, nil
	}
	converted, err := t.Convert(dtype)
	if err != nil {
		return nil, fmt.Errorf("%s does not convert to %s", t, dtype)
	}
	before, after := ops.Floats(t), ops.Floats(converted)
	for i, x := range before {
		if !survives(x, after[i], t.DType(), dtype) {
			return nil, fmt.Errorf("the value %s does not fit in %s", element(t, i), dtype)
		}
	}
	return converted, nil
}

func survives(before, after float64, from, to tensor.DType) bool {
	switch {
	case to.IsFloat():
		return isFinite(before) == isFinite(after)
	case from.IsFloat() && (to == tensor.Int64 && before == 0x1p63 || to == tensor.Uint64 && before == 0x1p64):
		return false // one above the largest integer, which rounds to it
	default:
		return before == after
	}
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func element(t *tensor.Tensor, i int) string {
	switch {
	case t.DType().IsFloat():
		return fmt.Sprint(ops.Floats(t)[i])
	case t.DType().IsUnsigned():
		return fmt.Sprint(uint64(ops.Ints(t)[i]))
	default:
		return fmt.Sprint(ops.Ints(t)[i])
	}
}
