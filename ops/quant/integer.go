package quant

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() {
	operands := ops.Range{Min: 2, Max: IntegerOperands}
	ops.Register(
		ops.Def{Domain: ops.KilnDomain, Name: "IntegerMatMul", Since: 1, Inputs: operands, Build: func(a *ops.Attrs) graph.Op {
			return &IntegerProduct{Clamp: readClamp(a)}
		}},
		ops.Def{Domain: ops.KilnDomain, Name: "IntegerConv", Since: 1, Inputs: operands, Build: func(a *ops.Attrs) graph.Op {
			return &IntegerProduct{Conv: spatial.BuildConv(a), Clamp: readClamp(a)}
		}},
		ops.Def{Domain: ops.KilnDomain, Name: "IntegerAdd", Since: 1, Inputs: ops.Range{Min: 8, Max: 8}, Build: func(a *ops.Attrs) graph.Op {
			return &IntegerAdd{readClamp(a)}
		}},
	)
}

// IsByte reports whether a type is int8 or uint8.
func IsByte(dtype tensor.DType) bool { return dtype == tensor.Int8 || dtype == tensor.Uint8 }

// Clamp keep a quantised result within less than its type's range, as a Relu or a Clip would.
type Clamp struct{ Low, High int }

// NoClamp leave every int8 and uint8 as it is.
var NoClamp = Clamp{math.MinInt8, math.MaxUint8}

func readClamp(a *ops.Attrs) Clamp {
	l := Clamp{a.Int("low", NoClamp.Low), a.Int("high", NoClamp.High)}
	if l.Low > l.High {
		a.Failf("low is %d, which is above high, %d", l.Low, l.High)
	}
	return l
}

// Within returns the limits, narrowed to the range of int8 or uint8.
func (l Clamp) Within(dtype tensor.DType) Clamp {
	low, high := 0, math.MaxUint8
	if dtype == tensor.Int8 {
		low, high = math.MinInt8, math.MaxInt8
	}
	return Clamp{min(max(l.Low, low), high), min(max(l.High, low), high)}
}

// Round rounds to even, adds a zero point and applies the limits. NaN becomes the lowest value.
func (l Clamp) Round(x float32, zero int) int {
	if math.IsNaN(float64(x)) {
		return l.Low
	}
	return int(min(max(math.RoundToEven(float64(x))+float64(zero), float64(l.Low)), float64(l.High)))
}

func (l Clamp) store(out *tensor.Tensor, values []float32, zero *tensor.Tensor) {
	l, offset, rounded := l.Within(out.DType()), int(ops.Ints(zero)[0]), make([]int64, len(values))
	for i, v := range values {
		rounded[i] = int64(l.Round(v, offset))
	}
	ops.Store(out, rounded)
}

// The operands of an IntegerProduct. All but the first two may be omitted. A column is one of the
// result's last axis, or one of a convolution's channels.
const (
	IntegerX      = iota
	IntegerW      // the right factor, or the filter
	IntegerXZero  // one element
	IntegerWZero  // one element, or one for each column
	IntegerBias   // an int32 for each column
	IntegerScale  // one float32, or one for each column; without it the result is int32
	IntegerXScale // one float32, which multiplies the scale
	IntegerYZero  // one element; without it the result is not quantised
	IntegerOperands
)

// IntegerProduct is a matrix product or a convolution of 8-bit factors, into which the passes turn
// every quantised form. It sums (x-XZero)*(w-WZero) and the bias as int32, multiplies that by
// XScale*Scale in float32, rounds to even and adds YZero.
type IntegerProduct struct {
	Conv *spatial.Conv // nil for a matrix product
	Clamp
}

// base returns the operator that makes the sums, and how many operands it has.
func (op *IntegerProduct) base() (ops.Kernel, int) {
	if op.Conv != nil {
		return op.Conv, 3
	}
	return &linalg.MatMul{}, 2
}

// Columns returns the number of columns for the shape of W.
func (op *IntegerProduct) Columns(w graph.Shape) graph.Dim {
	switch {
	case op.Conv != nil:
		return w[0]
	case len(w) == 1:
		return graph.Known(1)
	default:
		return w[len(w)-1]
	}
}

// Infer implements graph.Op.
func (op *IntegerProduct) Infer(in []graph.Type) ([]graph.Type, error) {
	base, operands := op.base()
	sums, err := base.Infer([]graph.Type{in[IntegerX].As(tensor.Float64), in[IntegerW].As(tensor.Float64), {}}[:operands])
	if err != nil {
		return nil, err
	}
	var c opkit.OperandCheck
	c.That(IsByte(in[IntegerX].DType) && IsByte(in[IntegerW].DType), "the factors must hold int8 or uint8")
	cols, result := op.Columns(in[IntegerW].Shape), tensor.Int32
	check := func(operand int, name string, dtype tensor.DType, single, perColumn bool) {
		if t := in[operand]; t.Present() {
			size := t.Shape.Size()
			c.That(t.DType == dtype, "%s must hold %s", name, dtype)
			c.That(single && !size.Differs(graph.Known(1)) || perColumn && !size.Differs(cols), "%s cannot have %s elements", name, size)
		}
	}
	check(IntegerXZero, "the input's zero point", in[IntegerX].DType, true, false)
	check(IntegerWZero, "the weights' zero point", in[IntegerW].DType, true, true)
	check(IntegerBias, "the bias", tensor.Int32, false, true)
	check(IntegerScale, "the scale", tensor.Float32, true, true)
	check(IntegerXScale, "the input's scale", tensor.Float32, true, false)
	if in[IntegerScale].Present() {
		result = tensor.Float32
	}
	if zero := in[IntegerYZero]; zero.Present() {
		c.That(IsByte(zero.DType) && result == tensor.Float32, "a quantised result must have a scale and 8 bits")
		check(IntegerYZero, "the result's zero point", zero.DType, true, false)
		result = zero.DType
	}
	return c.Types(sums[0].As(result))
}

// inTurn returns the entry of a list for an element, where each entry serves a run of elements.
func inTurn(list []float64, run, element int, fallback float64) float64 {
	if len(list) == 0 {
		return fallback
	}
	return list[element/run%len(list)]
}

// centred returns a factor less its zero points, in float64, where sums of such products are exact.
func centred(factor, zero *tensor.Tensor, run int) *tensor.Tensor {
	values, zeros := ops.Floats(factor), ops.Floats(zero)
	for i := range values {
		values[i] -= inTurn(zeros, run, i, 0)
	}
	return ops.Must(tensor.FromSlice(values, factor.Shape()...))
}

// Eval implements Kernel.
func (op *IntegerProduct) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	filter, plane := 1, 1
	if op.Conv != nil {
		filter, plane = ops.Product(in[IntegerW].Shape()[1:]), ops.Product(out[0].Shape()[2:])
	}
	base, operands := op.base()
	factors := []*tensor.Tensor{centred(in[IntegerX], in[IntegerXZero], 1), centred(in[IntegerW], in[IntegerWZero], filter), nil}
	products, err := ops.EvalFirst(env, base, factors[:operands]...)
	if err != nil {
		return err
	}
	bias, scales, xScale := ops.Floats(in[IntegerBias]), ops.Floats(in[IntegerScale]), inTurn(ops.Floats(in[IntegerXScale]), 1, 0, 1)
	sums, scaled := make([]int32, products.Len()), make([]float32, products.Len())
	for i, sum := range ops.Floats(products) {
		sums[i] = int32(int64(sum + inTurn(bias, plane, i, 0)))
		scaled[i] = float32(sums[i]) * float32(xScale*inTurn(scales, plane, i, 1))
	}
	switch {
	case in[IntegerYZero] != nil:
		op.store(out[0], scaled, in[IntegerYZero])
	case in[IntegerScale] != nil:
		ops.Store(out[0], scaled)
	default:
		ops.Store(out[0], sums)
	}
	return nil
}

// IntegerAdd dequantises two 8-bit tensors of one shape, adds them in float32, and quantises the sum.
// Its operands are the two, and then a scale and a zero point for each of them and for the result.
type IntegerAdd struct{ Clamp }

// Infer implements graph.Op.
func (*IntegerAdd) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Shape("the second operand", in[1], in[0].Shape...)
	for i, like := range []graph.Type{in[0], in[1], in[7]} {
		scale, zero := in[2+2*i], in[3+2*i]
		c.That(IsByte(like.DType) && zero.DType == like.DType && scale.DType == tensor.Float32, "needs 8-bit values and float32 scales")
		c.Keep(opkit.CheckOneElement("a scale", scale))
		c.Keep(opkit.CheckOneElement("a zero point", zero))
	}
	return c.Types(in[0].As(in[7].DType))
}

// Eval implements Kernel.
func (op *IntegerAdd) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	sums, to := make([]float32, in[0].Len()), float32(ops.Floats(in[6])[0])
	for side := range 2 {
		scale := ops.Floats(in[2+2*side])[0]
		for i, v := range ops.Floats(centred(in[side], in[3+2*side], 1)) {
			sums[i] += float32(v * scale)
		}
	}
	for i := range sums {
		sums[i] /= to
	}
	op.store(out[0], sums, in[7])
	return nil
}

// Layout implements ops.LayoutUser.
func (*IntegerAdd) Layout([]graph.Type) ops.Layout { return ops.AnyShared }

// TableBytes implements ops.Tabulator.
func (*IntegerProduct) TableBytes(in, out []graph.Type) (bytes float64) {
	return new(spatial.Conv).TableBytes(in, out)
}

// MultiplyAdds implements ops.Multiplier.
func (op *IntegerProduct) MultiplyAdds(in, out []graph.Type) float64 {
	base, _ := op.base()
	return ops.MultiplyAdds(base, in, out)
}

// TakesEpilogue implements ops.EpilogueTaker.
func (*IntegerProduct) TakesEpilogue() {}

// Layout implements ops.LayoutUser.
func (op *IntegerProduct) Layout([]graph.Type) ops.Layout {
	if op.Conv != nil {
		return ops.ChannelsLast
	}
	return ops.AsGiven
}
