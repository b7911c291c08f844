package text

import (
	"fmt"

	"github.com/twmb/murmur3"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: ops.MicrosoftDomain, Name: "MurmurHash3", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
		op := &murmurHash{seed: uint32(a.Int("seed", 0)), result: tensor.Int32}
		if a.Int("positive", 1) == 1 {
			op.result = tensor.Uint32
		}
		return op
	}})
}

// murmurHash hashes the bytes of each string or number.
type murmurHash struct {
	ops.AnyRank
	seed   uint32
	result tensor.DType
}

func (op *murmurHash) Infer(in []graph.Type) ([]graph.Type, error) {
	switch in[0].DType {
	case tensor.String, tensor.Int32, tensor.Uint32, tensor.Int64, tensor.Uint64, tensor.Float32, tensor.Float64:
		out := in[0].Bare()
		out.DType = op.result
		return ops.Types(out)
	default:
		return nil, fmt.Errorf("needs strings, or numbers of 32 or 64 bits, got %s", in[0].DType)
	}
}

func (op *murmurHash) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	hashes := make([]uint32, in[0].Len())
	if in[0].DType() == tensor.String {
		for i, text := range ops.Must(tensor.Data[string](in[0])) {
			hashes[i] = murmur3.SeedStringSum32(op.seed, text)
		}
	} else {
		data, size := ops.Must(in[0].Bytes()), in[0].DType().Size()
		for i := range hashes {
			hashes[i] = murmur3.SeedSum32(op.seed, data[i*size:][:size])
		}
	}
	ops.Store(out[0], hashes)
	return nil
}
