package cpu

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

// This file has the convolutions and pools whose channels stay first.

// suitsShifting reports whether a dense convolution's windows lie along its first spatial axis, and
// it has the pixels to fill vectors and the output channels to pay for copying them.
func suitsShifting(n *graph.Node, op *spatial.Conv) bool {
	const leastPixels, leastOutputs, leastStridedOutputs = 48, 32, 128
	w := n.Inputs[1].Const().Shape()
	g := op.Slide(w[2:], w[2:])
	pixels, known := n.Inputs[0].Type.Shape[2:].Size().Int()
	switch {
	case op.Group > 1 || known && pixels < leastPixels*g[0].Stride,
		slices.ContainsFunc(g[1:], func(a spatial.WindowAxis) bool { return a.Kernel*a.Stride > 1 || a.PadBegin+a.PadEnd > 0 }):
		return false
	case g[0].Stride > 1:
		return len(g) == 1 && w[0] >= leastStridedOutputs
	default:
		return g[0].Kernel == 1 || w[0] >= leastOutputs
	}
}

func compileShiftedConv(s *session, n *graph.Node, op *spatial.Conv) *device.Kernel {
	weights, flushed := slices.Clone(ops.Must(tensor.Data[float32](n.Inputs[1].Const()))), s.flushedBias(n.Inputs[addendOperand])
	s.keep(weights)
	return s.kernel("conv-shifted-planar", func(args *device.Args) (device.Launch, error) {
		x, w := shapeOf(args, 0), shapeOf(args, 1)
		kernel := conv.NewShifted(s.level, x[0], w[1], w[0], windowShape(1, op.Geometry(x, w)[:1]).W, ops.Product(x[3:]), s.threads)
		tail := &boundEpilogue{product: args.Out[0], bias: cmp.Or(flushed, args.In[addendOperand])}
		return launchWindows(args, kernel, tail, func() []float32 { return weights }), nil
	}, 1)
}

func compilePlanarConv(s *session, n *graph.Node, op *spatial.Conv) *device.Kernel {
	if suitsShifting(n, op) {
		return compileShiftedConv(s, n, op)
	}
	weights := ops.Must(tensor.Data[float32](n.Inputs[1].Const()))
	f := filterOf(n.Inputs[1].Const().Shape(), op.Group, &op.Window)
	var parts []conv.Part
	name, step := "", conv.PartGroups(f.In, f.Out)
	for group := 0; group < op.Group; group += step {
		f.Groups = min(step, op.Group-group)
		size := len(weights) / op.Group
		layout, packed := s.packFilter(f, weights[group*size:][:f.Groups*size], n.Attrs[winogradAttr] != nil)
		parts = append(parts, conv.Part{In: f.Groups * f.In, Out: f.Groups * f.Out, Filter: packed, Dense: op.Group == 1, Plan: layout.Plan})
		if group == 0 {
			name = "conv-" + layout.String() + "-planar"
		}
	}
	flushed := s.flushedBias(n.Inputs[addendOperand])
	return s.kernel(name, func(args *device.Args) (device.Launch, error) {
		x := shapeOf(args, 0)
		return s.launchPlanar(args, windowShape(x[0], op.Geometry(x, shapeOf(args, 1))), parts, cmp.Or(flushed, args.In[addendOperand])), nil
	}, 1)
}

func (s *session) launchPlanar(args *device.Args, shape conv.Shape, parts []conv.Part, bias *device.Buffer) device.Launch {
	kernel := conv.NewPlanar(s.level, shape, parts, s.threads)
	return launchWindows(args, kernel, &boundEpilogue{product: args.Out[0], bias: bias}, nil)
}

func compilePlanarPool(s *session, n *graph.Node, op *spatial.Pool) *device.Kernel {
	return s.kernel("pool-planar", func(args *device.Args) (device.Launch, error) {
		x := shapeOf(args, 0)
		g := op.Geometry(x)
		if kind, reduces := reductionOf(op); reduces && args.In[0].Len() > 0 {
			axes := make([]int, len(g))
			for i := range axes {
				axes[i] = 2 + i
			}
			return s.bindReduce(args, kind, axes), nil
		}
		switch {
		case args.In[0].Len() == 0:
			return func(env *ops.Env) error { return runReference(env, n, args) }, nil
		case op.Kind == spatial.LpPool:
			return s.bindLpPool(args, g, op.P), nil
		case goesByRuns(n, op):
			return s.bindIndexedMaxPool(args, n, g, op.ColumnMajor), nil
		}
		var parts []conv.Part
		plan, step := s.planPool(op, g), conv.PartGroups(1, 1)
		for first := 0; first < x[1]; first += step {
			channels := min(step, x[1]-first)
			parts = append(parts, conv.Part{In: channels, Out: channels, Plan: func(piece conv.Shape, threads int) conv.Kernel {
				return plan(piece, channels, threads)
			}})
		}
		return s.launchPlanar(args, windowShape(x[0], g), parts, nil), nil
	})
}

// reductionOf returns the reduction that a global pool is.
func reductionOf(op *spatial.Pool) (kind reduction.ReduceKind, found bool) {
	switch {
	case op.Kind == spatial.MaxPool:
		return reduction.ReduceMax, op.Global
	case op.Kind == spatial.AveragePool:
		return reduction.ReduceMean, op.Global
	case op.P == 1:
		return reduction.ReduceL1, op.Global
	default:
		return reduction.ReduceL2, op.Global && op.P == 2
	}
}
