package cpu

import (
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
	if op.Kind == spatial.LpPool {
		return device.Refuse("%s has no tuned kernel", n.OpType)
	}
	if len(n.Outputs) > 1 && n.Outputs[1] != nil {
		return device.Refuse("the tuned kernel gives no indices")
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
	if quant.IsByte(n.Inputs[0].Type.DType) {
		return compileByteMaxPool(s, op), nil
	}
	tail, err := s.newEpilogue(n, 0)
	if err != nil {
		return nil, err
	}
	tail.steps = nil // the pools do nothing in registers
	return s.kernel("pool", func(args *device.Args) (device.Launch, error) {
		x := channelsFirst(args)
		g := op.Geometry(x)
		shape, channels := windowShape(x[0], g), x[1]
		var kernel conv.Kernel
		if op.Kind == spatial.MaxPool {
			kernel = conv.NewMaxPool(s.level, shape, channels, s.threads)
		} else {
			kernel = conv.NewAveragePool(s.level, shape, channels, countedMargins(op, g), s.threads)
		}
		return launchWindows(args, kernel, tail.bind(args, channels, false), nil), nil
	}), nil
}

func countedMargins(op *spatial.Pool, g spatial.Geometry) (m conv.Margins) {
	if op.CountIncludePad {
		m.Left, m.Right = g[len(g)-1].PadBegin, g[len(g)-1].PadEnd
		if len(g) == 2 {
			m.Top, m.Bottom = g[0].PadBegin, g[0].PadEnd
		}
	}
	return m
}
