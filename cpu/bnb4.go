package cpu

import (
	"weak"

	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/tensor"
)

func init() { device.RegisterLowered(registry, checkBnb4, compileBnb4) }

func checkBnb4(_ *session, n *graph.Node, op *blockquant.Bnb4) error {
	return checkPackable(n, op, op.K, blockquant.Weights, blockquant.Scales)
}

func compileBnb4(s *session, n *graph.Node, op *blockquant.Bnb4) (*device.Kernel, error) {
	epilogue, err := s.newEpilogue(n, 0)
	if err != nil {
		return nil, err
	}
	codes, scales, key := n.Inputs[blockquant.Weights].Const(), n.Inputs[blockquant.Scales].Const(), nbitsKey{op: *op}
	key.constants[0], key.constants[1] = weak.Make(codes), weak.Make(scales)
	weights := s.packOnce(key, func() *nbits.Weights {
		return nbits.PackBnb4(s.level, op, ops.Must(codes.Bytes()), ops.Must(tensor.Data[float32](scales)), s.threads)
	})
	return s.kernel("nbits-table", s.bindNBits(weights, op.K, op.N, false, epilogue), blockquant.Weights, blockquant.Scales), nil
}
