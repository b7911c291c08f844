package kiln_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/tensor"
)

// seven is a handwritten digit of 8x8 pixels.
var seven = []float32{
	0, 0, 2, 13, 16, 9, 0, 0,
	0, 0, 12, 12, 7, 16, 3, 0,
	0, 1, 14, 3, 0, 16, 4, 0,
	0, 0, 0, 4, 10, 16, 6, 0,
	0, 0, 0, 13, 16, 16, 9, 0,
	0, 0, 0, 5, 13, 1, 0, 0,
	0, 0, 0, 11, 9, 0, 0, 0,
	0, 0, 1, 16, 4, 0, 0, 0,
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	model := must(kiln.Load("models/digits.onnx"))
	defer model.Close()

	pixels := must(tensor.FromSlice(seven, 1, 1, 8, 8))
	outputs := must(model.Run(context.Background(), kiln.Values{"pixels": pixels}))
	probabilities := must(tensor.Data[float32](outputs["probabilities"]))
	fmt.Println(slices.Index(probabilities, slices.Max(probabilities)))
	// Output: 7
}

func ExampleLoadFS() {
	model := must(kiln.LoadFS(models.Demo, "digits.onnx", kiln.WithThreads(1)))
	defer model.Close()

	for _, info := range slices.Concat(model.Inputs(), model.Outputs()) {
		fmt.Println(info.Name, info.Type)
	}
	// Output:
	// pixels float32[batch,1,8,8]
	// probabilities float32[batch,10]
}

func ExampleModel_RunInto() {
	model := must(kiln.Load("models/digits.onnx"))
	defer model.Close()

	pixels, probabilities := make([]float32, 64), make([]float32, 10)
	inputs := kiln.Values{"pixels": must(tensor.FromSlice(pixels, 1, 1, 8, 8))}
	outputs := kiln.Values{"probabilities": must(tensor.FromSlice(probabilities, 1, 10))}

	copy(pixels, seven) // for each picture
	if err := model.RunInto(context.Background(), inputs, outputs); err != nil {
		panic(err)
	}
	fmt.Printf("%.2f\n", probabilities[7])
	// Output: 1.00
}

// The model appends "new" to "past", and returns the result as "present", and its sums as "total".
func ExampleModel_NewState() {
	model := must(kiln.Load("testdata/traps/cache_grows_between_runs/model.onnx"))
	defer model.Close()
	state := must(model.NewState(map[string]string{"past": "present"}))
	defer state.Close()

	step := must(tensor.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 2, 1, 3))
	inputs := kiln.Values{"new": step, "past": must(tensor.New(tensor.Float32, 2, 0, 3))}
	for range 3 {
		outputs := must(state.Run(context.Background(), inputs))
		fmt.Println(must(tensor.Data[float32](outputs["total"])))
		delete(inputs, "past") // from now on the state supplies it
	}
	// Output:
	// [1 2 3 4 5 6]
	// [2 4 6 8 10 12]
	// [3 6 9 12 15 18]
}

func ExampleWithLimits() {
	_, err := kiln.Load("models/digits.onnx", kiln.WithLimits(kiln.Limits{Memory: 1000}))
	if tooMuch, ok := errors.AsType[*kiln.LimitError](err); ok {
		fmt.Println(tooMuch.Limit, tooMuch.Max)
	}
	// Output: memory 1000
}

func ExampleValueError() {
	model := must(kiln.Load("models/digits.onnx"))
	defer model.Close()

	_, err := model.Run(context.Background(), kiln.Values{"pixels": must(tensor.FromSlice(seven, 8, 8))})
	if wrong, ok := errors.AsType[*kiln.ValueError](err); ok {
		fmt.Println(wrong.Name, "has the", wrong.Err)
	}
	// Output: pixels has the wrong rank: got float32[8,8], want float32[batch,1,8,8]
}

func ExampleWithOperator() {
	tanh := kiln.Operator{
		Name: "Tanh",
		Infer: func(_ map[string]any, inputs []kiln.ValueInfo) ([]kiln.ValueInfo, error) {
			return inputs[:1], nil // the output is like the input
		},
		Run: func(_ context.Context, _ map[string]any, inputs []tensor.Value) ([]tensor.Value, error) {
			fmt.Println("Tanh, in Go")
			x, err := tensor.Data[float32](inputs[0])
			if err != nil {
				return nil, err
			}
			y := make([]float32, len(x))
			for i := range x {
				y[i] = float32(math.Tanh(float64(x[i])))
			}
			result, err := tensor.FromSlice(y, inputs[0].(*tensor.Tensor).Shape()...)
			return []tensor.Value{result}, err
		},
	}
	model := must(kiln.Load("models/digits.onnx", kiln.WithOperator(tanh)))
	defer model.Close()

	outputs := must(model.Run(context.Background(), kiln.Values{"pixels": must(tensor.FromSlice(seven, 1, 1, 8, 8))}))
	fmt.Printf("%.2f\n", must(tensor.Data[float32](outputs["probabilities"]))[7])
	// Output:
	// Tanh, in Go
	// 1.00
}
