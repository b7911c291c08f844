package devicetest

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

var specialFloats = []float64{
	math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 1, -1, 0.5, -0.5, 1.5, 2.5, 3, -3, 20, -20, 100, -100,
}

// floatFunction applies single functions to floats, among them NaN and the infinities.
func floatFunction(d *draw) []*graph.Value { return d.functions(d.float, d.seed, defaultSeeds) }

// typedFunction is floatFunction for the other element types.
func typedFunction(d *draw) []*graph.Value {
	types := slices.DeleteFunc(slices.Clone(commonTypes), func(t tensor.DType) bool { return t.IsFloat() && t != tensor.Float64 })
	return d.functions(inTurn(d, types...), d.seed/uint64(len(types)), defaultSeeds/len(types))
}

// functions applies enough of the functions of a type that so many turns in a row reach them all.
func (d *draw) functions(dtype tensor.DType, turn uint64, turns int) []*graph.Value {
	var programs []*region.Program
	for f := region.Cast + 1; f < region.FuncCount; f++ {
		if p, err := programOf(f, dtype); err == nil {
			programs = append(programs, p)
		}
	}
	d.accuracy = rounded
	var outputs []*graph.Value
	count := (len(programs) + turns - 1) / turns
	for i := range count {
		p, shape := programs[(int(turn%uint64(len(programs)))*count+i)%len(programs)], d.dims(0)
		var inputs []*graph.Value
		for i, t := range p.Inputs {
			inputs = append(inputs, d.edgy(t, pick(d, shape, d.Broadcastable(shape))))
			if i == 1 && p.Divisors() != nil {
				zero := d.op("Equal", nil, inputs[1], d.b.Const(ops.Make(t, []int64{0})))
				inputs[1] = d.op("Where", nil, zero, d.b.Const(ops.Make(t, []int64{1})), inputs[1])
			}
		}
		outputs = append(outputs, d.fused(p, inputs)...)
	}
	return outputs
}

// programOf returns the program of one function, or an error if that does not apply to the type.
func programOf(f region.Func, dtype tensor.DType) (*region.Program, error) {
	var b region.Builder
	if f == region.Where {
		return b.Finish(b.Apply(f, b.Input(tensor.Bool), b.Input(dtype), b.Input(dtype)))
	}
	var args []region.Ref
	for range f.Arity() {
		args = append(args, b.Widen(b.Input(dtype)))
	}
	if f.Compares() {
		return b.Finish(b.Apply(f, args...))
	}
	return b.Finish(b.Cast(b.Apply(f, args...), dtype))
}

// edgy is an input with the values at which functions tend to go wrong.
func (d *draw) edgy(dtype tensor.DType, shape []int) *graph.Value {
	switch {
	case dtype.IsFloat():
		return d.sprinkled(dtype, shape, 5, specialFloats...)
	case dtype == tensor.Bool:
		return d.input(dtype, shape...)
	}
	return d.fed(dtype, shape, func(s sample.Source) *tensor.Tensor {
		values, top := ops.Ints(s.Tensor(dtype, shape...)), int64(1)<<(dtype.Bits()-1)
		for i := range values {
			if s.Chance(5) {
				values[i] = sample.Pick(s, top, top-1, -1, int64(dtype.Bits()), s.Int64())
			}
		}
		return ops.Make(dtype, values, shape...)
	})
}

func (d *draw) fused(p *region.Program, inputs []*graph.Value) []*graph.Value {
	return d.add(ops.KilnDomain, "Fused", graph.Attrs{"program": p}, len(p.Outputs), inputs...)
}

// cast leaves out floats that the integer type cannot hold, for which ONNX defines no result.
func cast(d *draw) *graph.Value {
	from, to, shape := inTurn(d, commonTypes...), pick(d, commonTypes...), d.dims(0)
	attrs := graph.Attrs{"to": int64(to)}
	if !from.IsFloat() || !to.IsInteger() {
		return d.op("Cast", attrs, d.edgy(from, shape))
	}
	low := -100.0
	if to.IsUnsigned() {
		low = 0
	}
	return d.op("Cast", attrs, d.fed(from, shape, func(s sample.Source) *tensor.Tensor { return s.Uniform(from, low, 100, shape...) }))
}

// program is a random fused region. It is well conditioned: values stay small, and only inputs,
// which carry no rounding error, are compared.
func program(d *draw) []*graph.Value {
	d.accuracy = summed
	var b region.Builder
	var inputs []*graph.Value
	var given []region.Ref
	shape, bounds := d.dims(0), map[region.Ref]float64{}
	for i := range d.Between(1, 5) {
		dtype, part := pick(d, d.float, d.float, d.float, d.float, tensor.Int64, tensor.Bool), shape
		if i > 0 {
			part = d.Broadcastable(shape)
		}
		if dtype.IsFloat() && d.Chance(4) {
			inputs = append(inputs, d.sprinkled(dtype, part, 20, math.NaN()))
		} else {
			inputs = append(inputs, d.input(dtype, part...))
		}
		x := b.Cast(b.Input(dtype), tensor.Float32)
		if given, bounds[x] = append(given, x), 2; dtype.IsInteger() {
			bounds[x] = 9
		}
	}
	test := func() region.Ref {
		return b.Apply(pick(d, region.Less, region.LessOrEqual, region.Equal), pick(d, given...), pick(d, append(given, b.Number(given[0], 0))...))
	}
	values := slices.Clone(given)
	for range d.Between(1, 14) {
		x, y := values[len(values)-1], pick(d, values...)
		if d.Chance(3) {
			y = b.Number(x, pick(d, 0, 0.5, -1.25, 1, 2))
			bounds[y] = 2
		}
		if d.Chance(2) {
			x, y = y, x
		}
		z, bound := d.step(&b, x, y, bounds, test)
		if bound > 20 {
			z, bound = b.Apply(region.Tanh, b.Apply(region.Mul, z, b.Number(z, 1/bound))), 1
		}
		values, bounds[z] = append(values, z), bound
	}
	outputs := []region.Ref{b.Cast(values[len(values)-1], d.float)}
	for range d.IntN(3) {
		outputs = append(outputs, pick(d, b.Cast(pick(d, values...), d.float), test()))
	}
	return d.fused(ops.Must(b.Finish(outputs...)), inputs)
}

// step applies a random function, and returns a bound on the result's magnitude.
func (d *draw) step(b *region.Builder, x, y region.Ref, bounds map[region.Ref]float64, test func() region.Ref) (region.Ref, float64) {
	atLeastOne := func(v region.Ref) region.Ref { return b.Apply(region.Add, b.Apply(region.Abs, v), b.Number(v, 1)) }
	switch d.IntN(10) {
	case 0, 1, 2:
		return b.Apply(pick(d, region.Add, region.Sub), x, y), bounds[x] + bounds[y]
	case 3, 4:
		return b.Apply(region.Mul, x, y), bounds[x] * bounds[y]
	case 5:
		return b.Apply(pick(d, region.Min, region.Max), x, y), max(bounds[x], bounds[y])
	case 6:
		return b.Apply(region.Where, test(), x, y), max(bounds[x], bounds[y])
	case 7:
		return b.Apply(region.Div, x, atLeastOne(y)), bounds[x]
	case 8:
		return b.Apply(pick(d, region.Sqrt, region.Log, region.Neg), atLeastOne(x)), bounds[x] + 1
	default:
		return b.Apply(pick(d, region.Tanh, region.Sigmoid, region.Erf, region.Sin), x), 1
	}
}
