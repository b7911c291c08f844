package elementwise_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

var (
	nan32, inf32   = float32(math.NaN()), float32(math.Inf(1))
	withinRounding = compare.Tolerance{Relative: 1e-5, Absolute: 1e-6}
)

func TestArithmeticOperators(t *testing.T) {
	f, n, v := optest.Floats, optest.Ints, optest.List
	half := func(values ...float64) *tensor.Tensor { return optest.Typed(tensor.Float16, values...) }
	legacy := func(axis int64) graph.Attrs { return graph.Attrs{"broadcast": int64(1), "axis": axis} }
	optest.Run(t, []optest.Case{
		{Op: "Add", Name: "zero size", In: v(optest.Iota(0, 1), f(1, 2)), Want: v(optest.Iota(0, 2))},
		{Op: "Add", Name: "wraps", In: v(optest.Of([]int8{127}), optest.Of([]int8{1})), Want: v(optest.Of([]int8{-128}))},
		{Op: "Add", Name: "mixed floats", In: v(half(1), f(1)), Err: "different types"},
		{Op: "Add", Name: "shapes", In: v(f(1, 2), f(1, 2, 3)), Err: "do not broadcast"},
		{
			Op: "Add", Name: "from an axis", Opset: 6, Attrs: legacy(0), In: v(optest.Iota(2, 2), f(10, 20)),
			Want: v(optest.Shaped(f(10, 11, 22, 23), 2, 2)),
		},
		{Op: "Add", Name: "axis too late", Opset: 6, Attrs: legacy(2), In: v(optest.Iota(2, 2), f(1, 2)), Err: "does not fit"},
		{Op: "Add", Name: "axis is gone", Opset: 7, Attrs: legacy(0), In: v(f(1), f(1)), Err: "not understood"},
		{Op: "Div", In: v(n(-7, 1<<62+3), n(2, 1)), Want: v(n(-3, 1<<62+3))},
		{Op: "Div", In: v(n(5, 5), n(1, 0)), Err: "division by zero"},
		{Op: "Mod", In: v(n(-7, 7), n(3, -3)), Want: v(n(2, -2))},
		{Op: "Mod", Name: "floats", Opset: 27, In: v(f(1), f(1)), Err: "fmod=1"},
		{Op: "Pow", Name: "exact", In: v(n(3, 2, -1), optest.Of([]int32{39, -1, -3})), Want: v(n(4052555153018976267, 0, -1))},
		{Op: "Pow", Name: "float exponent", In: v(n(10), f(0.5)), Want: v(n(3))},
		{Op: "Pow", Name: "narrow base", In: v(half(-2), n(3)), Want: v(half(-8))},
		{Op: "Mean", Name: "sums wide", In: v(half(60000), half(60000)), Want: v(half(60000))},
		{Op: "Min", In: v(f(1, nan32, 5), tensor.Scalar[float32](3), f(9, 9, nan32)), Want: v(f(1, nan32, nan32))},
		{Op: "Max", In: v(optest.Of([]uint64{1 << 63}), optest.Of([]uint64{1})), Want: v(optest.Of([]uint64{1 << 63}))},
		{Op: "Clip", Name: "upper only", In: v(f(-inf32, 9, nan32), nil, f(2)), Want: v(f(-math.MaxFloat32, 2, nan32))},
		{Op: "Clip", Name: "lower only", In: v(half(-1, math.Inf(1)), half(0)), Want: v(half(0, 65504))},
		{Op: "Clip", Name: "crossed", In: v(n(0, 9), n(5), n(3)), Want: v(n(3, 3))},
		{Op: "Clip", Name: "attributes", Opset: 6, Attrs: graph.Attrs{"min": float32(1)}, In: v(f(0, 7)), Want: v(f(1, 7))},
		{Op: "Clip", Name: "list bound", In: v(f(1, 2), f(1, 2)), Err: "one number"},
		{Op: "Exp", In: v(n(1)), Err: "floating-point"},
		{Op: "And", In: v(n(1), n(1)), Err: "boolean"},
		{Op: "BitShift", In: v(optest.Of([]uint8{1}), optest.Of([]uint8{1})), Err: "direction"},
	}...)
}

func TestActivationOperators(t *testing.T) {
	f, v, ms := optest.Floats, optest.List, ops.MicrosoftDomain
	cases := []optest.Case{
		{Op: "Relu", In: v(f(-1, 2, nan32)), Want: v(f(0, 2, nan32))},
		{Op: "Relu", Name: "rank 0", In: v(tensor.Scalar[int32](-1)), Want: v(tensor.Scalar[int32](0))},
		{Op: "LeakyRelu", In: v(f(-100, 2)), Want: v(f(-1, 2))},
		{Op: "Elu", In: v(f(-1, 200)), Want: v(f(1/math.E-1, 200))},
		{Op: "Celu", Attrs: graph.Attrs{"alpha": float32(2)}, In: v(f(-2, 3)), Want: v(f(2/math.E-2, 3))},
		{Op: "Selu", In: v(f(-inf32, 1)), Want: v(f(-1.7580993, 1.050701))},
		{Op: "HardSwish", In: v(f(-4, 1, 4)), Want: v(f(0, 2.0/3, 4))},
		{Op: "Softplus", In: v(f(-200, 0, 200)), Want: v(f(0, math.Ln2, 200))},
		{Op: "Mish", In: v(f(math.Ln2)), Want: v(f(0.8 * math.Ln2))},
		{Op: "Swish", Attrs: graph.Attrs{"alpha": float32(math.Ln2)}, In: v(f(1)), Want: v(f(2.0 / 3))},
		{Op: "Gelu", In: v(f(1, -1)), Want: v(f(0.8413447, -0.1586553))},
		{Op: "Gelu", Name: "tanh", Attrs: graph.Attrs{"approximate": "tanh"}, In: v(f(1, 1e20)), Want: v(f(0.841192, 1e20))},
		{Op: "BiasGelu", Domain: ms, In: v(f(0.25), f(0.75)), Want: v(f(0.8413447))},
		{Op: "FastGelu", Domain: ms, In: v(f(1)), Want: v(f(0.841192))},
		{Op: "QuickGelu", Domain: ms, In: v(f(1)), Want: v(f(0.8457958))},
		{Op: "Shrink", Attrs: graph.Attrs{"bias": float32(1)}, In: v(optest.Ints(-3, 0, 1<<60)), Want: v(optest.Ints(-2, 0, 1<<60-1))},
		{
			Op: "PRelu", Name: "by channel", Opset: 6, In: v(optest.Shaped(f(-1, -1, -1, 1), 1, 2, 2), f(2, 3)),
			Want: v(optest.Shaped(f(-2, -2, -3, 1), 1, 2, 2)),
		},
		{Op: "PRelu", Name: "enlarging", In: v(f(1), f(1, 2)), Err: "slope"},
	}
	for i := range cases {
		cases[i].Tol = withinRounding
	}
	optest.Run(t, cases...)
}

func TestPredicateOperators(t *testing.T) {
	f, v, b := optest.Floats, optest.List, optest.Row[bool]
	optest.Run(t, []optest.Case{
		{Op: "GreaterOrEqual", In: v(f(1, 2, nan32), f(2)), Want: v(b(false, true, false))},
		{Op: "Equal", Name: "large", In: v(optest.Ints(1<<60), optest.Ints(1<<60+1)), Want: v(b(false))},
		{Op: "Equal", Name: "strings", In: v(optest.Row("a", "b"), optest.Row("b")), Want: v(b(false, true))},
		{Op: "IsNaN", In: v(optest.Typed(tensor.Float8E5M2, math.NaN(), 1)), Want: v(b(true, false))},
		{Op: "IsInf", Attrs: graph.Attrs{"detect_positive": int64(0)}, In: v(f(inf32, -inf32, nan32)), Want: v(b(false, true, false))},
		{Op: "Where", Name: "strings", In: v(b(true, false), optest.Row("a"), optest.Row("x", "y")), Want: v(optest.Row("a", "y"))},
		{Op: "Where", Name: "complex", In: v(b(true, false), optest.Row(1i), optest.Row(2i)), Want: v(optest.Row(1i, 2i))},
		{Op: "Where", Name: "condition", In: v(f(1), f(1), f(1)), Err: "boolean"},
	}...)
}

func TestCastOperators(t *testing.T) {
	f, v := optest.Floats, optest.List
	to := func(dtype tensor.DType) graph.Attrs { return graph.Attrs{"to": int64(dtype)} }
	const fnuz, e8m0 = tensor.Float8E4M3FNUZ, tensor.Float8E8M0
	optest.Run(t, []optest.Case{
		{Op: "Cast", Name: "to text", Attrs: to(tensor.String), In: v(f(0.1, 2, -inf32, inf32, nan32)), Want: v(optest.Row("0.1", "2", "-INF", "INF", "NaN"))},
		{Op: "Cast", Name: "text to float", Attrs: to(tensor.Float32), In: v(optest.Row("1E3", "+inf", "nan")), Want: v(f(1000, inf32, nan32))},
		{Op: "Cast", Name: "text to integer", Attrs: to(tensor.Int64), In: v(optest.Row("9007199254740993", "100.5")), Want: v(optest.Ints(1<<53+1, 100))},
		{Op: "Cast", Name: "not a number", Attrs: to(tensor.Float32), In: v(optest.Row("1", "one")), Err: `element 1, "one"`},
		{Op: "Cast", Name: "wraps", Attrs: to(tensor.Int32), In: v(optest.Ints(1<<32 + 5)), Want: v(optest.Of([]int32{5}))},
		{Op: "Cast", Name: "saturates", Attrs: to(fnuz), In: v(f(1e6, inf32)), Want: v(optest.Typed(fnuz, 240, 240))},
		{Op: "Cast", Name: "old infinity", Opset: 21, Attrs: to(fnuz), In: v(f(1e6, inf32)), Want: v(optest.Typed(fnuz, 240, math.NaN()))},
		{Op: "Cast", Name: "unsaturated", Attrs: graph.Attrs{"to": int64(fnuz), "saturate": int64(0)}, In: v(f(1e6)), Want: v(optest.Typed(fnuz, math.NaN()))},
		{Op: "Cast", Name: "down", Attrs: graph.Attrs{"to": int64(e8m0), "round_mode": "down"}, In: v(f(7)), Want: v(optest.Typed(e8m0, 4))},
		{Op: "Cast", Name: "unknown type", Attrs: to(99), In: v(f(1)), Err: "no element type"},
		{Op: "CastLike", In: v(tensor.Scalar(2.5), optest.Ints(1, 2, 3)), Want: v(tensor.Scalar[int64](2))},
	}...)
}

func TestElementwiseOperatorsOfOpsets28And29(t *testing.T) {
	v, f, exact := optest.List, optest.Floats, compare.Tolerance{Relative: 1e-6}
	optest.Run(t, []optest.Case{
		{Op: "Mod", In: v(f(-7.5, 7.5, 1, -1, inf32, 1), f(2, -2, -inf32, -inf32, 1, 0)), Want: v(f(0.5, -0.5, -inf32, -1, nan32, nan32))},
		{Op: "BitShift", Attrs: graph.Attrs{"direction": "RIGHT"}, In: v(optest.Of([]int8{-8, -8, -8, 8}), optest.Of([]int8{1, 8, -1, -1})), Want: v(optest.Of([]int8{-4, -1, -1, 0}))},
		{Op: "Expm1", In: v(f(1e-8, 1e-45, -inf32, 1, nan32)), Want: v(f(1e-8, 1e-45, -1, math.E-1, nan32)), Tol: exact},
		{Op: "Log1p", In: v(f(1e-8, -1, -2, 1, inf32)), Want: v(f(1e-8, -inf32, nan32, math.Ln2, inf32)), Tol: exact},
		{Op: "SwiGLU", Attrs: graph.Attrs{"alpha": float32(math.Log(3))}, In: v(f(1, -1), f(4, 8)), Want: v(f(3, -2)), Tol: exact},
		{Op: "GeGLU", In: v(f(1), f(2)), Want: v(f(1.6826895)), Tol: exact},
		{Op: "GeGLU", Attrs: graph.Attrs{"approximate": "tanh"}, In: v(f(1), f(2)), Want: v(f(1.682384)), Tol: exact},
		{Op: "SwiGLU", In: v(f(1, 2), f(1)), Err: "B has shape [1], want [2]"},
		{Op: "Cast", Attrs: graph.Attrs{"to": int64(tensor.Float6E2M3)}, In: v(f(0.0625, 0.1875, 2.375, -100, inf32)), Want: v(optest.Typed(tensor.Float6E2M3, 0, 0.25, 2.5, -7.5, 7.5))},
	}...)
	zero := float32(math.Copysign(0, -1))
	for _, c := range []optest.Case{{Op: "Mod", In: v(f(0, 4), f(-2, -2))}, {Op: "Expm1", In: v(f(zero))}, {Op: "Log1p", In: v(f(zero))}} {
		for _, y := range ops.Floats(ops.Must(c.Eval())[0].(*tensor.Tensor)) {
			if y != 0 || !math.Signbit(y) {
				t.Errorf("%s gives %v, want -0", c.Op, y)
			}
		}
	}
}
