package kernels

import (
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, checkDropout, compileDropout)
	device.Register(registry, nil, compileRandomFill)
	device.Register(registry, func(_ *session, n *graph.Node, _ *sampling.Bernoulli) error {
		return needArithmetic(n.Inputs[0], n.Outputs[0])
	}, compileBernoulli)
}

func checkDropout(_ *session, n *graph.Node, op *sampling.Dropout) error {
	if op.Mode(n.InputTypes()) == sampling.DropoutEvaluation && !op.NumericMask {
		return nil
	}
	return needArithmetic(n.Inputs[0])
}

func compileDropout(_ *session, n *graph.Node, op *sampling.Dropout) (*device.Kernel, error) {
	name := "dropout"
	if op.Mode(n.InputTypes()) == sampling.DropoutEvaluation {
		name = "copy"
	}
	return plainKernel(name, op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		x, y, mask := args.In[0], args.Out[0], args.Out[1]
		if op.Mode(args.Types) == sampling.DropoutEvaluation {
			identity := st.copyView(y, x, ops.View{})
			if mask == nil {
				return identity
			}
			return inOrder(identity, st.fill(mask, tensor.Scalar(true)))
		}
		ratio, _ := op.ResolveRatio(args.Types)
		return st.call("dropout").In("x", x).Out("y", y).Out("mask", mask).Random(op.Seed).
			Double("ratio", ratio).Double("scale", 1/(1-ratio)).Int("count", y.Len()).Over(y.Len())
	})
}

func compileRandomFill(_ *session, _ *graph.Node, op *sampling.RandomFill) (*device.Kernel, error) {
	return plainKernel("random_fill", []int{0}, func(st stream, args *device.Args) device.Launch {
		y := args.Out[0]
		return st.call("random_fill").Out("y", y).Random(op.Seed).Define("NORMAL", op.Normal).
			Double("mean", op.Mean).Double("scale", op.Scale).Double("low", op.Low).Double("high", op.High).
			Int("count", y.Len()).Over(y.Len())
	})
}

func compileBernoulli(_ *session, _ *graph.Node, op *sampling.Bernoulli) (*device.Kernel, error) {
	return plainKernel("bernoulli", nil, func(st stream, args *device.Args) device.Launch {
		y := args.Out[0]
		return st.call("bernoulli").In("x", args.In[0]).Out("y", y).Random(op.Seed).Int("count", y.Len()).Over(y.Len())
	})
}
