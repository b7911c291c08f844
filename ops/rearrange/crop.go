package rearrange

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "CenterCropPad", Since: 18, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
		return CenterCropPad{a.Ints("axes")}
	}})
}

// CenterCropPad cuts or pads with zeros both ends of some axes, the far end by more if they must differ.
type CenterCropPad struct {
	axes []int // nil for all
}

// ValueInputs implements ops.ValueReader.
func (CenterCropPad) ValueInputs() []int { return []int{1} }

// Infer implements graph.Op.
func (c CenterCropPad) Infer(in []graph.Type) ([]graph.Type, error) {
	axes, errAxes := ops.Axes(c.axes, in[0].Rank())
	sizes, errSizes := opkit.ListOperand("the shape", in[1])
	if err := errors.Join(errAxes, errSizes); err != nil {
		return nil, err
	}
	for axis := 0; c.axes == nil && axis < in[0].Rank(); axis++ {
		axes = append(axes, axis)
	}
	if !sizes.Sized {
		sizes.Dims = graph.UnknownShape(len(axes))
	}
	if len(sizes.Dims) != len(axes) {
		return nil, fmt.Errorf("has %d sizes for %d axes", len(sizes.Dims), len(axes))
	}
	shape := slices.Clone(in[0].Shape)
	for i, axis := range axes {
		shape[axis] = sizes.Dims[i]
	}
	return []graph.Type{graph.TensorOf(in[0].DType, shape)}, opkit.CheckExtent(shape)
}

// Eval implements ops.Kernel.
func (CenterCropPad) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	from, to := in[0], out[0]
	for axis := range from.Rank() {
		shared := min(from.Dim(axis), to.Dim(axis))
		middle := func(t *tensor.Tensor) *tensor.Tensor {
			start := (t.Dim(axis) - shared) / 2
			return ops.Must(t.Slice(axis, start, start+shared))
		}
		from, to = middle(from), middle(to)
	}
	return to.CopyFrom(from)
}
