package npy_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/kiln/kiln/tensor"
	"github.com/kiln/kiln/tensor/npy"
)

func Example() {
	x, err := tensor.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 2, 3)
	if err != nil {
		log.Fatal(err)
	}
	var file bytes.Buffer
	if err := npy.Write(&file, x); err != nil {
		log.Fatal(err)
	}

	y, err := npy.Read(&file)
	if err != nil {
		log.Fatal(err)
	}
	values, err := tensor.Data[float32](y)
	fmt.Println(y, values, err)
	// Output: float32[2,3] [1 2 3 4 5 6] <nil>
}

func ExampleWriteArchive() {
	var file bytes.Buffer
	err := npy.WriteArchive(&file, map[string]*tensor.Tensor{"step": tensor.Scalar[int64](3), "loss": tensor.Scalar(0.25)})
	if err != nil {
		log.Fatal(err)
	}

	arrays, err := npy.ReadArchive(bytes.NewReader(file.Bytes()), int64(file.Len()))
	fmt.Println(arrays, err)
	// Output: map[loss:float64[] step:int64[]] <nil>
}
