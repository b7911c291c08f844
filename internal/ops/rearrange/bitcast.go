package rearrange

import (
	"fmt"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "BitCast", Since: 26, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
		a.Require("to")
		return bitCast{to: tensor.DType(a.Int("to", 0))}
	}})
}

type bitCast struct {
	ops.AnyRank
	to tensor.DType
}

func (b bitCast) Infer(in []graph.Type) ([]graph.Type, error) {
	if b.to.Bits() == 0 || b.to.Bits() != in[0].DType.Bits() {
		return nil, fmt.Errorf("cannot read the bits of %s as %s", in[0].DType, b.to)
	}
	return ops.Types(in[0].As(b.to))
}

func (b bitCast) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	bytes := ops.Must(out[0].Bytes())
	copy(bytes, ops.Must(in[0].Bytes()))
	if b.to.Size() > 1 {
		return nil
	}
	// In memory a boolean is 0 or 1, and a narrower type is extended to a byte.
	spare := 8 - b.to.Bits()
	for i, bits := range bytes {
		switch b.to {
		case tensor.Bool:
			bytes[i] = min(bits, 1)
		case tensor.Int4, tensor.Int2:
			bytes[i] = byte(int8(bits<<spare) >> spare)
		default:
			bytes[i] = bits << spare >> spare
		}
	}
	return nil
}
