package spatial

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "Col2Im", Since: 18, Inputs: ops.Range{Min: 3, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
		return &Col2Im{Window{
			Strides: opkit.BoundedInts(a, "strides", 1), Dilations: opkit.BoundedInts(a, "dilations", 1), Pads: opkit.BoundedInts(a, "pads", 0),
		}}
	}})
}

// Col2Im adds blocks, one to a column, back into the image that they cover.
type Col2Im struct{ Window }

// ValueInputs implements ops.ValueReader.
func (*Col2Im) ValueInputs() []int { return []int{1, 2} }

// Infer implements graph.Op.
func (op *Col2Im) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	if in[0].DType != tensor.Bool {
		c.Keep(opkit.SameNumeric(in[0]))
	}
	x := c.Dims("input", in[0], 3)
	axes, known := c.Dims("image_shape", in[1], 1)[0].Int()
	if !known {
		return c.Types(graph.Unranked(in[0].DType))
	}
	if axes < 1 || axes > graph.MaxTracked {
		return nil, fmt.Errorf("image_shape cannot have %d values", axes)
	}
	image, block := c.Sizes("image_shape", in[1], axes), c.Sizes("block_shape", in[2], axes)
	channels := c.Divide("the input's second dimension", x[1], block.Size())
	blocks, err := op.OutputShape(image, block)
	c.Keep(err)
	c.Shape("input", in[0], x[0], x[1], blocks.Size())
	return c.Types(graph.TensorOf(in[0].DType, append(graph.Shape{x[0], channels}, image...)))
}

// Eval implements Kernel.
func (op *Col2Im) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	block, _ := graph.TypeOf(in[2]).Ints()
	g, planes := op.Slide(out[0].Shape()[2:], block), out[0].Dim(0)*out[0].Dim(1)
	if in[0].DType().IsFloat() {
		ops.Store(out[0], fold(env, g, ops.Floats(in[0]), planes))
	} else {
		ops.Store(out[0], fold(env, g, ops.Ints(in[0]), planes))
	}
	return nil
}

func fold[T float64 | int64](env *ops.Env, g Geometry, columns []T, planes int) []T {
	pixels, windows, taps := g.Sizes()
	y, runs := make([]T, planes*pixels), g.Runs(env)
	for plane := range planes {
		for _, run := range runs {
			for i, v := range columns[(plane*taps+run.Tap)*windows+run.Window:][:run.Count] {
				y[plane*pixels+run.Pixel+i*run.Step] += v
			}
		}
	}
	return y
}
