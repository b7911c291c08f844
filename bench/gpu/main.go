// Command gpu times one model on a GPU, from pinned host inputs to pinned host outputs, for
// bench/gpu/compare.py. It loads the model, prints a line of JSON, and then for each line that it
// reads times some runs and prints their median in milliseconds.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/tensor"
	"github.com/kiln/kiln/tensor/npy"
)

var precisions = map[string]kiln.Precision{"fp32": kiln.FP32, "tf32": kiln.TF32, "fp16": kiln.FP16}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	runs := flag.Int("runs", 100, "runs for each median")
	flag.Parse()
	precision, known := precisions[flag.Arg(0)]
	if flag.NArg() != 4 || !known {
		log.Fatal("usage: gpu [-runs N] fp32|tf32|fp16 MODEL INPUTS.npz OUTPUTS.npz")
	}
	archive := must(os.ReadFile(flag.Arg(2)))
	in := kiln.Values{}
	for name, t := range must(npy.ReadArchive(bytes.NewReader(archive), int64(len(archive)))) {
		in[name] = t
	}

	start := time.Now()
	gpu := must(cuda.Open(0))
	opened := time.Now()
	model := must(kiln.Load(flag.Arg(1), kiln.WithDevice(gpu), kiln.WithPrecision(precision)))
	out := must(model.Run(context.Background(), in))
	loaded := time.Now()

	pin(gpu, in)
	results := pin(gpu, out)
	run := func() error { return model.RunInto(context.Background(), in, out) }
	must(inspect.Measure(run, 1, 0))
	file := must(os.Create(flag.Arg(3)))
	check(npy.WriteArchive(file, results))
	check(file.Close())
	check(json.NewEncoder(os.Stdout).Encode(map[string]float64{
		"open_s": opened.Sub(start).Seconds(), "load_and_first_run_s": loaded.Sub(opened).Seconds(),
	}))
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		fmt.Println(must(inspect.Measure(run, *runs, 0)).Median)
	}
}

// pin moves values to pinned memory, which lasts as long as the process.
func pin(gpu *cuda.Device, values kiln.Values) map[string]*tensor.Tensor {
	tensors := map[string]*tensor.Tensor{}
	for name, v := range values {
		t := v.(*tensor.Tensor)
		pinned, _, err := gpu.NewPinned(t.DType(), t.Shape()...)
		check(err)
		check(pinned.CopyFrom(t))
		values[name], tensors[name] = pinned, pinned
	}
	return tensors
}
