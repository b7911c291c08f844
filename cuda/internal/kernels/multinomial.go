package kernels

import (
	"math"
	"math/bits"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/ordering"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, func(_ *session, n *graph.Node, _ *sampling.Multinomial) error { return needFloats(n.Inputs[0]) }, compileMultinomial)
}

// sampler binds a Multinomial, once the peak of each row is known.
type sampler struct {
	*sampling.Multinomial
	stream
	args          *device.Args
	peaks         *device.Buffer
	rows, classes int
}

func compileMultinomial(s *session, n *graph.Node, op *sampling.Multinomial) (*device.Kernel, error) {
	fault := s.fault(n, func(row, _ int64) error { return sampling.MultinomialRowError(int(row)) })
	return plainKernel("multinomial", nil, func(st stream, args *device.Args) device.Launch {
		x := args.In[0]
		m := sampler{op, st, args, gpu.Scratch(args, tensor.Float64, x.Shape[0]), x.Shape[0], x.Shape[1]}
		findPeaks := st.call("multinomial_peak", "scan").In("x", x).Out("peaks", m.peaks).Fault(fault).
			Int("rows", m.rows).Int("classes", m.classes).Launch(blockPerLine(m.rows, m.classes))
		if op.Replacement {
			return inOrder(findPeaks, m.withReplacement())
		}
		return inOrder(findPeaks, m.withoutReplacement())
	})
}

func (m *sampler) perClass(dtype tensor.DType) *device.Buffer {
	return gpu.Scratch(m.args, dtype, m.rows, m.classes)
}

// readingLogits starts a launch that has all that multinomial.cuh needs.
func (m *sampler) readingLogits(name string) *gpu.Call {
	return m.call(name, "multinomial").In("x", m.args.In[0]).In("peaks", m.peaks).Divisor("classes", m.classes)
}

// withReplacement looks each draw up in the running sums of integer weights.
func (m *sampler) withReplacement() device.Launch {
	y, weights, sums := m.args.Out[0], m.perClass(tensor.Uint64), m.perClass(tensor.Uint64)
	return inOrder(
		m.readingLogits("multinomial_weigh").Out("weights", weights).
			Double("unit", math.Ldexp(1, 62-bits.Len(uint(m.classes)))).Int("count", weights.Len()).Over(weights.Len()),
		m.cumulative(ordering.Cumulative{}, sums, weights, m.classes, 1),
		m.call("multinomial_pick").In("sums", sums).Out("y", y).Random(m.Seed).
			Int("classes", m.classes).Divisor("samples", m.Samples).Int("count", y.Len()).Over(y.Len()),
	)
}

// withoutReplacement sorts the classes by noisy keys: first in runs of one block, which are then merged.
func (m *sampler) withoutReplacement() device.Launch {
	const block, ways, maxBlocks = 256, 4, 1 << 20
	y := m.args.Out[0]
	keys, order, runs := m.perClass(tensor.Float64), m.perClass(y.DType), ceilDiv(m.classes, block)
	launches := []device.Launch{
		m.readingLogits("multinomial_rank").Out("keys", keys).Out("order", order).Random(m.Seed).
			Divisor("runs", runs).Int("tiles", m.rows*runs).Launch(gpu.Geometry{Grid: [3]int{min(m.rows*runs, maxBlocks)}, Threads: block}),
	}
	merge := func(length int, newKeys, newOrder *device.Buffer) device.Launch {
		return m.call("multinomial_merge").In("keys", keys).In("order", order).Out("new_keys", newKeys).Out("new_order", newOrder).
			Define("WAYS", ways).Divisor("classes", m.classes).Divisor("length", length).Int("samples", m.Samples).
			Int("pitch", newOrder.Shape[1]).Int("count", keys.Len()).Over(keys.Len())
	}
	length := block
	var spareKeys, spareOrder *device.Buffer
	for ; length*ways < m.classes; length *= ways {
		if spareKeys == nil {
			spareKeys, spareOrder = m.perClass(tensor.Float64), m.perClass(y.DType)
		}
		launches = append(launches, merge(length, spareKeys, spareOrder))
		keys, order, spareKeys, spareOrder = spareKeys, spareOrder, keys, order
	}
	return inOrder(append(launches, merge(length, nil, y))...)
}
