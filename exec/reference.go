package exec

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// Reference runs a node's reference kernel on host buffers.
func Reference(n *graph.Node) *device.Kernel {
	return &device.Kernel{Name: ReferenceKernel, Bind: func(args *device.Args) (device.Launch, error) {
		outTypes, err := ops.Infer(n, args.Types)
		return func(env *ops.Env) error {
			in := slices.Clone(args.Types)
			for i, buffer := range args.In {
				in[i].Const = buffer.Tensor()
			}
			results, err := ops.Evaluate(env, n, in, outTypes)
			for i := 0; err == nil && i < len(results); i++ {
				if args.Out[i] != nil {
					err = args.Out[i].Tensor().CopyFrom(results[i])
				}
			}
			return err
		}, err
	}}
}
