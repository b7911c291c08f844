package reduction_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestReduceOperators(t *testing.T) {
	f, n, v := optest.Floats, optest.Ints, optest.List
	drop, one := graph.Attrs{"keepdims": int64(0)}, tensor.Scalar[float32]
	optest.Run(t, []optest.Case{
		{Op: "ReduceSum", Attrs: drop, In: v(optest.Iota(2, 2, 2), n(-1, 0, 2)), Want: v(f(10, 18))},
		{Op: "ReduceSum", Name: "exact", In: v(n(1<<60, 1)), Want: v(n(1<<60 + 1))},
		{Op: "ReduceSum", Name: "empty axes", Attrs: drop, In: v(f(1, 2), n()), Want: v(one(3))},
		{Op: "ReduceSum", Name: "bad axis", In: v(f(1), n(1)), Err: "out of range"},
		{Op: "ReduceMean", Opset: 17, Attrs: graph.Attrs{"axes": []int64{0}}, In: v(optest.Iota(2, 2)), Want: v(optest.Shaped(f(1, 2), 1, 2))},
		{Op: "ReduceMean", Name: "truncates", In: v(n(-1, -2)), Want: v(n(-1))},
		{Op: "ReduceMean", Name: "of nothing", In: v(f()), Want: v(f(0))},
		{Op: "ReduceL1", Attrs: graph.Attrs{"noop_with_empty_axes": int64(1)}, In: v(f(-1, 2)), Want: v(f(1, 2))},
		{Op: "ReduceL2", In: v(n(3, -4)), Want: v(n(5))},
		{Op: "ReduceSumSquare", In: v(one(-3)), Want: v(one(9))},
		{Op: "ReduceProd", In: v(f()), Want: v(f(1))},
		{Op: "ReduceMax", In: v(f(1, float32(math.NaN()), 2)), Want: v(f(float32(math.NaN())))},
		{Op: "ReduceMax", Name: "of nothing", In: v(optest.Of([]int8{})), Want: v(optest.Of([]int8{-128}))},
		{Op: "ReduceMin", Name: "of nothing", In: v(optest.Of([]bool{})), Want: v(optest.Row(true))},
		{Op: "ReduceMin", In: v(optest.Of([]uint64{1 << 63, 4})), Want: v(optest.Of([]uint64{4}))},
		{Op: "ReduceLogSum", In: v(f()), Want: v(f(-inf32))},
		{Op: "ReduceLogSumExp", In: v(f(1000, 1000, -inf32)), Want: v(f(1000 + math.Ln2)), Tol: withinRounding},
		{Op: "ReduceLogSumExp", Name: "masked", In: v(f(-inf32)), Want: v(f(-inf32))},
		{Op: "ArgMax", In: v(n(1<<60, 1<<60+1, 1<<60+1)), Want: v(n(1))},
		{Op: "ArgMax", Name: "NaN", In: v(f(1, float32(math.NaN()), 3, float32(math.NaN()))), Want: v(n(1))},
		{Op: "ArgMin", Name: "NaN", In: v(f(1, float32(math.NaN()), 0)), Want: v(n(1))},
		{Op: "ArgMin", Attrs: graph.Attrs{"select_last_index": int64(1)}, In: v(f(1, 1, 2)), Want: v(n(1))},
		{Op: "ArgMin", Name: "of nothing", In: v(f()), Err: "empty"},
	}...)
}

func TestSoftmaxOperators(t *testing.T) {
	f, v := optest.Floats, optest.List
	cube := func(values ...float32) *tensor.Tensor { return optest.Of(values, 1, 2, 2) }
	middle := graph.Attrs{"axis": int64(1)}
	optest.Run(t, []optest.Case{
		{Op: "Softmax", Attrs: middle, In: v(cube(9, 1000, 9, -inf32)), Want: v(cube(0.5, 1, 0.5, 0))},
		{Op: "Softmax", Name: "flattens", Opset: 11, In: v(cube(9, 9, 9, 9)), Want: v(cube(0.25, 0.25, 0.25, 0.25))},
		{Op: "Softmax", Name: "all masked", In: v(f(-inf32)), Want: v(f(float32(math.NaN())))},
		{Op: "Softmax", Name: "zero size", In: v(optest.Iota(2, 0)), Want: v(optest.Iota(2, 0))},
		{Op: "Softmax", Name: "bad axis", Attrs: middle, In: v(f(1)), Err: "out of range"},
		{Op: "LogSoftmax", In: v(f(0, -1000)), Want: v(f(0, -1000))},
		{Op: "LogSoftmax", Name: "nearly certain", In: v(optest.Of([]float64{0, -50})), Want: v(optest.Of([]float64{-math.Exp(-50), -50}))},
		{Op: "Hardmax", Opset: 11, In: v(cube(1, 2, 2, 0)), Want: v(cube(0, 1, 0, 0))},
	}...)
}

func TestNormOperators(t *testing.T) {
	f, v := optest.Floats, optest.List
	square := func(values ...float32) *tensor.Tensor { return optest.Of(values, 2, 2) }
	column := func(values ...float32) *tensor.Tensor { return optest.Of(values, 2, 1) }
	image := func(values ...float32) *tensor.Tensor { return optest.Of(values, 1, 2, 2) }
	exact := func(name string, value int64) graph.Attrs { return graph.Attrs{"epsilon": float32(0), name: value} }
	optest.Run(t, []optest.Case{
		{
			Op: "LayerNormalization", Attrs: exact("axis", 1), In: v(square(1, 5, 1e6, 1e6+2), column(2, 3), f(0, 10)),
			Want: v(square(-2, 12, -3, 13), column(3, 1e6+1), column(0.5, 1)),
		},
		{Op: "LayerNormalization", Name: "enlarging", In: v(f(1, 2), square(1, 1, 1, 1)), Err: "the scale"},
		{Op: "RMSNormalization", Attrs: exact("axis", 0), In: v(f(1, -7), optest.Row(5.0, 10)), Want: v(optest.Row(1.0, -14)), Tol: withinRounding},
		{Op: "SimplifiedLayerNormalization", Attrs: exact("axis", 0), In: v(f(4, -4), f(1, 2)), Want: v(f(1, -2), f(0.25))},
		{
			Op: "BatchNormalization", Opset: 6, Attrs: exact("is_test", 1), In: v(image(1, 3, 5, 9), f(1, 2), f(0, 1), f(1, 5), f(4, 16)),
			Want: v(image(0, 1, 1, 3)),
		},
		{
			Op: "BatchNormalization", Name: "training", Attrs: exact("training_mode", 1), Tol: withinRounding,
			In: v(square(0, 1, 2, 5), f(1, 1), f(0, 0), f(10, 0), f(0, 10)), Want: v(square(-1, -1, 1, 1), f(9.1, 0.3), f(0.1, 9.4)),
		},
		{
			Op: "BatchNormalization", Name: "per activation", Opset: 7, Attrs: exact("spatial", 0),
			In: v(image(1, 1, 1, 1), square(1, 2, 3, 4), square(0, 0, 0, 0), square(0, 0, 0, 0), square(1, 1, 1, 1)), Want: v(image(1, 2, 3, 4)),
		},
		{Op: "BatchNormalization", Name: "channels", In: v(square(1, 1, 1, 1), f(1, 1), f(1, 1), f(1), f(1, 1)), Err: "the mean has shape [1], want [2]"},
		{Op: "InstanceNormalization", Attrs: graph.Attrs{"epsilon": float32(0)}, In: v(image(0, 2, 9, 1), f(1, 2), f(0, 5)), Want: v(image(-1, 1, 7, 3))},
		{Op: "GroupNormalization", Attrs: exact("num_groups", 1), In: v(image(0, 4, 0, 4), f(1, 2), f(0, 5)), Want: v(image(-1, 1, 3, 7))},
		{Op: "GroupNormalization", Name: "by group", Opset: 18, Attrs: exact("num_groups", 1), In: v(image(0, 4, 0, 4), f(2), f(5)), Want: v(image(3, 7, 3, 7))},
		{Op: "GroupNormalization", Name: "uneven", Attrs: exact("num_groups", 3), In: v(image(0, 0, 0, 0), f(1, 1), f(1, 1)), Err: "do not divide"},
	}...)
}

var inf32, withinRounding = float32(math.Inf(1)), compare.Tolerance{Relative: 1e-5, Absolute: 1e-6}
