package inspect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/tensor"
)

func Example() {
	report, err := inspect.Load("../models/digits.onnx", nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := report.WriteWhy(os.Stdout, "drop1"); err != nil {
		log.Fatal(err)
	}
	// Output:
	// drop1 (Dropout)
	//   %d1: float32[batch,32,4,4] = Dropout(%pooled, 0.25, _)
	//
	// History
	//   dropout/dropout-to-identity  removed: its readers read %pooled instead
	//
	// In the end
	//   nothing runs for it: its readers read %pooled instead
}

func ExampleReport() {
	report, err := inspect.Load("../models/digits.onnx", map[string]int{"batch": 8})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("unsupported:", report.Unsupported)
	fmt.Printf("the file has %d nodes, and takes %.0f FLOPs and %d bytes\n", report.Before.Nodes, report.Before.FLOPs, report.Before.ArenaBytes)
	for _, pass := range report.Passes {
		for _, rewrite := range pass.Rewrites {
			if pass.Name == "dropout" {
				fmt.Println(rewrite.Rule, "took", rewrite.Before[0].Name)
			}
		}
	}
	for _, step := range report.Placement {
		if step.Op == "Softmax" || step.Fallback != "" {
			fmt.Printf("%s runs on %s, with fallback %q\n", step.Op, step.Device, step.Fallback) // step.Kernel depends on the machine
		}
	}
	// Output:
	// unsupported: []
	// the file has 23 nodes, and takes 5266944 FLOPs and 163840 bytes
	// dropout-to-identity took drop1
	// dropout-to-identity took drop2
	// Softmax runs on cpu, with fallback ""
}

func ExampleReport_MarshalJSON() {
	report, err := inspect.Load("../models/digits.onnx", map[string]int{"batch": 8}, kiln.WithoutPass("dropout"))
	if err != nil {
		log.Fatal(err)
	}
	var fields struct {
		After struct {
			FLOPs int            `json:"flops"`
			Ops   map[string]int `json:"ops"`
		} `json:"after"`
	}
	data, err := json.Marshal(report)
	if err == nil {
		err = json.Unmarshal(data, &fields)
	}
	fmt.Println(fields.After.FLOPs, fields.After.Ops["Dropout"], err)
	// Output: 5266944 2 <nil>
}

func ExampleOptimize() {
	folder, err := os.MkdirTemp("", "kiln")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(folder)

	small := filepath.Join(folder, "small.onnx")
	if err := inspect.Optimize("../models/digits.onnx", small, map[string]int{"batch": 4}); err != nil {
		log.Panic(err)
	}
	model, err := kiln.Load(small)
	if err != nil {
		log.Panic(err)
	}
	defer model.Close()
	fmt.Println(model.Inputs()[0].Type)
	// Output: float32[4,1,8,8]
}

func ExampleVerify() {
	pixels, err := tensor.New(tensor.Float32, 4, 1, 8, 8)
	if err == nil {
		err = pixels.FillUniform(1, 0, 16)
	}
	if err != nil {
		log.Fatal(err)
	}
	// A difference is an inspect.ErrMismatch, which names the rewrite or kernel at fault.
	fmt.Println(inspect.Verify(context.Background(), "../models/digits.onnx", kiln.Values{"pixels": pixels}))
	// Output: <nil>
}
