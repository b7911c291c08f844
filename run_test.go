package kiln

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestOutputsAliasNothing(t *testing.T) {
	m := load(t, file(input("x"), scalar("w", 3), node("same = Identity x"), node("y = Mul x w"), node("twin = Mul x w"),
		node("folded = Neg w"), output("same"), output("y"), output("twin"), output("w"), output("folded")))
	want := Values{"same": list(1, 2), "y": list(3, 6), "twin": list(3, 6), "w": tensor.Scalar[float32](3), "folded": tensor.Scalar[float32](-3)}
	x := list(1, 2)
	for range 3 {
		out := run(t, m, Values{"x": x})
		run(t, m, Values{"x": list(7, 8)})
		for name, v := range out {
			wantValue(t, v, want[name])
			ops.Must0(v.(*tensor.Tensor).Fill(99))
		}
		wantValue(t, x, list(1, 2))
	}
}

func TestInputsAreUnchanged(t *testing.T) {
	in := pictures(5)
	run(t, loadDigits(t), in)
	wantValue(t, in["pixels"], pictures(5)["pixels"])
}

func TestRunIntoAllocatesNothingWhenWarm(t *testing.T) {
	for batch, option := range map[int]Option{1: {}, 3: WithMemoryBudget(64 << 20), 200: {}} {
		m, in, out := loadDigits(t, WithThreads(2), option), pictures(batch), Values{}
		once := func() { ops.Must0(m.RunInto(t.Context(), in, out, WithRunNumber(1))) }
		once()
		target := out["probabilities"].(*tensor.Tensor)
		ops.Must0(target.Fill(0))
		if allocations := fenced.Allocations(once); allocations > 0 {
			t.Errorf("batch %d: a warm run allocates %v times", batch, allocations)
		}
		wantValue(t, target, run(t, m, in)["probabilities"])
	}
}

func TestGoroutinesShareAModelWithMixedShapes(t *testing.T) {
	m, batches := loadDigits(t, WithThreads(2)), []int{1, 0, 2, 7, 33}
	want := map[int]tensor.Value{}
	for _, batch := range batches {
		want[batch] = run(t, m, pictures(batch))["probabilities"]
	}
	var done sync.WaitGroup
	for worker := range 16 {
		done.Go(func() {
			for i := range 20 {
				batch := batches[(worker+i)%len(batches)]
				if out, err := m.Run(t.Context(), pictures(batch)); err != nil || !same(out["probabilities"], want[batch]) {
					t.Errorf("batch %d gave other results beside other runs; error: %v", batch, err)
					return
				}
			}
		})
	}
	done.Wait()
}

// hook is the operator test.Hook, which calls a function and returns its input.
func hook(call func()) Option {
	return WithOperator(Operator{Domain: "test", Name: "Hook", Run: func(_ context.Context, _ map[string]any, in []tensor.Value) ([]tensor.Value, error) {
		call()
		return in, nil
	}})
}

var twoHooks = file(input("x"), node("a = test.Hook x"), node("y = test.Hook a"), output("y"))

func TestCancellingStopsARunBeforeItsNextNode(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	calls := 0
	m := load(t, twoHooks, hook(func() { calls++; cancel() }))
	for range 2 {
		if _, err := m.Run(ctx, Values{"x": list(1)}); !errors.Is(err, context.Canceled) || calls != 1 {
			t.Errorf("got %v after %d nodes, want a cancellation after 1", err, calls)
		}
	}
	wantValue(t, run(t, m, Values{"x": list(1)})["y"], list(1))
}

func TestCloseWaitsForRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		m := load(t, twoHooks, hook(func() { time.Sleep(time.Second); calls.Add(1) }))
		var done sync.WaitGroup
		for range 3 {
			done.Go(func() {
				if out, err := m.Run(t.Context(), Values{"x": list(1)}); err != nil || !same(out["y"], list(1)) {
					t.Errorf("a run that began before Close gave %v, %v", out, err)
				}
			})
		}
		synctest.Wait()
		if err := m.Close(); err != nil || calls.Load() != 6 {
			t.Errorf("Close returned %v after %d of 6 nodes", err, calls.Load())
		}
		if _, err := m.Run(t.Context(), Values{"x": list(1)}); !errors.Is(err, ErrClosed) {
			t.Errorf("got %v, want ErrClosed", err)
		}
		done.Wait()
	})
}

func TestAWrongValueIsNamed(t *testing.T) {
	m, pixels := loadDigits(t), pictures(1)["pixels"].(*tensor.Tensor)
	for _, test := range []struct {
		in, out    Values
		name, text string
	}{
		{nil, Values{}, "pixels", "missing"},
		{Values{"image": pixels}, Values{}, "image", `it takes ["pixels"]`},
		{Values{"pixels": ops.Must(pixels.Convert(tensor.Int64))}, Values{}, "pixels", "got int64[1,1,8,8], want float32[batch,1,8,8]"},
		{Values{"pixels": ops.Must(pixels.Reshape(1, 1, 4, 16))}, Values{}, "pixels", "wrong size on axis 2"},
		{pictures(1), Values{"logits": list(1)}, "logits", `it gives ["probabilities"]`},
		{pictures(1), Values{"probabilities": list(1)}, "probabilities", "the result is float32[1,10]"},
	} {
		if got := wantError[*ValueError](t, m.RunInto(t.Context(), test.in, test.out), test.text).Name; got != test.name {
			t.Errorf("got an error for %q, want %q", got, test.name)
		}
	}
	_ = wantError[error](t, m.RunInto(t.Context(), pictures(1), nil), "a map for its outputs")
}

func TestAFailureInAFusedNodeNamesTheFilesNodes(t *testing.T) {
	m := load(t, file(input("a"), input("b"), node("sum = Add a b"), node("y = Relu sum"), output("y")))
	_, err := m.Run(t.Context(), Values{"a": list(1, 2), "b": list(1, 2, 3)})
	if got := wantError[*NodeError](t, err, "float32[2], float32[3]").Nodes; !slices.Equal(slices.Sorted(slices.Values(got)), []string{"sum", "y"}) {
		t.Errorf("got nodes %q, want sum and y", got)
	}
	_ = wantError[error](t, err, `dimension n is 2 in input "a", but 3 in input "b"`)
}

func TestSeedsAndRunNumbersDecideRandomNumbers(t *testing.T) {
	data := file(node("u = RandomUniform", `name: "shape" ints: 100`), node("y = Neg u"), output("y"))
	draw := func(m *Model, options ...RunOption) tensor.Value { return run(t, m, nil, options...)["y"] }
	m, twin := load(t, data, WithSeed(1)), load(t, data, WithSeed(1), WithoutOptimization(), WithThreads(1))
	first, second := draw(m), draw(m)
	wantValue(t, draw(twin, WithRunNumber(1)), second)
	wantValue(t, draw(twin), first)
	wantValue(t, draw(twin), second)
	if same(first, second) || same(first, draw(load(t, data, WithSeed(2)))) || same(draw(load(t, data)), draw(load(t, data))) {
		t.Error("two runs, two seeds or two unseeded models drew the same numbers")
	}
}

func TestAResultBeyondTheMachinesMemoryIsAnError(t *testing.T) {
	const shape = `inputs {name: "s" type {tensor {data_type: 7 shape {dims {name: "rank"}}}}}`
	sized := func(dims ...int64) Values {
		return Values{"x": list(1), "s": ops.Must(tensor.FromSlice(dims, len(dims)))}
	}
	for _, shapeInput := range []string{shape, strings.Replace(shape, `name: "rank"`, "size: 2", 1)} {
		for _, maker := range []string{"huge = Expand x s", "huge = ConstantOfShape s"} {
			m := load(t, file(input("x"), shapeInput, node(maker), node("y = ReduceSum huge"), output("y")))
			_, err := m.Run(t.Context(), sized(1<<21, 1<<21))
			if got := wantError[*NodeError](t, err, "is too large").Nodes; !slices.Equal(got, []string{"huge"}) {
				t.Errorf("%s: got nodes %q", maker, got)
			}
			run(t, m, sized(2, 3))
			run(t, m, sized(0, 1<<38))
		}
	}
}
