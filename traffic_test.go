package kiln

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// free declares an input of some rank and any size.
func free(name string, dtype tensor.DType, rank int) string {
	return fmt.Sprintf(`inputs {name: %q type {tensor {data_type: %d shape {%s}}}}`, name, dtype, strings.Repeat("dims {} ", rank))
}

func constant(name string, t *tensor.Tensor) string {
	var text strings.Builder
	fmt.Fprintf(&text, `initializers {name: %q data_type: %d`, name, t.DType())
	for _, d := range t.Shape() {
		fmt.Fprintf(&text, " dims: %d", d)
	}
	text.WriteString(` raw: "`)
	for _, b := range ops.Must(t.Bytes()) {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	return text.String() + `"}`
}

func noise(shape ...int) *tensor.Tensor {
	return sample.New(uint64(ops.Product(shape))).Uniform(tensor.Float32, -1, 1, shape...)
}

func subgraph(name string, parts ...string) string {
	return fmt.Sprintf("name: %q kind: 5 graph {%s}", name, strings.Join(parts, " "))
}

func intsOf(name string, values ...int) string {
	return fmt.Sprintf("name: %q kind: 7 ints: %s", name, strings.ReplaceAll(fmt.Sprint(values), " ", ","))
}

// loopOver is the body of a Loop that turns "before" into "after".
func loopOver(parts ...string) string {
	return subgraph("body", append(parts, `inputs {name: "i"} inputs {name: "go"} inputs {name: "before"}`, output("go"), output("after"))...)
}

func onMock(d *mockdevice.Device) Option { return Option{func(cfg *engine.Config) { cfg.Device = d }} }

// mixed has convolutions, attention, control flow, a shape that depends on data, and quantised and random nodes.
var mixed = sync.OnceValue(func() []byte {
	return file(
		`inputs {name: "image" type {tensor {data_type: 1 shape {dims {} dims {size: 32} dims {} dims {}}}}}`,
		`inputs {name: "text" type {tensor {data_type: 1 shape {dims {} dims {size: 2} dims {} dims {size: 32}}}}}`,
		free("trips", tensor.Int64, 0), free("choice", tensor.Bool, 0),
		constant("wide", noise(32, 32, 3, 3)), constant("deep", noise(32, 1, 3, 3)), constant("square", noise(32, 32)),
		constant("levels", sample.New(1).Uniform(tensor.Int8, -100, 100, 32, 48)),
		node("a = Conv image wide", intsOf("pads", 1, 1, 1, 1)), node("b = Relu a"),
		node("c = Conv b deep", `name: "group" kind: 2 int: 32`), node("pooled = GlobalAveragePool c"), node("spots = NonZero b"),
		node("q = MatMul text square"), node("k = Transpose text", intsOf("perm", 0, 1, 3, 2)),
		node("s = MatMul q k"), node("p = Softmax s"), node("attended = MatMul p text"),
		node("small scale zero = DynamicQuantizeLinear attended"), node("sums = MatMulInteger small levels zero"),
		node("looped = Loop trips _ attended", loopOver(
			node("jitter = RandomNormalLike before"), node("turned = MatMul before square"), node("after = Add turned jitter"))),
		node("chosen = If choice", subgraph("then_branch", node("t = Tanh looped"), output("t")),
			subgraph("else_branch", node("e = ReduceSum looped"), output("e"))),
		node("drawn = RandomUniformLike pooled"),
		output("pooled"), output("spots"), output("sums"), output("chosen"), output("drawn"))
})

func mixedInputs(i int) Values {
	return Values{
		"image": noise(1+i%2, 32, 3+i%7, 3+i), "text": noise(1+i%3, 2, 1+i*5, 32),
		"trips": tensor.Scalar(int64(i % 3)), "choice": tensor.Scalar(i%2 == 0),
	}
}

func TestRunsAtOnceMatchSerialOnesBitForBit(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	const shapes = 16
	serial := load(t, mixed(), WithSeed(7), WithThreads(1))
	var in, want [shapes]Values
	for i := range shapes {
		in[i] = mixedInputs(i)
		want[i] = run(t, serial, in[i], WithRunNumber(uint64(i)))
	}
	for name, option := range map[string]Option{
		"1 thread": WithThreads(1), "3 threads": WithThreads(3), "8 threads": {}, "a tight budget": WithMemoryBudget(1500 << 10),
	} {
		m := load(t, mixed(), WithSeed(7), option)
		check := func(i int) {
			got, err := m.Run(t.Context(), in[i], WithRunNumber(uint64(i)))
			for output := range want[i] {
				if err != nil || string(bytesOf(got[output])) != string(bytesOf(want[i][output])) {
					t.Errorf("with %s, %q of shape %d differs; error: %v", name, output, i, err)
				}
			}
		}
		for i := range shapes { // alone, a run gets all its threads
			check(i)
		}
		var group sync.WaitGroup
		for g := range 64 {
			group.Go(func() {
				check(g % shapes)
				check((g*7 + 3) % shapes)
			})
		}
		group.Wait()
	}
}

func bytesOf(v tensor.Value) []byte { return ops.Must(v.(*tensor.Tensor).Bytes()) }

// fuse is a context that ends once it has been asked a number of times: more than the executor asks
// around one node, so only a kernel that keeps asking can see it end.
type fuse struct {
	context.Context
	left atomic.Int64
}

func (f *fuse) Err() error {
	if f.left.Add(-1) < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancellingStopsALongKernel(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	image, pads := func(channels int) *tensor.Tensor { return noise(1, channels, 96, 96) }, intsOf("pads", 1, 1, 1, 1)
	double := func(t *tensor.Tensor) *tensor.Tensor { return ops.Must(t.Convert(tensor.Float64)) }
	levels := func(dtype tensor.DType, shape ...int) *tensor.Tensor {
		return sample.New(1).Uniform(dtype, 0, 100, shape...)
	}
	attention := node("k = Transpose x", intsOf("perm", 0, 1, 3, 2)) + node("s = MatMul x k") + node("p = Softmax s") + node("y = MatMul p x")
	lstm := node("y = LSTM x w w", `name: "hidden_size" kind: 2 int: 4`)
	for name, c := range map[string]struct {
		nodes string
		x, w  *tensor.Tensor
	}{
		"product":                {node("y = MatMul x w"), noise(20000, 8), noise(8, 64)},
		"float64 product":        {node("y = MatMul x w"), double(noise(20000, 8)), double(noise(8, 64))},
		"integer product":        {node("y = MatMulInteger x w"), levels(tensor.Uint8, 20000, 8), levels(tensor.Int8, 8, 64)},
		"convolution":            {node("y = Conv x w"), image(4), noise(16, 4, 2, 2)},
		"Winograd":               {node("y = Conv x w", pads), image(64), noise(64, 64, 3, 3)},
		"transposed convolution": {node("y = ConvTranspose x w"), image(4), noise(4, 16, 2, 2)},
		"attention":              {attention, noise(1, 1, 2048, 4), noise(1)},
		"LSTM":                   {lstm, noise(100, 1, 4), noise(1, 16, 4)},
		"reference product":      {node("y = MatMul x w"), levels(tensor.Int16, 100, 8), levels(tensor.Int16, 8, 8)},
		"reference convolution":  {node("y = Conv x w"), double(noise(1, 1, 9, 9, 9)), double(noise(1, 1, 2, 2, 2))},
		"reference pool":         {node("y = MaxPool x", intsOf("kernel_shape", 2, 2, 2)), double(noise(1, 1, 9, 9, 9)), noise(1)},
		"reference attention":    {attention, double(noise(1, 1, 100, 4)), noise(1)},
		"reference LSTM":         {lstm, double(noise(100, 1, 4)), double(noise(1, 16, 4))},
		"reference Einsum":       {node("y = Einsum x w", `name: "equation" kind: 3 text: "ij,jk"`), levels(tensor.Int16, 100, 8), levels(tensor.Int16, 8, 8)},
	} {
		for threads := 1; threads <= 2; threads++ {
			m := load(t, file(free("x", c.x.DType(), c.x.Rank()), constant("w", c.w), c.nodes, output("y")), WithThreads(threads))
			in := Values{"x": c.x}
			want := run(t, m, in)
			ctx := &fuse{Context: t.Context()}
			ctx.left.Store(10)
			if _, err := m.Run(ctx, in); !errors.Is(err, context.Canceled) || ctx.left.Load() < -20 {
				t.Errorf("%s on %d threads: got error %v, and it asked %d times after the end", name, threads, err, -ctx.left.Load())
			}
			wantValue(t, run(t, m, in)["y"], want["y"])
		}
	}
}

func TestADeadlineEndsAnEndlessLoop(t *testing.T) {
	m := load(t, file(input("x"), free("trips", tensor.Int64, 0), output("y"), node("y = Loop trips _ x", loopOver(node("after = Neg before")))))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	if _, err := m.Run(ctx, Values{"x": list(1), "trips": tensor.Scalar(int64(1 << 62))}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got error %v", err)
	}
	wantValue(t, run(t, m, Values{"x": list(1), "trips": tensor.Scalar(int64(3))})["y"], list(-1))
}

func TestCloseAmidRunsThatStartWaitAndAreCancelled(t *testing.T) {
	mock := &mockdevice.Device{}
	for _, options := range [][]Option{nil, {WithMemoryBudget(400 << 10)}, {WithMemoryBudget(200 << 10), onMock(mock)}} {
		m := load(t, mixed(), options...)
		var group sync.WaitGroup
		var runs atomic.Int32
		for g := range 16 {
			group.Go(func() {
				for in := mixedInputs(g % 4); ; {
					ctx, cancel := context.WithTimeout(t.Context(), 100*time.Microsecond<<g)
					_, err := m.Run(ctx, in)
					cancel()
					if errors.Is(err, ErrClosed) {
						return
					}
					if err != nil && !errors.Is(err, context.DeadlineExceeded) {
						t.Error(err)
					}
					if runs.Add(1) >= 60 {
						ops.Must0(m.Close())
					}
				}
			})
		}
		group.Wait()
	}
	wantNothingLeft(t, mock)
}

func wantNothingLeft(t *testing.T, mock *mockdevice.Device) {
	t.Helper()
	if counts := mock.Counts(); counts.LiveBytes != 0 || counts.LiveObjects != 0 || mock.Misuse() != nil {
		t.Errorf("the device is left with %+v; misuse: %v", counts, mock.Misuse())
	}
}
