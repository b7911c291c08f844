package cpu

import (
	"cmp"

	"github.com/kiln/kiln/cpu/internal/conv"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, checkDeformConv, compileDeformConv) }

func checkDeformConv(_ *session, n *graph.Node, _ *spatial.DeformConv) error {
	if x := n.Inputs[0].Type; !x.Ranked || x.Rank() != 4 {
		return device.Refuse("the tuned kernel takes two spatial axes")
	}
	return cmp.Or(needFloat32(n.Inputs...), needConstants(n, 1))
}

func compileDeformConv(s *session, n *graph.Node, op *spatial.DeformConv) (*device.Kernel, error) {
	weights := n.Inputs[1].Const()
	layout := conv.DenseLayout(s.level, filterOf(weights.Shape(), op.Conv.Group, &op.Conv.Window))
	packed := gemm.Aligned(layout.Size())
	(&conv.Packer{Layout: layout}).Pack(packed, ops.Must(tensor.Data[float32](weights)), s.threads)
	s.keep(packed)
	return s.kernel("conv-deformed", func(args *device.Args) (device.Launch, error) {
		x, y, in := args.In[0], args.Out[0], args.In
		kernel := conv.NewDeformed(layout, windowShape(x.Shape[0], op.Conv.Geometry(x.Shape, shapeOf(args, 1))), op.OffsetGroups, s.threads)
		last := ops.ToChannelsLast(len(x.Shape))
		image, result := floatTensor(args, ops.Permute(x.Shape, last)...), floatTensor(args, ops.Permute(y.Shape, last)...)
		turn := s.bindCopy(image.Shape, whole(image), place{x, ops.View{Strides: ops.Permute(ops.DenseStrides(x.Shape), last)}})
		turnBack := s.bindCopy(y.Shape, whole(y), place{result, ops.View{Strides: ops.Permute(ops.DenseStrides(result.Shape), ops.ToChannelsFirst(len(last)))}})
		scratch := floatScratch(args, kernel.Scratch())
		return func(env *ops.Env) error {
			floats := device.Slice[float32]
			o := conv.Operands{X: floats(image), Y: floats(result), Filter: packed, Scratch: floats(scratch), Stop: env.Context}
			o.Bias = floats(in[3])
			turn()
			kernel.Run(o, floats(in[2]), floats(in[4]))
			turnBack()
			return nil
		}, nil
	}, 1), nil
}
