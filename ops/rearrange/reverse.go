package rearrange

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "ReverseSequence", Since: 10, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
		r := ReverseSequence{BatchAxis: a.Int("batch_axis", 1), TimeAxis: a.Int("time_axis", 0)}
		if min(r.BatchAxis, r.TimeAxis) != 0 || max(r.BatchAxis, r.TimeAxis) != 1 {
			a.Failf("one of batch_axis and time_axis must be 0, and the other 1")
		}
		return r
	}})
}

// ReverseSequence reverses the start of each sequence in a batch.
type ReverseSequence struct{ BatchAxis, TimeAxis int }

// Infer implements graph.Op.
func (r ReverseSequence) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Rank() < 2 {
		return nil, errors.New("the input needs a batch axis and a time axis")
	}
	if !in[1].DType.IsInteger() || in[1].Shape.Differs(graph.Shape{in[0].Shape[r.BatchAxis]}) {
		return nil, errors.New("sequence_lens must have an integer for each item of the batch")
	}
	return ops.Types(in[0].Bare())
}

// CheckLength rejects a length that a sequence of so many steps cannot have.
func (ReverseSequence) CheckLength(length int64, steps int) error {
	if length < 0 || length > int64(steps) {
		return fmt.Errorf("sequence length %d is not from 0 to %d", length, steps)
	}
	return nil
}

// Eval implements ops.Kernel.
func (r ReverseSequence) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	strides, steps := ops.DenseStrides(in[0].Shape()), in[0].Dim(r.TimeAxis)
	move := opkit.Copier(out[0], in[0])
	move(0, 0, in[0].Len())
	for item, length := range ops.Ints(in[1]) {
		if err := r.CheckLength(length, steps); err != nil {
			return err
		}
		start, stride := item*strides[r.BatchAxis], strides[r.TimeAxis]
		for t := range int(length) {
			move(start+t*stride, start+(int(length)-1-t)*stride, strides[1])
		}
	}
	return nil
}
