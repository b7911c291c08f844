package kernels

import (
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/constants"
)

func init() {
	device.Register(registry, nil, compileConstantOfShape)
	device.Register(registry, func(_ *session, n *graph.Node, _ *constants.RangeOp) error { return needArithmetic(n.Outputs[0]) }, compileRange)
}

// needArithmetic refuses values of a type that kernels can only move. Omitted ones pass.
func needArithmetic(values ...*graph.Value) error {
	for _, v := range values {
		if v != nil && !gpu.Computes(v.Type.DType) {
			return device.Refuse("kernels do no arithmetic on %s", v.Type.DType)
		}
	}
	return nil
}

func compileConstantOfShape(_ *session, _ *graph.Node, op *constants.ConstantOfShape) (*device.Kernel, error) {
	return plainKernel("fill", op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		y := args.Out[0]
		if gpu.Computes(y.DType) {
			return st.fill(y, op.Value)
		}
		return st.copyView(y, args.Literal(op.Value), ops.View{Strides: make([]int, len(y.Shape))})
	})
}

func compileRange(_ *session, _ *graph.Node, op *constants.RangeOp) (*device.Kernel, error) {
	return plainKernel("range", op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		y, start, delta := args.Out[0], args.Types[0].Const, args.Types[2].Const
		c := st.call("range").Out("y", y).Int("count", y.Len())
		if y.DType.IsFloat() {
			c.Double("start", ops.Floats(start)[0]).Double("delta", ops.Floats(delta)[0])
		} else {
			c.Int("start", int(ops.Ints(start)[0])).Int("delta", int(ops.Ints(delta)[0]))
		}
		return c.Over(y.Len())
	})
}
