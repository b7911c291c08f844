package cuda_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/tensor"
)

// One program serves machines with a GPU and without.
func Example() {
	var options []kiln.Option
	if gpu, err := cuda.Open(0); err == nil { // the error says what is missing
		defer gpu.Close()
		options = append(options, kiln.WithDevice(gpu), kiln.WithPrecision(kiln.FP16))
	}
	model, err := kiln.LoadFS(models.Demo, "digits.onnx", options...)
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	pixels, err := tensor.New(tensor.Float32, 32, 1, 8, 8)
	if err != nil {
		log.Panic(err)
	}
	outputs, err := model.Run(context.Background(), kiln.Values{"pixels": pixels})
	fmt.Println(outputs["probabilities"], err)
	// Output: float32[32,10] <nil>
}

// An input that many runs read is copied to the GPU once.
func ExampleDevice_Upload() {
	gpu, err := cuda.Open(0)
	if err != nil {
		log.Panic(err)
	}
	defer gpu.Close()
	model, err := kiln.LoadFS(models.Demo, "digits.onnx", kiln.WithDevice(gpu))
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()

	pixels, err := tensor.New(tensor.Float32, 32, 1, 8, 8)
	if err != nil {
		log.Panic(err)
	}
	resident, err := gpu.Upload(pixels)
	if err != nil {
		log.Panic(err)
	}
	defer resident.Close() // the garbage collector cannot see the GPU's memory

	outputs, err := model.Run(context.Background(), kiln.Values{"pixels": resident})
	fmt.Println(outputs["probabilities"], err)
}
