package kernels

import (
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/ordering"
)

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, _ ordering.Cumulative) error { return needArithmetic(n.Inputs[0]) }, compileCumulative)
}

func compileCumulative(_ *session, _ *graph.Node, op ordering.Cumulative) (*device.Kernel, error) {
	return plainKernel("cumulative", op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		_, size, inner := op.Lines(args.In[0].Shape, args.Types[1].Const)
		return st.cumulative(op, args.Out[0], args.In[0], size, inner)
	})
}

// cumulative launches running totals along an axis of a size, whose elements are inner apart.
func (st stream) cumulative(op ordering.Cumulative, y, x *device.Buffer, size, inner int) device.Launch {
	const shortLine, manyColumns = 16, 256
	lines, alone := y.Len()/size, size <= shortLine || inner >= manyColumns
	c := st.call("cumulative", "scan").In("x", x).Out("y", y).Define("THREAD_PER_LINE", alone).
		Define("PRODUCT", op.Product).Define("EXCLUSIVE", op.Exclusive).Define("REVERSE", op.Reverse).
		Int("size", size).Divisor("inner", inner).Int("lines", lines)
	if alone {
		return c.Over(lines)
	}
	return c.Launch(blockPerLine(lines, size))
}

// blockPerLine is the launch of a kernel whose blocks stride over lines of a size.
func blockPerLine(lines, size int) gpu.Geometry {
	const longLine, maxBlocks = 2048, 1 << 16
	g := gpu.Geometry{Grid: [3]int{min(lines, maxBlocks)}, Threads: 64}
	if size > longLine {
		g.Threads = 1024
	}
	return g
}
