package kernels

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// productForm is a MatMul, or with attributes a Gemm, and what follows it.
type productForm struct {
	name     string
	a, b     []int
	gemm     graph.Attrs
	addends  [][]int // the first is a Gemm's C
	relu     bool
	launches int // of Kiln's kernels when b is a constant, and no k is split
}

var productForms = []productForm{
	{name: "plain", a: []int{35, 16}, b: []int{16, 40}, launches: 1},
	{name: "odd", a: []int{35, 37}, b: []int{37, 33}, launches: 2},
	{name: "bias and residual", a: []int{2, 5, 16}, b: []int{16, 8}, addends: [][]int{{8}, {2, 5, 8}}, launches: 1},
	{name: "k of 1", a: []int{5, 1}, b: []int{1, 8}, addends: [][]int{{8}}, launches: 2},
	{name: "k of 0", a: []int{2, 5, 0}, b: []int{2, 0, 8}, addends: [][]int{{8}}, launches: 1},
	{name: "two vectors", a: []int{19}, b: []int{19}, launches: 2},
	{name: "vector by batch", a: []int{19}, b: []int{3, 19, 8}, launches: 2},
	{name: "batch by vector", a: []int{3, 5, 16}, b: []int{16}, launches: 1},
	{name: "batch", a: []int{2, 3, 35, 16}, b: []int{2, 3, 16, 40}, launches: 1},
	{name: "odd batch", a: []int{3, 5, 35}, b: []int{3, 35, 7}, addends: [][]int{{3, 1, 7}}, relu: true, launches: 2},
	{name: "shared left", a: []int{5, 16}, b: []int{3, 16, 8}, launches: 1},
	{name: "right shared by neighbours", a: []int{2, 3, 5, 7}, b: []int{2, 1, 7, 8}, launches: 2},
	{name: "crossed batch", a: []int{2, 1, 3, 5, 7}, b: []int{4, 3, 7, 8}, launches: 2},
	{name: "deep batch", a: []int{2, 3, 2051}, b: []int{2, 2051, 8}, addends: [][]int{{2, 3, 8}}},
	{name: "transposed a", a: []int{16, 35}, b: []int{16, 8}, gemm: graph.Attrs{"transA": int64(1), "alpha": float32(-0.5)}, launches: 2},
	{name: "transposed b", a: []int{5, 7}, b: []int{8, 7}, gemm: graph.Attrs{"transB": int64(1), "alpha": float32(2)}, addends: [][]int{{8}}, launches: 2},
	{
		name: "whole gemm", a: []int{37, 35}, b: []int{33, 37}, addends: [][]int{{35, 1}}, relu: true, launches: 2,
		gemm: graph.Attrs{"transA": int64(1), "transB": int64(1), "alpha": float32(-0.5), "beta": float32(0.25)},
	},
	{name: "unread c", a: []int{5, 16}, b: []int{16, 8}, gemm: graph.Attrs{"beta": float32(0)}, addends: [][]int{{8}}, relu: true, launches: 1},
	{name: "gemm with k of 0", a: []int{0, 5}, b: []int{0, 8}, gemm: graph.Attrs{"transA": int64(1), "beta": float32(2)}, addends: [][]int{{8}}, launches: 1},
}

// The operand that is a constant.
const constantA, constantB, noConstant = 0, 1, -1

// build draws small integers, whose sums every type holds exactly, so that no tolerance is needed.
// One NaN in each factor must spoil no more than its own line.
func (f productForm) build(dtype tensor.DType, constant int, seed uint64) (*graph.Graph, []tensor.Value) {
	b, operands, inputs := ops.NewBuilder(), []*graph.Value{}, []tensor.Value{}
	for i, shape := range append([][]int{f.a, f.b}, f.addends...) {
		source := sample.New(seed*100 + uint64(i))
		if i == constant {
			source = sample.New(0)
		}
		values := ops.Floats(source.Integers(tensor.Int8, -1, 1, shape...))
		if i < 2 && len(shape) > 1 && len(values) > 0 {
			values[len(values)/2] = math.NaN()
		}
		if t := ops.Make(dtype, values, shape...); i == constant {
			operands = append(operands, b.Const(t))
		} else {
			operands, inputs = append(operands, b.Input(fmt.Sprint("x", i), dtype, shape...)), append(inputs, t)
		}
	}
	opType, taken := "MatMul", 2
	if f.gemm != nil {
		opType, taken = "Gemm", min(len(operands), 3)
	}
	y := b.Op(opType, f.gemm, operands[:taken]...)
	for _, addend := range operands[taken:] {
		y = b.Op("Add", nil, y, addend)
	}
	if f.relu {
		y = b.Op("Relu", nil, y)
	}
	return ops.Must(b.Finish(y)), inputs
}

// load returns a function that runs the form on new inputs, and compares it with the reference kernels.
func (f productForm) load(t *testing.T, card *gpu.Card, dtype tensor.DType, precision device.Precision, constant int) func() (run, mismatch error) {
	g, _ := f.build(dtype, constant, 0)
	e := ops.Must(engine.Prepare(&graph.Model{Graph: g}, engine.Config{Device: Device{card}, Options: device.Options{Precision: precision}, Verify: true}))
	t.Cleanup(func() { ops.Must0(e.Close()) })
	for _, node := range e.Plan.Report().Nodes {
		if node.Fallback != "" {
			t.Errorf("%s: %s fell back: %s", f.name, node.Op, node.Fallback)
		}
	}
	var seed uint64
	return func() (run, mismatch error) {
		seed++
		original, inputs := f.build(dtype, constant, seed)
		in, out := map[string]tensor.Value{}, map[string]tensor.Value{}
		for i, input := range original.Inputs {
			in[input.Value.Name] = inputs[i]
		}
		if err := e.Run(t.Context(), in, out, engine.RunOptions{}); err != nil {
			return err, nil
		}
		want := ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, original, inputs))
		return nil, compare.Values(out[original.Outputs[0].Name], want[0], compare.Tolerance{})
	}
}

// checkForms runs every form three times: plainly, while it is recorded, and as a replay.
func checkForms(t *testing.T, card *gpu.Card, dtype tensor.DType, precision device.Precision) {
	for _, f := range productForms {
		for _, constant := range []int{noConstant, constantA, constantB} {
			check := f.load(t, card, dtype, precision, constant)
			for i := range 3 {
				if run, mismatch := check(); run != nil || mismatch != nil {
					t.Errorf("%s, with constant %d, run %d: %v", f.name, constant, i+1, errors.Join(run, mismatch))
					break
				}
			}
		}
	}
}

func TestEveryProductMatchesTheReference(t *testing.T) {
	card := gputest.Card(t)
	for _, mode := range productModes {
		t.Run(mode.name, func(t *testing.T) {
			t.Parallel()
			checkForms(t, card, mode.dtype, mode.precision)
		})
	}
}

func TestProductsTakeOneLaunchAndOneForEachOperandToArrange(t *testing.T) {
	context := offline.Turing()
	card := gputest.Offline(t, context)
	setPrice(t, workBlasLaunch, 1e12)
	for _, f := range productForms {
		if f.launches == 0 {
			continue
		}
		before := context.Launches.Load()
		run, _ := f.load(t, card, tensor.Float32, device.FP32, constantB)()
		if got := int(context.Launches.Load() - before); run != nil || got != f.launches {
			t.Errorf("%s: got %d launches and %v, want %d", f.name, got, run, f.launches)
		}
	}
}

// setPrice changes the cost model until the end of a test, which must not be parallel.
func setPrice(t *testing.T, kind int, price float64) {
	before := workPrices
	t.Cleanup(func() { workPrices = before })
	workPrices[kind] = price
}

func TestBlasIsForLargeExactProducts(t *testing.T) {
	for _, card := range []*offline.Context{offline.Turing(), offline.Hopper()} {
		s := paperSession(card, device.FP32)
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64} {
			for side, want := range map[int]bool{16: false, 2048: true} {
				matrix := &device.Buffer{DType: dtype, Shape: []int{side, side}}
				p := &product{a: factor{Buffer: matrix, padded: true}, b: factor{Buffer: matrix, padded: true}, out: matrix}
				p.M, p.N, p.K = side, side, side
				if size := p.asConvolution().size(); s.blasShouldWin(p, size, s.bestTiling(size)) != want {
					t.Errorf("%s, %s of side %d: want %v", card.Card.Name, dtype, side, want)
				}
			}
		}
	}
}
