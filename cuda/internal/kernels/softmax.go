package kernels

import (
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/norm"
)

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, _ *norm.Softmax) error { return needFloats(n.Inputs...) }, compileSoftmax)
}

func compileSoftmax(s *session, _ *graph.Node, op *norm.Softmax) (*device.Kernel, error) {
	return &device.Kernel{Name: "softmax", Bind: func(args *device.Args) (device.Launch, error) {
		x := args.In[0]
		outer, size, inner := op.Around(x.Shape)
		r := heldRows{rows: outer * inner, size: size, inner: inner, width: 1}
		if inner == 1 {
			r.width = vectorWidth(16/x.DType.Size(), size)
		}
		return s.overPieces(args, r, func() *gpu.Call {
			return streamOf(args).call("softmax", "team", "piece").Define("LOG", op.Log)
		}), nil
	}}, nil
}
