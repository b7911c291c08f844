package cpu

import (
	"cmp"

	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/spatial"
)

func init() { device.RegisterLowered(registry, checkPool, compilePool) }

func checkPool(_ *session, n *graph.Node, op *spatial.Pool) error {
	switch {
	case isPlanar(n) && (op.Global || goesByRuns(n, op)):
		return checkLowered(n)
	case isPlanar(n):
		return cmp.Or(checkAxes(n, 3), checkLowered(n))
	case goesByRuns(n, op):
		return device.Refuse("the tuned kernel takes channels first")
	}
	if quant.IsByte(n.Inputs[0].Type.DType) && compound.AsLowered(n).Epilogue == nil {
		if ops.Product(op.Kernel) > mostByteTaps {
			return device.Refuse("the tuned kernel takes windows of %d bytes at most", mostByteTaps)
		}
		return checkWindows(n)
	}
	return checkImage(n)
}

func compilePool(s *session, n *graph.Node, op *spatial.Pool) (*device.Kernel, error) {
	switch {
	case quant.IsByte(n.Inputs[0].Type.DType):
		return compileByteMaxPool(s, op), nil
	case isPlanar(n):
		return compilePlanarPool(s, n, op), nil
	}
	tail, err := s.newEpilogue(n, 0)
	if err != nil {
		return nil, err
	}
	tail.steps = nil // the pools do nothing in registers
	return s.kernel("pool", func(args *device.Args) (device.Launch, error) {
		x := channelsFirst(args)
		g := op.Geometry(x)
		kernel := s.planPool(op, g)(windowShape(x[0], g), x[1], s.threads)
		return launchWindows(args, kernel, tail.bind(args, x[1], false), nil), nil
	}), nil
}

// planPool returns what plans a max or an average pool over an image, or over a piece of it.
func (s *session) planPool(op *spatial.Pool, g spatial.Geometry) func(shape conv.Shape, channels, threads int) conv.Kernel {
	var m conv.Margins
	if op.CountIncludePad {
		g = append(make(spatial.Geometry, 3-len(g)), g...)
		m = conv.Margins{Front: g[0].PadBegin, Top: g[1].PadBegin, Left: g[2].PadBegin, Back: g[0].PadEnd, Bottom: g[1].PadEnd, Right: g[2].PadEnd}
	}
	return func(shape conv.Shape, channels, threads int) conv.Kernel {
		if op.Kind == spatial.MaxPool {
			return conv.NewMaxPool(s.level, shape, channels, threads)
		}
		return conv.NewAveragePool(s.level, shape, channels, m, threads)
	}
}
