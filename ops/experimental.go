package ops

import (
	"errors"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// ONNX has withdrawn these experimental operators, but files converted from Core ML, Caffe and
// Keras at opsets up to 9 have them, and ONNX Runtime still runs them.
func init() {
	withAlphaBeta := func(name string, body func(e expr, x ref, alpha, beta float64) ref) {
		registerElementwise(name, 1, Range{1, 1}, func(a *Attrs) graph.Op {
			if name != "Affine" {
				a.Require("alpha", "beta")
			}
			alpha, beta := a.Float("alpha", 1), a.Float("beta", 0)
			return unaryFormula(onFloats, func(e expr, x ref) ref { return body(e, x, alpha, beta) })
		})
	}
	withAlphaBeta("Affine", func(e expr, x ref, alpha, beta float64) ref { return e.plus(e.times(x, alpha), beta) })
	withAlphaBeta("ScaledTanh", func(e expr, x ref, alpha, beta float64) ref {
		return e.times(e.Apply(region.Tanh, e.times(x, beta)), alpha)
	})
	withAlphaBeta("ParametricSoftplus", func(e expr, x ref, alpha, beta float64) ref {
		return e.times(e.Apply(region.Softplus, e.times(x, beta)), alpha)
	})
	registerElementwise("Scale", 1, Range{1, 1}, func(a *Attrs) graph.Op {
		return formulaWithAlpha(a.Float("scale", 1), expr.times)
	})
	Register(
		Def{Name: "DynamicSlice", Since: 1, Inputs: Range{3, 5}, Build: func(*Attrs) graph.Op { return &Slice{} }},
		Def{Name: "ImageScaler", Since: 1, Inputs: Range{1, 1}, Build: func(a *Attrs) graph.Op {
			a.Require("bias")
			return &imageScaler{a.Float("scale", 1), a.Floats("bias")}
		}},
		Def{Name: "Crop", Since: 1, Inputs: Range{1, 1}, Build: func(a *Attrs) graph.Op {
			op := &crop{BoundedInts(a, "border", 0), BoundedInts(a, "scale", 0)}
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
	var c OperandCheck
	c.Keep(SameFloat(in...))
	c.That(!c.Dims("the image", in[0], 4)[1].Differs(graph.Known(len(op.bias))), "bias must have a value for each channel")
	return c.Types(in[0].Bare())
}

func (op *imageScaler) Eval(_ *Env, in, out []*tensor.Tensor) error {
	values, pixels := Floats(in[0]), in[0].Dim(2)*in[0].Dim(3)
	for i, x := range values {
		values[i] = x*op.scale + op.bias[i/pixels%len(op.bias)]
	}
	Store(out[0], values)
	return nil
}

// crop cuts the borders off [N,C,H,W].
type crop struct {
	border []int // left, top, right, bottom
	size   []int // the height and width to keep, which replace the right and bottom borders
}

func (op *crop) Infer(in []graph.Type) ([]graph.Type, error) {
	var c OperandCheck
	image := c.Dims("the image", in[0], 4)
	shape := graph.Shape{image[0], image[1]}
	for i, d := range image[2:] {
		kept := d.Plus(-op.border[1-i] - op.border[3-i])
		if len(op.size) > 0 {
			kept = graph.Known(op.size[i])
		}
		if isNegative(kept) || isNegative(d.Plus(-op.border[1-i]).Sub(kept)) {
			c.Keep(errors.New("the crop does not fit in the image"))
		}
		shape = append(shape, kept)
	}
	return c.Types(graph.TensorOf(in[0].DType, shape))
}

func (op *crop) Views(in, _ []graph.Type) []View {
	strides := DenseStrides(knownDims(in[0]))
	return []View{{Offset: op.border[1]*strides[2] + op.border[0], Strides: strides}}
}
