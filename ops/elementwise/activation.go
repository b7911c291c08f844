package elementwise

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/region"
)

func init() {
	registerUnary("Relu", 1, opkit.OnNumbers, func(e expr, x ref) ref { return e.atLeast(x, 0) })
	registerUnary("HardSwish", 14, opkit.OnFloats, func(e expr, x ref) ref { return e.mul(x, e.hardSigmoid(x, 1.0/6, 0.5)) })
	registerUnary("Softsign", 1, opkit.OnFloats, func(e expr, x ref) ref {
		return e.Apply(region.Div, x, e.plus(e.Apply(region.Abs, x), 1))
	})
	registerUnary("Mish", 18, opkit.OnFloats, func(e expr, x ref) ref {
		return e.mul(x, e.Apply(region.Tanh, e.Apply(region.Softplus, x)))
	})
	registerWithAlpha("Swish", 24, 1, expr.swish)
	registerWithAlpha("Elu", 1, 1, expr.elu)
	registerWithAlpha("LeakyRelu", 1, 0.01, func(e expr, x ref, alpha float64) ref { return e.ifNegative(x, e.times(x, alpha)) })
	registerWithAlpha("Celu", 12, 1, func(e expr, x ref, alpha float64) ref {
		return e.ifNegative(x, e.times(e.Apply(region.Expm1, e.times(x, 1/alpha)), alpha))
	})
	// ThresholdedRelu was an experimental operator, with the same meaning, before opset 10.
	registerElementwise("ThresholdedRelu", 1, ops.Range{Min: 1, Max: 1}, func(a *ops.Attrs) graph.Op {
		return formulaWithAlpha(a.Float("alpha", 1), func(e expr, x ref, alpha float64) ref {
			return e.where(e.less(e.Number(x, alpha), x), x, e.Number(x, 0))
		}).as(ops.Decides)
	})
	registerElementwise("Selu", 1, ops.Range{Min: 1, Max: 1}, buildSelu)
	registerElementwise("Shrink", 9, ops.Range{Min: 1, Max: 1}, buildShrink)
	registerElementwise("PRelu", 1, ops.Range{Min: 2, Max: 2}, buildPRelu)
	registerElementwise("HardSigmoid", 1, ops.Range{Min: 1, Max: 1}, func(a *ops.Attrs) graph.Op {
		alpha, beta := a.Float("alpha", 0.2), a.Float("beta", 0.5)
		return unaryFormula(opkit.OnFloats, func(e expr, x ref) ref { return e.hardSigmoid(x, alpha, beta) })
	})
	registerElementwise("Gelu", 20, ops.Range{Min: 1, Max: 1}, func(a *ops.Attrs) graph.Op {
		return unaryFormula(opkit.OnFloats, readGelu(a))
	})
	registerElementwise("GeGLU", 29, ops.Range{Min: 2, Max: 2}, func(a *ops.Attrs) graph.Op { return gatedUnit(readGelu(a)) })
	registerElementwise("SwiGLU", 28, ops.Range{Min: 2, Max: 2}, func(a *ops.Attrs) graph.Op {
		alpha := a.Float("alpha", 1)
		return gatedUnit(func(e expr, x ref) ref { return e.swish(x, alpha) })
	})
	ops.Register(
		biasedActivation("Gelu", ops.Range{Min: 1, Max: 1}, expr.gelu),
		biasedActivation("BiasGelu", ops.Range{Min: 2, Max: 2}, expr.gelu),
		biasedActivation("FastGelu", ops.Range{Min: 1, Max: 2}, expr.tanhGelu),
		ops.Def{Domain: ops.MicrosoftDomain, Name: "QuickGelu", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return formulaWithAlpha(a.Float("alpha", 1.702), expr.swish)
		}},
	)
}

func registerWithAlpha(name string, since int, fallback float32, body func(e expr, x ref, alpha float64) ref) {
	registerElementwise(name, since, ops.Range{Min: 1, Max: 1}, func(a *ops.Attrs) graph.Op {
		return formulaWithAlpha(a.Float("alpha", fallback), body)
	})
}

func formulaWithAlpha(alpha float64, body func(e expr, x ref, alpha float64) ref) *formula {
	return unaryFormula(opkit.OnFloats, func(e expr, x ref) ref { return body(e, x, alpha) })
}

func readGelu(a *ops.Attrs) func(e expr, x ref) ref {
	if a.Choice("approximate", "none", "tanh") == "tanh" {
		return expr.tanhGelu
	}
	return expr.gelu
}

// gatedUnit activates its first operand and multiplies by its second, which does not broadcast.
func gatedUnit(activate func(e expr, x ref) ref) *formula {
	return &formula{
		class: opkit.OnFloats,
		body:  func(e expr, x []ref) ref { return e.mul(activate(e, x[0]), x[1]) },
		check: func(in []graph.Type) error {
			var c opkit.OperandCheck
			c.Shape("B", in[1], in[0].Shape...)
			return c.Err()
		},
	}
}

// biasedActivation is an operator of com.microsoft that first adds its second operand, if it has one.
func biasedActivation(name string, inputs ops.Range, activate func(e expr, x ref) ref) ops.Def {
	return ops.Def{Domain: ops.MicrosoftDomain, Name: name, Since: 1, Inputs: inputs, Build: func(*ops.Attrs) graph.Op {
		return &formula{
			class: opkit.OnFloats,
			check: func(in []graph.Type) error { return opkit.CheckFits("the bias", in[len(in)-1].Shape, in[0].Shape) },
			body: func(e expr, x []ref) ref {
				if len(x) > 1 && x[1] != omitted {
					return activate(e, e.add(x[0], x[1]))
				}
				return activate(e, x[0])
			},
		}
	}}
}

func (e expr) swish(x ref, alpha float64) ref {
	return e.mul(x, e.Apply(region.Sigmoid, e.times(x, alpha)))
}

func (e expr) elu(x ref, alpha float64) ref {
	return e.ifNegative(x, e.times(e.Apply(region.Expm1, x), alpha))
}

func (e expr) hardSigmoid(x ref, alpha, beta float64) ref {
	return e.atMost(e.atLeast(e.plus(e.times(x, alpha), beta), 0), 1)
}

func (e expr) gelu(x ref) ref {
	return e.mul(e.times(x, 0.5), e.plus(e.Apply(region.Erf, e.times(x, 1/math.Sqrt2)), 1))
}

// tanhGelu uses (1+tanh(u))/2 = sigmoid(2u), which is shorter and does not cancel for negative x.
func (e expr) tanhGelu(x ref) ref {
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	return e.mul(x, e.Apply(region.Sigmoid, e.mul(x, e.plus(e.times(e.mul(x, x), 0.044715*linear), linear))))
}

func buildSelu(a *ops.Attrs) graph.Op {
	alpha, gamma := a.Float("alpha", 1.6732632), a.Float("gamma", 1.050701)
	if a.Opset < 6 {
		alpha, gamma = a.Float("alpha", 1.6732), a.Float("gamma", 1.0507)
	}
	return unaryFormula(opkit.OnFloats, func(e expr, x ref) ref { return e.times(e.elu(x, alpha), gamma) })
}

func buildShrink(a *ops.Attrs) graph.Op {
	bias, lambda := a.Float("bias", 0), a.Float("lambd", 0.5)
	return unaryFormula(opkit.OnNumbers, func(e expr, x ref) ref {
		wide := e.asFloat(x)
		shifted := func(by float64) ref {
			if by != math.Trunc(by) || wide == x {
				return e.Cast(e.plus(wide, by), e.Type(x))
			}
			return e.plus(x, by) // a whole bias keeps large integers exact
		}
		above := e.where(e.less(e.Number(wide, lambda), wide), shifted(-bias), e.Number(x, 0))
		return e.where(e.less(wide, e.Number(wide, -lambda)), shifted(bias), above)
	}).as(ops.Decides)
}

func buildPRelu(a *ops.Attrs) graph.Op {
	op := &formula{
		class: opkit.OnNumbers,
		body:  func(e expr, x []ref) ref { return e.ifNegative(x[0], e.mul(x[0], x[1])) },
		check: func(in []graph.Type) error { return opkit.CheckFits("the slope", in[1].Shape, in[0].Shape) },
	}
	if a.Opset >= 7 {
		return op
	}
	// A list of slopes was one for each channel.
	return &AxisAligned{op: op, axis: func(x, slope graph.Shape) int {
		if len(slope) == 1 && len(x) > 1 {
			return 1
		}
		return len(x) - len(slope)
	}}
}
