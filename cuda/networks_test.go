package cuda_test

import (
	"math"
	"os"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// TestZooMatchesTheCPU runs the test folders under KILN_ZOO at each precision.
func TestZooMatchesTheCPU(t *testing.T) {
	gpu, folder := openGPU(t), os.Getenv("KILN_ZOO")
	if folder == "" {
		t.Skip("skipped, needs KILN_ZOO to name a folder of models")
	}
	for _, c := range ops.Must(suite.Find(folder)) {
		t.Run(c.Name(), func(t *testing.T) {
			t.Parallel()
			declared := ops.Must(engine.ReadFile(c.Model(), engine.Config{})).Graph.Inputs
			var inputs []values
			for _, dataSet := range ops.Must(c.DataSets()) {
				inputs = append(inputs, ops.Must(suite.ReadInputs(dataSet, declared)))
			}
			checkPrecisions(t, gpu, inputs, func(cfg engine.Config) *engine.Engine { return ops.Must(engine.Load(c.Model(), cfg)) })
		})
	}
}

func TestSmallNetworksMatchTheCPU(t *testing.T) {
	gpu, s := openGPU(t), sample.New(1)
	for name, c := range map[string]struct {
		build func(b *ops.Builder) []*graph.Value
		in    values
	}{
		"convolutional": {convolutionalNetwork, values{"x": s.Tensor(tensor.Float32, 2, 3, 30, 30)}},
		"transformer":   {transformer, values{"ids": s.Integers(tensor.Int64, 0, 99, 2, 19), "mask": s.Tensor(tensor.Float32, 2, 1, 1, 19)}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkPrecisions(t, gpu, []values{c.in}, func(cfg engine.Config) *engine.Engine { return prepare(t, cfg, c.build) })
		})
	}
}

// weigher returns a function that adds random constants, scaled for sums of so many terms.
func weigher(b *ops.Builder) func(terms int, shape ...int) *graph.Value {
	s := sample.New(2)
	return func(terms int, shape ...int) *graph.Value {
		limit := math.Sqrt(3 / float64(terms))
		return b.Const(s.Uniform(tensor.Float32, -limit, limit, shape...))
	}
}

func convolutionalNetwork(b *ops.Builder) []*graph.Value {
	weight := weigher(b)
	conv := func(x *graph.Value, depth, filters, size int, groups int64) *graph.Value {
		attrs := graph.Attrs{"auto_pad": "SAME_UPPER", "group": groups}
		return b.Op("Conv", attrs, x, weight(depth*size*size, filters, depth, size, size), weight(9, filters))
	}
	x := b.Op("Relu", nil, conv(b.Input("x", tensor.Float32, -1, 3, 30, 30), 3, 32, 5, 1))
	x = b.Op("MaxPool", graph.Attrs{"kernel_shape": []int64{3, 3}, "strides": []int64{2, 2}}, x)
	x = b.Op("Relu", nil, b.Op("Add", nil, x, conv(b.Op("Relu", nil, conv(x, 32, 64, 3, 1)), 64, 32, 1, 1)))
	x = b.Op("Flatten", nil, b.Op("GlobalAveragePool", nil, b.Op("HardSwish", nil, conv(x, 1, 32, 3, 32))))
	return []*graph.Value{b.Op("Gemm", graph.Attrs{"transB": int64(1)}, x, weight(32, 10, 32), weight(9, 10))}
}

func transformer(b *ops.Builder) []*graph.Value {
	weight := weigher(b)
	linear := func(x *graph.Value, in, out int) *graph.Value {
		return b.Op("Add", nil, b.Op("MatMul", nil, x, weight(in, in, out)), weight(9, out))
	}
	reshape := func(x *graph.Value, shape ...int64) *graph.Value {
		return b.Op("Reshape", nil, x, b.Const(ops.Make(tensor.Int64, shape, len(shape))))
	}
	x := b.Op("Gather", nil, weight(1, 100, 64), b.Input("ids", tensor.Int64, -1, -1))
	heads := func(perm ...int64) *graph.Value {
		return b.Op("Transpose", graph.Attrs{"perm": perm}, reshape(linear(x, 64, 64), 0, 0, 2, 32))
	}
	scores := b.Op("Mul", nil, b.Op("MatMul", nil, heads(0, 2, 1, 3), heads(0, 2, 3, 1)), b.Const(tensor.Scalar[float32](0.2)))
	scores = b.Op("Softmax", nil, b.Op("Add", nil, scores, b.Input("mask", tensor.Float32, -1, 1, 1, -1)))
	mixed := b.Op("Transpose", graph.Attrs{"perm": []int64{0, 2, 1, 3}}, b.Op("MatMul", nil, scores, heads(0, 2, 1, 3)))
	x = b.Op("LayerNormalization", nil, b.Op("Add", nil, x, linear(reshape(mixed, 0, 0, 64), 64, 64)), weight(1, 64))
	return []*graph.Value{b.Op("Add", nil, x, linear(b.Op("Gelu", nil, linear(x, 64, 256)), 256, 64))}
}

// checkPrecisions compares a model that stays on the GPU with the CPU.
func checkPrecisions(t *testing.T, gpu *cuda.Device, inputs []values, load func(engine.Config) *engine.Engine) {
	onCPU := load(engine.Config{})
	defer onCPU.Close()
	var wants []values
	for _, in := range inputs {
		wants = append(wants, run(t, onCPU, in))
	}
	for _, p := range []struct {
		name      string
		precision device.Precision
		maxError  float64
	}{{"fp32", device.FP32, 1e-4}, {"tf32", device.TF32, 2e-3}, {"fp16", device.FP16, 1e-2}} {
		cfg := on(gpu)
		cfg.Options.Precision = p.precision
		e := load(cfg)
		for _, node := range e.Plan.Report().Nodes {
			if node.Fallback != "" {
				t.Errorf("%s: %s left the GPU: %s", p.name, node.Node, node.Fallback)
			}
		}
		worst, runs := 0.0, gputest.Scaled(3, 1) // the third run of each is a replay
		for i := range runs * len(inputs) {
			got, want := run(t, e, inputs[i/runs]), wants[i/runs]
			if p.precision == device.FP32 {
				expect(t, got, want, closeEnough)
			}
			for name := range want {
				worst = max(worst, relativeError(got[name], want[name]))
			}
		}
		if t.Logf("%s %s: relative L2 error %.1e", t.Name(), p.name, worst); worst > p.maxError || math.IsNaN(worst) {
			t.Errorf("%s: the error is above %g", p.name, p.maxError)
		}
		ops.Must0(e.Close())
	}
}

func relativeError(got, want tensor.Value) float64 {
	a, b := ops.Floats(got.(*tensor.Tensor)), ops.Floats(want.(*tensor.Tensor))
	return floats.Distance(a, b, 2) / floats.Norm(b, 2)
}
