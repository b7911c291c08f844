// Command user is the program that .ci/outside builds in a module of its own. It prints the digit in digit.json.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"log"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tensor"
)

var (
	//go:embed digits.onnx
	modelFile []byte
	//go:embed digit.json
	pictureFile []byte
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func main() {
	var picture struct{ Pixels []float32 }
	if err := json.Unmarshal(pictureFile, &picture); err != nil {
		log.Fatal(err)
	}
	model := must(kiln.LoadBytes(modelFile))
	defer model.Close()
	pixels := must(tensor.FromSlice(picture.Pixels, 1, 1, 8, 8))
	outputs := must(model.Run(context.Background(), kiln.Values{"pixels": pixels}))
	probabilities := must(tensor.Data[float32](outputs["probabilities"]))
	fmt.Println(slices.Index(probabilities, slices.Max(probabilities)))
}
