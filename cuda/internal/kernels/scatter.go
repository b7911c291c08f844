package kernels

import (
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/indexing"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, op indexing.ScatterElements) error {
		return checkScatter(n, op.Reduction)
	}, compileScatterElements)
	device.Register(registry, func(_ *session, n *graph.Node, op indexing.ScatterND) error { return checkScatter(n, op.Reduction) }, compileScatterND)
}

func checkScatter(n *graph.Node, reduction indexing.Reduction) error {
	switch reduction {
	case "none":
		return nil
	case "mean":
		return device.Refuse("the kernel takes no mean")
	default:
		return needArithmetic(n.Inputs[0])
	}
}

// scatterTargets says where the runs of a scatter's updates land.
type scatterTargets struct {
	shape, strides []int // of the runs, along the axes that no index names
	sizes, steps   []int // of the axes that indices name
}

func compileScatterElements(s *session, n *graph.Node, op indexing.ScatterElements) (*device.Kernel, error) {
	return s.scatterKernel(n, op.Reduction, func(data, indices []int) scatterTargets {
		axis, strides := op.Gather.AxisIn(len(data)), ops.DenseStrides(data)
		t := scatterTargets{indices, strides, data[axis : axis+1], []int{strides[axis]}}
		strides[axis] = 0
		return t
	})
}

func compileScatterND(s *session, n *graph.Node, op indexing.ScatterND) (*device.Kernel, error) {
	return s.scatterKernel(n, op.Reduction, func(data, indices []int) scatterTargets {
		last := len(indices) - 1
		return scatterTargets{indices[:last], make([]int, last), data[:indices[last]], ops.DenseStrides(data)[:indices[last]]}
	})
}

// scatterKernel sorts the updates by their targets, where atomics would add them in any order.
func (s *session) scatterKernel(n *graph.Node, reduction indexing.Reduction, locate func(data, indices []int) scatterTargets) (*device.Kernel, error) {
	fault := s.indexFault(n)
	return plainKernel("scatter", nil, func(st stream, args *device.Args) device.Launch {
		y, updates := args.Out[0], args.In[2]
		start := st.copyView(y, args.In[0], ops.View{})
		if updates.Len() == 0 {
			return start
		}
		t := locate(y.Shape, args.In[1].Shape)
		runs := ops.Product(t.shape)
		targets := gpu.Scratch(args, tensor.Uint64, 1, runs)
		find := declareWalk(st.call("scatter_targets", "index"), t.shape, t.strides).In("indices", args.In[1]).Out("targets", targets).Fault(fault).
			Define("DEPTH", len(t.sizes)).Ints("sizes", t.sizes).Ints("steps", t.steps).Counts(y.Len()).Int("count", runs).Over(runs)
		order, sort := sortRows(args, targets, runs)
		apply := st.call("scatter").In("targets", targets).In("order", order).In("updates", updates).Out("y", y).
			Define("REDUCTION", "scatter_"+string(reduction)).Define("SUM", gpu.TypeName(widestLike(y.DType))).
			Int("runs", runs).Divisor("run", updates.Len()/runs).Int("count", updates.Len()).Over(updates.Len())
		return inOrder(start, find, sort, apply)
	})
}

func widestLike(dtype tensor.DType) tensor.DType {
	switch {
	case dtype.IsFloat():
		return tensor.Float64
	case dtype.IsUnsigned():
		return tensor.Uint64
	default:
		return tensor.Int64
	}
}
