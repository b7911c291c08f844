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
	y := m.args.Out[0]
	keys, order := m.perClass(tensor.Float64), m.perClass(y.DType)
	rank := m.readingLogits("multinomial_rank").Out("keys", keys).Out("order", order).Random(m.Seed)
	return inOrder(overRuns(rank, keys, longestRun), mergeRuns(m.args, keys, order, longestRun, y))
}
