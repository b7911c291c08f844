package cpu

import (
	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/tensor"
)

// The operators here make a tensor that is one value but for a pattern.
func init() {
	device.Register(registry, nil, compileOneHot)
	device.Register(registry, nil, compileEyeLike)
	device.Register(registry, nil, compileTrilu)
}

func compileOneHot(s *session, n *graph.Node, op indexing.OneHot) (*device.Kernel, error) {
	fromEnd := op.FromEnd && !n.Inputs[0].Type.DType.IsUnsigned()
	return s.kernel("one-hot", func(args *device.Args) (device.Launch, error) {
		y := args.Out[0]
		indices, convert := s.converted(args, args.In[0], tensor.Int64)
		return inOrder(convert, s.bindHot(y, op.AxisIn(len(y.Shape)), args.In[2], indices, fromEnd)), nil
	}, op.ValueInputs()...), needCasts(n.Inputs[0])
}

// bindHot fills y with the first of two values, and puts the second where an index names a place on an axis.
func (s *session) bindHot(y *device.Buffer, axis int, values, indices *device.Buffer, fromEnd bool) func() {
	outer, depth, inner := ops.Around(y.Shape, axis)
	size, fill := y.DType.Size(), func() {}
	l, fillsRows := s.newLoop(outer, depth*inner), true
	if outer < 4*s.threads {
		l, fill, fillsRows = s.newLoop(outer, inner), s.bindFill(y.Shape, whole(y), values), false
	}
	l.body = func(_, from, to int) {
		dst, pair, all := device.Slice[byte](y), device.Slice[byte](values), device.Slice[int64](indices)
		if fillsRows {
			strided.Repeat(dst[from*depth*inner*size:to*depth*inner*size], pair[:size])
		}
		for row := from; row < to; row++ {
			for col, index := range all[row*inner:][:inner] {
				if fromEnd && index < 0 {
					index += int64(depth)
				}
				if uint64(index) < uint64(depth) {
					copy(dst[((row*depth+int(index))*inner+col)*size:], pair[size:])
				}
			}
		}
	}
	return func() {
		fill()
		l.run()
	}
}

func compileEyeLike(s *session, n *graph.Node, op indexing.EyeLike) (*device.Kernel, error) {
	one, err := tensor.Scalar(1.0).Convert(n.Outputs[0].Type.DType)
	return s.kernel("eye", func(args *device.Args) (device.Launch, error) {
		y := args.Out[0]
		rows, cols, size := y.Shape[0], y.Shape[1], y.DType.Size()
		l, diagonal, on := s.newLoop(rows, cols), min(max(op.Diagonal, -rows), cols), ops.Must(one.Bytes())
		l.body = func(_, from, to int) {
			dst := device.Slice[byte](y)
			clear(dst[from*cols*size : to*cols*size])
			for row := max(from, -diagonal); row < min(to, cols-diagonal); row++ {
				copy(dst[(row*cols+row+diagonal)*size:], on)
			}
		}
		return launchOf(l.run), nil
	}), err
}

func compileTrilu(s *session, _ *graph.Node, op *rearrange.Trilu) (*device.Kernel, error) {
	return s.kernel("trilu", func(args *device.Args) (device.Launch, error) {
		x, k := args.In[0], op.Diagonal(args.Types)
		rows, cols, size := x.Shape[len(x.Shape)-2], x.Shape[len(x.Shape)-1], x.DType.Size()
		l := s.newLoop(x.Len()/cols, cols)
		l.body = func(_, from, to int) {
			src, dst := device.Slice[byte](x), device.Slice[byte](args.Out[0])
			for row := from; row < to; row++ {
				start, end := 0, min(max(row%rows+k+1, 0), cols)
				if op.Upper {
					start, end = min(max(row%rows+k, 0), cols), cols
				}
				out := dst[row*cols*size:][:cols*size]
				clear(out[:start*size])
				copy(out[start*size:end*size], src[(row*cols+start)*size:])
				clear(out[end*size:])
			}
		}
		return launchOf(l.run), nil
	}, 1), nil
}
