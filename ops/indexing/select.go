package indexing

import (
	"errors"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "NonZero", Since: 9, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(*ops.Attrs) graph.Op { return NonZero{} }},
		ops.Def{Name: "Compress", Since: 9, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return Compress{Axis: a.Int("axis", 0), Flatten: !a.Has("axis")}
		}},
	)
}

// nonZeroPositions lists the row-major positions of the elements that are not zero, false or empty.
func nonZeroPositions(t *tensor.Tensor) []int64 {
	switch t.DType() {
	case tensor.String:
		return positionsOfSet[string](t)
	case tensor.Complex64:
		return positionsOfSet[complex64](t)
	case tensor.Complex128:
		return positionsOfSet[complex128](t)
	default:
		return positionsOfSet[bool](ops.Must(t.Convert(tensor.Bool)))
	}
}

func positionsOfSet[T tensor.Element](t *tensor.Tensor) []int64 {
	var zero T
	var positions []int64
	for i, v := range ops.Must(tensor.Data[T](t)) {
		if v != zero {
			positions = append(positions, int64(i))
		}
	}
	return positions
}

// NonZero lists the coordinates of the elements that are not zero, an axis to a row.
type NonZero struct{ ops.AnyRank }

// Infer implements graph.Op.
func (NonZero) Infer(in []graph.Type) ([]graph.Type, error) {
	shape := graph.UnknownShape(2)
	if in[0].Ranked {
		shape[0] = graph.Known(in[0].Rank())
	}
	return []graph.Type{graph.TensorOf(tensor.Int64, shape)}, opkit.RequireTensors(in...)
}

// Compute implements ops.Dynamic.
func (op NonZero) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	t := in[0].(*tensor.Tensor)
	env.Need(8, t.Len())
	positions := nonZeroPositions(t)
	env.Need(8, t.Rank()+1, len(positions))
	coordinates := make([]int64, 0, t.Rank()*len(positions))
	for axis, stride := range ops.DenseStrides(t.Shape()) {
		for _, position := range positions {
			coordinates = append(coordinates, position/int64(stride)%int64(t.Dim(axis)))
		}
	}
	return []tensor.Value{ops.Must(tensor.FromSlice(coordinates, t.Rank(), len(positions)))}, nil
}

// Compress keeps the slices along an axis, or the elements, for which its condition holds.
type Compress struct {
	ops.AnyRank
	Axis    int
	Flatten bool
}

// Infer implements graph.Op.
func (c Compress) Infer(in []graph.Type) ([]graph.Type, error) {
	data, condition := in[0], in[1]
	switch err := opkit.RequireTensors(in...); {
	case err != nil:
		return nil, err
	case condition.DType != tensor.Bool || condition.Ranked && condition.Rank() != 1:
		return nil, errors.New("the condition must be a list of booleans")
	case c.Flatten:
		return ops.Types(graph.TensorOf(data.DType, graph.UnknownShape(1)))
	case !data.Ranked:
		return ops.Types(data.Bare())
	}
	axis, err := ops.Axis(c.Axis, data.Rank())
	if err != nil {
		return nil, err
	}
	return ops.Types(opkit.WithDim(data, axis, graph.Unknown()))
}

// Compute implements ops.Dynamic.
func (c Compress) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(c, in); err != nil {
		return nil, err
	}
	data, kept := in[0].(*tensor.Tensor), nonZeroPositions(in[1].(*tensor.Tensor))
	if c.Flatten {
		data = ops.Must(data.Reshape(data.Len()))
	}
	out, err := ops.EvalFirst(env, &Gather{OnAxis: opkit.OnAxis{Axis: c.Axis}}, data, ops.Make(tensor.Int64, kept, len(kept)))
	return []tensor.Value{out}, err
}
