package quant

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// ONNX Runtime's QLinear operators dequantise their operands, apply a float operator, and quantise.
func init() {
	scaled, binary := ops.Range{Min: 2, Max: 3}, ops.Range{Min: 2, Max: 8}
	unary := func(name string, build func(a *ops.Attrs) floatStep) ops.Def {
		return microsoft(name, ops.Range{Min: 2, Max: 5}, 1, func(a *ops.Attrs) steps { return unarySteps(build(a)) })
	}
	ops.Register(
		microsoft("QuantizeLinear", scaled, 1, standard("QuantizeLinear", "axis")),
		microsoft("DequantizeLinear", scaled, 1, standard("DequantizeLinear", "axis")),
		microsoft("QLinearConv", ops.Range{Min: 8, Max: 9}, 1, func(a *ops.Attrs) steps {
			return windowed("QLinearConv", a.Bool("channels_last", false), forwardWindow(a, "dilations", "group"))
		}),
		microsoft("NhwcMaxPool", ops.Range{Min: 1, Max: 1}, 1, func(a *ops.Attrs) steps {
			return windowed("MaxPool", true, forwardWindow(a, "dilations", "ceil_mode"))
		}),
		microsoft("QLinearAdd", binary, 1, always(binarySteps("Add"))),
		microsoft("QLinearMul", binary, 1, always(binarySteps("Mul"))),
		microsoft("QLinearWhere", ops.Range{Min: 9, Max: 9}, 1, always(whereSteps)),
		microsoft("QLinearConcat", ops.Range{Min: 5, Max: ops.Variadic}, 1, buildConcat),
		unary("QLinearSigmoid", func(*ops.Attrs) floatStep { return applying("Sigmoid", ops.MaxOpset, nil) }),
		unary("QLinearLeakyRelu", func(a *ops.Attrs) floatStep { return applying("LeakyRelu", ops.MaxOpset, forward(a, "alpha")) }),
		unary("QLinearSoftmax", buildSoftmax),
		unary("QLinearReduceMean", func(a *ops.Attrs) floatStep {
			const axesAsAttribute = 13
			return applying("ReduceMean", axesAsAttribute, forward(a, "axes", "keepdims"))
		}),
		unary("QLinearGlobalAveragePool", func(a *ops.Attrs) floatStep { return pooling(a, "GlobalAveragePool", nil) }),
		unary("QLinearAveragePool", func(a *ops.Attrs) floatStep {
			return pooling(a, "AveragePool", forwardWindow(a, "ceil_mode", "count_include_pad"))
		}),
	)
}

// standard is an operator that ai.onnx has since gained.
func standard(opType string, attributes ...string) func(*ops.Attrs) steps {
	return func(a *ops.Attrs) steps {
		attrs := forward(a, attributes...)
		return func(x *writer, in []value) []value { return []value{x.Op(opType, attrs, in...)} }
	}
}

func forwardWindow(a *ops.Attrs, more ...string) graph.Attrs {
	return forward(a, append(more, "kernel_shape", "strides", "pads", "auto_pad")...)
}

// windowed is a standard operator whose first operand and result may have their channels last.
func windowed(opType string, last bool, attrs graph.Attrs) steps {
	return func(x *writer, in []value) []value {
		return []value{x.channelsFirst(last, in[0], func(v value) value { return x.Op(opType, attrs, append([]value{v}, in[1:]...)...) })}
	}
}

// floatStep is what a unary operator does between dequantising and quantising.
type floatStep struct {
	opType       string
	opset        int
	attrs        graph.Attrs
	channelsLast bool
}

func applying(opType string, opset int, attrs graph.Attrs) floatStep {
	return floatStep{opType: opType, opset: opset, attrs: attrs}
}

func pooling(a *ops.Attrs, opType string, attrs graph.Attrs) floatStep {
	return floatStep{opType, ops.MaxOpset, attrs, a.Bool("channels_last", false)}
}

// buildSoftmax reads the opset of the Softmax that was quantised: before 13 its rows run to the last axis.
func buildSoftmax(a *ops.Attrs) floatStep {
	a.Require("opset")
	return applying("Softmax", min(max(a.Int("opset", 0), 1), ops.MaxOpset), graph.Attrs{"axis": int64(a.Int("axis", -1))})
}

// unarySteps keeps any transposes outside, so that the three nodes within are in the QDQ form.
func unarySteps(f floatStep) steps {
	return func(x *writer, in []value) []value {
		if !x.present("the scale of the result", in[3]) {
			return nil
		}
		return []value{x.channelsFirst(f.channelsLast, in[0], func(q value) value {
			y := x.Add(&graph.Node{OpType: f.opType, Opset: f.opset, Attrs: f.attrs, Inputs: []value{x.dequantize(q, in[1], in[2])}}, 1)
			return x.quantize(y[0], in[3], in[4], in[0])
		})}
	}
}

func binarySteps(opType string) steps {
	return func(x *writer, in []value) []value {
		if !x.present("B, B_scale and C_scale", in[3], in[4], in[6]) {
			return nil
		}
		x.Keep(ops.SameDType(in[0].Type, in[3].Type))
		y := x.Op(opType, nil, x.dequantize(in[0], in[1], in[2]), x.dequantize(in[3], in[4], in[5]))
		return []value{x.quantize(y, in[6], in[7], in[0])}
	}
}

func whereSteps(x *writer, in []value) []value {
	x.Keep(ops.SameDType(in[1].Type, in[4].Type))
	y := x.Op("Where", nil, in[0], x.dequantize(in[1], in[2], in[3]), x.dequantize(in[4], in[5], in[6]))
	return []value{x.quantize(y, in[7], in[8], in[1])}
}

// buildConcat takes the result's scale and zero point, and then each part with its own.
func buildConcat(a *ops.Attrs) steps {
	a.Require("axis")
	attrs := forward(a, "axis")
	return func(x *writer, in []value) []value {
		x.That(len(in)%3 == 2, "each input needs a scale and a zero point")
		if !x.present("every operand", in...) {
			return nil
		}
		var parts []value
		for part := range slices.Chunk(in[2:], 3) {
			x.Keep(ops.SameDType(in[1].Type, part[0].Type))
			parts = append(parts, x.dequantize(part[0], part[1], part[2]))
		}
		return []value{x.quantize(x.Op("Concat", attrs, parts...), in[0], in[1], in[1])}
	}
}
