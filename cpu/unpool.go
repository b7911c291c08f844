package cpu

import (
	"slices"
	"sync/atomic"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, checkUnpool, compileUnpool) }

func checkUnpool(_ *session, n *graph.Node, _ *spatial.MaxUnpool) error {
	if dtype := n.Inputs[1].Type.DType; dtype != tensor.Int64 {
		return device.Refuse("the tuned kernel takes indices of int64, not %s", dtype)
	}
	return needFloat32(n.Inputs[0])
}

// compileUnpool takes the indices that a MaxPool gives, and leaves others to the reference kernel.
func compileUnpool(s *session, n *graph.Node, op *spatial.MaxUnpool) (*device.Kernel, error) {
	return s.kernel("unpool", func(args *device.Args) (device.Launch, error) {
		x, y := args.In[0], args.Out[0]
		planes := x.Shape[0] * x.Shape[1]
		if x.Len() == 0 || !slices.Equal(x.Shape[:2], y.Shape[:2]) {
			return func(env *ops.Env) error { return runReference(env, n, args) }, nil
		}
		windows, pixels := x.Len()/planes, y.Len()/planes
		// In a result of another shape than the natural one, only indices inside their windows surely count in it.
		g := op.Geometry(x.Shape)
		natural := slices.EqualFunc(g, y.Shape[2:], func(a spatial.WindowAxis, size int) bool { return a.Out == size })
		var strange atomic.Bool
		l := s.newLoop(planes, pixels)
		l.body = func(_, from, to int) {
			for plane := from; plane < to; plane++ {
				image, indices := planeOf[float32](y, plane, pixels), planeOf[int64](args.In[1], plane, windows)
				clear(image)
				for i, v := range planeOf[float32](x, plane, windows) {
					pixel := indices[i] - int64(plane*pixels)
					if uint64(pixel) >= uint64(len(image)) || !natural && !liesInWindow(g, y.Shape[2:], int(pixel), i) {
						strange.Store(true)
						return
					}
					image[pixel] = v
				}
			}
		}
		return func(env *ops.Env) error {
			if l.run(); strange.Swap(false) {
				return runReference(env, n, args)
			}
			return nil
		}, nil
	}), nil
}

func liesInWindow(g spatial.Geometry, image []int, pixel, window int) bool {
	for axis := len(g) - 1; axis >= 0; axis-- {
		a, at, start := &g[axis], pixel, window
		if axis > 0 {
			pixel, at, window, start = pixel/image[axis], pixel%image[axis], window/a.In, window%a.In
		}
		if tap := at - start*a.Stride + a.PadBegin; tap < 0 || tap >= a.Kernel {
			return false
		}
	}
	return true
}
