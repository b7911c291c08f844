package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/cpu/internal/integer"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, nil, compileQuantize)
	device.Register(registry, nil, compileDequantize)
	device.Register(registry, nil, compileDynamicQuantize)
	device.Register(registry, nil, compileIntegerAdd)
}

func isSigned(b *device.Buffer) bool { return b.DType == tensor.Int8 }

// zeroPoint returns an element of an 8-bit operand, or 0 if that is omitted.
func zeroPoint(b *device.Buffer, i int) int32 {
	if b == nil {
		return 0
	}
	return integer.Value(device.Slice[byte](b)[i], isSigned(b))
}

func narrowing(zero int32, dtype tensor.DType, limits quant.Clamp) integer.Narrowing {
	limits = limits.Within(dtype)
	return integer.Narrowing{Zero: zero, Low: int32(limits.Low), High: int32(limits.High)}
}

func wordNarrowing(zeros *device.Buffer, i int, dtype tensor.DType) integer.Narrowing {
	var zero uint16
	if zeros != nil {
		zero = device.Slice[uint16](zeros)[i]
	}
	if dtype == tensor.Int16 {
		return integer.Narrowing{Zero: int32(int16(zero)), Low: math.MinInt16, High: math.MaxInt16}
	}
	return integer.Narrowing{Zero: int32(zero), High: math.MaxUint16}
}

// spanLoop shares elements among threads, in runs that start on a cache line of bytes.
func (s *session) spanLoop(elements int, visit func(c *integer.Converter, worker, from, to int)) *loop {
	const line = 64
	l := s.newLoop((elements+line-1)/line, line)
	converters := integer.Best(s.level).NewConverters(l.workers)
	l.body = func(worker, from, to int) { visit(&converters[worker], worker, from*line, min(to*line, elements)) }
	return l
}

// scaleLoop visits the runs of the first operand's elements that share a scale.
func (s *session) scaleLoop(args *device.Args, axis int, visit func(c *integer.Converter, scale, from, to int)) device.Launch {
	x, scales := args.In[0], args.In[1].Len()
	run := x.Len()
	if scales != 1 {
		_, _, run = ops.Around(x.Shape, ops.Must(ops.Axis(axis, len(x.Shape))))
	}
	return launchOf(s.spanLoop(x.Len(), func(c *integer.Converter, _, from, to int) {
		for scale, end := from/run%scales, from/run*run+run; from < to; from, end = end, end+run {
			visit(c, scale, from, min(end, to))
			if scale++; scale == scales {
				scale = 0
			}
		}
	}).run)
}

// hasLongRuns reports whether many neighbours share a scale.
func hasLongRuns(args *device.Args, axis, block int) bool {
	const leastRun = 64
	if args.In[1].Len() == 1 {
		return true
	}
	_, _, run := ops.Around(args.In[0].Shape, ops.Must(ops.Axis(axis, len(args.In[0].Shape))))
	return block == 0 && run >= leastRun
}

func isLevels(dtype tensor.DType) bool { return dtype.IsInteger() && dtype.Bits() >= 8 }

func compileQuantize(s *session, n *graph.Node, op *quant.Quantize) (*device.Kernel, error) {
	if !isLevels(n.Outputs[0].Type.DType) || cmp.Or(op.Precision, tensor.Float32) != tensor.Float32 {
		return nil, device.Refuse("the tuned kernel gives integers of 8 or 16 bits, dividing in float32")
	}
	if err := needFloat32(n.Inputs[:2]...); err != nil {
		return nil, err
	}
	return s.kernel("quantize", func(args *device.Args) (device.Launch, error) {
		x, scales, zeros, y := args.In[0], args.In[1], args.In[2], args.Out[0]
		inWords := y.DType.Bits() == 16 && integer.Best(s.level).HasWords()
		if !inWords && !quant.IsByte(y.DType) || !hasLongRuns(args, op.Axis, op.Block) {
			return s.bindScaling(args, op.Axis, op.Block, tensor.Float32, quantizing(y.DType)), nil
		} else if inWords {
			return s.scaleLoop(args, op.Axis, func(c *integer.Converter, i, from, to int) {
				c.QuantizeToWords(device.Slice[uint16](y)[from:to], device.Slice[float32](x)[from:to], device.Slice[float32](scales)[i],
					wordNarrowing(zeros, i, y.DType))
			}), nil
		}
		return s.scaleLoop(args, op.Axis, func(c *integer.Converter, i, from, to int) {
			c.Quantize(device.Slice[byte](y)[from:to], device.Slice[float32](x)[from:to], device.Slice[float32](scales)[i],
				integer.Whole(zeroPoint(zeros, i), isSigned(y)))
		}), nil
	}), nil
}

func compileDequantize(s *session, n *graph.Node, op *quant.Dequantize) (*device.Kernel, error) {
	dtype, exact := n.Inputs[0].Type.DType, tensor.Float32
	if !isLevels(dtype) {
		return nil, device.Refuse("the tuned kernel takes integers of 8 bits or more")
	}
	if err := needFloat32(n.Inputs[1], n.Outputs[0]); err != nil {
		return nil, err
	}
	if dtype == tensor.Int32 {
		exact = tensor.Float64
	}
	return s.kernel("dequantize", func(args *device.Args) (device.Launch, error) {
		x, scales, zeros, y := args.In[0], args.In[1], args.In[2], args.Out[0]
		if !quant.IsByte(dtype) || !hasLongRuns(args, op.Axis, op.Block) {
			return s.bindScaling(args, op.Axis, op.Block, exact, dequantizing), nil
		}
		return s.scaleLoop(args, op.Axis, func(c *integer.Converter, i, from, to int) {
			c.Dequantize(device.Slice[float32](y)[from:to], device.Slice[byte](x)[from:to], gridAt(x, scales, zeros, i))
		}), nil
	}), nil
}

func gridAt(x, scales, zeros *device.Buffer, i int) integer.Grid {
	return integer.Grid{Scale: device.Slice[float32](scales)[i], Zero: zeroPoint(zeros, i), Signed: isSigned(x)}
}

func compileDynamicQuantize(s *session, _ *graph.Node, _ quant.DynamicQuantize) (*device.Kernel, error) {
	return s.kernel("dynamic-quantize", func(args *device.Args) (device.Launch, error) {
		x, out := args.In[0], args.Out
		lows, highs := make([]float32, s.threads), make([]float32, s.threads)
		measure := s.spanLoop(x.Len(), func(c *integer.Converter, worker, from, to int) {
			low, high := c.Extremes(device.Slice[float32](x)[from:to])
			lows[worker], highs[worker] = min(lows[worker], low), max(highs[worker], high)
		})
		var scale float32
		var zero int32
		convert := s.spanLoop(x.Len(), func(c *integer.Converter, _, from, to int) {
			c.Quantize(device.Slice[byte](out[0])[from:to], device.Slice[float32](x)[from:to], scale, integer.Whole(zero, false))
		})
		return launchOf(func() {
			clear(lows)
			clear(highs)
			measure.run()
			low := slices.Min(lows)
			scale = cmp.Or((slices.Max(highs)-low)/math.MaxUint8, 1)
			zero = int32(quant.NoClamp.Within(tensor.Uint8).Round(-low/scale, 0))
			convert.run()
			if out[1] != nil {
				device.Slice[float32](out[1])[0] = scale
			}
			if out[2] != nil {
				device.Slice[byte](out[2])[0] = byte(zero)
			}
		}), nil
	}), nil
}

func compileIntegerAdd(s *session, _ *graph.Node, op *quant.IntegerAdd) (*device.Kernel, error) {
	return s.kernel("int8-add", func(args *device.Args) (device.Launch, error) {
		in, y, bytes := args.In, args.Out[0], device.Slice[byte]
		return launchOf(s.spanLoop(y.Len(), func(c *integer.Converter, _, from, to int) {
			grids := [2]integer.Grid{gridAt(in[0], in[2], in[3], 0), gridAt(in[1], in[4], in[5], 0)}
			c.Add(bytes(y)[from:to], bytes(in[0])[from:to], bytes(in[1])[from:to], grids,
				device.Slice[float32](in[6])[0], narrowing(zeroPoint(in[7], 0), y.DType, op.Clamp))
		}).run), nil
	}), nil
}

// mostByteTaps bounds the table of a window's taps.
const mostByteTaps = 1 << 16

// compileByteMaxPool takes a MaxPool of int8 or uint8 with its channels last.
func compileByteMaxPool(s *session, op *spatial.Pool) *device.Kernel {
	return s.kernel("int8-pool", func(args *device.Args) (device.Launch, error) {
		shape, bytes := channelsFirst(args), device.Slice[byte]
		pool := integer.Best(s.level).NewMaxPool(windowShape(shape[0], op.Geometry(shape)), shape[1], isSigned(args.In[0]), s.threads)
		scratch := args.Scratch(pool.Scratch())
		return func(env *ops.Env) error {
			pool.Run(env.Context, bytes(args.Out[0]), bytes(args.In[0]), bytes(scratch))
			return nil
		}, nil
	})
}
