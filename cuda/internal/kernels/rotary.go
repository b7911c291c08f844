package kernels

import (
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
)

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, _ *attention.Rotary) error { return needFloats(n.Inputs[0]) }, compileRotary)
}

func (s *session) positionFault(n *graph.Node) gpu.Fault {
	return s.fault(n, func(position, rows int64) error { return attention.CheckPosition(position, int(rows)) })
}

// angleTables returns the rows and the pairs of a table of cosines.
func angleTables(cosines *device.Buffer) (rows, pairs int) {
	last := len(cosines.Shape) - 1
	return ops.Product(cosines.Shape[:last]), cosines.Shape[last]
}

// declareAngles adds the tables for rotary.cuh.
func declareAngles(c *gpu.Call, cosines, sines *device.Buffer, fault gpu.Fault) *gpu.Call {
	rows, pairs := angleTables(cosines)
	return c.In("cosines", cosines).In("sines", sines).Int("table_rows", rows).Int32("pairs", pairs).NamedFault("position_fault", fault)
}

func compileRotary(s *session, n *graph.Node, op *attention.Rotary) (*device.Kernel, error) {
	fault := s.positionFault(n)
	return plainKernel("rotary", nil, func(st stream, args *device.Args) device.Launch {
		g, x, cosines := op.Geometry(args.Types), args.In[0], args.In[op.CosAt]
		_, pairs := angleTables(cosines)
		width, within, without := vectorWidth(16/x.DType.Size(), g.Size, pairs), g.Heads, 1
		if len(x.Shape) == 4 {
			within, without = without, within
		}
		// The strides lead from a token to its position, or without positions to its row of the tables.
		positions, listed, step := args.In[op.PositionsAt], cosines.Shape[:2], 0
		if positions != nil {
			if listed = positions.Shape; len(listed) < 2 { // only the first position is given
				step = 1
			}
		}
		vectors := x.Len() / width
		return declareAngles(st.call("rotary", "rotary"), cosines, args.In[op.CosAt+1], fault).Define("INTERLEAVED", op.Interleaved).
			In("x", x).In("positions", positions).Out("y", args.Out[0]).Define("WIDTH", width).
			Divisor("head_vectors", g.Size/width).Divisor("heads_within", within).Divisor("length", g.Length).Divisor("heads_without", without).
			Ints("strides", ops.BroadcastStrides(listed, []int{g.Batch, g.Length})).Int("step", step).Int("vectors", vectors).Over(vectors)
	})
}
