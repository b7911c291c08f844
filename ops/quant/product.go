package quant

import (
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "MatMulInteger", Since: 10, Inputs: ops.Range{Min: 2, Max: 4},
			Build: func(*ops.Attrs) graph.Op { return &integerProduct{product: matMul{&linalg.MatMul{}}} }},
		ops.Def{Name: "ConvInteger", Since: 10, Inputs: ops.Range{Min: 2, Max: 4},
			Build: func(a *ops.Attrs) graph.Op { return &integerProduct{product: conv{spatial.BuildConv(a)}} }},
		ops.Def{Name: "QLinearMatMul", Since: 10, Inputs: ops.Range{Min: 8, Max: 8},
			Build: func(*ops.Attrs) graph.Op { return &scaledProduct{product: matMul{&linalg.MatMul{}}} }},
		ops.Def{Name: "QLinearConv", Since: 10, Inputs: ops.Range{Min: 8, Max: 9},
			Build: func(a *ops.Attrs) graph.Op { return &scaledProduct{product: conv{spatial.BuildConv(a)}} }},
	)
}

// IsProduct reports whether op is one of those that a pass turns into an [ops.IntegerProduct].
func IsProduct(op graph.Op) bool {
	switch op.(type) {
	case *integerProduct, *scaledProduct:
		return true
	default:
		return false
	}
}

// product is a matrix product or a convolution. It runs in float64, where sums of products of
// bytes are exact. Side 0 is its left factor and side 1 its right.
type product interface {
	ops.Kernel
	// channels returns the finest shape that a factor's scale or zero point may have, so that it
	// is constant over each sum. A list runs along listAxis.
	channels(side int, factor graph.Shape) (shape graph.Shape, listAxis int)
	// spread returns a factor's scale, shaped by aligned, for each of the sums.
	spread(scale *tensor.Tensor, factors [2]*tensor.Tensor, sums []int) []float64
}

type matMul struct{ *linalg.MatMul }

func (matMul) channels(side int, factor graph.Shape) (graph.Shape, int) {
	if len(factor) == 1 {
		return graph.KnownShape(1), 0
	}
	shape := slices.Clone(factor)
	shape[len(shape)-1-side] = graph.Known(1)
	return shape, len(shape) - 2 + side
}

func (m matMul) spread(scale *tensor.Tensor, factors [2]*tensor.Tensor, _ []int) []float64 {
	g := m.Geometry(factors[0].Shape(), factors[1].Shape())
	return ops.Floats(ops.BroadcastTo(scale, append(g.Batch, g.M, g.N)))
}

type conv struct{ *spatial.Conv }

func (conv) channels(side int, factor graph.Shape) (graph.Shape, int) {
	shape := slices.Repeat(graph.KnownShape(1), len(factor))
	if side == 1 {
		shape[0] = factor[0]
	}
	return shape, 0
}

func (conv) spread(scale *tensor.Tensor, _ [2]*tensor.Tensor, sums []int) []float64 {
	return spatial.BiasPlanes(scale, sums)
}

// aligned returns the shape in which a scale or zero point broadcasts against its factor.
func aligned(p product, side int, factor, parameter graph.Shape) (shape, finest graph.Shape) {
	finest, axis := p.channels(side, factor)
	if len(parameter) != 1 {
		return parameter, finest
	}
	shape = slices.Repeat(graph.KnownShape(1), len(factor))
	shape[axis] = parameter[0]
	return shape, finest
}

func align(p product, side int, factor, parameter *tensor.Tensor) *tensor.Tensor {
	shape, _ := aligned(p, side, graph.KnownShape(factor.Shape()...), graph.KnownShape(parameter.Shape()...))
	dims, _ := shape.Ints()
	return ops.Must(parameter.Reshape(dims...))
}

// inferSums checks the factors, each followed by its zero point and scale, and returns the type of the sums.
func inferSums(c *opkit.OperandCheck, p product, factors [2][3]graph.Type, bias graph.Type) graph.Type {
	for _, f := range factors {
		c.Keep(ops.SameDType(f[0], f[1]))
		c.That(IsQuantized(f[0].DType) && f[0].DType.Bits() == 8, "the factors must have 8 bits, got %s", f[0].DType)
	}
	if !factors[0][0].Ranked || !factors[1][0].Ranked {
		return graph.Unranked(tensor.Float64)
	}
	if !bias.Ranked {
		bias = graph.Type{}
	}
	operands := []graph.Type{factors[0][0].As(tensor.Float64), factors[1][0].As(tensor.Float64), bias.As(tensor.Float64)}
	sums, err := p.Infer(operands)
	if c.Keep(err); err != nil {
		return graph.Type{}
	}
	for side, f := range factors {
		for _, parameter := range f[1:] {
			var finest graph.Shape
			parameter.Shape, finest = aligned(p, side, f[0].Shape, parameter.Shape)
			c.Broadcasts("a scale or zero point", parameter, finest...)
		}
	}
	return sums[0]
}

// sumProducts takes the zero points off the factors, and multiplies them.
func sumProducts(env *ops.Env, p product, factors, zeros [2]*tensor.Tensor, bias *tensor.Tensor) (*tensor.Tensor, error) {
	operands := make([]*tensor.Tensor, 3)
	for side, factor := range factors {
		values := ops.Floats(factor)
		if zero := zeros[side]; zero != nil && zero.Len() == 1 {
			floats.AddConst(-ops.Floats(zero)[0], values)
		} else if zero != nil {
			floats.Sub(values, ops.Floats(ops.BroadcastTo(align(p, side, factor, zero), factor.Shape())))
		}
		operands[side] = ops.Must(tensor.FromSlice(values, factor.Shape()...))
	}
	if bias != nil {
		operands[2] = ops.Must(bias.Convert(tensor.Float64))
	}
	return ops.EvalFirst(env, p, operands...)
}

// integerProduct gives the sums themselves, wrapped to int32.
type integerProduct struct {
	ops.AnyRank
	product product
}

func (op *integerProduct) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.That(in[0].DType.IsInteger() && in[1].DType.IsInteger(), "the factors must hold int8 or uint8")
	sums := inferSums(&c, op.product, [2][3]graph.Type{{in[0], in[2]}, {in[1], in[3]}}, graph.Type{})
	return c.Types(sums.As(tensor.Int32))
}

func (op *integerProduct) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	sums, err := sumProducts(env, op.product, [2]*tensor.Tensor(in), [2]*tensor.Tensor(in[2:]), nil)
	if err == nil {
		ops.Store(out[0], ops.Ints(sums))
	}
	return err
}

// MultiplyAdds implements ops.Multiplier.
func (op *integerProduct) MultiplyAdds(in, out []graph.Type) float64 {
	return ops.MultiplyAdds(op.product, in, out)
}

// KeepsRowsApart implements ops.RowKeeper.
func (op *integerProduct) KeepsRowsApart(r *ops.Rows) bool {
	if _, isConv := op.product.(conv); isConv {
		return r.AreSamples()
	}
	at, down := r.Of[0].Axis, r.In[0].Rank()-2
	return r.Only(0) && r.In[2].Shape.Size().Is(1) && (at == down || at < down && r.In[1].Rank() <= 2)
}

// scaledProduct quantises the sums. Its operands are each factor with its scale and zero point,
// the scale and zero point of the result, and for a convolution a bias.
type scaledProduct struct {
	ops.AnyRank
	product product
}

func (op *scaledProduct) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	bias := append(slices.Clip(in), graph.Type{})[8]
	c.Keep(ops.SameFloat(in[1], in[4], in[6]))
	c.Keep(opkit.CheckOneElement("y_scale", in[6]))
	c.Keep(opkit.CheckOneElement("y_zero_point", in[7]))
	c.That(IsQuantized(in[7].DType), "cannot quantise to %s", in[7].DType)
	c.That(!bias.Present() || bias.DType == tensor.Int32, "the bias must hold int32")
	sums := inferSums(&c, op.product, [2][3]graph.Type{{in[0], in[2], in[1]}, {in[3], in[5], in[4]}}, bias)
	return c.Types(sums.As(in[7].DType))
}

// Eval scales in float32, in ONNX Runtime's order, so that values near a half round the same way.
func (op *scaledProduct) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	factors := [2]*tensor.Tensor{in[0], in[3]}
	sums, err := sumProducts(env, op.product, factors, [2]*tensor.Tensor{in[2], in[5]}, append(slices.Clip(in), nil)[8])
	if err != nil {
		return err
	}
	left := op.product.spread(align(op.product, 0, in[0], in[1]), factors, sums.Shape())
	right := op.product.spread(align(op.product, 1, in[3], in[4]), factors, sums.Shape())
	y, scale, zero, narrow := ops.Floats(sums), float32(ops.Floats(in[6])[0]), ops.Floats(in[7])[0], narrowing(out[0].DType())
	for i, sum := range y {
		y[i] = narrow(float64(float32(sum)*(float32(left[i]*right[i])/scale)), zero)
	}
	ops.Store(out[0], y)
	return nil
}

// MultiplyAdds implements ops.Multiplier.
func (op *scaledProduct) MultiplyAdds(in, out []graph.Type) float64 {
	return ops.MultiplyAdds(op.product, []graph.Type{in[0], in[3]}, out)
}

// FloatRole implements ops.FloatUser.
func (*scaledProduct) FloatRole([]graph.Type) ops.FloatRole { return ops.TypeBound }

// KeepsRowsApart implements ops.RowKeeper.
func (op *scaledProduct) KeepsRowsApart(r *ops.Rows) bool {
	_, isConv := op.product.(conv)
	return isConv && r.AreSamples()
}
