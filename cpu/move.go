package cpu

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/constants"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

// The operators here are a few strided copies each.
func init() {
	device.Register(registry, nil, compileConcat)
	device.Register(registry, nil, compileTile)
	device.Register(registry, nil, compilePad)
	device.Register(registry, nil, compileConstantOfShape)
	device.Register(registry, nil, compileRange)
	device.Register(registry, nil, compileDropout)
}

func compileConcat(s *session, n *graph.Node, op *rearrange.Concat) (*device.Kernel, error) {
	kernel := s.kernel("concat", func(args *device.Args) (device.Launch, error) {
		y := args.Out[0]
		axis := op.AxisIn(len(y.Shape))
		var copies []func()
		return launchOf(func() {
			if y.Room != nil || args.In[0].Room != nil {
				appendParts(y, args.In, axis)
				return
			}
			if copies == nil { // a cache, which is bound at every step, never needs them
				copies = s.bindParts(args, axis)
			}
			for _, copyPart := range copies {
				copyPart()
			}
		}), nil
	})
	switch first := n.Inputs[0]; {
	case !first.Type.Ranked || first.Type.Rank() == 0:
	case first.Producer == nil && first.Const() == nil: // it may be a cache
		kernel.Appends = []device.Append{{Axis: op.AxisIn(first.Type.Rank())}}
	default:
		kernel.TakesStrided = func(int, []int, []int) bool { return true }
		kernel.GivesPitched = func([]graph.Type, []int) bool { return true }
		kernel.Widths = widthsOf(n, op.AxisIn(first.Type.Rank()))
	}
	return kernel, nil
}

// widthsOf returns the length of each operand along an axis, if that is their last and all are known.
func widthsOf(n *graph.Node, axis int) (widths []int) {
	for _, v := range n.Inputs {
		if !v.Type.Ranked || v.Type.Rank() != axis+1 {
			return nil
		}
		width, known := v.Type.Shape[axis].Int()
		if widths = append(widths, width); !known {
			return nil
		}
	}
	return widths
}

func (s *session) bindParts(args *device.Args, axis int) (copies []func()) {
	y, parts := args.Out[0], args.In
	to := ops.View{Strides: whole(y).strides(y.Shape)}
	for i, part := range parts {
		if part.Len() > 0 && !slices.Contains(args.InPlace, i) {
			copies = append(copies, s.bindCopy(part.Shape, place{y, to}, whole(part)))
		}
		to.Offset += part.Shape[axis] * to.Strides[axis]
	}
	return copies
}

// appendParts joins parts along an axis on which the first, or the result, has room to spare.
func appendParts(y *device.Buffer, parts []*device.Buffer, axis int) {
	to, position, start := device.Slice[byte](y), y.Stride(axis)*y.DType.Size(), 0
	for i, part := range parts {
		if part.Len() == 0 {
			continue
		}
		if i > 0 || part.Host != y.Host {
			from := device.Slice[byte](part)
			for outer := range ops.Product(y.Shape[:axis]) {
				copy(to[(outer*y.Extent(axis)+start)*position:], from[outer*part.Extent(axis)*position:][:part.Shape[axis]*position])
			}
		}
		start += part.Shape[axis]
	}
}

func compileTile(s *session, _ *graph.Node, op *rearrange.Tile) (*device.Kernel, error) {
	return s.kernel("tile", func(args *device.Args) (device.Launch, error) {
		view, shape := op.AsView(args.In[0].Shape, args.Out[0].Shape)
		return launchOf(s.bindCopy(shape, whole(args.Out[0]), place{args.In[0], view})), nil
	}, op.ValueInputs()...), nil
}

func compilePad(s *session, _ *graph.Node, op *rearrange.Pad) (*device.Kernel, error) {
	return s.kernel("pad", func(args *device.Args) (device.Launch, error) {
		x := args.In[0]
		before, after, _ := op.Amounts(args.Types)
		if op.Mode != rearrange.PadConstant {
			var tables []spatial.AxisSampling
			for axis, size := range x.Shape {
				if before[axis] != 0 || after[axis] != 0 {
					sources := op.Sources(size, before[axis], after[axis])
					tables = append(tables, spatial.AxisSampling{Axis: axis, In: size, Out: len(sources), Taps: 1, Indices: sources})
				}
			}
			return s.bindSampling(args, tables), nil
		}
		if len(args.In) > 2 && args.In[2] != nil && args.In[2].Len() > 0 {
			return s.bindBorders(x, args.Out[0], args.In[2], before, after), nil
		}
		return s.bindBorders(x, args.Out[0], constantBuffer(op.Fill(args.Types)), before, after), nil
	}, op.ValueInputs()...), nil
}

// bindBorders fills the two ends of each axis in turn, and copies x into what is left.
func (s *session) bindBorders(x, y, fill *device.Buffer, before, after []int) device.Launch {
	from, to := ops.View{Strides: ops.DenseStrides(x.Shape)}, ops.View{Strides: ops.DenseStrides(y.Shape)}
	left := slices.Clone(y.Shape)
	var stages []func()
	for axis, size := range y.Shape {
		low := min(max(before[axis], 0), size)
		high := min(max(after[axis], 0), size-low)
		for _, end := range [][2]int{{0, low}, {size - high, high}} {
			if left[axis] = end[1]; end[1] > 0 {
				stages = append(stages, s.bindFill(left, place{y, ops.View{Offset: to.Offset + end[0]*to.Strides[axis], Strides: to.Strides}}, fill))
			}
		}
		left[axis] = size - low - high
		from.Offset, to.Offset = from.Offset+max(-before[axis], 0)*from.Strides[axis], to.Offset+low*to.Strides[axis]
	}
	return inOrder(append(stages, s.bindCopy(left, place{y, to}, place{x, from}))...)
}

func compileConstantOfShape(s *session, _ *graph.Node, op *constants.ConstantOfShape) (*device.Kernel, error) {
	value := constantBuffer(op.Value)
	return s.kernel("fill", func(args *device.Args) (device.Launch, error) {
		return launchOf(s.bindFill(args.Out[0].Shape, whole(args.Out[0]), value)), nil
	}, op.ValueInputs()...), nil
}

// compileRange computes the result when it binds, since every operand is known by then.
func compileRange(s *session, _ *graph.Node, op *constants.RangeOp) (*device.Kernel, error) {
	return s.kernel("range", func(args *device.Args) (device.Launch, error) {
		values, err := ops.EvalFirst(&ops.Env{}, op, args.Types[0].Const, args.Types[1].Const, args.Types[2].Const)
		if err != nil {
			return nil, err
		}
		return launchOf(s.bindCopy(args.Out[0].Shape, whole(args.Out[0]), whole(constantBuffer(values)))), nil
	}, op.ValueInputs()...), nil
}

func compileDropout(s *session, n *graph.Node, op *sampling.Dropout) (*device.Kernel, error) {
	if op.Mode(n.InputTypes()) != sampling.DropoutEvaluation {
		return compileDropping(s, n, op)
	}
	return s.kernel("copy", func(args *device.Args) (device.Launch, error) {
		x, mask := args.In[0], args.Out[1]
		stages := []func(){s.bindCopy(x.Shape, whole(args.Out[0]), whole(x))}
		if mask != nil {
			stages = append(stages, s.bindFill(x.Shape, whole(mask), constantBuffer(ops.Must(tensor.Scalar(true).Convert(mask.DType)))))
		}
		return inOrder(stages...), nil
	}, op.ValueInputs()...), nil
}
