package cpu_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const (
	leastNormal = 0x1p-126
	subnormal   = 0x1p-127
)

// weighted is a node whose operands are all of one value.
type weighted struct {
	opType        string
	x, w, bias    []int
	terms, groups int64
}

var weightedNodes = map[string]weighted{
	"Gemm":          {"Gemm", []int{96, 256}, []int{256, 256}, []int{256}, 256, 0},
	"Conv":          {"Conv", []int{1, 64, 32, 32}, []int{64, 64, 2, 2}, []int{64}, 256, 1},
	"depthwise":     {"Conv", []int{1, 64, 32, 32}, []int{64, 1, 2, 2}, []int{64}, 4, 64},
	"ConvTranspose": {"ConvTranspose", []int{1, 64, 32, 32}, []int{64, 64, 1, 1}, []int{64}, 64, 1},
}

func (n weighted) load(tb testing.TB, level isa.Level, x, w, bias float32, skip ...string) (run func() []float32) {
	full := func(value float32, shape []int) *tensor.Tensor {
		return ops.Must(tensor.FromSlice(slices.Repeat([]float32{value}, ops.Product(shape)), shape...))
	}
	b, attrs := ops.NewBuilder(), graph.Attrs{}
	if n.groups > 0 {
		attrs["group"] = n.groups
	}
	y := b.Op(n.opType, attrs, b.Input("x", tensor.Float32, n.x...), b.Const(full(w, n.w)), b.Const(full(bias, n.bias)))
	config := engine.Config{Device: cpu.At(level), Options: device.Options{Threads: 1}, Skip: skip}
	e := ops.Must(engine.Prepare(&graph.Model{Graph: ops.Must(b.Finish(y))}, config))
	in, out := map[string]tensor.Value{"x": full(x, n.x)}, map[string]tensor.Value{}
	return func() []float32 {
		ops.Must0(e.Run(tb.Context(), in, out, engine.RunOptions{}))
		return ops.Must(tensor.Data[float32](out["y0"].(*tensor.Tensor)))
	}
}

func TestOnlySubnormalWeightsBecomeZero(t *testing.T) {
	const large = 0x1p100
	infinity := float32(math.Inf(1))
	for name, n := range weightedNodes {
		terms := float32(n.terms)
		n.x = slices.Clone(n.x)
		for i := 2; i < len(n.x); i++ {
			n.x[i] = 3
		}
		for _, c := range []struct {
			what             string
			x, w, bias, want float32
			skip             []string
		}{
			{"subnormal weights", 1 << 20, -subnormal, 0, 0, nil},
			{"subnormal weights on a huge input", large, -subnormal, 0, terms * (large * -subnormal), nil},
			{"subnormal weights on an infinity", infinity, subnormal, 0, infinity, nil},
			{"a subnormal bias", 1, 0, subnormal, 0, nil},
			{"the least normal weights", large, -leastNormal, 0, terms * (-large * leastNormal), nil},
			{"a subnormal input", subnormal, large, 0, terms * (large * subnormal), nil},
			{"weights without the pass", large, subnormal, 0, terms * (large * subnormal), []string{"flush-subnormals"}},
			{"a bias without the pass", 1, 0, subnormal, subnormal, []string{"flush-subnormals"}},
		} {
			for _, level := range isa.Available() {
				if y := n.load(t, level, c.x, c.w, c.bias, c.skip...)(); slices.Min(y) != c.want || slices.Max(y) != c.want {
					t.Errorf("%s at %s, %s: got %g to %g, want %g", name, level, c.what, slices.Min(y), slices.Max(y), c.want)
				}
			}
		}
	}
}

// BenchmarkSubnormalWeights shows that flushed weights take the time of normal ones. What unflushed
// ones cost depends on the processor.
func BenchmarkSubnormalWeights(b *testing.B) {
	for _, name := range []string{"Gemm", "Conv", "depthwise"} {
		for _, c := range []struct {
			what string
			w    float32
			skip []string
		}{{"normal", 0.01, nil}, {"subnormal", subnormal / 1024, nil}, {"unflushed", subnormal / 1024, []string{"flush-subnormals"}}} {
			b.Run(fmt.Sprintf("%s/%s", name, c.what), func(b *testing.B) {
				run := weightedNodes[name].load(b, isa.Available()[0], 0.3, c.w, c.w, c.skip...)
				for b.Loop() {
					run()
				}
			})
		}
	}
}
