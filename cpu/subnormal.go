package cpu

import (
	"slices"
	"sync"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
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

// largestHarmless times a subnormal weight is below 2⁻⁸⁶.
const largestHarmless = 0x1p40

// compileFlushing compiles a node, and flushes its weights if any is subnormal. Such a node keeps the
// originals, for the reference kernel to use on values so large that the difference could show.
func (s *session) compileFlushing(n *graph.Node) (*device.Kernel, error) {
	s.flushesNode = sync.OnceValue(func() bool { return s.flushes && slices.ContainsFunc(n.Inputs, s.hasSubnormals) })
	defer func() { s.flushesNode = nil }()
	kernel, err := registry.Compile(s, n)
	if err != nil || len(kernel.Absorbed) == 0 || !s.flushesNode() {
		return kernel, err
	}
	bind := kernel.Bind
	kernel.Absorbed, kernel.Bind = nil, func(args *device.Args) (device.Launch, error) {
		launch, err := bind(args)
		runner, peak := &vec.NewRunners(s.level, 1)[0], make([]float32, 1)
		return func(env *ops.Env) error {
			defer runner.Forget()
			for i, b := range args.In {
				if b == nil || b.DType != tensor.Float32 || b.Len() == 0 || i > 0 && n.Inputs[i].Const() != nil {
					continue
				}
				runner.Size(1, b.Len()).Fold(vec.RowPeak, peak, vec.Operand{}, vec.Matrix(device.Slice[float32](b), 0))
				if !(peak[0] <= largestHarmless) {
					return runReference(env, n, args)
				}
			}
			return launch(env)
		}, err
	}
	return kernel, nil
}

func runReference(env *ops.Env, n *graph.Node, args *device.Args) error {
	in := make([]tensor.Value, len(args.In))
	for i, b := range args.In {
		if b != nil {
			in[i] = b.Tensor()
		}
	}
	results, err := ops.Run(env, n, in)
	for i := 0; err == nil && i < min(len(results), len(args.Out)); i++ {
		if args.Out[i] != nil {
			err = args.Out[i].Tensor().CopyFrom(results[i].(*tensor.Tensor))
		}
	}
	return err
}

func (s *session) hasSubnormals(v *graph.Value) bool {
	const block = 1 << 11
	if v.Const() == nil || v.Type.DType != tensor.Float32 {
		return false
	}
	run, sizes, constants, peak := &vec.NewRunners(s.level, 1)[0], make([]float32, block), []float32{leastNormal, 0}, make([]float32, 1)
	for part := range slices.Chunk(ops.Must(tensor.Data[float32](v.Const())), block) {
		size := vec.Matrix(sizes, 0)
		run.Size(1, len(part)).Map(vec.Abs, size, vec.Matrix(part, 0))
		run.Map(vec.IfLess, size, size, vec.Scalar(&constants[0]), size, vec.Scalar(&constants[1]))
		if run.Fold(vec.RowPeak, peak, vec.Operand{}, size); peak[0] > 0 {
			return true
		}
	}
	return false
}

// flush replaces the subnormal values of packed weights with zeros, unless the pass is skipped.
func (s *session) flush(packed ...[]float32) {
	const block = 1 << 11
	if !s.flushesNode() {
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
	if !s.flushes || !s.hasSubnormals(v) {
		return nil
	}
	values := slices.Clone(ops.Must(tensor.Data[float32](v.Const())))
	s.flush(values)
	return constantBuffer(ops.Must(tensor.FromSlice(values, v.Const().Shape()...)))
}
