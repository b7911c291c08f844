package cpu

import (
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/blockquant"
)

func init() { device.RegisterLowered(registry, checkBnb4, compileBnb4) }

func checkBnb4(_ *session, n *graph.Node, op *blockquant.Bnb4) error {
	return checkPackable(n, op, op.K, weights.Bnb4{Op: *op})
}

func compileBnb4(s *session, n *graph.Node, op *blockquant.Bnb4) (*device.Kernel, error) {
	epilogue, err := s.newEpilogue(n, 0)
	if err != nil {
		return nil, err
	}
	return epilogue.rowsKernel("nbits-table", n, weights.Bnb4{Op: *op}, op.K, op.N), nil
}
