package kiln

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func zeros(bytes int) *tensor.Tensor { return ops.Must(tensor.New(tensor.Float32, bytes/4)) }

func weightsOf(t *testing.T, data []byte, options ...Option) int {
	t.Helper()
	_, err := LoadBytes(data, append(options, WithMemoryBudget(1))...)
	return wantError[*BudgetError](t, err, "the memory budget is 1 bytes, but the weights take").Needed
}

func TestABudgetCountsWeightsAsTheyAreHeld(t *testing.T) {
	x, w, mock := free("x", tensor.Float32, 2), constant("w", noise(64, 64)), &mockdevice.Device{}
	for name, c := range map[string]struct {
		parts   string
		options []Option
		want    int
	}{
		"packed":        {x + w + node("y = MatMul x w"), nil, 16384},
		"packed once":   {x + w + node("a = MatMul x w") + node("y = MatMul a w"), nil, 16384},
		"as it is":      {x + w + node("y = Add x w"), nil, 16384},
		"in both forms": {x + w + node("a = MatMul x w") + node("y = Add a w"), nil, 2 * 16384},
		"on a device":   {x + w + node("y = MatMul x w"), []Option{onMock(mock)}, 16384},
		"in attributes": {x + `nodes {domain: "ai.onnx.ml" op_type: "LinearRegressor" inputs: "x" outputs: "y"
			attributes {name: "coefficients" kind: 6 floats: [1, 2, 3]}}`, nil, 12},
		"as its default": {free("w", tensor.Float32, 2) + w + node("y = Neg w"), nil, 16384},
	} {
		data := file(c.parts, output("y"), beside(`opsets {domain: "ai.onnx.ml" version: 1}`))
		if got := weightsOf(t, data, c.options...); got != c.want {
			t.Errorf("%s: the weights take %d bytes, want %d", name, got, c.want)
		}
		ops.Must0(load(t, data, append(c.options, WithMemoryBudget(c.want))...).Close())
	}
	wantNothingLeft(t, mock)

	for name, c := range map[string]struct {
		parts string
		least int
	}{
		"Winograd, which has more": {free("x", tensor.Float32, 4) + constant("w", noise(64, 64, 3, 3)) + node("y = Conv x w"), 64 * 64 * 9 * 4},
		"integers": {
			free("x", tensor.Uint8, 2) + constant("w", sample.New(1).Uniform(tensor.Int8, -9, 9, 64, 64)) + node("y = MatMulInteger x w"), 64 * 64,
		},
	} {
		if got := weightsOf(t, file(c.parts, output("y"))); got < c.least || got > 5*c.least {
			t.Errorf("%s: the weights take %d bytes, and %d in the file", name, got, c.least)
		}
	}
}

func TestABudgetIsWhatAModelKeeps(t *testing.T) {
	const slack = 400 << 10 // for the graph, the plan and one binding
	levels := constant("w", sample.New(1).Uniform(tensor.Int8, -9, 9, 192, 192, 3, 3))
	for name, c := range map[string]struct {
		data  []byte
		shape func(i int) *tensor.Tensor
	}{
		"bindings": {
			file(free("v0", tensor.Float32, 1), shapesOfGraph["unfusable chain"](40), constant("w", noise(1)), node("y = Mul v0 w"), output("y")),
			func(i int) *tensor.Tensor { return noise(1 + i) },
		},
		"integer Winograd": {
			file(free("v0", tensor.Uint8, 4), levels, node("y = ConvInteger v0 w"), output("y")),
			func(int) *tensor.Tensor { return ops.Must(tensor.New(tensor.Uint8, 1, 192, 4, 4)) },
		},
	} {
		budget, before := weightsOf(t, c.data)+256<<10, liveBytes()
		m := load(t, c.data, WithMemoryBudget(budget), WithThreads(1))
		for i := range 70 {
			run(t, m, Values{"v0": c.shape(i)})
		}
		if kept := liveBytes() - before; kept > int64(budget+slack) {
			t.Errorf("%s: the model keeps %d bytes on a budget of %d", name, kept, budget)
		}
		runtime.KeepAlive(c.data)
	}
}

// gated loads a model that holds as many bytes as x while it calls a function, and then as many again.
func gated(t *testing.T, budget int, gate func(first float32)) *Model {
	t.Helper()
	call := func(_ context.Context, _ map[string]any, in []tensor.Value) ([]tensor.Value, error) {
		first := ops.Must(tensor.Data[float32](in[0]))[0]
		gate(-first)
		return []tensor.Value{tensor.Scalar(first)}, nil
	}
	return load(t, file(input("x"), output("y"), node("held = Neg x"), node("first = test.Op held"), node("y = Mul held first")),
		testOp(declares(ValueInfo{DType: tensor.Float32}), call), WithMemoryBudget(budget))
}

func marked(mark float32, bytes int) Values {
	x := zeros(bytes)
	ops.Must(tensor.Data[float32](x))[0] = mark
	return Values{"x": x}
}

func TestRunsWaitInOrderAndCanBeCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []float32
		var mu sync.Mutex
		open := make(chan struct{})
		m := gated(t, 10000, func(mark float32) {
			mu.Lock()
			order = append(order, mark)
			mu.Unlock()
			<-open
		})
		ctx, cancel := context.WithCancel(t.Context())
		errs := make([]error, 5)
		// The first two take 8000 bytes. The small run at the end would fit, but comes after two that wait.
		for i, bytes := range []int{4000, 4000, 4000, 4000, 8} {
			go func() {
				_, errs[i] = m.Run([]context.Context{t.Context(), ctx}[i/2&1], marked(float32(i), bytes))
			}()
			synctest.Wait()
		}
		if !slices.Equal(order, []float32{0, 1}) {
			t.Errorf("runs %v have started, want 0 and 1", order)
		}
		cancel()
		synctest.Wait()
		if !slices.Equal(order, []float32{0, 1, 4}) {
			t.Errorf("runs %v have started once the large ones have left the queue, want 0, 1 and 4", order)
		}
		// Both large runs now want 4000 more, which neither can have until the younger starts again.
		close(open)
		synctest.Wait()
		if want := []error{nil, nil, context.Canceled, context.Canceled, nil}; !slices.EqualFunc(errs, want, errors.Is) {
			t.Errorf("got errors %v", errs)
		}
		if !slices.Equal(order, []float32{0, 1, 4, 1}) {
			t.Errorf("the runs started in the order %v", order)
		}
	})
}

func TestRunsTogetherStayWithinTheBudget(t *testing.T) {
	const budget = 100_000
	var held, most atomic.Int64
	m := gated(t, budget, func(bytes float32) {
		now := held.Add(int64(bytes))
		most.Store(max(most.Load(), now))
		runtime.Gosched()
		held.Add(-int64(bytes))
		if now > budget {
			t.Errorf("runs hold %d bytes", now)
		}
	})
	var group sync.WaitGroup
	for g := range 64 {
		group.Go(func() {
			for i := range 30 {
				bytes := 4 * (1 + (g*7919+i*104729)%12000)
				out, err := m.Run(t.Context(), marked(float32(bytes), bytes))
				if err != nil || ops.Must(tensor.Data[float32](out["y"]))[0] != float32(bytes)*float32(bytes) {
					t.Errorf("a run of %d bytes went wrong: %v", bytes, err)
				}
			}
		})
	}
	if group.Wait(); most.Load() <= budget/2 {
		t.Errorf("at most %d bytes were held, so the runs never overlapped", most.Load())
	}
}

func TestARunThatCanNeverFitIsAnError(t *testing.T) {
	m := gated(t, 10000, func(float32) {})
	for bytes, needed := range map[int]int{12000: 12000, 6000: 12004} { // at once, and in its last stage
		_, err := m.Run(t.Context(), marked(1, bytes))
		if got := wantError[*BudgetError](t, err, "the run needs at least"); got.Budget != 10000 || got.Needed != needed {
			t.Errorf("got %+v, want %d needed", *got, needed)
		}
		run(t, m, marked(1, 4996))
	}
}

func TestMemoryKeptFromOtherRunsNeverMakesARunFail(t *testing.T) {
	data := file(input("x"), input("z"), output("y"), output("w"), node("a = Softmax x"), node("y = ReduceMax a"), node("w = Neg z"))
	mock := &mockdevice.Device{}
	for budget, option := range map[int]Option{100_000: {}, 200_000: onMock(mock)} {
		m := load(t, data, WithMemoryBudget(budget), option)
		for _, sizes := range [][2]int{{60000, 4}, {64000, 4}, {4, 60000}, {64000, 4}} {
			run(t, m, Values{"x": zeros(sizes[0]), "z": zeros(sizes[1])})
		}
		ops.Must0(m.Close())
	}
	wantNothingLeft(t, mock)
}

func TestStatesCountUntilTheyAreClosed(t *testing.T) {
	data := file(input("past"), input("x"), output("present"), output("y"),
		node("present = Concat past x", `name: "axis" kind: 2 int: 0`), node("y = ReduceSum present"))
	mock := &mockdevice.Device{}
	for _, option := range []Option{{}, onMock(mock)} {
		m := load(t, data, WithMemoryBudget(100_000), option)
		// fill appends until the budget is spent, and returns the state and its length.
		fill := func() (*State, int) {
			state := ops.Must(m.NewState(map[string]string{"past": "present"}))
			in := Values{"past": list(), "x": ops.Must(tensor.FromSlice(slices.Repeat([]float32{1}, 250), 250))}
			for length := 0; ; length += 250 {
				out, err := state.Run(t.Context(), in)
				if err != nil {
					_ = wantError[*BudgetError](t, err, "and open states")
					return state, length
				}
				if sum := ops.Must(tensor.Data[float32](out["y"]))[0]; sum != float32(length+250) || length > 25000 {
					t.Fatalf("the state sums to %v after %d elements", sum, length+250)
				}
				delete(in, "past")
			}
		}
		first, alone := fill()
		second, beside := fill()
		ops.Must0(errors.Join(first.Close(), second.Close()))
		third, again := fill()
		if alone < 9000 || beside > alone*3/4 || again != alone {
			t.Errorf("a state grew to %d elements alone, %d beside another, and %d once those were closed", alone, beside, again)
		}
		ops.Must0(errors.Join(third.Close(), m.Close()))
	}
	wantNothingLeft(t, mock)
}
