package kernels

import (
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/ops/opkit"
)

func init() {
	device.Register(registry, nil, compileGather)
	device.Register(registry, nil, compileGatherND)
	device.Register(registry, nil, compileGatherElements)
}

func (s *session) indexFault(n *graph.Node) gpu.Fault {
	return s.fault(n, func(index, size int64) error { return opkit.IndexError(index, int(size)) })
}

// indexingKernel is a kernel that can report an index out of range.
func (s *session) indexingKernel(n *graph.Node, name string, bind func(*device.Args, *gpu.Call) device.Launch) *device.Kernel {
	fault := s.indexFault(n)
	return &device.Kernel{Name: name, Bind: func(args *device.Args) (device.Launch, error) {
		return bind(args, streamOf(args).call(name, "index").Fault(fault).In("indices", args.In[1])), nil
	}}
}

func compileGather(s *session, n *graph.Node, op *indexing.Gather) (*device.Kernel, error) {
	return s.indexingKernel(n, "gather", func(args *device.Args, c *gpu.Call) device.Launch {
		shape := args.In[0].Shape
		_, size, inner := ops.Around(shape, op.AxisIn(len(shape)))
		return gatherSlices(args, c.Define("SHARED_INDICES", true), args.In[1].Len(), []int{size}, inner)
	}), nil
}

func compileGatherND(s *session, n *graph.Node, op *indexing.GatherND) (*device.Kernel, error) {
	return s.indexingKernel(n, "gather", func(args *device.Args, c *gpu.Call) device.Launch {
		shape, indices := args.In[0].Shape[op.BatchDims:], args.In[1].Shape[op.BatchDims:]
		last := len(indices) - 1
		depth := indices[last]
		return gatherSlices(args, c.Define("SHARED_INDICES", false), ops.Product(indices[:last]), shape[:depth], ops.Product(shape[depth:]))
	}), nil
}

// gatherSlices takes, from each batch of the data, so many runs that are indexed along axes of these sizes.
func gatherSlices(args *device.Args, c *gpu.Call, perBatch int, sizes []int, run int) device.Launch {
	y := args.Out[0]
	width := vectorWidth(16/y.DType.Size(), run)
	bytes, count := width*y.DType.Size(), y.Len()/width
	return c.InBits("x", args.In[0], bytes).OutBits("y", y, bytes).Define("DEPTH", len(sizes)).Ints("sizes", sizes).
		Divisor("run", run/width).Divisor("per_batch", perBatch).Int("count", count).Over(count)
}

func compileGatherElements(s *session, n *graph.Node, op *indexing.GatherElements) (*device.Kernel, error) {
	return s.indexingKernel(n, "gather_elements", func(args *device.Args, c *gpu.Call) device.Launch {
		x, y := args.In[0], args.Out[0]
		axis, strides := op.AxisIn(len(x.Shape)), ops.DenseStrides(x.Shape)
		c.Int("size", x.Shape[axis]).Int("stride", strides[axis])
		strides[axis] = 0
		return declareWalk(c, y.Shape, strides).InBits("x", x, y.DType.Size()).OutBits("y", y, y.DType.Size()).
			Int("count", y.Len()).Over(y.Len())
	}), nil
}

// declareWalk declares RANK, shape and strides for offset_of, with as few axes as will do.
func declareWalk(c *gpu.Call, shape, strides []int) *gpu.Call {
	outer, inner := nest.Pop(nest.Merge(shape, strides), 1)
	lengths, merged := columns(append(outer, inner), 1)
	return c.Define("RANK", len(lengths)).Divisors("shape", lengths).Ints("strides", merged[0])
}
