package cpu

import (
	"bytes"
	"slices"

	"github.com/kiln/kiln/cpu/internal/blockwise"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileElementwise) }

// checkProgram refuses a program that has no kernel.
func checkProgram(p *region.Program) error {
	if err := blockwise.Check(p); err != nil {
		return device.Refuse("%v", err)
	}
	return nil
}

func compileElementwise(s *session, n *graph.Node, _ ops.Elementwise) (*device.Kernel, error) {
	const mostOperands = 128 // compiling recurses once for each operand of a Sum
	if len(n.Inputs) > mostOperands {
		return nil, device.Refuse("it has more than %d operands", mostOperands)
	}
	whole := ops.ProgramOf(n)
	if whole == nil {
		return nil, device.Refuse("%s has no elementwise program for these operands", n.OpType)
	}
	if err := checkProgram(whole); err != nil {
		return nil, err
	}
	p := *whole
	p.Outputs = nil
	for i, out := range whole.Outputs {
		if i == 0 || i < len(n.Outputs) && n.Outputs[i] != nil {
			p.Outputs = append(p.Outputs, out)
		}
	}
	divisors, err := divisorOperands(n, whole)
	if err != nil {
		return nil, err
	}
	code := blockwise.Compile(s.level, &p)
	kernel := s.kernel("elementwise", func(args *device.Args) (device.Launch, error) {
		in := present(args.In)
		sweep := code.Bind(args, in, present(args.Out), s.threads)
		var zeroTests []func() bool
		for _, operand := range divisors {
			zeroTests = append(zeroTests, s.bindZeroTest(args, in[operand]))
		}
		return func(*ops.Env) error {
			for _, findsZero := range zeroTests {
				if findsZero() {
					return region.ErrDivisionByZero
				}
			}
			sweep.Run()
			return nil
		}, nil
	})
	if divisors == nil {
		kernel.TakesStrided = func(_ int, shape, strides []int) bool { return hasLongRows(shape) && strides[len(shape)-1] == 1 }
		kernel.GivesPitched = func(_ []graph.Type, shape []int) bool { return hasLongRows(shape) }
	}
	return kernel, nil
}

// hasLongRows reports whether a shape's rows fill a vector, and so lose nothing by gaps between them.
func hasLongRows(shape []int) bool { return len(shape) > 0 && shape[len(shape)-1] >= 16 }

// divisorOperands returns the operands that must hold no zero.
func divisorOperands(n *graph.Node, p *region.Program) (operands []int, _ error) {
	if !ops.MayDivideByZero(n) {
		return nil, nil
	}
	for _, by := range p.Divisors() {
		if p.Instrs[by].Func != region.Input {
			return nil, device.Refuse("it divides by an integer that it computes")
		}
		operands = append(operands, p.Instrs[by].Index)
	}
	return operands, nil
}

// bindZeroTest compares many integers with vectors, on all threads.
func (s *session) bindZeroTest(args *device.Args, integers *device.Buffer) func() bool {
	if integers.Len() < chunkValues {
		return func() bool { return hasZero(integers) }
	}
	var b region.Builder
	x, marks := b.Input(integers.DType), scratchLike(args, tensor.Bool, integers.Shape)
	code := blockwise.Compile(s.level, ops.Must(b.Finish(b.Apply(region.Equal, x, b.Number(x, 0)))))
	sweep := code.Bind(args, []*device.Buffer{integers}, []*device.Buffer{marks}, s.threads)
	return func() bool {
		sweep.Run()
		return bytes.IndexByte(device.Slice[byte](marks), 1) >= 0
	}
}

func hasZero(integers *device.Buffer) bool {
	switch integers.DType.Size() {
	case 1:
		return slices.Contains(device.Slice[uint8](integers), 0)
	case 2:
		return slices.Contains(device.Slice[uint16](integers), 0)
	case 4:
		return slices.Contains(device.Slice[uint32](integers), 0)
	default:
		return slices.Contains(device.Slice[uint64](integers), 0)
	}
}

// present drops the omitted buffers.
func present(buffers []*device.Buffer) []*device.Buffer {
	return slices.DeleteFunc(slices.Clone(buffers), func(b *device.Buffer) bool { return b == nil })
}

// launchOf returns the launch of work that cannot fail.
func launchOf(run func()) device.Launch {
	return func(*ops.Env) error {
		run()
		return nil
	}
}
