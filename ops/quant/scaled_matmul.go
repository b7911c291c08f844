package quant

import (
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// ONNX Runtime's matrix products are exact sums of integers, scaled in float32.
func init() {
	ops.Register(
		microsoft("MatMulIntegerToFloat", ops.Range{Min: 4, Max: 7}, 1, always(integerToFloatSteps)),
		microsoft("DynamicQuantizeMatMul", ops.Range{Min: 3, Max: 5}, 1, always(dynamicSteps)),
		microsoft("QGemm", ops.Range{Min: 6, Max: 9}, 1, buildGemm),
	)
}

// factor is a quantised operand of a product. Its zero point may be nil.
type factor struct{ q, scale, zero value }

// as converts a float, where it is not of that type already.
func (x *writer) as(v value, to tensor.DType) value {
	if v == nil || v.Type.DType == to {
		return v
	}
	x.Keep(ops.SameFloat(v.Type))
	return x.Cast(v, to)
}

// scaledMatMul returns a*b + bias in the type of the scales. The bias may be nil.
func (x *writer) scaledMatMul(a, b factor, bias value) value {
	const wide = tensor.Float32 // the sums would overflow float16
	x.Keep(ops.SameFloat(a.scale.Type, b.scale.Type))
	sums := x.Cast(x.Op("MatMulInteger", nil, a.q, b.q, a.zero, b.zero), wide)
	for _, v := range []value{a.scale, b.scale, bias} {
		if v != nil && sums.Type.Ranked && v.Type.Ranked {
			x.Broadcasts("a scale or bias", v.Type, sums.Type.Shape...)
		}
	}
	y := x.Sum(x.Op("Mul", nil, sums, x.Op("Mul", nil, x.as(a.scale, wide), x.as(b.scale, wide))), x.as(bias, wide))
	if dtype := a.scale.Type.DType; dtype != wide {
		return x.Cast(y, dtype)
	}
	return y
}

func integerToFloatSteps(x *writer, in []value) []value {
	return []value{x.scaledMatMul(factor{in[0], in[2], in[4]}, factor{in[1], in[3], in[5]}, in[6])}
}

func dynamicSteps(x *writer, in []value) []value {
	x.That(in[0].Type.DType == tensor.Float32, "A must hold float32")
	a := x.Add(&graph.Node{OpType: "DynamicQuantizeLinear", Opset: ops.MaxOpset, Inputs: []value{in[0]}}, 3)
	return []value{x.scaledMatMul(factor{a[0], a[1], a[2]}, factor{in[1], in[2], in[3]}, in[4])}
}

// buildGemm takes each factor with its scale and zero point, an int32 bias that alpha scales too,
// and the scale and zero point of the result, which without them is float32.
func buildGemm(a *ops.Attrs) steps {
	alpha, transposed := a.Float("alpha", 1), []bool{a.Bool("transA", false), a.Bool("transB", false)}
	return func(x *writer, in []value) []value {
		matrices, bias, scale, zero := []value{in[0], in[3]}, in[6], in[7], in[8]
		for i, m := range matrices {
			x.That(!m.Type.Ranked || m.Type.Rank() == 2, "A and B must have rank 2")
			if transposed[i] {
				matrices[i] = x.Transpose(m, 1, 0)
			}
		}
		x.single(in[1], in[2], scale)
		x.That((scale == nil) == (zero == nil), "y_scale and y_zero_point must be given together")
		sums := x.Op("MatMulInteger", nil, matrices[0], matrices[1], in[2], in[5])
		for _, v := range []value{in[4], bias} {
			if v != nil && sums.Type.Ranked && v.Type.Ranked {
				x.Broadcasts("b_scale or C", v.Type, sums.Type.Shape...)
			}
		}
		multiplier := x.Op("Mul", nil, x.Op("Mul", nil, x.Number(tensor.Float32, alpha), in[1]), in[4])
		if scale != nil {
			multiplier = x.Op("Div", nil, multiplier, scale)
		}
		y := x.Op("Mul", nil, x.Cast(x.Sum(sums, bias), tensor.Float32), multiplier)
		if zero != nil {
			y = x.quantize(y, x.Number(tensor.Float32, 1), zero, zero)
		}
		return []value{y}
	}
}
