package kernels

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, checkResize, compileResize) }

func checkResize(_ *session, n *graph.Node, op *spatial.Resize) error {
	if op.Mode == "nearest" {
		return nil
	}
	return needArithmetic(n.Inputs[0])
}

func compileResize(_ *session, _ *graph.Node, op *spatial.Resize) (*device.Kernel, error) {
	return plainKernel("resize", op.ValueInputs(), func(st stream, args *device.Args) device.Launch {
		x, y, tables := args.In[0], args.Out[0], op.Sampling(args.Types)
		if len(tables) == 0 {
			return st.copyView(y, x, ops.View{})
		}
		c := st.call("resize").Define("NEAREST", op.Mode == "nearest")
		if op.Mode == "nearest" {
			c.InBits("x", x, y.DType.Size()).OutBits("y", y, y.DType.Size())
		} else {
			declareBlend(c.In("x", x).Out("y", y), args, tables, op.Antialias)
		}
		var outside *device.Buffer
		if slices.ContainsFunc(tables, func(t spatial.AxisSampling) bool { return t.Outside != nil }) {
			value := ops.Must(tensor.New(y.DType))
			ops.Must0(value.Fill(op.Extrapolation))
			outside = args.Literal(value)
		}
		width := vectorWidth(16/y.DType.Size(), ops.Product(y.Shape[tables[len(tables)-1].Axis+1:]))
		return declareSampling(c, args, tables).InBits("outside", outside, y.DType.Size()).
			Define("WIDTH", width).Int("count", y.Len()/width).Over(y.Len() / width)
	})
}

// declareSampling lists the offset in x of every tap of every table, with -1 for those outside it.
// The walk covers the other axes.
func declareSampling(c *gpu.Call, args *device.Args, tables []spatial.AxisSampling) *gpu.Call {
	shape, strides := args.Out[0].Shape, ops.DenseStrides(args.In[0].Shape)
	var offsets []int64
	var firsts, taps, below, sizes []int
	for _, t := range tables {
		firsts, taps = append(firsts, len(offsets)), append(taps, t.Taps)
		below, sizes = append(below, ops.Product(shape[t.Axis+1:])), append(sizes, t.Out)
		for tap, index := range t.Indices {
			offset := index * strides[t.Axis]
			if t.Outside != nil && t.Outside[tap/t.Taps] {
				offset = -1
			}
			offsets = append(offsets, int64(offset))
		}
		strides[t.Axis] = 0
	}
	return declareWalk(c, shape, strides).Define("AXES", len(tables)).In("offsets", args.Literal(ops.Make(tensor.Int64, offsets, len(offsets)))).
		Ints("firsts", firsts).Ints("taps", taps).Divisors("below", below).Divisors("sizes", sizes)
}

// declareBlend lists the weight of every tap, in the type that sums are kept in.
func declareBlend(c *gpu.Call, args *device.Args, tables []spatial.AxisSampling, antialias bool) {
	dtype, sums := args.Out[0].DType, tensor.Float32
	if dtype == tensor.Float64 || dtype.IsInteger() {
		sums = tensor.Float64
	}
	var weights []float64
	for _, t := range tables {
		weights = append(weights, t.Weights...)
	}
	c.In("weights", args.Literal(ops.Make(sums, weights, len(weights))))
	if !antialias {
		c.Define("TAPS", tables[0].Taps)
	}
	low, span := 0.0, math.Ldexp(1, dtype.Bits())
	if !dtype.IsUnsigned() {
		low = -span / 2
	}
	c.Double("low", low).Double("high", low+span-1)
}
