package cpu

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/constants"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

// The operators here are a few strided copies each.
func init() {
	device.Register(registry, nil, compileConcat)
	device.Register(registry, nil, compileView[*rearrange.Tile])
	device.Register(registry, nil, compileView[rearrange.DepthToSpace])
	device.Register(registry, nil, compileView[rearrange.SpaceToDepth])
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
	isStrided := func(b *device.Buffer) bool { return b.Strides != nil }
	dense := len(args.InPlace) == 0 && !isStrided(y) && !slices.ContainsFunc(parts, isStrided)
	if outer, size, inner := ops.Around(y.Shape, axis); dense && (size*inner <= chunkValues || outer >= 8*s.threads) {
		return []func(){s.joinRows(y, parts, outer).run}
	}
	to := ops.View{Strides: whole(y).strides(y.Shape)}
	for i, part := range parts {
		if part.Len() > 0 && !slices.Contains(args.InPlace, i) {
			copies = append(copies, s.bindCopy(part.Shape, place{y, to}, whole(part)))
		}
		to.Offset += part.Shape[axis] * to.Strides[axis]
	}
	return copies
}

// joinRows takes a few rows of the result at a time through all the parts, while they are in the cache.
func (s *session) joinRows(y *device.Buffer, parts []*device.Buffer, rows int) *loop {
	const blockBytes, leastInterleaved = 16 << 10, 64
	l, width := s.newLoop(rows, y.Len()/rows), y.Size()/rows
	height, widths := max(1, blockBytes/width), make([]int, len(parts))
	for i, part := range parts {
		widths[i] = part.Size() / rows
	}
	var interleaver *strided.Interleaver
	if rows >= leastInterleaved && slices.Min(widths) == slices.Max(widths) {
		interleaver = strided.NewInterleaver(s.level, len(parts), widths[0])
	}
	l.body = func(_, from, to int) {
		for first := from; first < to; first += height {
			row, end := first, min(first+height, to)
			if interleaver != nil {
				var lists [4]unsafe.Pointer
				for i, part := range parts {
					lists[i] = unsafe.Add(part.Host, row*widths[0])
				}
				row += interleaver.Run(unsafe.Add(y.Host, row*width), &lists, end-row)
			}
			at := row * width
			for i, n := range widths {
				if n > 0 && row < end {
					down := strided.Axis{Len: end - row, To: width, From: n}
					strided.Move(unsafe.Add(y.Host, at), unsafe.Add(parts[i].Host, row*n), n, down, strided.Single)
				}
				at += n
			}
		}
	}
	return l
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

// viewer is an operator whose result is a view of its operand, in a shape of more axes.
type viewer interface {
	graph.Op
	AsView(in, out []int) (view ops.View, shape []int)
}

func compileView[Op viewer](s *session, _ *graph.Node, op Op) (*device.Kernel, error) {
	return s.kernel("rearrange", func(args *device.Args) (device.Launch, error) {
		view, shape := op.AsView(args.In[0].Shape, args.Out[0].Shape)
		return launchOf(s.bindCopy(shape, whole(args.Out[0]), place{args.In[0], view})), nil
	}, ops.ValueInputs(op)...), nil
}

func compileConstantOfShape(s *session, _ *graph.Node, op *constants.ConstantOfShape) (*device.Kernel, error) {
	value := constantBuffer(op.Value)
	return s.kernel("fill", func(args *device.Args) (device.Launch, error) {
		return launchOf(s.bindFill(args.Out[0].Shape, whole(args.Out[0]), value)), nil
	}, op.ValueInputs()...), nil
}

func compileRange(s *session, _ *graph.Node, op *constants.RangeOp) (*device.Kernel, error) {
	return s.kernel("range", func(args *device.Args) (device.Launch, error) {
		y, start, delta := args.Out[0], args.Types[0].Const, args.Types[2].Const
		l := s.newLoop(y.Len(), 1)
		switch y.DType {
		case tensor.Int64:
			l.body = counting[int64](y, ops.Ints(start)[0], ops.Ints(delta)[0])
		case tensor.Int32:
			l.body = counting[int32](y, ops.Ints(start)[0], ops.Ints(delta)[0])
		case tensor.Float32:
			l.body = progression(y, ops.Floats(start)[0], ops.Floats(delta)[0])
		default: // every operand is known by now
			values, err := ops.EvalFirst(&ops.Env{}, op, start, args.Types[1].Const, delta)
			if err != nil {
				return nil, err
			}
			return launchOf(s.bindCopy(y.Shape, whole(y), whole(constantBuffer(values)))), nil
		}
		return launchOf(l.run), nil
	}, op.ValueInputs()...), nil
}

func counting[T int32 | int64](y *device.Buffer, start, delta int64) func(_, from, to int) {
	return func(_, from, to int) {
		values, next, step := device.Slice[T](y)[from:to], T(start+int64(from)*delta), T(delta)
		for ; len(values) > 4; values, next = values[4:], next+4*step {
			values[0], values[1], values[2], values[3] = next, next+step, next+2*step, next+3*step
		}
		for i := range values {
			values[i] = next + T(i)*step
		}
	}
}

func progression(y *device.Buffer, start, delta float64) func(_, from, to int) {
	return func(_, from, to int) {
		values := device.Slice[float32](y)[from:to]
		for i := range values {
			values[i] = float32(start + float64(float64(from+i)*delta)) // the conversion forbids a fused multiply-add
		}
	}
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
