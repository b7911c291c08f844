package spatial

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "MaxUnpool", Since: 9, Inputs: ops.Range{Min: 2, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
		a.Require("kernel_shape")
		return &MaxUnpool{ConvTranspose{Group: 1, Window: Window{
			Kernel: opkit.BoundedInts(a, "kernel_shape", 1), Strides: opkit.BoundedInts(a, "strides", 1), Pads: opkit.BoundedInts(a, "pads", 0),
		}}}
	}})
}

// MaxUnpool puts each value where its index says. Its windows lie as a transposed convolution's do.
type MaxUnpool struct{ windows ConvTranspose }

// ValueInputs implements ops.ValueReader.
func (*MaxUnpool) ValueInputs() []int { return []int{2} }

// natural returns the shape of the result when output_shape is not given.
func (op *MaxUnpool) natural(x graph.Type) (graph.Shape, error) {
	if x.Rank() < 3 || x.Rank() != len(op.windows.Kernel)+2 {
		return nil, fmt.Errorf("kernel_shape %v does not suit the input's rank", op.windows.Kernel)
	}
	filter := append(graph.Shape{x.Shape[1], x.Shape[1]}, graph.KnownShape(op.windows.Kernel...)...)
	out, err := op.windows.Infer([]graph.Type{x, graph.TensorOf(x.DType, filter), {}})
	if err != nil {
		return nil, err
	}
	return out[0].Shape, nil
}

// Infer implements graph.Op.
func (op *MaxUnpool) Infer(in []graph.Type) ([]graph.Type, error) {
	shape, err := op.natural(in[0])
	if err != nil {
		return nil, err
	}
	var c opkit.OperandCheck
	c.Integer("I", in[1])
	c.Shape("I", in[1], in[0].Shape...)
	if in[2].Present() {
		shape = c.Sizes("output_shape", in[2], len(shape))
	}
	return c.Types(graph.TensorOf(in[0].DType, shape))
}

// Geometry resolves the windows for a shape of X that Infer accepted. Out is the natural size.
func (op *MaxUnpool) Geometry(x []int) Geometry {
	return op.windows.Geometry(x, append([]int{1, 1}, op.windows.Kernel...))
}

// explains reports whether pooling a tensor of this shape could have given the indices.
func (op *MaxUnpool) explains(shape, pooled []int, indices []int64) bool {
	if ops.Product(shape) == 0 {
		return false
	}
	g, strides := op.Geometry(pooled), ops.DenseStrides(shape)
	for i, at := range ops.Positions(pooled) {
		if indices[i]/int64(strides[1]) != int64(at[0]*shape[1]+at[1]) {
			return false
		}
		for axis, a := range g {
			tap := int(indices[i])/strides[2+axis]%shape[2+axis] - at[2+axis]*a.Stride + a.PadBegin
			if tap < 0 || tap >= a.Kernel {
				return false
			}
		}
	}
	return true
}

// Eval counts indices in the output, as MaxPool and ONNX Runtime do. ONNX's reference counts them in
// the natural shape and pads that to output_shape, so indices that only fit that way are read that way.
func (op *MaxUnpool) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	indices, target := ops.Ints(in[1]), out[0]
	natural, _ := ops.Must(op.natural(graph.TypeOf(in[0]))).Ints()
	fits := slices.EqualFunc(natural, target.Shape(), func(n, size int) bool { return n >= 0 && n <= size })
	if fits && !op.explains(target.Shape(), in[0].Shape(), indices) && op.explains(natural, in[0].Shape(), indices) {
		target = ops.Must(target.Strided(0, natural, target.Strides()))
	}
	y := make([]float64, target.Len())
	for i, v := range ops.Floats(in[0]) {
		if indices[i] < 0 || indices[i] >= int64(len(y)) {
			return fmt.Errorf("index %d is out of range for %d elements", indices[i], len(y))
		}
		y[indices[i]] = v
	}
	ops.Store(target, y)
	return nil
}
