package elementwise

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// primitives are the operators that are one function of package region.
var primitives = []struct {
	name  string
	since int
	class opkit.ElementClass
	f     region.Func
}{
	{"Add", 1, opkit.OnNumbers, region.Add},
	{"Sub", 1, opkit.OnNumbers, region.Sub},
	{"Mul", 1, opkit.OnNumbers, region.Mul},
	{"Div", 1, opkit.OnNumbers, region.Div},
	{"Neg", 1, opkit.OnNumbers, region.Neg},
	{"Abs", 1, opkit.OnNumbers, region.Abs},
	{"Sign", 9, opkit.OnNumbers, region.Sign},
	{"Floor", 1, opkit.OnFloats, region.Floor},
	{"Ceil", 1, opkit.OnFloats, region.Ceil},
	{"Round", 11, opkit.OnFloats, region.Round},
	{"Sqrt", 1, opkit.OnFloats, region.Sqrt},
	{"Exp", 1, opkit.OnFloats, region.Exp},
	{"Log", 1, opkit.OnFloats, region.Log},
	{"Log1p", 29, opkit.OnFloats, region.Log1p},
	{"Tanh", 1, opkit.OnFloats, region.Tanh},
	{"Sigmoid", 1, opkit.OnFloats, region.Sigmoid},
	{"Softplus", 1, opkit.OnFloats, region.Softplus},
	{"Sin", 7, opkit.OnFloats, region.Sin},
	{"Cos", 7, opkit.OnFloats, region.Cos},
	{"Tan", 7, opkit.OnFloats, region.Tan},
	{"Asin", 7, opkit.OnFloats, region.Asin},
	{"Acos", 7, opkit.OnFloats, region.Acos},
	{"Atan", 7, opkit.OnFloats, region.Atan},
	{"Sinh", 9, opkit.OnFloats, region.Sinh},
	{"Cosh", 9, opkit.OnFloats, region.Cosh},
	{"Asinh", 9, opkit.OnFloats, region.Asinh},
	{"Acosh", 9, opkit.OnFloats, region.Acosh},
	{"Atanh", 9, opkit.OnFloats, region.Atanh},
	{"And", 1, opkit.OnBooleans, region.And},
	{"Or", 1, opkit.OnBooleans, region.Or},
	{"Xor", 1, opkit.OnBooleans, region.Xor},
	{"Not", 1, opkit.OnBooleans, region.Not},
	{"BitwiseAnd", 18, opkit.OnIntegers, region.And},
	{"BitwiseOr", 18, opkit.OnIntegers, region.Or},
	{"BitwiseXor", 18, opkit.OnIntegers, region.Xor},
	{"BitwiseNot", 18, opkit.OnIntegers, region.Not},
	{"Less", 1, opkit.OnNumbers, region.Less},
	{"LessOrEqual", 12, opkit.OnNumbers, region.LessOrEqual},
}

func init() {
	for _, p := range primitives {
		if p.f.Arity() == 2 {
			registerBinary(p.name, p.since, func() graph.Op { return primitiveFormula(p.class, p.f) })
		} else {
			registerElementwise(p.name, p.since, ops.Range{Min: 1, Max: 1}, func(*ops.Attrs) graph.Op { return primitiveFormula(p.class, p.f) })
		}
	}
	for name, f := range map[string]region.Func{"Sum": region.Add, "Min": region.Min, "Max": region.Max} {
		registerVariadic(name, opkit.OnNumbers, func(e expr, x []ref) ref { return e.fold(f, x) })
	}
	registerVariadic("Mean", opkit.OnFloats, func(e expr, x []ref) ref {
		return e.Apply(region.Div, e.fold(region.Add, x), e.Number(x[0], float64(len(x))))
	})
	registerBinary("Pow", 1, func() graph.Op { return &formula{class: opkit.OnNumbers, mixed: true, body: powBody} })
	registerUnary("Reciprocal", 1, opkit.OnFloats, func(e expr, x ref) ref { return e.Apply(region.Div, e.Number(x, 1), x) })
	registerUnary("Erf", 9, opkit.OnNumbers, func(e expr, x ref) ref { return e.Apply(region.Erf, e.asFloat(x)) })
	registerUnary("Expm1", 29, opkit.OnFloats, func(e expr, x ref) ref {
		// So small a number is its own result. The vector kernels would lose subnormals and the sign of zero.
		return e.where(e.less(e.Apply(region.Abs, x), e.Number(x, 0x1p-60)), x, e.Apply(region.Expm1, x))
	})
	registerElementwise("Mod", 10, ops.Range{Min: 2, Max: 2}, func(a *ops.Attrs) graph.Op {
		if a.Bool("fmod", false) {
			return primitiveFormula(opkit.OnNumbers, region.Fmod)
		}
		if a.Opset >= 28 {
			return primitiveFormula(opkit.OnNumbers, region.Mod)
		}
		return primitiveFormula(opkit.ElementClass{Name: "fmod=1, or else integer", Has: opkit.OnIntegers.Has}, region.Mod)
	})
	registerElementwise("BitShift", 11, ops.Range{Min: 2, Max: 2}, func(a *ops.Attrs) graph.Op {
		if a.Require("direction"); a.Choice("direction", "LEFT", "RIGHT") == "LEFT" {
			return primitiveFormula(opkit.OnIntegers, region.ShiftLeft)
		}
		return primitiveFormula(opkit.OnIntegers, region.ShiftRight)
	})
	registerElementwise("Clip", 1, ops.Range{Min: 1, Max: 1}, buildClipOfAttributes)
	registerElementwise("Clip", 11, ops.Range{Min: 1, Max: 3}, func(*ops.Attrs) graph.Op {
		return &formula{class: opkit.OnNumbers, body: clipBody, check: checkClipBounds, limits: true}
	})
}

func registerUnary(name string, since int, class opkit.ElementClass, body func(e expr, x ref) ref) {
	registerElementwise(name, since, ops.Range{Min: 1, Max: 1}, func(*ops.Attrs) graph.Op { return unaryFormula(class, body) })
}

func registerVariadic(name string, class opkit.ElementClass, body func(e expr, x []ref) ref) {
	registerElementwise(name, 1, ops.Range{Min: 1, Max: ops.Variadic}, func(*ops.Attrs) graph.Op {
		return &formula{class: class, body: func(e expr, x []ref) ref {
			return body(e, slices.DeleteFunc(x, func(r ref) bool { return r == omitted }))
		}}
	})
}

func (e expr) asFloat(x ref) ref {
	if e.Type(x).IsFloat() {
		return x
	}
	return e.Cast(x, tensor.Float64)
}

// powBody computes in a type that suits both operands. Integer powers of integers are exact.
func powBody(e expr, x []ref) ref {
	base, exponent := e.Type(x[0]), e.Type(x[1])
	common := tensor.Float64
	switch {
	case base == exponent, base.IsFloat() && exponent.IsInteger():
		common = base
	case base.IsInteger() && exponent.IsInteger():
		common = tensor.Int64
	}
	return e.Apply(region.Pow, e.Cast(x[0], common), e.Cast(x[1], common))
}

// clipLimits holds the default bounds of Clip, which make infinities finite.
var clipLimits = map[tensor.DType]float64{
	tensor.Float64: math.MaxFloat64, tensor.Float32: math.MaxFloat32, tensor.BFloat16: 0x1.fep127, tensor.Float16: 65504,
}

func clipBody(e expr, x []ref) ref {
	result, limit := x[0], clipLimits[e.first]
	if x[1] != omitted {
		result = e.Apply(region.Max, result, x[1])
	} else if limit > 0 {
		result = e.atLeast(result, -limit)
	}
	if x[2] != omitted {
		result = e.Apply(region.Min, result, x[2])
	} else if limit > 0 {
		result = e.atMost(result, limit)
	}
	return result
}

func checkClipBounds(in []graph.Type) error {
	for _, bound := range in[1:] {
		if bound.Rank() > 1 || bound.Shape.Size().Differs(graph.Known(1)) {
			return fmt.Errorf("a bound must be one number, got shape %s", bound.Shape)
		}
	}
	return nil
}

func buildClipOfAttributes(a *ops.Attrs) graph.Op {
	low, high := a.Float("min", -math.MaxFloat32), a.Float("max", math.MaxFloat32)
	return unaryFormula(opkit.OnFloats, func(e expr, x ref) ref { return e.atMost(e.atLeast(x, low), high) })
}
