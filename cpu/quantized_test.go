package cpu_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/cpu/internal/integer"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

type quantizedModel func() (*graph.Graph, []tensor.Value)

// checkBits holds the tuned kernels, and the reference kernels of the rewritten graph, to the bits
// that the original gives. It counts the rules and kernels that it sees, and the fallbacks.
func checkBits(t *testing.T, cfg engine.Config, model quantizedModel, seen map[string]int) {
	t.Helper()
	original, inputs := model()
	env := ops.Env{Context: t.Context()}
	want := ops.Must(ops.Interpret(env, original, inputs))
	load := func(noPlan bool) *engine.Engine {
		g, _ := model()
		cfg.Verify, cfg.NoPlan = true, noPlan
		return ops.Must(engine.Prepare(&graph.Model{Graph: g}, cfg))
	}
	rewritten, e := load(true).Model.Graph, load(false)
	defer e.Close()
	in, out := map[string]tensor.Value{}, map[string]tensor.Value{}
	for i, input := range original.Inputs {
		in[input.Value.Name] = inputs[i]
	}
	ops.Must0(e.Run(t.Context(), in, out, engine.RunOptions{}))
	for i, interpreted := range ops.Must(ops.Interpret(env, rewritten, inputs)) {
		for who, got := range map[string]tensor.Value{"the passes": interpreted, "the kernels": out[original.Outputs[i].Name]} {
			if err := compare.Values(got, want[i], compare.Tolerance{}); err != nil {
				t.Fatalf("%s changed output %d: %v\n%s\nran as %s", who, i, err, original, rewritten)
			}
		}
	}
	for _, pass := range e.Record.Passes {
		for _, r := range pass.Rewrites {
			seen[r.Rule]++
		}
	}
	for _, p := range e.Plan.Report().Nodes {
		name, _, _ := strings.Cut(p.Kernel, "/")
		if seen[name]++; p.Fallback != "" {
			seen["fallback"]++
		}
	}
}

func TestQuantizedModelsKeepEveryBit(t *testing.T) {
	products := []string{"int8-gemm-packed", "int8-conv-packed", "int8-depthwise-packed"}
	for form, expected := range map[graphgen.QuantizedForm][]string{
		graphgen.Dynamic: {"integer-sums", "dynamic-quantize", "attach-epilogue", "int8-gemm", "int8-conv"},
		graphgen.QLinear: {"qlinear", "quantize", "dequantize", "int8-gemm", "int8-conv"},
		graphgen.QDQ:     {"integer-product", "int8-add", "int8-pool", "move-bytes", "gather-bytes", "cancel", "attach-epilogue"},
	} {
		t.Run(string(form), func(t *testing.T) {
			seen, levels := map[string]int{}, isa.Available()
			for seed := range 150 {
				cfg := engine.Config{Device: fenced.Device(cpu.At(levels[seed%len(levels)])), Options: device.Options{Threads: 1 + seed%3}, NoOptimize: seed%7 == 0}
				checkBits(t, cfg, func() (*graph.Graph, []tensor.Value) { return graphgen.Quantized(form, uint64(seed)) }, seen)
			}
			for _, name := range append(expected, products...) {
				if seen[name] == 0 {
					t.Errorf("no model reached %s", name)
				}
			}
			if seen["fallback"] > 0 {
				t.Errorf("%d nodes ran on reference kernels", seen["fallback"])
			}
		})
	}
}

// counting returns a tensor whose values repeat after a prime number of elements.
func counting(dtype tensor.DType, step float64, shape ...int) *tensor.Tensor {
	values := make([]float64, ops.Product(shape))
	for i := range values {
		values[i] = step * float64(1+i*37%101)
	}
	return ops.Make(dtype, values, shape...)
}

// oneNode is the model whose inputs are the operands of a node.
func oneNode(kind string, attrs graph.Attrs, outputs int, operands ...*tensor.Tensor) quantizedModel {
	return func() (*graph.Graph, []tensor.Value) {
		b, n := ops.NewBuilder(), &graph.Node{OpType: kind, Attrs: attrs}
		var inputs []tensor.Value
		for i, t := range operands {
			n.Inputs, inputs = append(n.Inputs, b.Input(fmt.Sprint("x", i), t.DType(), t.Shape()...)), append(inputs, t)
		}
		return ops.Must(b.Finish(b.Add(n, outputs)...)), inputs
	}
}

func TestQuantizedOperatorsAtTheirEdges(t *testing.T) {
	const u8, i8, f32 = tensor.Uint8, tensor.Int8, tensor.Float32
	floats := func(values ...float64) *tensor.Tensor { return ops.Make(f32, values, len(values)) }
	cases := map[string]quantizedModel{
		"no depth":       oneNode("MatMulInteger", nil, 1, counting(u8, 1, 3, 0), counting(i8, 1, 0, 20)),
		"two vectors":    oneNode("MatMulInteger", nil, 1, counting(u8, 1, 40), counting(i8, -1, 40), counting(u8, 9)),
		"vector by many": oneNode("MatMulInteger", nil, 1, counting(i8, 1, 5), counting(u8, 2, 2, 3, 5, 4)),
		"no channels":    oneNode("ConvInteger", nil, 1, counting(u8, 1, 1, 0, 4, 4), counting(i8, 1, 2, 0, 3, 3)),
		"only padding": oneNode("ConvInteger", graph.Attrs{"pads": []int64{2, 2}, "group": int64(2)}, 1,
			counting(u8, 1, 1, 2, 0), counting(i8, 1, 2, 1, 3), counting(u8, 9)),
		"range of zeros":    oneNode("DynamicQuantizeLinear", nil, 3, counting(f32, 0, 40)),
		"range of nothing":  oneNode("DynamicQuantizeLinear", nil, 3, counting(f32, 1, 0, 3)),
		"range with NaN":    oneNode("DynamicQuantizeLinear", nil, 3, floats(1, math.NaN(), -2)),
		"infinite range":    oneNode("DynamicQuantizeLinear", nil, 3, floats(1, math.Inf(-1), -2)),
		"range over chunks": oneNode("DynamicQuantizeLinear", nil, 3, counting(f32, -0.3, 50001)),
	}
	for axis, size := range []int{7, 130, 41} {
		attrs, scales := graph.Attrs{"axis": int64(axis)}, counting(f32, 0.01, size)
		cases[fmt.Sprint("quantize on axis ", axis)] = oneNode("QuantizeLinear", attrs, 1, counting(f32, 0.7, 7, 130, 41), scales, counting(i8, -1, size))
		for _, dtype := range []tensor.DType{u8, i8, tensor.Int32} {
			cases[fmt.Sprint("dequantize ", dtype, " on axis ", axis)] = oneNode("DequantizeLinear", attrs, 1, counting(dtype, 1, 7, 130, 41), scales, counting(dtype, 1, size))
		}
	}
	for name, model := range cases {
		t.Run(name, func(t *testing.T) {
			seen := map[string]int{}
			for _, level := range isa.Available() {
				checkBits(t, engine.Config{Device: fenced.Device(cpu.At(level)), Options: device.Options{Threads: 2}}, model, seen)
			}
			if seen["fallback"] > 0 {
				t.Error("it ran on a reference kernel")
			}
		})
	}
}

func TestIntegerWinogradKeepsEveryBit(t *testing.T) {
	for _, kind := range []string{"ConvInteger", "QLinearConv"} {
		model := func() (*graph.Graph, []tensor.Value) {
			b, image := ops.NewBuilder(), counting(tensor.Uint8, 2, 2, 32, 9, 15)
			x, w, pads := b.Input("x", tensor.Uint8, image.Shape()...), b.Const(counting(tensor.Int8, -1, 40, 32, 3, 3)), graph.Attrs{"pads": []int64{1, 1, 1, 1}}
			scale, zero := b.Const(counting(tensor.Float32, 0.002)), b.Const(counting(tensor.Uint8, 101))
			y := b.Op("QLinearConv", pads, x, scale, zero, w, scale, b.Const(counting(tensor.Int8, -51)), scale, zero)
			if kind == "ConvInteger" {
				y = b.Op("Relu", nil, b.Op("Cast", graph.Attrs{"to": int64(1)}, b.Op(kind, pads, x, w, zero)))
			}
			return ops.Must(b.Finish(y)), []tensor.Value{image}
		}
		for _, level := range isa.Available() {
			seen := map[string]int{}
			checkBits(t, engine.Config{Device: fenced.Device(cpu.At(level)), Options: device.Options{Threads: 2}}, model, seen)
			suits := integer.Best(level).SuitsWinograd(integer.Filter{Groups: 1, Out: 40, In: 32, Taps: 9, Winograd: true})
			if used := seen["int8-winograd-packed"] > 0; used != suits {
				t.Errorf("%s at %s: saw %v", kind, level, seen)
			}
		}
	}
}

func TestZeroPointsForEachRowFallBackVisibly(t *testing.T) {
	seen := map[string]int{}
	model := oneNode("MatMulInteger", nil, 1, counting(tensor.Uint8, 1, 4, 4), counting(tensor.Int8, 1, 4, 4), counting(tensor.Uint8, 1, 4))
	if checkBits(t, engine.Config{}, model, seen); seen["fallback"] != 1 {
		t.Errorf("saw %v, want one fallback", seen)
	}
}

func TestQuantizedModelsRunBesideADeviceWithoutIntegerKernels(t *testing.T) {
	refused := []string{"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "IntegerConv", "IntegerMatMul"}
	for _, form := range []graphgen.QuantizedForm{graphgen.Dynamic, graphgen.QLinear, graphgen.QDQ} {
		seen := map[string]int{}
		for seed := range uint64(15) {
			cfg := engine.Config{Device: &mockdevice.Device{Refused: refused, Lower: true}}
			checkBits(t, cfg, func() (*graph.Graph, []tensor.Value) { return graphgen.Quantized(form, seed) }, seen)
		}
		if seen["fallback"] == 0 || seen["integer-product"] > 0 {
			t.Errorf("%s: saw %v, want visible fallbacks, and QDQ products left in float32", form, seen)
		}
	}
}

// A QDQ product is a float sum, which does not wrap. Quantisers clip the bias of a channel with
// tiny weights to int32's limits.
func TestQDQSumsThatMayExceedInt32StayRight(t *testing.T) {
	const u8, i8, f32 = tensor.Uint8, tensor.Int8, tensor.Float32
	for name, c := range map[string]struct {
		depth        int
		weight, bias int64
		integer      bool
	}{
		"the largest bias":         {1, 64, math.MaxInt32, true},
		"the smallest bias":        {1, -64, math.MinInt32, true},
		"a long sum":               {1 << 18, 64, 0, false},
		"a long sum that will fit": {1 << 16, 64, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			filled := func(dtype tensor.DType, value int64, shape ...int) *tensor.Tensor {
				return ops.Make(dtype, slices.Repeat([]int64{value}, ops.Product(shape)), shape...)
			}
			seen := map[string]int{}
			checkBits(t, engine.Config{}, func() (*graph.Graph, []tensor.Value) {
				b := ops.NewBuilder()
				float := func(v *graph.Value) *graph.Value { return b.Op("DequantizeLinear", nil, v, b.Const(filled(f32, 1))) }
				y := b.Op("Gemm", nil, float(b.Input("x", u8, 1, c.depth)),
					float(b.Const(filled(i8, c.weight, c.depth, 2))), float(b.Const(filled(tensor.Int32, c.bias, 2))))
				return ops.Must(b.Finish(y)), []tensor.Value{filled(u8, 128, 1, c.depth)}
			}, seen)
			if seen["integer-product"] > 0 != c.integer {
				t.Errorf("saw %v", seen)
			}
		})
	}
}

func TestPickingARowLeavesAProductOnIntegers(t *testing.T) {
	seen := map[string]int{}
	checkBits(t, engine.Config{}, func() (*graph.Graph, []tensor.Value) {
		b, x := ops.NewBuilder(), counting(tensor.Uint8, 1, 5, 8)
		float := func(v *graph.Value) *graph.Value {
			return b.Op("DequantizeLinear", nil, v, b.Const(counting(tensor.Float32, 0.5)))
		}
		y := b.Op("MatMul", nil, float(b.Input("x", tensor.Uint8, 5, 8)), float(b.Const(counting(tensor.Int8, -1, 8, 3))))
		return ops.Must(b.Finish(b.Op("Gather", nil, y, b.Ints(-1)))), []tensor.Value{x}
	}, seen)
	if seen["integer-product"] == 0 {
		t.Errorf("saw %v, want an integer product", seen)
	}
}
