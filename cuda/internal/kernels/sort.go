package kernels

import (
	"math"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/ordering"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, _ ordering.TopK) error { return needArithmetic(n.Inputs[0]) }, compileTopK)
}

func compileTopK(_ *session, _ *graph.Node, op ordering.TopK) (*device.Kernel, error) {
	return plainKernel("top-k", op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		x, y := args.In[0], args.Out[0]
		axis := op.AxisIn(len(x.Shape))
		outer, size, inner := ops.Around(x.Shape, axis)
		keys := gpu.Scratch(args, tensor.Uint64, outer*inner, size)
		order, sort := sortRows(args, keys, y.Shape[axis])
		return inOrder(
			declareWalk(st.call("topk_keys"), []int{outer, inner, size}, []int{size * inner, 1, inner}).
				In("x", x).Out("keys", keys).Define("SMALLEST", op.Smallest).Int("count", x.Len()).Over(x.Len()),
			sort,
			st.call("topk_pick").InBits("x", x, x.DType.Size()).In("order", order).OutBits("y", y, x.DType.Size()).Out("indices", args.Out[1]).
				Divisor("inner", inner).Divisor("k", y.Shape[axis]).Int("size", size).Int("count", y.Len()).Over(y.Len()),
		)
	})
}

const longestRun = 256 // that one block sorts

// sortRows lists the positions of the wanted greatest keys of each row, in order. Equal ones go by position.
func sortRows(args *device.Args, unsorted *device.Buffer, wanted int) (order *device.Buffer, launch device.Launch) {
	rows, size, position := unsorted.Shape[0], unsorted.Shape[1], tensor.Int32
	if size > math.MaxInt32 {
		position = tensor.Int64
	}
	run := min(max(powerOfTwoFrom(size), warpLanes), longestRun)
	keys, inRuns, order := gpu.Scratch(args, tensor.Uint64, rows, size), gpu.Scratch(args, position, rows, size), gpu.Scratch(args, position, rows, wanted)
	sort := streamOf(args).call("sort_runs").In("unsorted", unsorted).Out("keys", keys).Out("order", inRuns).Int("size", size)
	return order, inOrder(overRuns(sort, keys, run), mergeRuns(args, keys, inRuns, run, order))
}

// overRuns launches a kernel whose blocks stride over the runs of each row of keys.
func overRuns(c *gpu.Call, keys *device.Buffer, run int) device.Launch {
	const maxBlocks = 1 << 20
	runs := ceilDiv(keys.Shape[1], run)
	tiles := keys.Shape[0] * runs
	return c.Divisor("runs", runs).Int("tiles", tiles).Launch(gpu.Geometry{Grid: [3]int{min(tiles, maxBlocks)}, Threads: run})
}

// mergeRuns merges the descending runs of each row of keys, and puts the start of their order in
// the rows of result. It overwrites keys and order.
func mergeRuns(args *device.Args, keys, order *device.Buffer, run int, result *device.Buffer) device.Launch {
	const ways = 4
	size := keys.Shape[1]
	merge := func(newKeys, newOrder *device.Buffer) device.Launch {
		return streamOf(args).call("sort_merge").In("keys", keys).In("order", order).Out("new_keys", newKeys).Out("new_order", newOrder).
			Define("WAYS", ways).Divisor("size", size).Divisor("length", run).Int("wanted", result.Shape[1]).
			Int("pitch", newOrder.Shape[1]).Int("count", keys.Len()).Over(keys.Len())
	}
	var launches []device.Launch
	var spareKeys, spareOrder *device.Buffer
	for ; run*ways < size; run *= ways {
		if spareKeys == nil {
			spareKeys, spareOrder = gpu.Scratch(args, keys.DType, keys.Shape...), gpu.Scratch(args, order.DType, keys.Shape...)
		}
		launches = append(launches, merge(spareKeys, spareOrder))
		keys, order, spareKeys, spareOrder = spareKeys, spareOrder, keys, order
	}
	return inOrder(append(launches, merge(nil, result))...)
}
