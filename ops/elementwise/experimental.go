package elementwise

import (
	"errors"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// ONNX has withdrawn these experimental operators, but files converted from Core ML, Caffe and
// Keras at opsets up to 9 have them, and ONNX Runtime still runs them.
func init() {
	withAlphaBeta := func(name string, body func(e expr, x ref, alpha, beta float64) ref) {
		registerElementwise(name, 1, ops.Range{Min: 1, Max: 1}, func(a *ops.Attrs) graph.Op {
			if name != "Affine" {
				a.Require("alpha", "beta")
			}
			alpha, beta := a.Float("alpha", 1), a.Float("beta", 0)
			return unaryFormula(opkit.OnFloats, func(e expr, x ref) ref { return body(e, x, alpha, beta) })
		})
	}
	withAlphaBeta("Affine", func(e expr, x ref, alpha, beta float64) ref { return e.plus(e.times(x, alpha), beta) })
	withAlphaBeta("ScaledTanh", func(e expr, x ref, alpha, beta float64) ref {
		return e.times(e.Apply(region.Tanh, e.times(x, beta)), alpha)
	})
	withAlphaBeta("ParametricSoftplus", func(e expr, x ref, alpha, beta float64) ref {
		return e.times(e.Apply(region.Softplus, e.times(x, beta)), alpha)
	})
	registerElementwise("Scale", 1, ops.Range{Min: 1, Max: 1}, func(a *ops.Attrs) graph.Op {
		return formulaWithAlpha(a.Float("scale", 1), expr.times)
	})
	ops.Register(
		ops.Def{Name: "DynamicSlice", Since: 1, Inputs: ops.Range{Min: 3, Max: 5}, Build: func(*ops.Attrs) graph.Op { return &rearrange.Slice{} }},
		ops.Def{Name: "ImageScaler", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("bias")
			return &imageScaler{a.Float("scale", 1), a.Floats("bias")}
		}},
		ops.Def{Name: "Crop", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			op := &crop{opkit.BoundedInts(a, "border", 0), opkit.BoundedInts(a, "scale", 0)}
			if len(op.border) != 4 || len(op.size) != 0 && len(op.size) != 2 {
				a.Failf("border must have four values, and scale none or two")
			}
			return op
		}},
	)
}

// imageScaler scales [N,C,H,W], and adds a bias to each channel.
type imageScaler struct {
	scale float64
	bias  []float64
}

func (op *imageScaler) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in...))
	c.That(!c.Dims("the image", in[0], 4)[1].Differs(graph.Known(len(op.bias))), "bias must have a value for each channel")
	return c.Types(in[0].Bare())
}

func (op *imageScaler) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	values, pixels := ops.Floats(in[0]), in[0].Dim(2)*in[0].Dim(3)
	for i, x := range values {
		values[i] = x*op.scale + op.bias[i/pixels%len(op.bias)]
	}
	ops.Store(out[0], values)
	return nil
}

// crop cuts the borders off [N,C,H,W].
type crop struct {
	border []int // left, top, right, bottom
	size   []int // the height and width to keep, which replace the right and bottom borders
}

func (op *crop) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	image := c.Dims("the image", in[0], 4)
	shape := graph.Shape{image[0], image[1]}
	for i, d := range image[2:] {
		kept := d.Plus(-op.border[1-i] - op.border[3-i])
		if len(op.size) > 0 {
			kept = graph.Known(op.size[i])
		}
		if ops.IsNegative(kept) || ops.IsNegative(d.Plus(-op.border[1-i]).Sub(kept)) {
			c.Keep(errors.New("the crop does not fit in the image"))
		}
		shape = append(shape, kept)
	}
	return c.Types(graph.TensorOf(in[0].DType, shape))
}

func (op *crop) Views(in, _ []graph.Type) []ops.View {
	strides := ops.DenseStrides(opkit.KnownDims(in[0]))
	return []ops.View{{Offset: op.border[1]*strides[2] + op.border[0], Strides: strides}}
}
