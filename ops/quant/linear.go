// Package quant has the operators that quantise, dequantise and multiply quantised tensors.
// None of its names is promised.
package quant

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/elementwise"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	scaled := ops.Range{Min: 2, Max: 3}
	ops.Register(
		ops.Def{Name: "QuantizeLinear", Since: 10, Inputs: scaled, Build: buildQuantize},
		ops.Def{Name: "DequantizeLinear", Since: 10, Inputs: scaled, Build: func(a *ops.Attrs) graph.Op {
			return &Dequantize{granularity: readGranularity(a), to: typeSince(a, 23, "output_dtype")}
		}},
		ops.Def{Name: "DynamicQuantizeLinear", Since: 11, Inputs: ops.Range{Min: 1, Max: 1}, Outputs: ops.Range{Min: 1, Max: 3},
			Build: func(*ops.Attrs) graph.Op { return DynamicQuantize{} }},
	)
}

// typeSince reads an element type that came with an opset. It is 0 if the node leaves it open.
func typeSince(a *ops.Attrs, opset int, name string) tensor.DType {
	if a.Opset < opset || a.Int(name, 0) == 0 {
		return 0
	}
	return opkit.DTypeAttr(a, name, 0)
}

// IsQuantized reports whether QuantizeLinear can give a type.
func IsQuantized(dtype tensor.DType) bool {
	return dtype.IsInteger() && dtype.Bits() <= 16 || dtype.IsFloat() && dtype.Bits() <= 8 && dtype != tensor.Float8E8M0
}

func isWideFloat(dtype tensor.DType) bool { return dtype.IsFloat() && dtype.Bits() >= 16 }

// granularity says which scale and zero point serve each element: one for all, one for each
// position on an axis, or one for each block along it.
type granularity struct {
	ops.AnyRank
	Axis, Block int
}

func readGranularity(a *ops.Attrs) granularity {
	g := granularity{Axis: a.Int("axis", 1)} // quantisers used it before opset 13 had it
	if a.Opset >= 21 {
		if g.Block = a.Int("block_size", 0); g.Block < 0 {
			a.Failf("block_size is %d, want 0 or more", g.Block)
		}
	}
	return g
}

// mayBeSingle reports whether an operand may be a scalar or a list of one.
func mayBeSingle(t graph.Type) bool { return t.Rank() <= 1 && opkit.CheckOneElement("", t) == nil }

func (g *granularity) check(c *opkit.OperandCheck, x, scale, zero graph.Type) {
	if zero.Ranked && scale.Ranked && (!mayBeSingle(zero) || !mayBeSingle(scale)) {
		c.Shape("the zero point", zero, scale.Shape...)
	}
	if !x.Ranked || mayBeSingle(scale) {
		return
	}
	axis, err := ops.Axis(g.Axis, x.Rank())
	if c.Keep(err); err != nil {
		return
	}
	want := x.Shape[axis : axis+1]
	if g.Block > 0 {
		want = slices.Clone(x.Shape)
		if want[axis] = graph.Unknown(); !x.Shape[axis].Is(0) {
			want[axis] = x.Shape[axis].Plus(-1).Div(graph.Known(g.Block)).Plus(1)
		}
	}
	c.Shape("the scale", scale, want...)
}

// update replaces each of the values, which have x's shape, with f of it, its scale and its zero point.
func (g *granularity) update(values []float64, x *tensor.Tensor, scales []float64, zero *tensor.Tensor, f func(x, scale, zero float64) float64) {
	zeros := ops.Floats(zero)
	if zero == nil {
		zeros = make([]float64, len(scales))
	}
	if len(scales) == 1 || len(values) == 0 {
		for i, v := range values {
			values[i] = f(v, scales[0], zeros[0])
		}
		return
	}
	_, size, inner := ops.Around(x.Shape(), ops.Must(ops.Axis(g.Axis, x.Rank())))
	for run := range len(values) / inner {
		at, step := run%size, 0
		if g.Block > 0 {
			at, step = (run/size*((size-1)/g.Block+1)+at/g.Block)*inner, 1
		}
		for i := run * inner; i < (run+1)*inner; i, at = i+1, at+step {
			values[i] = f(values[i], scales[at], zeros[at])
		}
	}
}

// Layout implements ops.LayoutUser. One scale has no use for an axis.
func (*granularity) Layout(in []graph.Type) ops.Layout {
	if scale := in[1]; scale.Ranked && scale.Rank() <= 1 && scale.Shape.Size().Is(1) {
		return ops.AnyOfFirst
	}
	return ops.AsGiven
}

// KeepsRowsApart implements ops.RowKeeper.
func (g *granularity) KeepsRowsApart(r *ops.Rows) bool {
	scale := r.In[1]
	return r.Only(0) && (scale.Shape.Size().Is(1) || scale.Rank() == 1 && r.In[0].Rank() > 1 && r.FromFront(g.Axis) != r.Axis)
}

// rounded returns the values as a floating-point type holds them.
func rounded(values []float64, dtype tensor.DType) []float64 {
	return ops.Floats(ops.Make(dtype, values, len(values)))
}

// narrowing returns the function that adds a zero point to a scaled value, ready to be stored as
// a quantised type. For integers NaN becomes the lowest value, as in ONNX Runtime.
func narrowing(dtype tensor.DType) func(x, zero float64) float64 {
	if dtype.IsFloat() {
		return func(x, zero float64) float64 { return x - (0 - zero) } // keeps the sign of -0
	}
	low, levels := 0.0, math.Ldexp(1, dtype.Bits())
	if !dtype.IsUnsigned() {
		low = -levels / 2
	}
	return func(x, zero float64) float64 {
		if math.IsNaN(x) {
			return low
		}
		return min(max(math.RoundToEven(x)+zero, low), low+levels-1)
	}
}

// Quantize divides by a scale, rounds and adds a zero point.
type Quantize struct {
	granularity
	cast      elementwise.Cast // To is 0 if the zero point decides
	Precision tensor.DType
}

func buildQuantize(a *ops.Attrs) graph.Op {
	op := &Quantize{granularity: readGranularity(a), Precision: typeSince(a, 23, "precision")}
	op.cast = elementwise.Cast{To: typeSince(a, 21, "output_dtype"), Unsaturated: a.Opset >= 19 && !a.Bool("saturate", true)}
	if op.Precision != 0 && !isWideFloat(op.Precision) {
		a.Failf("precision is %s, want a float of 16 bits or more", op.Precision)
	}
	return op
}

// Infer implements graph.Op.
func (op *Quantize) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	x, scale, to := in[0].DType, in[1].DType, cmp.Or(op.cast.To, in[2].DType, tensor.Uint8)
	c.That(isWideFloat(x) || x == tensor.Int32, "cannot quantise %s", x)
	c.That(isWideFloat(scale) || scale == tensor.Int32 || scale == tensor.Float8E8M0, "the scale cannot be of type %s", scale)
	c.That(IsQuantized(to), "cannot quantise to %s", to)
	c.That(!in[2].Present() || in[2].DType == to, "output_dtype is %s, but the zero point is not", to)
	op.check(&c, in[0], in[1], in[2])
	return c.Types(in[0].As(to))
}

// Eval implements ops.Kernel.
func (op *Quantize) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	return op.evalMoved(env, in, out, 0)
}

// Bounds returns the levels that result if each value first moves down, and up, by a share of the
// range that the levels cover. The levels of a float type are uneven, so there it is a share of the value.
func (op *Quantize) Bounds(env *ops.Env, in []*tensor.Tensor, to tensor.DType, share float64) (low, high []float64) {
	moved := func(share float64) []float64 {
		out := ops.Must(tensor.New(to, in[0].Shape()...))
		ops.Must0(op.evalMoved(env, in, []*tensor.Tensor{out}, share))
		return ops.Floats(out)
	}
	return moved(-share), moved(share)
}

func (op *Quantize) evalMoved(env *ops.Env, in, out []*tensor.Tensor, share float64) error {
	precision := cmp.Or(op.Precision, in[1].DType())
	switch precision {
	case tensor.Int32:
		precision = tensor.Float64
	case tensor.Float8E8M0:
		precision = tensor.Float32
	}
	values, scales := rounded(ops.Floats(in[0]), precision), rounded(ops.Floats(in[1]), precision)
	op.update(values, in[0], scales, nil, func(x, scale, _ float64) float64 { return x / scale })
	values = rounded(values, precision)
	for i := 0; share != 0 && i < len(values); i++ {
		if to := out[0].DType(); to.IsFloat() {
			values[i] *= 1 + math.Copysign(1, values[i])*share
		} else {
			values[i] += math.Ldexp(share, to.Bits())
		}
	}
	narrow := narrowing(out[0].DType())
	op.update(values, in[0], scales, in[2], func(x, _, zero float64) float64 { return narrow(x, zero) })
	cast := op.cast
	cast.To = out[0].DType()
	return cast.Eval(env, []*tensor.Tensor{ops.Must(tensor.FromSlice(values, in[0].Shape()...))}, out)
}

// FloatRole implements ops.FloatUser.
func (*Quantize) FloatRole([]graph.Type) ops.FloatRole { return ops.TypeBound }

// Dequantize subtracts a zero point and multiplies by a scale.
type Dequantize struct {
	granularity
	to tensor.DType // 0 if the scale decides
}

// Infer implements graph.Op.
func (op *Dequantize) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	to := cmp.Or(op.to, in[1].DType)
	c.That(IsQuantized(in[0].DType) || in[0].DType == tensor.Int32, "cannot dequantise %s", in[0].DType)
	c.Keep(ops.SameFloat(in[1]))
	c.That(isWideFloat(to), "cannot dequantise to %s", to)
	c.Keep(ops.SameDType(in[0], in[2]))
	op.check(&c, in[0], in[1], in[2])
	return c.Types(in[0].As(to))
}

// Eval implements ops.Kernel.
func (op *Dequantize) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	values := ops.Floats(in[0])
	op.update(values, in[0], ops.Floats(in[1]), in[2], func(x, scale, zero float64) float64 { return (x - zero) * scale })
	ops.Store(out[0], values)
	return nil
}

// DynamicQuantize spreads the range of its input, widened to include zero, over uint8.
type DynamicQuantize struct{ ops.AnyRank }

// Infer implements graph.Op.
func (DynamicQuantize) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].DType != tensor.Float32 {
		return nil, errors.New("the input must hold float32")
	}
	return ops.Types(in[0].As(tensor.Uint8), graph.TensorOf(tensor.Float32, nil), graph.TensorOf(tensor.Uint8, nil))
}

// SharesScale returns how many elements have one scale.
func (DynamicQuantize) SharesScale(in []graph.Type) int {
	size, _ := in[0].Shape.Size().Int()
	return size
}

// Eval implements ops.Kernel.
func (DynamicQuantize) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	x, y := ops.Must(tensor.Data[float32](in[0])), ops.Must(tensor.Data[uint8](out[0]))
	var low, high float32
	for _, v := range x {
		low, high = min(low, v), max(high, v)
	}
	scale, narrow := cmp.Or((high-low)/math.MaxUint8, 1), narrowing(tensor.Uint8)
	zero := narrow(float64(-low/scale), 0)
	for i, v := range x {
		y[i] = uint8(narrow(float64(v/scale), zero))
	}
	ops.Store(out[1], []float32{scale})
	ops.Store(out[2], []float64{zero})
	return nil
}

// Layout implements ops.LayoutUser.
func (DynamicQuantize) Layout([]graph.Type) ops.Layout { return ops.AnyOfFirst }
