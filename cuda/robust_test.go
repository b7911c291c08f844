package cuda_test

import (
	"errors"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// failsLikeTheCPU alternates bad and good inputs of one shape, so that the fault also comes in a replay.
func failsLikeTheCPU(t *testing.T, bad, good values, build func(b *ops.Builder) []*graph.Value) {
	t.Helper()
	onGPU, onCPU := prepare(t, on(openGPU(t)), build), prepare(t, engine.Config{}, build)
	for range 3 {
		var got, want *ops.NodeError
		_, gpuErr := try(t, onGPU, bad)
		_, cpuErr := try(t, onCPU, bad)
		if !errors.As(gpuErr, &got) || !errors.As(cpuErr, &want) || got.Node.Name != want.Node.Name || got.Err.Error() != want.Err.Error() {
			t.Fatalf("got error %v, want %v", gpuErr, cpuErr)
		}
		expect(t, run(t, onGPU, good), run(t, onCPU, good), compare.Tolerance{})
	}
}

func TestGatherIndexOutOfRangeIsAnError(t *testing.T) {
	indices := func(list ...int64) values { return values{"i": ops.Make(tensor.Int64, list, len(list))} }
	for _, bad := range []int64{100, -101, 1 << 60} {
		failsLikeTheCPU(t, indices(1, bad, 2), indices(99, -100, 2), func(b *ops.Builder) []*graph.Value {
			table := b.Const(sample.New(1).Tensor(tensor.Float32, 100, 64))
			return []*graph.Value{b.Op("Neg", nil, b.Op("Gather", nil, table, b.Input("i", tensor.Int64, -1)))}
		})
	}
}

func TestMultinomialRowWithoutWeightIsAnError(t *testing.T) {
	logits := func(a, b float64) values {
		return values{"logits": ops.Make(tensor.Float32, []float64{0, 1, a, b, a, b}, 3, 2)}
	}
	for replacement := range 2 {
		failsLikeTheCPU(t, logits(1, math.NaN()), logits(1, 2), multinomial(replacement, 2))
		failsLikeTheCPU(t, logits(math.Inf(-1), math.Inf(-1)), logits(math.Inf(-1), 0), multinomial(replacement, 2))
	}
}

func TestRunningOutOfMemoryIsAnError(t *testing.T) {
	gpu := openGPU(t)
	e := prepare(t, on(gpu), func(b *ops.Builder) []*graph.Value {
		outer := b.Op("Mul", nil, b.Input("column", tensor.Float32, -1, 1), b.Input("row", tensor.Float32, 1, -1))
		return []*graph.Value{b.Op("ReduceSum", nil, outer)}
	})
	ones := func(n int) values {
		column := ops.Must(tensor.New(tensor.Float32, n, 1))
		ops.Must0(column.Fill(1))
		return values{"column": column, "row": ops.Must(column.Reshape(1, n))}
	}
	for range 2 {
		if _, err := try(t, e, ones(1<<19)); !errors.Is(err, cuda.ErrOutOfMemory) { // a terabyte
			t.Fatalf("got %v, want ErrOutOfMemory", err)
		}
		expect(t, run(t, e, ones(100)), values{"y0": ops.Make(tensor.Float32, []float64{10000}, 1, 1)}, compare.Tolerance{})
	}
	if _, err := gpu.NewTensor(tensor.Float32, 1<<19, 1<<19); !errors.Is(err, cuda.ErrOutOfMemory) {
		t.Errorf("got %v, want ErrOutOfMemory", err)
	}
}

func loadDemo(options ...kiln.Option) *kiln.Model {
	return ops.Must(kiln.LoadFS(models.Demo, "digits.onnx", options...))
}

func digits(batch int) kiln.Values {
	return kiln.Values{"pixels": sample.New(uint64(batch)).Uniform(tensor.Float32, 0, 16, batch, 1, 8, 8)}
}

func TestEightGoroutinesShareAModel(t *testing.T) {
	onGPU, onCPU := loadDemo(kiln.WithDevice(openGPU(t))), loadDemo()
	defer onGPU.Close()
	defer onCPU.Close()
	var wg sync.WaitGroup
	for worker := range 8 {
		wg.Go(func() {
			for i := 0; i < gputest.Scaled(100, 6) && !t.Failed(); i++ {
				in := digits(1 + (worker+i/4)%9*5)
				got, err := onGPU.Run(t.Context(), in)
				if err != nil {
					t.Error(err)
					return
				}
				expect(t, got, ops.Must(onCPU.Run(t.Context(), in)), closeEnough)
			}
		})
	}
	wg.Wait()
}

// The measure is the whole card's free memory, so this needs the card to itself.
func TestLoadingAndClosingReturnsTheMemory(t *testing.T) {
	gpu, s := openGPU(t), sample.New(1)
	weights, x := s.Tensor(tensor.Float32, 1024, 1024), values{"x": s.Tensor(tensor.Float32, gputest.Scaled(512, 1), 1024)}
	cycle := func() {
		e := prepare(t, on(gpu), func(b *ops.Builder) []*graph.Value {
			product := b.Op("MatMul", nil, b.Input("x", tensor.Float32, -1, 1024), b.Const(weights))
			return []*graph.Value{b.Op("Softmax", nil, product)}
		})
		for range 3 {
			run(t, e, x)
		}
		ops.Must0(e.Close())
	}
	cycle() // kernels and cuBLASLt stay loaded
	before := ops.Must(gpu.FreeMemory())
	for range gputest.Scaled(100, 3) {
		cycle()
	}
	if lost := before - ops.Must(gpu.FreeMemory()); lost > 0 {
		t.Errorf("the loads left %d KiB on the GPU", lost>>10)
	}
}

func TestValuesMayStayOnTheDevice(t *testing.T) {
	gpu := openGPU(t)
	halve := func(b *ops.Builder) []*graph.Value {
		x := b.Op("Mul", nil, b.Input("x", tensor.Float32, -1), b.Const(tensor.Scalar[float32](0.5)))
		return []*graph.Value{b.Op("Concat", graph.Attrs{"axis": int64(0)}, b.Op("Slice", nil, x, b.Ints(1), b.Ints(999)), b.Op("Slice", nil, x, b.Ints(0), b.Ints(1)))}
	}
	onGPU, onCPU := prepare(t, on(gpu), halve), prepare(t, engine.Config{}, halve)
	want := sample.New(1).Tensor(tensor.Float32, 101)
	whole := ops.Must(gpu.NewTensor(tensor.Float32, 102))
	state := [2]*tensor.Tensor{ops.Must(gpu.Upload(want)), ops.Must(whole.Slice(0, 1, 102))} // the second is unaligned
	for step := range 6 {
		ops.Must0(onGPU.Run(t.Context(), values{"x": state[step%2]}, values{"y0": state[1-step%2]}, engine.RunOptions{}))
		want = run(t, onCPU, values{"x": want})["y0"].(*tensor.Tensor)
	}
	expect(t, values{"x": ops.Must(gpu.Download(state[0]))}, values{"x": want}, compare.Tolerance{})

	if _, err := try(t, onCPU, values{"x": state[0]}); err == nil || !strings.Contains(err.Error(), "is on cuda:0") {
		t.Errorf("a CPU model took a device tensor: %v", err)
	}
	ops.Must0(errors.Join(state[0].Close(), whole.Close()))
	if _, err := try(t, onGPU, values{"x": state[1]}); err == nil || !strings.Contains(err.Error(), "closed") {
		t.Errorf("a run took a closed tensor: %v", err)
	}
}

func TestPinnedAndLargeCopies(t *testing.T) {
	const n = 11<<20 + 3 // more than the staging memory holds
	gpu, s := openGPU(t), sample.New(1)
	onGPU, onCPU := prepare(t, on(gpu), chain(false, n)), prepare(t, engine.Config{}, chain(false, n))
	in := values{"x": s.Tensor(tensor.Float32, n), "y": s.Tensor(tensor.Float32, n)}
	want := run(t, onCPU, in)
	expect(t, run(t, onGPU, in), want, closeEnough)

	pinned := func() *tensor.Tensor {
		p, free, err := gpu.NewPinned(tensor.Float32, n)
		ops.Must0(err)
		t.Cleanup(func() { ops.Must0(free()) })
		return p
	}
	x, out := pinned(), values{"y0": pinned()}
	ops.Must0(x.CopyFrom(in["x"].(*tensor.Tensor)))
	ops.Must0(onGPU.Run(t.Context(), values{"x": x, "y": in["y"]}, out, engine.RunOptions{}))
	expect(t, out, want, closeEnough)
}

func TestAModelOutlivesItsDevice(t *testing.T) {
	gpu := openGPU(t)
	model := loadDemo(kiln.WithDevice(gpu))
	ops.Must0(gpu.Close())
	if _, err := model.Run(t.Context(), digits(2)); err != nil {
		t.Error(err)
	}
	ops.Must0(model.Close())
	if _, err := kiln.LoadFS(models.Demo, "digits.onnx", kiln.WithDevice(gpu)); err == nil || !strings.Contains(err.Error(), "closed") {
		t.Errorf("a closed device loaded a model: %v", err)
	}
}

func TestOpenNamesWhatIsMissing(t *testing.T) {
	_, err := cuda.Open(99)
	if err == nil || !strings.Contains(err.Error(), "cuda:99") {
		t.Errorf("got %v, want an error that names cuda:99", err)
	}
}

func TestAStateStaysOnTheGPU(t *testing.T) {
	s := sample.New(1)
	weights := s.Uniform(tensor.Float32, -0.2, 0.2, 64, 64)
	recurrent := func(b *ops.Builder) []*graph.Value {
		sum := b.Op("Add", nil, b.Op("MatMul", nil, b.Input("h", tensor.Float32, 3, 64), b.Const(weights)), b.Input("x", tensor.Float32, 3, 64))
		next := b.Op("Tanh", nil, sum)
		return []*graph.Value{b.Op("Softmax", nil, next), next}
	}
	state := ops.Must(prepare(t, on(openGPU(t)), recurrent).NewState(map[string]string{"h": "y1"}))
	defer state.Close()
	onCPU, h := prepare(t, engine.Config{}, recurrent), tensor.Value(s.Tensor(tensor.Float32, 3, 64))
	for step := range 10 {
		in, got := values{"x": s.Tensor(tensor.Float32, 3, 64)}, values{}
		want := run(t, onCPU, values{"x": in["x"], "h": h})
		if step == 0 {
			in["h"] = h
		}
		ops.Must0(state.Run(t.Context(), in, got, engine.RunOptions{}))
		expect(t, got, values{"y0": want["y0"]}, closeEnough)
		h = want["y1"]
	}
}
