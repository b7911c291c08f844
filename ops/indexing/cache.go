package indexing

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "TensorScatter", Since: 24, Inputs: ops.Range{Min: 2, Max: 3}, Build: func(a *ops.Attrs) graph.Op {
		return TensorScatter{opkit.OnAxis{Axis: a.Int("axis", -2)}, a.Choice("mode", "linear", "circular") == "circular"}
	}})
}

// TensorScatter writes an update into a cache, at a position along an axis for each item of the batch.
type TensorScatter struct {
	opkit.OnAxis
	Circular bool
}

// Infer implements graph.Op.
func (s TensorScatter) Infer(in []graph.Type) ([]graph.Type, error) {
	cache, update, starts := in[0], in[1], in[2]
	axis, err := ops.Axis(s.Axis, cache.Rank())
	if err = errors.Join(err, ops.SameDType(cache, update)); err != nil {
		return nil, err
	}
	if axis == 0 {
		return nil, errors.New("the axis cannot be that of the batch")
	}
	if update.Rank() != cache.Rank() || opkit.WithDim(cache, axis, update.Shape[axis]).Shape.Differs(update.Shape) {
		return nil, fmt.Errorf("the update must have the cache's shape apart from axis %d", axis)
	}
	if room, _ := cache.Shape[axis].Sub(update.Shape[axis]).Int(); room < 0 {
		return nil, errors.New("the update is longer than the cache")
	}
	if starts.Present() && (!starts.DType.IsInteger() || starts.Shape.Differs(cache.Shape[:1])) {
		return nil, errors.New("write_indices must have an integer for each item of the batch")
	}
	return ops.Types(cache.Bare())
}

// Start returns where an item's update begins in the cache. starts is nil if the operand is omitted.
func (s TensorScatter) Start(starts []int64, item, length, size int) (int, error) {
	start := 0
	if starts != nil {
		start = int(starts[item])
	}
	if s.Circular {
		return (start%size + size) % size, nil
	}
	if start < 0 || start > size-length {
		return 0, fmt.Errorf("%d positions from index %d do not fit a cache of %d", length, start, size)
	}
	return start, nil
}

// Eval implements ops.Kernel.
func (s TensorScatter) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if err := out[0].CopyFrom(in[0]); err != nil || in[1].Len() == 0 {
		return err
	}
	axis := s.AxisIn(in[0].Rank())
	outer, size, inner := ops.Around(in[0].Shape(), axis)
	length, starts, move := in[1].Dim(axis), ops.Ints(in[2]), opkit.Copier(out[0], in[1])
	for row := range outer {
		start, err := s.Start(starts, row/(outer/in[0].Dim(0)), length, size)
		if err != nil {
			return err
		}
		for i := range length {
			move((row*size+(start+i)%size)*inner, (row*length+i)*inner, inner)
		}
	}
	return nil
}

// FloatRole implements ops.FloatUser.
func (TensorScatter) FloatRole([]graph.Type) ops.FloatRole { return ops.Moves }
