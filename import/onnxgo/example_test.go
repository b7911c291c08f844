package onnxgo_test

import (
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/owulveryck/onnx-go"
	"gorgonia.org/tensor"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/import/onnxgo"
)

func Example() {
	backend := onnxgo.NewGraph() // was gorgonnx.NewGraph()
	model := onnx.NewModel(backend)

	file, err := os.ReadFile("../../models/digits.onnx")
	if err != nil {
		log.Fatal(err)
	}
	if err := model.UnmarshalBinary(file); err != nil {
		log.Fatal(err)
	}

	pixels := make([]float32, 8*8)
	for row := range 8 { // an upright stroke
		pixels[row*8+3], pixels[row*8+4] = 16, 16
	}
	if err := model.SetInput(0, tensor.New(tensor.WithShape(1, 1, 8, 8), tensor.WithBacking(pixels))); err != nil {
		log.Fatal(err)
	}
	if err := backend.Run(); err != nil {
		log.Fatal(err)
	}
	outputs, err := model.GetOutputTensors()
	if err != nil {
		log.Fatal(err)
	}
	probabilities := outputs[0].Data().([]float32)
	fmt.Println("digit", slices.Index(probabilities, slices.Max(probabilities)))
	// Output: digit 1
}

func ExampleGraph_SetOpset() {
	backend := onnxgo.NewGraph(kiln.WithThreads(2))
	backend.SetOpset(17) // what the model was exported at

	file, err := os.ReadFile("../../models/digits.onnx")
	if err != nil {
		log.Fatal(err)
	}
	model := onnx.NewModel(backend)
	if err := model.UnmarshalBinary(file); err != nil {
		log.Fatal(err)
	}
	if err := model.SetInput(0, tensor.New(tensor.WithShape(3, 1, 8, 8), tensor.Of(tensor.Float32))); err != nil {
		log.Fatal(err)
	}
	if err := backend.Run(); err != nil {
		log.Fatal(err)
	}
	outputs, err := model.GetOutputTensors()
	fmt.Println(outputs[0].Shape(), err)
	// Output: (3, 10) <nil>
}
