package kernels

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, checkElementwise, compileElementwise) }

func checkElementwise(_ *session, n *graph.Node, _ ops.Elementwise) error {
	return checkProgram(ops.ProgramOf(n))
}

func compileElementwise(s *session, n *graph.Node, _ ops.Elementwise) (*device.Kernel, error) {
	code := newProgramCode(ops.ProgramOf(n), noResult)
	if ops.MayDivideByZero(n) {
		code.checkDivisors(s.fault(n, func(int64, int64) error { return region.ErrDivisionByZero }))
	}
	return &device.Kernel{Name: "elementwise", Bind: func(args *device.Args) (device.Launch, error) {
		operands := slices.DeleteFunc(slices.Clone(args.In), func(b *device.Buffer) bool { return b == nil })
		return streamOf(args).elementwise(code, operands, args.Out...), nil
	}}, nil
}

// elementwise launches a program that has no result. An output may be one of the operands.
func (st stream) elementwise(code *programCode, operands []*device.Buffer, outputs ...*device.Buffer) device.Launch {
	c := st.call("elementwise")
	// The narrowest of the wide operands decides, so that its accesses too are of 16 bytes.
	size := 4
	for _, b := range slices.Concat(operands, outputs) {
		if b != nil && b.Len() == outputs[0].Len() && b.DType.Size() == 2 {
			size = 2
		}
	}
	width := vectorWidth(16/size, code.declare(c, operands, outputs))
	vectors := outputs[0].Len() / width
	return c.Define("WIDTH", width).Int("vectors", vectors).Over(vectors)
}

// fill launches a kernel that sets every element of dst, whose type kernels compute on, to the one of value.
func (st stream) fill(dst *device.Buffer, value *tensor.Tensor) device.Launch {
	var b region.Builder
	return st.elementwise(newProgramCode(ops.Must(b.Finish(b.Cast(b.Scalar(value), dst.DType))), noResult), nil, dst)
}
