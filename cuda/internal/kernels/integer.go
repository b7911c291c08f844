package kernels

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.RegisterLowered(registry, func(_ *session, n *graph.Node, op *quant.IntegerProduct) error {
		if op.Conv == nil {
			return nil
		}
		return checkImage(n, 3)
	}, compileIntegerProduct)
}

// A product of bytes is one of floats on the card. Less their zero points, bytes are exact in float16,
// and so are the sums in float32 while they stay within largestExact. Otherwise both are float64.
const (
	largestExact = 1 << 24
	widestByte   = math.MaxUint8 // less a zero point
)

// largestSum bounds the magnitude of every partial sum, or is 0 if the weights are not constant.
func largestSum(n *graph.Node, op *quant.IntegerProduct) int {
	weights, zero := n.Inputs[quant.IntegerW].Const(), n.Inputs[quant.IntegerWZero]
	if weights == nil || weights.Len() == 0 || zero != nil && zero.Const() == nil {
		return 0
	}
	zeros := []int64{0}
	if zero != nil {
		zeros = ops.Ints(zero.Const())
	}
	columns, _ := op.Columns(graph.KnownShape(weights.Shape()...)).Int()
	run, signed := 1, weights.DType() == tensor.Int8
	if op.Conv != nil {
		run = weights.Len() / columns
	}
	totals, column := make([]int, columns), 0
	for levels := range slices.Chunk(ops.Must(weights.Bytes()), run) {
		from := int(zeros[min(column, len(zeros)-1)])
		for _, stored := range levels {
			level := int(stored)
			if signed {
				level = int(int8(stored))
			}
			totals[column] += max(level-from, from-level)
		}
		if column++; column == columns {
			column = 0
		}
	}
	return max(slices.Max(totals), 1) * widestByte
}

func compileIntegerProduct(s *session, n *graph.Node, op *quant.IntegerProduct) (*device.Kernel, error) {
	largest, finish, lowered := largestSum(n, op), s.epilogueOf(n), compound.AsLowered(n)
	return plainKernel("integer-product", nil, func(st stream, args *device.Args) device.Launch {
		in, y := args.In, args.Out[0]
		columns, _ := op.Columns(args.Types[quant.IntegerW].Shape).Int()
		factors, columnAxis := tensor.Float64, -1
		if depth := in[quant.IntegerW].Len() / columns; depth <= largestExact/widestByte/widestByte || largest > 0 && largest <= largestExact {
			factors = tensor.Float16
		}
		if op.Conv != nil {
			columnAxis = 0
		}
		x, widenX := centre(args, in[quant.IntegerX], in[quant.IntegerXZero], 0, factors)
		w, widenW := centre(args, in[quant.IntegerW], in[quant.IntegerWZero], columnAxis, factors)
		sums := gpu.Scratch(args, sumType(factors), y.Shape...)

		c, result := st.call("integer_finish", "round"), "int"
		if zero := in[quant.IntegerYZero]; zero != nil {
			limits := op.Within(zero.DType)
			c.Int32("low", limits.Low).Int32("high", limits.High)
		} else if in[quant.IntegerScale] != nil {
			result = "float"
		}
		if scale := in[quant.IntegerScale]; scale != nil {
			c.Int("scale_step", min(scale.Len()-1, 1))
		}
		width := vectorWidth(4, columns, finish.declare(c, in[lowered.BaseInputs:], args.Out))
		c.In("sums", sums).In("bias", in[quant.IntegerBias]).In("scale", in[quant.IntegerScale]).In("input_scale", in[quant.IntegerXScale]).In("zero", in[quant.IntegerYZero]).
			Define("RESULT", result).Define("WIDTH", width).Divisor("columns", columns).Int("vectors", y.Len()/width)
		return inOrder(widenX, widenW, s.wholeSums(args, op, x, w, sums), c.Over(y.Len()/width))
	})
}

// centre widens a factor less its zero points, which may be nil or lie along an axis.
func centre(args *device.Args, bytes, zeros *device.Buffer, axis int, dtype tensor.DType) (*device.Buffer, device.Launch) {
	wide := gpu.Scratch(args, dtype, bytes.Shape...)
	if wide.Len() == 0 {
		return wide, inOrder()
	}
	return wide, streamOf(args).dequantize(scaling{x: bytes, zeros: zeros, y: wide, axis: axis})
}

// wholeSums never uses cuBLASLt, which may round partial sums to the type of the factors.
func (s *session) wholeSums(args *device.Args, op *quant.IntegerProduct, x, w, sums *device.Buffer) device.Launch {
	if op.Conv != nil {
		return s.bindConvolution(args, &convolution{x: x, w: w, out: sums, groups: op.Conv.Group}, w.Shape, op.Conv.Geometry)
	}
	p := product{MatMulGeometry: new(linalg.MatMul).Geometry(x.Shape, w.Shape), b: factor{byColumns: true}, out: sums, alpha: 1, withoutBLAS: true}
	p.a.arrives(x, p.M, p.K)
	p.b.arrives(w, p.N, p.K)
	p.foldBatch()
	return s.bindProduct(args, p)
}
