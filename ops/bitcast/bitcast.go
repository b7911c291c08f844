// Package bitcast defines BitCast, which reads the bits of elements as another type of their width.
// None of its names is promised.
package bitcast

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "BitCast", Since: 26, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
		a.Require("to")
		return &bitCast{to: opkit.DTypeAttr(a, "to", 0)}
	}})
}

type bitCast struct {
	ops.AnyRank
	to tensor.DType
}

func (op *bitCast) Infer(in []graph.Type) ([]graph.Type, error) {
	if from := in[0].DType; from == tensor.String || from.Bits() != op.to.Bits() {
		return nil, fmt.Errorf("cannot read the bits of %s as %s", from, op.to)
	}
	return ops.Types(in[0].As(op.to))
}

func (op *bitCast) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	data := ops.Must(out[0].Bytes())
	copy(data, ops.Must(in[0].Bytes()))
	if op.to != tensor.Bool && op.to.Bits() >= 8 {
		return nil
	}
	// These types use only part of their byte, and the rest must be in its usual state.
	spare := 8 - op.to.Bits()
	for i, b := range data {
		switch op.to {
		case tensor.Bool:
			data[i] = min(b, 1)
		case tensor.Int4, tensor.Int2:
			data[i] = byte(int8(b) << spare >> spare)
		default:
			data[i] = b << spare >> spare
		}
	}
	return nil
}

// FloatRole implements ops.FloatUser.
func (*bitCast) FloatRole([]graph.Type) ops.FloatRole { return ops.TypeBound }
