// Package sampling has the operators that draw random numbers.
// None of its names is promised.
package sampling

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/minifloat"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		randomFillDef("RandomNormal", true, 0), randomFillDef("RandomNormalLike", true, 1),
		randomFillDef("RandomUniform", false, 0), randomFillDef("RandomUniformLike", false, 1),
		ops.Def{Name: "Bernoulli", Since: 15, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return &Bernoulli{DType: opkit.DTypeAttr(a, "dtype", 0), Seed: readFloatSeed(a)}
		}},
	)
}

// readFloatSeed returns the node's own seed, or nil. Every float is a different seed.
func readFloatSeed(a *ops.Attrs) *uint64 {
	if !a.Has("seed") {
		return nil
	}
	return new(math.Float64bits(a.Float("seed", 0)))
}

// alwaysRandom is embedded by operators that draw whatever their operands are.
type alwaysRandom struct{}

// IsRandom implements Random.
func (alwaysRandom) IsRandom([]graph.Type) bool { return true }

// RandomFill is RandomNormal, RandomUniform, or a Like form, which has one operand and reads only its type.
type RandomFill struct {
	ops.AnyRank
	alwaysRandom
	Seed        *uint64
	DType       tensor.DType // zero for the operand's
	Shape       []int        // unless there is an operand
	Normal      bool
	Mean, Scale float64 // if Normal: element i is Mean + Scale*Normal(i)
	Low, High   float64 // if not: element i is Between(i, Low, High)
}

func randomFillDef(name string, normal bool, inputs int) ops.Def {
	return ops.Def{Name: name, Since: 1, Inputs: ops.Range{Min: inputs, Max: inputs}, Build: func(a *ops.Attrs) graph.Op {
		op := &RandomFill{Normal: normal, Seed: readFloatSeed(a), DType: opkit.DTypeAttr(a, "dtype", 0)}
		if inputs == 0 {
			a.Require("shape")
			op.Shape, op.DType = a.Ints("shape"), opkit.DTypeAttr(a, "dtype", tensor.Float32)
		}
		if normal {
			op.Mean, op.Scale = a.Float("mean", 0), a.Float("scale", 1)
		} else {
			op.Low, op.High = a.Float("low", 0), a.Float("high", 1)
		}
		return op
	}}
}

// randomRoundings holds the types that can be drawn.
var randomRoundings = map[tensor.DType]func(float64) float64{
	tensor.Float64:  func(x float64) float64 { return x },
	tensor.Float32:  func(x float64) float64 { return float64(float32(x)) },
	tensor.Float16:  func(x float64) float64 { return minifloat.Float16.Decode(minifloat.Float16.Encode(x, true)) },
	tensor.BFloat16: func(x float64) float64 { return minifloat.BFloat16.Decode(minifloat.BFloat16.Encode(x, true)) },
}

// Infer implements graph.Op.
func (op *RandomFill) Infer(in []graph.Type) ([]graph.Type, error) {
	result := graph.TensorOf(op.DType, graph.KnownShape(op.Shape...))
	if len(in) > 0 {
		result = in[0].As(cmp.Or(op.DType, in[0].DType))
	}
	if randomRoundings[result.DType] == nil {
		return nil, fmt.Errorf("cannot draw %s: set dtype to a float of 16 bits or more", result.DType)
	}
	return ops.Types(result)
}

// Eval implements Kernel.
func (op *RandomFill) Eval(env *ops.Env, _, out []*tensor.Tensor) error {
	source, round := env.Source(op.Seed), randomRoundings[out[0].DType()]
	values := make([]float64, out[0].Len())
	for i := range values {
		if op.Normal {
			values[i] = math.FMA(op.Scale, source.Normal(uint64(i)), op.Mean)
		} else {
			values[i] = source.Between(uint64(i), op.Low, op.High, round)
		}
	}
	ops.Store(out[0], values)
	return nil
}

// Bernoulli gives 1 where Uniform(i) is less than element i of its operand, and otherwise 0.
type Bernoulli struct {
	ops.AnyRank
	alwaysRandom
	Seed  *uint64
	DType tensor.DType // zero for the operand's
}

// Infer implements graph.Op.
func (op *Bernoulli) Infer(in []graph.Type) ([]graph.Type, error) {
	result := in[0].As(cmp.Or(op.DType, in[0].DType))
	if !opkit.OnReals.Has(result.DType) {
		return nil, fmt.Errorf("cannot draw %s", result.DType)
	}
	return []graph.Type{result}, ops.SameFloat(in...)
}

// Eval implements Kernel.
func (op *Bernoulli) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	source, drawn := env.Source(op.Seed), make([]bool, in[0].Len())
	for i, p := range ops.Floats(in[0]) {
		drawn[i] = source.Uniform(uint64(i)) < p
	}
	ops.Store(out[0], drawn)
	return nil
}
