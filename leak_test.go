package kiln

import (
	"errors"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// wantFlat repeats a step, and compares the live memory after a tenth of the steps with that at the end.
func wantFlat(t *testing.T, steps int, step func(i int)) {
	t.Helper()
	info, _ := debug.ReadBuildInfo()
	if testing.Short() || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		steps /= 20
	}
	var early int64
	for i := range steps {
		if step(i); i == steps/10 {
			early = liveBytes()
		}
	}
	if late := liveBytes(); late > early+128<<10 {
		t.Errorf("live memory grew from %d to %d bytes", early, late)
	}
	runtime.KeepAlive(step)
}

func TestMemoryIsFlatOverEverChangingShapes(t *testing.T) {
	data := file(free("x", tensor.Float32, 4), free("past", tensor.Float32, 4), output("y"), output("present"),
		node("present = Relu x"), node("y = Size past"))
	values := make([]float32, 18*18*18*18)
	shaped := func(i int) *tensor.Tensor { // no shape comes twice
		i = i * 7919 % len(values)
		shape := []int{1 + i%18, 1 + i/18%18, 1 + i/324%18, 1 + i/5832}
		return ops.Must(tensor.FromSlice(values[:ops.Product(shape)], shape...))
	}
	largest := Values{"x": ops.Must(tensor.FromSlice(values, 18, 18, 18, 18)), "past": shaped(0)}
	m := load(t, data, WithThreads(1))
	wantFlat(t, 100_000, func(i int) { run(t, m, Values{"x": shaped(0), "past": shaped(i)}) })

	state := ops.Must(load(t, data, WithThreads(1), WithMemoryBudget(2<<20)).NewState(map[string]string{"past": "present"}))
	ops.Must(state.Run(t.Context(), largest))
	ops.Must(state.Run(t.Context(), largest))
	wantFlat(t, 100_000, func(i int) { ops.Must(state.Run(t.Context(), Values{"x": shaped(i)})) })
}

func TestAModelKeepsNoInputOrOutputAlive(t *testing.T) {
	for name, nodes := range map[string]string{
		"product":     node("y = MatMul x x"),
		"elementwise": node("y = Relu x"),
		"epilogue":    node("a = MatMul x x") + node("b = Sigmoid a") + node("y = Mul b x"),
		"convolution": constant("w", noise(16, 16, 3, 3)) + node("y = Conv x w"),
		"pool":        node("y = MaxPool x", intsOf("kernel_shape", 2, 2)),
		"attention":   node("k = Transpose x", intsOf("perm", 0, 1, 3, 2)) + node("s = MatMul x k") + node("p = Softmax s") + node("y = MatMul p x"),
		"softmax":     node("y = Softmax x"),
		"reduction":   node("y = ReduceSum x"),
		"norm":        constant("w", noise(16)) + node("y = LayerNormalization x w"),
		"transpose":   node("y = Transpose x"),
		"quantised":   node("y s z = DynamicQuantizeLinear x"),
		"cumulative":  constant("axis", tensor.Scalar(int64(3))) + node("y = CumSum x axis"),
		"argmax":      node("y = ArgMax x"),
	} {
		m, x := load(t, file(free("x", tensor.Float32, 4), nodes, output("y"))), noise(4, 16, 16, 16)
		y := bytesOf(run(t, m, Values{"x": x})["y"])
		in, out, small := weak.Make(&bytesOf(x)[0]), weak.Make(&y[0]), len(y) <= 16 // the smallest objects share their memory
		if runtime.GC(); in.Value() != nil || out.Value() != nil && !small {
			t.Errorf("%s keeps its input: %v, its output: %v", name, in.Value() != nil, out.Value() != nil)
		}
	}
}

func TestAClosedModelKeepsNoWeights(t *testing.T) {
	data := file(free("x", tensor.Float32, 2), constant("w", noise(512, 512)), node("y = MatMul x w"), output("y"))
	before := liveBytes()
	m := ops.Must(LoadBytes(data))
	ops.Must0(m.Close())
	if kept := liveBytes() - before; kept > 256<<10 {
		t.Errorf("it keeps %d bytes", kept)
	}
	runtime.KeepAlive(m)
	runtime.KeepAlive(data)
}

func TestLoadsAndClosesLeaveNothingBehind(t *testing.T) {
	path := t.TempDir() + "/model.onnx"
	ops.Must0(os.WriteFile(path, file(free("x", tensor.Float32, 2), constant("w", noise(32, 32)), node("y = MatMul x w"), output("y")), 0o600))
	openFiles := func() int {
		entries, _ := os.ReadDir("/proc/self/fd") // only Linux has it
		return len(entries)
	}
	in := Values{"x": noise(4, 32)}
	goroutines, files := runtime.NumGoroutine(), openFiles()
	// A timer that was left running would keep its model's memory alive.
	wantFlat(t, 1000, func(int) {
		m := ops.Must(Load(path, WithThreads(1), WithMemoryBudget(1<<20)))
		run(t, m, in)
		ops.Must0(m.Close())
	})
	if runtime.NumGoroutine() > goroutines || openFiles() > files {
		t.Errorf("%d goroutines and %d files became %d and %d", goroutines, files, runtime.NumGoroutine(), openFiles())
	}
}

// The peak is that of the whole process, so run this alone:
//
//	KILN_RELOAD_MODEL=.cache/zoo/minilm/model.onnx go test -run ReloadingUnderTraffic -v .
func TestReloadingUnderTraffic(t *testing.T) {
	path := os.Getenv("KILN_RELOAD_MODEL")
	if path == "" || runtime.GOOS != "linux" {
		t.Skip("needs Linux, and the path of the zoo's minilm in KILN_RELOAD_MODEL")
	}
	const reloads, clients, mostBytes = 15, 64, 512e6
	open := func() *Model { return ops.Must(Load(path, WithMemoryBudget(110e6))) }
	var current atomic.Pointer[Model]
	current.Store(open())
	served := make(chan struct{})
	var done atomic.Bool
	var group sync.WaitGroup
	for g := range clients {
		group.Go(func() {
			for i := g; !done.Load(); i += 13 {
				m, in := current.Load(), Values{}
				for _, info := range m.Inputs() {
					in[info.Name] = ops.Must(tensor.New(info.DType, 1, 1+i%128))
				}
				if _, err := m.Run(t.Context(), in); err != nil && !errors.Is(err, ErrClosed) {
					t.Error(err)
				}
				select {
				case served <- struct{}{}:
				default:
				}
			}
		})
	}
	for range reloads {
		<-served
		ops.Must0(current.Swap(open()).Close())
	}
	done.Store(true)
	group.Wait()
	ops.Must0(current.Load().Close())
	peak := 1024 * ops.Must(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(ops.Must(os.ReadFile("/proc/self/status")))[1]), 64))
	t.Logf("peak resident memory over %d reloads: %.0f MB", reloads, peak/1e6)
	if peak > mostBytes {
		t.Errorf("that is over %.0f MB", mostBytes/1e6)
	}
}

func TestLargeOutputsDoNotCauseACollectionEach(t *testing.T) {
	const runs, size = 96, 1 << 19
	m := load(t, file(free("x", tensor.Float32, 1), output("y"), node("y = Relu x")))
	in := Values{"x": ops.Must(tensor.New(tensor.Float32, size))}
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for range runs {
		run(t, m, in)
	}
	runtime.ReadMemStats(&after)
	if collections := after.NumGC - before.NumGC; collections > runs/6 {
		t.Errorf("%d runs caused %d collections", runs, collections)
	}
}
