// Command overhead times Kiln and onnxruntime_go in turns on a model so small that the cost of a
// call is most of its time. Both write into a tensor that the caller made, on one thread.
//
// Usage: overhead LIBONNXRUNTIME
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const rounds, calls, opset = 15, 20000, 17

var widths = []int{32, 64, 64, 4}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: overhead LIBONNXRUNTIME")
	}
	folder := ops.Must(os.MkdirTemp("", "overhead"))
	defer os.RemoveAll(folder)
	path := folder + "/mlp.onnx"
	ops.Must(onnx.WriteFile(path, perceptron(), onnx.WriteOptions{}))

	x, ours, theirs := make([]float32, widths[0]), make([]float32, widths[3]), make([]float32, widths[3])
	for i := range x {
		x[i] = rand.Float32()
	}
	own, peer := kilnCall(path, x, ours), peerCall(os.Args[1], path, x, theirs)
	var ownTimes, peerTimes, ratios []float64
	for range rounds {
		a, b := microseconds(own), microseconds(peer)
		ownTimes, peerTimes, ratios = append(ownTimes, a), append(peerTimes, b), append(ratios, b/a)
	}
	if !slices.EqualFunc(ours, theirs, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-4 }) {
		log.Panicf("Kiln gives %v, and ONNX Runtime %v", ours, theirs)
	}
	fmt.Printf("Kiln %.2f µs; ONNX Runtime %s %.2f µs; ratio %.2f (%.2f-%.2f)\n",
		median(ownTimes), ort.GetVersion(), median(peerTimes), median(ratios), slices.Min(ratios), slices.Max(ratios))
}

func perceptron() *graph.Model {
	b, random := ops.NewBuilder(), sample.New(1)
	x := b.Input("x", tensor.Float32, 1, widths[0])
	for i, width := range widths[1:] {
		if i > 0 {
			x = b.Op("Relu", nil, x)
		}
		weights, bias := random.Uniform(tensor.Float32, -0.2, 0.2, width, widths[i]), random.Uniform(tensor.Float32, -1, 1, width)
		x = b.Op("Gemm", graph.Attrs{"transB": int64(1)}, x, b.Const(weights), b.Const(bias))
	}
	g := ops.Must(b.Finish(x))
	g.Outputs[0].Name = "y"
	for _, n := range g.Nodes {
		n.Opset = opset
	}
	return &graph.Model{IRVersion: 8, Opsets: map[string]int{"": opset}, Graph: g}
}

func kilnCall(path string, x, y []float32) func() error {
	model := ops.Must(kiln.Load(path, kiln.WithThreads(1)))
	in, out := kiln.Values{"x": ops.Must(tensor.FromSlice(x, 1, len(x)))}, kiln.Values{"y": ops.Must(tensor.FromSlice(y, 1, len(y)))}
	return func() error { return model.RunInto(context.Background(), in, out) }
}

func peerCall(library, path string, x, y []float32) func() error {
	ort.SetSharedLibraryPath(library)
	ops.Must0(ort.InitializeEnvironment())
	options := ops.Must(ort.NewSessionOptions())
	ops.Must0(options.SetIntraOpNumThreads(1))
	row := func(data []float32) []ort.Value {
		return []ort.Value{ops.Must(ort.NewTensor(ort.NewShape(1, int64(len(data))), data))}
	}
	return ops.Must(ort.NewAdvancedSession(path, []string{"x"}, []string{"y"}, row(x), row(y), options)).Run
}

func microseconds(call func() error) float64 {
	start := time.Now()
	for range calls {
		ops.Must0(call())
	}
	return time.Since(start).Seconds() * 1e6 / calls
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
