package cpu

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/cpu/vec"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/rewrite"
	"github.com/kiln/kiln/tensor"
)

// leastNormal is the smallest float32 that is not subnormal.
const leastNormal = 0x1p-126

// flushPass is a pass, although it changes no node, so that users can see it and skip it. Weights
// are flushed once they are packed, when they are in the cache and belong to one kernel.
func (s *session) flushPass() rewrite.Pass {
	return rewrite.Pass{
		Name: "flush-subnormals", Summary: "Pack subnormal weights as zeros, which no processor is slow to multiply",
		Run: func(*rewrite.Editor) error {
			s.flushes = true
			return nil
		},
	}
}

// flush replaces the subnormal values of packed weights with zeros, unless the pass is skipped.
func (s *session) flush(packed ...[]float32) {
	const block = 1 << 11
	if !s.flushes {
		return
	}
	for _, values := range packed {
		l := s.newLoop(len(values), 1)
		runners, sizes, constants := vec.NewRunners(s.level, l.workers), make([][block]float32, l.workers), []float32{leastNormal, 0}
		l.body = func(worker, from, to int) {
			for part := range slices.Chunk(values[from:to], block) {
				run, x, size := runners[worker].Size(1, len(part)), vec.Matrix(part, 0), vec.Matrix(sizes[worker][:], 0)
				run.Map(vec.Abs, size, x)
				run.Map(vec.IfLess, x, size, vec.Scalar(&constants[0]), vec.Scalar(&constants[1]), x)
			}
		}
		l.run()
	}
}

// flushedBias returns a flushed copy of a constant that has subnormal values, and otherwise nil.
// A sum starts from its bias, so where the weights are zero it would be subnormal at every step.
func (s *session) flushedBias(v *graph.Value) *device.Buffer {
	if !s.flushes || v.Const() == nil {
		return nil
	}
	values, err := tensor.Data[float32](v.Const())
	if err != nil || !slices.ContainsFunc(values, func(x float32) bool { return x != 0 && math.Abs(float64(x)) < leastNormal }) {
		return nil
	}
	values = slices.Clone(values)
	s.flush(values)
	return constantBuffer(ops.Must(tensor.FromSlice(values, v.Const().Shape()...)))
}
