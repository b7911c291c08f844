package ops

import (
	"fmt"
	"iter"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Reference kernels compute in float64 or int64 and convert when they store, so one kernel serves
// every element type, and is more exact than the kernels that it checks.

// Must returns v. It is for calls that cannot fail on operands that the shape rule accepted;
// if one does, the panic becomes an error of the running node.
func Must[T any](v T, err error) T {
	Must0(err)
	return v
}

// Must0 is Must for a call that returns only an error.
func Must0(err error) {
	if err != nil {
		panic(err)
	}
}

// Floats returns a copy of the elements as float64, or nil for a nil tensor.
func Floats(t *tensor.Tensor) []float64 {
	if isSmallFloat32(t) {
		values := make([]float64, t.Len())
		for i, x := range Must(tensor.Data[float32](t)) {
			values[i] = float64(x)
		}
		return values
	}
	return widened[float64](t, tensor.Float64)
}

// isSmallFloat32 picks the case in which making tensors to convert would take longer than converting.
func isSmallFloat32(t *tensor.Tensor) bool {
	return t != nil && t.DType() == tensor.Float32 && t.Len() <= 1024 && t.IsContiguous()
}

// Ints returns a copy of the elements as int64 (the bits, for uint64), or nil for a nil tensor.
func Ints(t *tensor.Tensor) []int64 { return widened[int64](t, tensor.Int64) }

func widened[T float64 | int64](t *tensor.Tensor, dtype tensor.DType) []T {
	if t == nil {
		return nil
	}
	return Must(tensor.Data[T](Must(t.Convert(dtype))))
}

// Store converts values into dst. It does nothing if dst is an omitted output.
func Store[T tensor.Element](dst *tensor.Tensor, values []T) {
	if wide, ok := any(values).([]float64); ok && isSmallFloat32(dst) && len(wide) == dst.Len() {
		narrow := Must(tensor.Data[float32](dst))
		for i, x := range wide {
			narrow[i] = float32(x)
		}
	} else if dst != nil {
		Must0(dst.CopyFrom(Must(tensor.FromSlice(values, dst.Shape()...))))
	}
}

// Make returns a new tensor of a type, converting the values to it.
func Make[T tensor.Element](dtype tensor.DType, values []T, shape ...int) *tensor.Tensor {
	return Must(Must(tensor.FromSlice(values, shape...)).Convert(dtype))
}

// Product multiplies dimensions.
func Product(dims []int) int {
	n := 1
	for _, d := range dims {
		n *= d
	}
	return n
}

// Around splits a shape into the sizes before, at and after an axis.
func Around(shape []int, axis int) (outer, size, inner int) {
	return Product(shape[:axis]), shape[axis], Product(shape[axis+1:])
}

// DenseStrides returns the strides of a contiguous tensor.
func DenseStrides(shape []int) []int {
	strides := make([]int, len(shape))
	for i, stride := len(shape)-1, 1; i >= 0; i-- {
		strides[i] = stride
		stride *= shape[i]
	}
	return strides
}

// BroadcastStrides returns the strides that read a contiguous tensor of shape from as shape to.
func BroadcastStrides(from, to []int) []int {
	strides := make([]int, len(to))
	for i, stride := range DenseStrides(from) {
		if from[i] != 1 {
			strides[len(to)-len(from)+i] = stride
		}
	}
	return strides
}

// BroadcastTo returns t repeated to a shape, contiguous.
func BroadcastTo(t *tensor.Tensor, shape []int) *tensor.Tensor {
	if slices.Equal(t.Shape(), shape) {
		return t
	}
	return Must(View{Strides: BroadcastStrides(t.Shape(), shape)}.Of(t, shape).Clone())
}

// Positions yields each row-major position in a shape with its coordinates, in a slice that it reuses.
func Positions(shape []int) iter.Seq2[int, []int] {
	return func(yield func(int, []int) bool) {
		at := make([]int, len(shape))
		for i := range Product(shape) {
			if !yield(i, at) {
				return
			}
			for axis := len(at) - 1; axis >= 0; axis-- {
				if at[axis]++; at[axis] < shape[axis] {
					break
				}
				at[axis] = 0
			}
		}
	}
}

// Offset returns the position of coordinates under strides.
func Offset(at, strides []int) int {
	offset := 0
	for i, stride := range strides {
		offset += at[i] * stride
	}
	return offset
}

// Axis checks an axis that may count from the end, and returns it counted from the start.
func Axis(axis, rank int) (int, error) {
	if axis < -rank || axis >= rank {
		return 0, fmt.Errorf("axis %d is out of range for rank %d", axis, rank)
	}
	return (axis + rank) % rank, nil
}

// Axes is Axis for a list, in which no axis may repeat.
func Axes(axes []int, rank int) ([]int, error) {
	resolved := make([]int, len(axes))
	for i, axis := range axes {
		var err error
		if resolved[i], err = Axis(axis, rank); err != nil {
			return nil, err
		}
		if slices.Contains(resolved[:i], resolved[i]) {
			return nil, fmt.Errorf("axis %d is given twice", axis)
		}
	}
	return resolved, nil
}

// Types returns the result of a shape rule that succeeds.
func Types(types ...graph.Type) ([]graph.Type, error) { return types, nil }

// SameDType checks that the operands that are present have the first one's element type.
func SameDType(in ...graph.Type) error {
	for _, t := range in[1:] {
		if t.Present() && t.DType != in[0].DType {
			return fmt.Errorf("operands have different types, %s and %s", in[0].DType, t.DType)
		}
	}
	return nil
}

// SameFloat is SameDType for operands that must be floating-point.
func SameFloat(in ...graph.Type) error {
	if !in[0].DType.IsFloat() {
		return fmt.Errorf("needs floating-point operands, got %s", in[0].DType)
	}
	return SameDType(in...)
}

// TypesOfTensors returns the exact types of a kernel's operands, of which the omitted ones are nil.
func TypesOfTensors(in []*tensor.Tensor) []graph.Type {
	types := make([]graph.Type, len(in))
	for i, t := range in {
		if t != nil {
			types[i] = graph.TypeOf(t)
		}
	}
	return types
}

// ToChannelsLast returns the permutation that moves axis 1 to the end.
func ToChannelsLast(rank int) []int {
	perm := []int{0}
	for axis := 2; axis < rank; axis++ {
		perm = append(perm, axis)
	}
	return append(perm, 1)
}

// ToChannelsFirst returns the inverse of ToChannelsLast.
func ToChannelsFirst(rank int) []int {
	perm := []int{0, rank - 1}
	for axis := 1; axis < rank-1; axis++ {
		perm = append(perm, axis)
	}
	return perm
}

// Permute returns the list whose element i is list[perm[i]].
func Permute[S ~[]E, E any](list S, perm []int) S {
	out := make(S, len(perm))
	for i, from := range perm {
		out[i] = list[from]
	}
	return out
}

// Transposed returns a contiguous copy of t with its axes permuted.
func Transposed(t *tensor.Tensor, perm []int) *tensor.Tensor {
	return Must(Must(t.Transpose(perm...)).Clone())
}
