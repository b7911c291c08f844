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
		return tensorScatter{opkit.OnAxis{Axis: a.Int("axis", -2)}, a.Choice("mode", "linear", "circular") == "circular"}
	}})
}

// tensorScatter writes an update into a cache, at a position along an axis for each item of the batch.
type tensorScatter struct {
	opkit.OnAxis
	circular bool
}

func (s tensorScatter) Infer(in []graph.Type) ([]graph.Type, error) {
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

func (s tensorScatter) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if err := out[0].CopyFrom(in[0]); err != nil || in[1].Len() == 0 {
		return err
	}
	axis := s.AxisIn(in[0].Rank())
	outer, size, inner := ops.Around(in[0].Shape(), axis)
	length, starts, move := in[1].Dim(axis), ops.Ints(in[2]), opkit.Copier(out[0], in[1])
	for row := range outer {
		start := 0
		if starts != nil {
			start = int(starts[row/(outer/in[0].Dim(0))])
		}
		if s.circular {
			start = start%size + size
		} else if start < 0 || start > size-length {
			return fmt.Errorf("%d positions from index %d do not fit a cache of %d", length, start, size)
		}
		for i := range length {
			move((row*size+(start+i)%size)*inner, (row*length+i)*inner, inner)
		}
	}
	return nil
}

// FloatRole implements ops.FloatUser.
func (tensorScatter) FloatRole([]graph.Type) ops.FloatRole { return ops.Moves }
