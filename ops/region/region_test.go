package region_test

import (
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func list[T tensor.Element](values ...T) *tensor.Tensor {
	return ops.Must(tensor.FromSlice(values, len(values)))
}

func check(t *testing.T, p *region.Program, want *tensor.Tensor, in ...*tensor.Tensor) {
	t.Helper()
	got := ops.Must(tensor.New(p.OutputType(0), want.Shape()...))
	ops.Must0(p.Eval(in, []*tensor.Tensor{got}))
	if err := compare.Values(got, want, compare.Tolerance{}); err != nil {
		t.Errorf("%s on %v: %v", p, p.Inputs, err)
	}
}

func TestFunctionsAtTheirEdges(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	type lists = []*tensor.Tensor
	for _, c := range []struct {
		f    region.Func
		in   lists
		want *tensor.Tensor
	}{
		{region.Mul, lists{list[uint8](16), list[uint8](17)}, list[uint8](16)},
		{region.Div, lists{list[int32](-7, math.MinInt32), list[int32](2, -1)}, list[int32](-3, math.MinInt32)},
		{region.Div, lists{list[uint64](math.MaxUint64), list[uint64](2)}, list[uint64](math.MaxInt64)},
		{region.Mod, lists{list[int64](-7, 7, -6), list[int64](3, -3, 3)}, list[int64](2, -2, 0)},
		{region.Fmod, lists{list(-7.5, 1, 2), list(2, 0, inf)}, list(-1.5, nan, 2)},
		{region.Pow, lists{list[int64](0, -1, -1, 5, 3), list[int64](0, -3, -2, -1, 39)}, list[int64](1, -1, 1, 0, 4052555153018976267)},
		{region.Min, lists{list(nan, -inf), list(-inf, nan)}, list(nan, nan)},
		{region.Max, lists{list(nan, inf), list(inf, nan)}, list(nan, nan)},
		{region.Abs, lists{list[int8](-128, -3)}, list[int8](-128, 3)},
		{region.Sign, lists{list(-inf, 0, 1e-300, nan)}, list(-1, 0, 1, nan)},
		{region.Round, lists{list(0.5, 1.5, -2.5)}, list(0.0, 2, -2)},
		{region.Sigmoid, lists{list(-inf, 0, inf)}, list(0, 0.5, 1)},
		{region.Softplus, lists{list(-inf, 1000, nan)}, list(0, 1000, nan)},
		{region.Not, lists{list(true, false)}, list(false, true)},
		{region.Not, lists{list[uint16](1)}, list[uint16](0xFFFE)},
		{region.ShiftLeft, lists{list[uint8](255, 1, 1), list[uint8](4, 8, 64)}, list[uint8](240, 0, 0)},
		{region.ShiftRight, lists{list[uint64](1<<63, 1), list[uint64](63, 64)}, list[uint64](1, 0)},
		{region.Less, lists{list[uint64](1), list[uint64](1 << 63)}, list(true)},
		{region.LessOrEqual, lists{list(nan, 1), list(nan, 1)}, list(false, true)},
		{region.Where, lists{list(true, false), list(1, nan), list(nan, 2)}, list(1.0, 2)},
	} {
		var b region.Builder
		var args []region.Ref
		for _, x := range c.in {
			args = append(args, b.Input(x.DType()))
		}
		check(t, ops.Must(b.Finish(b.Apply(c.f, args...))), c.want, c.in...)
	}
}

// Fusing nodes may not change a result, so each step rounds as a node of its own would.
func TestEachStepRounds(t *testing.T) {
	var b region.Builder
	x := b.Input(tensor.Float32)
	large := b.Number(x, 1<<24)
	check(t, ops.Must(b.Finish(b.Apply(region.Sub, b.Apply(region.Add, x, large), large))), list[float32](0, 2), list[float32](1, 2))
	check(t, ops.Must(b.Finish(b.Widen(b.Cast(x, tensor.Float16)))), list[float32](2048), list[float32](2049))
}

func TestEvalCoversEveryBlock(t *testing.T) {
	var b region.Builder
	x := sample.New(1).Tensor(tensor.Int32, 3, 3001)
	want := ops.Ints(x)
	for i := range want {
		want[i] = -want[i]
	}
	check(t, ops.Must(b.Finish(b.Apply(region.Neg, b.Input(tensor.Int32)))), ops.Make(tensor.Int32, want, 3, 3001), x)
}

func TestBuilderSharesAndPrunes(t *testing.T) {
	var inner, b region.Builder
	x := inner.Input(tensor.Float32)
	relu := ops.Must(inner.Finish(inner.Apply(region.Max, x, inner.Number(x, 0))))

	unread, y := b.Input(tensor.Int8), b.Input(tensor.Float32)
	b.Apply(region.Neg, unread)
	product := b.Apply(region.Mul, b.Inline(relu, y)[0], b.Inline(relu, y)[0])
	p := ops.Must(b.Finish(product, b.Apply(region.Div, y, b.Number(y, math.Copysign(0, -1)))))
	if want := "t0 = max(x1, 0); y0 = mul(t0, t0); y1 = div(x1, -0)"; p.String() != want || len(p.Instrs) != 6 || len(p.Inputs) != 2 {
		t.Errorf("got %q in %d instructions on %v, want %q", p, len(p.Instrs), p.Inputs, want)
	}
}

func TestBuilderRejects(t *testing.T) {
	for want, c := range map[string]struct {
		f     region.Func
		types []tensor.DType
	}{
		"exp does not apply to int32":   {region.Exp, []tensor.DType{tensor.Int32}},
		"neg does not apply to float16": {region.Neg, []tensor.DType{tensor.Float16}},
		"add does not apply to bool":    {region.Add, []tensor.DType{tensor.Bool, tensor.Bool}},
		"different types":               {region.Add, []tensor.DType{tensor.Int32, tensor.Int64}},
		"takes 2 operands":              {region.Add, []tensor.DType{tensor.Int32}},
		"not bool":                      {region.Where, []tensor.DType{tensor.Int8, tensor.Int8, tensor.Int8}},
		"string is not supported":       {region.Not, []tensor.DType{tensor.String}},
	} {
		var b region.Builder
		var args []region.Ref
		for _, dtype := range c.types {
			args = append(args, b.Input(dtype))
		}
		if _, err := b.Finish(b.Apply(c.f, args...)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
