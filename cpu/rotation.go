package cpu

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops/compound"
)

func init() {
	check := func(_ *session, n *graph.Node, _ *compound.Rotation) error { return needFloat32(n.Inputs...) }
	device.Register(registry, check, compileRotation)
}

func compileRotation(s *session, _ *graph.Node, _ *compound.Rotation) (*device.Kernel, error) {
	kernel := s.kernel("rotation", s.bindRotation)
	kernel.TakesStrided = func(_ int, shape, strides []int) bool { return strides[len(shape)-1] == 1 }
	return kernel, nil
}

func (s *session) bindRotation(args *device.Args) (device.Launch, error) {
	const x, cos, sin, y, mostRows = 0, 1, 2, 3, 32
	buffers, shape := append(slices.Clone(args.In), args.Out[0]), args.Out[0].Shape
	last := len(shape) - 1
	strides := make([][]int, len(buffers))
	for i, b := range buffers {
		strides[i] = append(make([]int, len(shape)-len(b.Shape)), b.Steps()...)
	}
	outer, rows := nest.Pop(nest.Merge(shape[:last], strides...), len(buffers))
	half, blocks := shape[last]/2, (rows.Len+mostRows-1)/mostRows
	l := s.newLoop(args.Out[0].Len()/(rows.Len*shape[last])*blocks, min(rows.Len, mostRows)*shape[last])
	runners := s.runnersFor(l)
	l.body = func(worker, from, to int) {
		for item := from; item < to; item++ {
			var offsets [4]int
			nest.Locate(offsets[:], outer, item/blocks)
			row := item % blocks * mostRows
			part := func(i, column int) vec.Operand {
				return vec.Matrix(device.Slice[float32](buffers[i])[offsets[i]+row*rows.Strides[i]+column:], rows.Strides[i])
			}
			run := runners[worker].Size(min(mostRows, rows.Len-row), half)
			run.Map(vec.Lerp, part(y, 0), part(x, 0), part(cos, 0), part(x, half), part(sin, 0))
			run.Map(vec.Lerp, part(y, half), part(x, half), part(cos, half), part(x, 0), part(sin, half))
		}
	}
	return launchOf(l.run), nil
}
