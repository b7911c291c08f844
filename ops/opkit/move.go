package opkit

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// IndexError is the error, on every device, for an index from data that lies outside its axis.
func IndexError(index int64, size int) error {
	return fmt.Errorf("index %d is out of range for an axis of size %d", index, size)
}

// Index checks an index from data, which may count from the end, and returns it counted from the start.
func Index(index int64, size int) (int, error) {
	switch {
	case index < -int64(size) || index >= int64(size):
		return 0, IndexError(index, size)
	case index < 0:
		return int(index) + size, nil
	default:
		return int(index), nil
	}
}

// CheckIndexType rejects indices that are neither int32 nor int64.
func CheckIndexType(t graph.Type) error {
	if t.DType != tensor.Int32 && t.DType != tensor.Int64 {
		return fmt.Errorf("indices must be int32 or int64, got %s", t.DType)
	}
	return nil
}

// Copier returns a function that copies n elements, bit for bit, between row-major positions of
// two contiguous tensors of one type, whichever that is.
func Copier(dst, src *tensor.Tensor) func(to, from, n int) {
	if dst.DType() == tensor.String {
		return RunCopier(ops.Must(tensor.Data[string](dst)), ops.Must(tensor.Data[string](src)), 1)
	}
	return RunCopier(ops.Must(dst.Bytes()), ops.Must(src.Bytes()), dst.DType().Size())
}

// RunCopier returns a function that copies runs of n elements, each of width values.
func RunCopier[T any](dst, src []T, width int) func(to, from, n int) {
	return func(to, from, n int) { copy(dst[to*width:(to+n)*width], src[from*width:(from+n)*width]) }
}

// FillWith sets every element of dst to the one element of value, which has dst's type.
func FillWith(dst, value *tensor.Tensor) {
	ops.Must0(dst.CopyFrom(ops.View{Strides: make([]int, dst.Rank())}.Of(value, dst.Shape())))
}

// OnAxis is embedded by operators that work along one axis.
type OnAxis struct {
	Axis int // as the file has it, so it may count from the end
}

// AxisIn returns the axis counted from the start, for a rank that Infer accepted.
func (o OnAxis) AxisIn(rank int) int { return ops.Must(ops.Axis(o.Axis, rank)) }
