package compound

import (
	"errors"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Rotation is x·cos + swapped·sin, where swapped is x with the halves of its last axis changing
// places. The sines carry the signs. The three operands broadcast together, but not along that axis.
type Rotation struct{}

// Infer implements graph.Op.
func (*Rotation) Infer(in []graph.Type) ([]graph.Type, error) {
	shape, err := graph.Broadcast(in[0].Shape, in[1].Shape, in[2].Shape)
	if err != nil {
		return nil, err
	}
	for _, t := range in {
		if t.Rank() == 0 || t.Shape[t.Rank()-1].Differs(shape[len(shape)-1]) {
			return nil, errors.New("the operands differ along the last axis")
		}
	}
	return []graph.Type{graph.TensorOf(in[0].DType, shape)}, ops.SameFloat(in...)
}

// Eval implements ops.Kernel.
func (*Rotation) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	shape := out[0].Shape()
	spread := func(t *tensor.Tensor) []float64 { return ops.Floats(ops.BroadcastTo(t, shape)) }
	x, y, sin, size := spread(in[0]), spread(in[1]), spread(in[2]), shape[len(shape)-1]
	for i := range y {
		y[i] = x[i]*y[i] + x[i-i%size+(i+size/2)%size]*sin[i]
	}
	ops.Store(out[0], y)
	return nil
}
