package inspect

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const width = 32

// layers builds a quantised network.
type layers struct {
	*ops.Builder
	random sample.Source
}

func (b layers) number(dtype tensor.DType, x float64) *graph.Value {
	return b.Const(ops.Make(dtype, []float64{x}))
}

func (b layers) scale(x float64) *graph.Value { return b.number(tensor.Float32, x) }

func (b layers) zero() *graph.Value { return b.number(tensor.Int8, 0) }

func (b layers) weights(shape ...int) *graph.Value {
	return b.Const(b.random.Integers(tensor.Int8, -100, 100, shape...))
}

func (b layers) microsoft(opType string, attrs graph.Attrs, in ...*graph.Value) *graph.Value {
	return b.Add(&graph.Node{Domain: ops.MicrosoftDomain, OpType: opType, Attrs: attrs, Inputs: in}, 1)[0]
}

func (b layers) quantize(x *graph.Value) *graph.Value {
	return b.Op("QuantizeLinear", nil, x, b.scale(0.01), b.zero())
}

func (b layers) dequantize(x *graph.Value, scale float64) *graph.Value {
	return b.Op("DequantizeLinear", nil, x, b.scale(scale), b.zero())
}

// forms has a layer of each, from floats [1,width,rows,width] to the same.
var forms = map[string]func(b layers, x *graph.Value) *graph.Value{
	"QDQ": func(b layers, x *graph.Value) *graph.Value {
		y := b.Op("Conv", nil, b.dequantize(b.quantize(x), 0.01), b.dequantize(b.weights(width, width, 1, 1), 0.002))
		return b.dequantize(b.quantize(y), 0.01)
	},
	"QOperator": func(b layers, x *graph.Value) *graph.Value {
		y := b.Op("QLinearMatMul", nil, b.quantize(x), b.scale(0.01), b.zero(), b.weights(width, width), b.scale(0.003), b.zero(), b.scale(0.01), b.zero())
		attrs := graph.Attrs{"kernel_shape": []int64{3, 3}, "pads": []int64{1, 1, 1, 1}}
		return b.dequantize(b.microsoft("QLinearAveragePool", attrs, y, b.scale(0.01), b.zero(), b.scale(0.01), b.zero()), 0.03)
	},
	"dynamic": func(b layers, x *graph.Value) *graph.Value {
		q := b.Add(&graph.Node{OpType: "DynamicQuantizeLinear", Inputs: []*graph.Value{x}}, 3)
		sums := b.Op("Cast", graph.Attrs{"to": int64(tensor.Float32)}, b.Op("MatMulInteger", nil, q[0], b.weights(width, width), q[2]))
		return b.Op("Mul", nil, sums, b.Op("Mul", nil, q[1], b.scale(0.003)))
	},
	"DynamicQuantizeMatMul": func(b layers, x *graph.Value) *graph.Value {
		return b.microsoft("DynamicQuantizeMatMul", nil, x, b.weights(width, width), b.scale(0.003))
	},
	"MatMulNBits": func(b layers, x *graph.Value) *graph.Value {
		attrs := graph.Attrs{"K": int64(width), "N": int64(width), "block_size": int64(width), "accuracy_level": int64(4)}
		return b.microsoft("MatMulNBits", attrs, x, b.Const(b.random.Integers(tensor.Uint8, 0, 255, width, 1, width/2)),
			b.Const(b.random.Uniform(tensor.Float32, 0.02, 0.05, width)))
	},
}

// quantizedCheck is of a few layers of a form, with a norm before each. They may be in a branch.
func quantizedCheck(t *testing.T, d device.Device, form string, rows int, inBranch bool) Check {
	t.Helper()
	outer := layers{ops.NewBuilder(), sample.New(1)}
	b, x := outer, outer.Input("x", tensor.Float32, 1, width, -1, width)
	if inBranch {
		b.Builder = ops.NewBuilder()
	}
	y := x
	for range 4 {
		y = forms[form](b, b.Op("LayerNormalization", nil, y, b.Const(b.random.Uniform(tensor.Float32, 0.3, 0.5, width))))
	}
	if inBranch {
		other := ops.NewBuilder()
		branches := graph.Attrs{"then_branch": ops.Must(b.Finish(y)), "else_branch": ops.Must(other.Finish(other.Op("Neg", nil, x)))}
		y = outer.Op("If", branches, outer.Op("Cast", graph.Attrs{"to": int64(tensor.Bool)}, outer.Op("ReduceMax", nil, x)))
	}
	path := filepath.Join(t.TempDir(), "model.onnx")
	model := &graph.Model{Graph: ops.Must(outer.Finish(y)), IRVersion: 10, Opsets: map[string]int{"": b.Opset, ops.MicrosoftDomain: 1}}
	ops.Must(onnx.WriteFile(path, model, onnx.WriteOptions{}))
	return Check{
		Path: path, Options: on(d), Tolerance: DefaultTolerance(kiln.FP32),
		Inputs: map[string]tensor.Value{"x": b.random.Uniform(tensor.Float32, -1, 1, 1, width, rows, width)},
	}
}

// unevenly scales a number by up to 1±by.
func unevenly(by float64) func(float64) float64 {
	return func(v float64) float64 { return v * (1 + by*math.Sin(1e4*v)) }
}

func TestARightQuantisedModelPasses(t *testing.T) {
	for form := range forms {
		for name, d := range map[string]device.Device{"cpu": nil, "rounding": &planted{opType: "LayerNormalization", spoil: unevenly(2e-5)}} {
			t.Run(form+"/"+name, func(t *testing.T) {
				c := quantizedCheck(t, d, form, 16, form == "dynamic")
				s, verdict, err := c.compare(t.Context())
				if err != nil || !verdict.Passed {
					t.Fatalf("got %+v, %v", verdict, err)
				}
				if d != nil && s.choices == nil {
					t.Error("no value fell on another level, so this shows nothing")
				}
				if fault := s.judge(ops.Must(s.rewritten(allRewrites))); fault != nil {
					t.Errorf("a rewrite is blamed: %+v", fault)
				}
			})
		}
	}
}

func TestAWrongQuantisedModelFails(t *testing.T) {
	for form := range forms {
		t.Run(form, func(t *testing.T) {
			// Half a percent moves hardly any value by more than one level.
			c := quantizedCheck(t, &planted{opType: "LayerNormalization", spoil: unevenly(5e-3)}, form, 2, false)
			if fault := failing(t, c, KernelFault); fault.Kernel != "planted" {
				t.Errorf("got %+v", fault)
			}
			seen := 0
			third := func(*graph.Node) bool { seen++; return seen%4 == 3 }
			c = quantizedCheck(t, &planted{pass: swap("LayerNormalization", "Identity", third)}, form, 2, false)
			if fault := failing(t, c, RewriteFault); fault.Pass != "planted" {
				t.Errorf("got %+v", fault)
			}
		})
	}
}

func TestAKernelMayNotRoundAHalfTheOtherWay(t *testing.T) {
	up := &planted{opType: "QuantizeLinear", spoil: func(level float64) float64 { return level + 1 }}
	c := checkOf(t, up, func(b *ops.Builder, x *graph.Value) *graph.Value {
		return b.Op("QuantizeLinear", nil, x, b.Const(tensor.Scalar[float32](1)))
	})
	c.Inputs["x"] = ops.Make(tensor.Float32, []float64{0.5, 2.5, 4.5, 6.5}, 1, 4)
	failing(t, c, KernelFault)
}

func TestARewriteMayMoveOnlyValuesNearAHalf(t *testing.T) {
	for offset, right := range map[float64]bool{0.001: true, 0.1: false} {
		c := checkOf(t, &planted{pass: swap("Sub", "Identity", func(*graph.Node) bool { return true })}, func(b *ops.Builder, x *graph.Value) *graph.Value {
			return b.Op("QuantizeLinear", nil, b.Op("Sub", nil, x, b.Const(tensor.Scalar(float32(offset)))), b.Const(tensor.Scalar[float32](1)))
		})
		c.Inputs["x"] = ops.Make(tensor.Float32, []float64{0.5005, 1, 2, 3}, 1, 4)
		if verdict := ops.Must(c.Run(t.Context())); verdict.Passed != right {
			t.Errorf("an error of %g levels gives %+v", offset, verdict)
		}
		c.Tolerance = compare.Tolerance{}
		failing(t, c, RewriteFault)
	}
}
