package sequence

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "SplitToSequence", Since: 11, Inputs: ops.Range{Min: 1, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return split{axis: a.Int("axis", 0), keepDims: a.Bool("keepdims", true)}
		}},
		ops.Def{Name: "ConcatFromSequence", Since: 11, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("axis")
			return concat{axis: a.Int("axis", 0), newAxis: a.Bool("new_axis", false)}
		}},
	)
}

// Part returns the contiguous slice of t at one position of an axis, without that axis.
func Part(t *tensor.Tensor, axis, position int) *tensor.Tensor {
	part := ops.Must(ops.Must(t.Slice(axis, position, position+1)).Clone())
	return ops.Must(part.Reshape(slices.Delete(t.Shape(), axis, axis+1)...))
}

// WithoutAxis returns the type of a Part. The axis may count from the end.
func WithoutAxis(t graph.Type, axis int) (graph.Type, error) {
	if !t.Ranked {
		return t.Bare(), nil
	}
	axis, err := ops.Axis(axis, t.Rank())
	if err != nil {
		return graph.Type{}, err
	}
	return graph.TensorOf(t.DType, slices.Concat(t.Shape[:axis], t.Shape[axis+1:])), nil
}

// WithAxis returns the type of a Stack of count parts of a type.
func WithAxis(part graph.Type, axis int, count graph.Dim) (graph.Type, error) {
	if !part.Ranked {
		return part.Bare(), nil
	}
	axis, err := ops.Axis(axis, part.Rank()+1)
	if err != nil {
		return graph.Type{}, err
	}
	return graph.TensorOf(part.DType, slices.Insert(slices.Clone(part.Shape), axis, count)), nil
}

// Stack joins one or more tensors of one shape along a new axis, which may count from the end.
func Stack(parts tensor.Sequence, axis int) (*tensor.Tensor, error) {
	return concat{axis: axis, newAxis: true}.join(parts)
}

type split struct {
	ops.AnyRank
	axis     int
	keepDims bool
}

func (s split) Infer(in []graph.Type) ([]graph.Type, error) {
	data := in[0]
	_, errSizes := opkit.ListOperand("split", in[1])
	part, err := WithoutAxis(data, s.axis)
	if err = errors.Join(opkit.RequireTensors(in...), errSizes, err); err != nil {
		return nil, err
	}
	if in[1].Present() {
		part, err = WithAxis(part, s.axis, graph.Unknown())
	} else if s.keepDims {
		part, err = WithAxis(part, s.axis, graph.Known(1))
	}
	return []graph.Type{Of(part)}, err
}

func (s split) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(s, in); err != nil {
		return nil, err
	}
	data := in[0].(*tensor.Tensor)
	axis := ops.Must(ops.Axis(s.axis, data.Rank()))
	given, _ := in[1].(*tensor.Tensor)
	sizes, err := partSizes(env, given, data.Dim(axis))
	if err != nil {
		return nil, err
	}
	parts, start := make(tensor.Sequence, len(sizes)), 0
	for i, size := range sizes {
		if given == nil && !s.keepDims {
			parts[i] = Part(data, axis, start)
		} else {
			parts[i] = ops.Must(ops.Must(data.Slice(axis, start, start+size)).Clone())
		}
		start += size
	}
	return []tensor.Value{parts}, nil
}

func partSizes(env *ops.Env, given *tensor.Tensor, whole int) ([]int, error) {
	if given == nil {
		env.Need(ops.ValueOverhead, whole)
		return slices.Repeat([]int{1}, whole), nil
	}
	asked, _ := graph.TypeOf(given).Ints()
	var sizes []int
	left := whole
	if given.Rank() == 0 {
		if asked[0] <= 0 {
			return nil, fmt.Errorf("split is %d, but must be positive", asked[0])
		}
		env.Need(ops.ValueOverhead, whole/asked[0])
		for ; left > 0; left -= asked[0] {
			sizes = append(sizes, min(asked[0], left))
		}
		return sizes, nil
	}
	for _, size := range asked {
		if size >= 0 && size <= left {
			sizes, left = append(sizes, size), left-size
		}
	}
	if left != 0 || len(sizes) != len(asked) {
		return nil, fmt.Errorf("sizes %v do not split an axis of size %d", asked, whole)
	}
	return sizes, nil
}

type concat struct {
	ops.AnyRank
	axis    int
	newAxis bool
}

func (c concat) Infer(in []graph.Type) ([]graph.Type, error) {
	out, err := Element(in[0])
	if err == nil && !c.newAxis {
		out, err = WithoutAxis(out, c.axis)
	}
	if err == nil {
		out, err = WithAxis(out, c.axis, graph.Unknown())
	}
	return []graph.Type{out}, err
}

func (c concat) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	parts, _ := in[0].(tensor.Sequence)
	if len(parts) == 0 {
		return nil, fmt.Errorf("needs a sequence with elements, got %v", in[0])
	}
	if err := env.Room(ops.ValueBytes(parts)); err != nil {
		return nil, err
	}
	joined, err := c.join(parts)
	return []tensor.Value{joined}, err
}

func (c concat) join(parts tensor.Sequence) (*tensor.Tensor, error) {
	operands := make([]*tensor.Tensor, len(parts))
	for i, part := range parts {
		t, ok := part.(*tensor.Tensor)
		if !ok {
			return nil, fmt.Errorf("only tensors can be joined, got %v", part)
		}
		if c.newAxis {
			axis, err := ops.Axis(c.axis, t.Rank()+1)
			if err != nil {
				return nil, err
			}
			t = ops.Must(t.Reshape(slices.Insert(t.Shape(), axis, 1)...))
		}
		operands[i] = t
	}
	return ops.EvalFirst(nil, &rearrange.Concat{OnAxis: opkit.OnAxis{Axis: c.axis}}, operands...)
}
