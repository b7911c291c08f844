package cpu

import (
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
	return needFloat32(n.Inputs...)
}

func compileDeformConv(s *session, n *graph.Node, op *spatial.DeformConv) (*device.Kernel, error) {
	layOut := func(w []int) conv.Layout {
		return conv.DenseLayout(s.level, filterOf(w, op.Conv.Group, &op.Conv.Window))
	}
	var (
		packed   []float32
		absorbed []int
	)
	if weights := n.Inputs[1].Const(); weights != nil {
		packer := &conv.Packer{Layout: layOut(weights.Shape())}
		packed, absorbed = gemm.Aligned(packer.Size()), []int{1}
		packer.Pack(packed, ops.Must(tensor.Data[float32](weights)), s.threads)
		s.keep(packed)
	}
	return s.kernel("conv-deformed", func(args *device.Args) (device.Launch, error) {
		x, y, in := args.In[0], args.Out[0], args.In
		layout, filter := layOut(shapeOf(args, 1)), func() []float32 { return packed }
		if absorbed == nil {
			filter = s.packEachRun(args, layout)
		}
		kernel := conv.NewDeformed(layout, windowShape(x.Shape[0], op.Conv.Geometry(x.Shape, shapeOf(args, 1))), op.OffsetGroups, s.threads)
		last := ops.ToChannelsLast(len(x.Shape))
		image, result := floatTensor(args, ops.Permute(x.Shape, last)...), floatTensor(args, ops.Permute(y.Shape, last)...)
		turn := s.bindCopy(image.Shape, whole(image), place{x, ops.View{Strides: ops.Permute(ops.DenseStrides(x.Shape), last)}})
		turnBack := s.bindCopy(y.Shape, whole(y), place{result, ops.View{Strides: ops.Permute(ops.DenseStrides(result.Shape), ops.ToChannelsFirst(len(last)))}})
		scratch := floatScratch(args, kernel.Scratch())
		return func(env *ops.Env) error {
			floats := device.Slice[float32]
			o := conv.Operands{X: floats(image), Y: floats(result), Filter: filter(), Scratch: floats(scratch), Stop: env.Context}
			o.Bias = floats(in[3])
			turn()
			kernel.Run(o, floats(in[2]), floats(in[4]))
			turnBack()
			return nil
		}, nil
	}, absorbed...), nil
}
