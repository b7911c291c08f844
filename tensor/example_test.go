package tensor_test

import (
	"fmt"

	"github.com/kiln/kiln/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A tensor made from a slice shares its memory.
func ExampleFromSlice() {
	data := []float32{1, 2, 3, 4, 5, 6}
	x := must(tensor.FromSlice(data, 2, 3))
	data[0] = 9
	fmt.Println(x, must(tensor.Data[float32](x)))
	// Output: float32[2,3] [9 2 3 4 5 6]
}

// A write through a view changes exactly that view's elements.
func ExampleTensor_Slice() {
	x := must(tensor.New(tensor.Int64, 2, 3))
	column := must(x.Slice(1, 2, 3))
	if err := column.Fill(7); err != nil {
		panic(err)
	}
	fmt.Println(must(tensor.Data[int64](x)))
	// Output: [0 0 7 0 0 7]
}

// Data needs a contiguous tensor, which Clone makes of any view.
func ExampleTensor_Transpose() {
	x := must(tensor.FromSlice([]int32{1, 2, 3, 4, 5, 6}, 2, 3))
	view := must(x.Transpose(1, 0))
	fmt.Println(view, view.IsContiguous())
	fmt.Println(must(tensor.Data[int32](must(view.Clone()))))
	// Output:
	// int32[3,2] false
	// [1 4 2 5 3 6]
}

// Types that Go lacks are written and read by conversion.
func ExampleTensor_Convert() {
	x := must(tensor.FromSlice([]float32{3.14159, 1001}, 2))
	narrow := must(x.Convert(tensor.BFloat16))
	fmt.Println(narrow, must(tensor.Data[float32](must(narrow.Convert(tensor.Float32)))))
	// Output: bfloat16[2] [3.140625 1000]
}
