package cuda_test

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

type values = map[string]tensor.Value

var closeEnough = compare.Tolerance{Relative: 1e-3, Absolute: 1e-4}

func openGPU(t testing.TB) *cuda.Device {
	t.Helper()
	if gputest.Simulating() && !strings.Contains(cuda.Describe(), "simulated") {
		t.Fatal("a simulated card needs go test -tags cudasim")
	}
	if !gputest.Simulating() {
		gputest.NeedGPU(t)
	}
	gpu, err := cuda.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := gpu.Close(); err != nil {
			t.Error(err)
		}
	})
	return gpu
}

func on(gpu *cuda.Device) engine.Config { return engine.Config{Device: device.From(gpu)} }

// prepare loads a graph, with a fixed seed, until the test ends.
func prepare(t testing.TB, cfg engine.Config, build func(b *ops.Builder) []*graph.Value) *engine.Engine {
	t.Helper()
	b := ops.NewBuilder()
	g, err := b.Finish(build(b)...)
	if err != nil {
		t.Fatal(err)
	}
	cfg.Seed = new(uint64(7))
	e, err := engine.Prepare(&graph.Model{Graph: g}, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

func try(t testing.TB, e *engine.Engine, in values) (values, error) {
	out := values{}
	return out, e.Run(t.Context(), in, out, engine.RunOptions{})
}

func run(t testing.TB, e *engine.Engine, in values) values {
	t.Helper()
	out, err := try(t, e, in)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func expect(t testing.TB, got, want values, tolerance compare.Tolerance) {
	t.Helper()
	for name := range want {
		if err := compare.Values(got[name], want[name], tolerance); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// chain is twelve elementwise operators on two inputs of a shape, with or without a Dropout in the middle.
func chain(withDropout bool, shape ...int) func(b *ops.Builder) []*graph.Value {
	return func(b *ops.Builder) []*graph.Value {
		x, y := b.Input("x", tensor.Float32, shape...), b.Input("y", tensor.Float32, shape...)
		v := x
		for i, op := range []string{"Add", "Mul", "Neg", "Sub", "Tanh", "Mul", "Abs", "Add", "Relu", "Min", "Sigmoid", "Mul"} {
			switch op {
			case "Neg", "Tanh", "Abs", "Relu", "Sigmoid":
				v = b.Op(op, nil, v)
			default:
				v = b.Op(op, nil, v, []*graph.Value{y, x}[i%2])
			}
			if withDropout && i == 5 {
				v = b.Op("Dropout", nil, v, b.Const(tensor.Scalar[float32](0.3)))
			}
		}
		return []*graph.Value{v}
	}
}
