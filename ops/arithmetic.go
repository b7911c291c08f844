package ops

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// primitives are the operators that are one function of package region.
var primitives = []struct {
	name  string
	since int
	class elementClass
	f     region.Func
}{
	{"Add", 1, onNumbers, region.Add},
	{"Sub", 1, onNumbers, region.Sub},
	{"Mul", 1, onNumbers, region.Mul},
	{"Div", 1, onNumbers, region.Div},
	{"Neg", 1, onNumbers, region.Neg},
	{"Abs", 1, onNumbers, region.Abs},
	{"Sign", 9, onNumbers, region.Sign},
	{"Floor", 1, onFloats, region.Floor},
	{"Ceil", 1, onFloats, region.Ceil},
	{"Round", 11, onFloats, region.Round},
	{"Sqrt", 1, onFloats, region.Sqrt},
	{"Exp", 1, onFloats, region.Exp},
	{"Log", 1, onFloats, region.Log},
	{"Log1p", 29, onFloats, region.Log1p},
	{"Tanh", 1, onFloats, region.Tanh},
	{"Sigmoid", 1, onFloats, region.Sigmoid},
	{"Softplus", 1, onFloats, region.Softplus},
	{"Sin", 7, onFloats, region.Sin},
	{"Cos", 7, onFloats, region.Cos},
	{"Tan", 7, onFloats, region.Tan},
	{"Asin", 7, onFloats, region.Asin},
	{"Acos", 7, onFloats, region.Acos},
	{"Atan", 7, onFloats, region.Atan},
	{"Sinh", 9, onFloats, region.Sinh},
	{"Cosh", 9, onFloats, region.Cosh},
	{"Asinh", 9, onFloats, region.Asinh},
	{"Acosh", 9, onFloats, region.Acosh},
	{"Atanh", 9, onFloats, region.Atanh},
	{"And", 1, onBooleans, region.And},
	{"Or", 1, onBooleans, region.Or},
	{"Xor", 1, onBooleans, region.Xor},
	{"Not", 1, onBooleans, region.Not},
	{"BitwiseAnd", 18, onIntegers, region.And},
	{"BitwiseOr", 18, onIntegers, region.Or},
	{"BitwiseXor", 18, onIntegers, region.Xor},
	{"BitwiseNot", 18, onIntegers, region.Not},
	{"Less", 1, onNumbers, region.Less},
	{"LessOrEqual", 12, onNumbers, region.LessOrEqual},
}

func init() {
	for _, p := range primitives {
		if p.f.Arity() == 2 {
			registerBinary(p.name, p.since, func() graph.Op { return primitiveFormula(p.class, p.f) })
		} else {
			registerElementwise(p.name, p.since, Range{1, 1}, func(*Attrs) graph.Op { return primitiveFormula(p.class, p.f) })
		}
	}
	for name, f := range map[string]region.Func{"Sum": region.Add, "Min": region.Min, "Max": region.Max} {
		registerVariadic(name, onNumbers, func(e expr, x []ref) ref { return e.fold(f, x) })
	}
	registerVariadic("Mean", onFloats, func(e expr, x []ref) ref {
		return e.Apply(region.Div, e.fold(region.Add, x), e.Number(x[0], float64(len(x))))
	})
	registerBinary("Pow", 1, func() graph.Op { return &formula{class: onNumbers, mixed: true, body: powBody} })
	registerUnary("Reciprocal", 1, onFloats, func(e expr, x ref) ref { return e.Apply(region.Div, e.Number(x, 1), x) })
	registerUnary("Erf", 9, onNumbers, func(e expr, x ref) ref { return e.Apply(region.Erf, e.asFloat(x)) })
	registerUnary("Expm1", 29, onFloats, func(e expr, x ref) ref {
		// So small a number is its own result. The vector kernels would lose subnormals and the sign of zero.
		return e.where(e.less(e.Apply(region.Abs, x), e.Number(x, 0x1p-60)), x, e.Apply(region.Expm1, x))
	})
	registerElementwise("Mod", 10, Range{2, 2}, func(a *Attrs) graph.Op {
		if a.Bool("fmod", false) {
			return primitiveFormula(onNumbers, region.Fmod)
		}
		if a.Opset >= 28 {
			return primitiveFormula(onNumbers, region.Mod)
		}
		return primitiveFormula(elementClass{"fmod=1, or else integer", onIntegers.has}, region.Mod)
	})
	registerElementwise("BitShift", 11, Range{2, 2}, func(a *Attrs) graph.Op {
		if a.Require("direction"); a.Choice("direction", "LEFT", "RIGHT") == "LEFT" {
			return primitiveFormula(onIntegers, region.ShiftLeft)
		}
		return primitiveFormula(onIntegers, region.ShiftRight)
	})
	registerElementwise("Clip", 1, Range{1, 1}, buildClipOfAttributes)
	registerElementwise("Clip", 11, Range{1, 3}, func(*Attrs) graph.Op {
		return &formula{class: onNumbers, body: clipBody, check: checkClipBounds}
	})
}

func registerUnary(name string, since int, class elementClass, body func(e expr, x ref) ref) {
	registerElementwise(name, since, Range{1, 1}, func(*Attrs) graph.Op { return unaryFormula(class, body) })
}

func registerVariadic(name string, class elementClass, body func(e expr, x []ref) ref) {
	registerElementwise(name, 1, Range{1, Variadic}, func(*Attrs) graph.Op {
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

func buildClipOfAttributes(a *Attrs) graph.Op {
	low, high := a.Float("min", -math.MaxFloat32), a.Float("max", math.MaxFloat32)
	return unaryFormula(onFloats, func(e expr, x ref) ref { return e.atMost(e.atLeast(x, low), high) })
}
