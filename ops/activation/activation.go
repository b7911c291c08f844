// Package activation has the functions that recurrent and fused operators name in an attribute.
// None of its names is promised.
package activation

import (
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/ops"
)

// Function is an activation with its parameters.
type Function struct {
	Params []float64 // the defaults, until the caller sets them; alpha comes first
	eval   func(x float64, p []float64) float64
}

// Keyed by lower-case name. The defaults are those of the ONNX operators of the same names.
var functions = map[string]Function{
	"relu":        {nil, func(x float64, _ []float64) float64 { return max(x, 0) }},
	"tanh":        {nil, func(x float64, _ []float64) float64 { return math.Tanh(x) }},
	"sigmoid":     {nil, func(x float64, _ []float64) float64 { return sigmoid(x) }},
	"swish":       {nil, func(x float64, _ []float64) float64 { return x * sigmoid(x) }},
	"softsign":    {nil, func(x float64, _ []float64) float64 { return x / (1 + math.Abs(x)) }},
	"softplus":    {nil, func(x float64, _ []float64) float64 { return softplus(x) }},
	"hardswish":   {nil, func(x float64, _ []float64) float64 { return x * min(max(x/6+0.5, 0), 1) }},
	"affine":      {[]float64{1, 0}, func(x float64, p []float64) float64 { return p[0]*x + p[1] }},
	"leakyrelu":   {[]float64{0.01}, func(x float64, p []float64) float64 { return max(x, 0) + p[0]*min(x, 0) }},
	"scaledtanh":  {[]float64{1, 1}, func(x float64, p []float64) float64 { return p[0] * math.Tanh(p[1]*x) }},
	"hardsigmoid": {[]float64{0.2, 0.5}, func(x float64, p []float64) float64 { return min(max(p[0]*x+p[1], 0), 1) }},
	"elu":         {[]float64{1}, func(x float64, p []float64) float64 { return elu(x, p[0]) }},
	"selu": {[]float64{1.6732632423543772, 1.0507009873554805},
		func(x float64, p []float64) float64 { return p[1] * elu(x, p[0]) }},
	"clip": {[]float64{math.Inf(-1), math.Inf(1)},
		func(x float64, p []float64) float64 { return min(max(x, p[0]), p[1]) }},
	"thresholdedrelu": {[]float64{1}, func(x float64, p []float64) float64 {
		if x > p[0] {
			return x
		}
		return 0
	}},
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func elu(x, alpha float64) float64 { return max(x, 0) + alpha*math.Expm1(min(x, 0)) }

// Named returns the function of a name in any case, and rejects the node if there is none.
func Named(a *ops.Attrs, name string) Function {
	f, ok := functions[strings.ToLower(name)]
	if !ok {
		a.Failf("activation %q is not known", name)
	}
	f.Params = slices.Clone(f.Params)
	return f
}

// At returns the function's value. The zero Function is the identity.
func (f Function) At(x float64) float64 {
	if f.eval == nil {
		return x
	}
	return f.eval(x, f.Params)
}

// Apply replaces each value with the function of it.
func (f Function) Apply(values []float64) {
	for i, x := range values {
		values[i] = f.At(x)
	}
}
