package passes

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// These rewrites change no bit of any result.
var integerProducts = rewrite.Pass{
	Name:     "integer-products",
	Summary:  "gives the products of 8-bit factors one form, with the scaling that follows them",
	Required: true,
	Run: func(e *rewrite.Editor) error {
		for n := range e.Nodes() {
			switch n.Kind() {
			case "MatMulInteger", "ConvInteger":
				lowerIntegerSums(e, n)
			case "QLinearMatMul", "QLinearConv":
				lowerQLinear(e, n)
			}
		}
		return nil
	},
}

// integerProduct is an [ops.IntegerProduct] being put together.
type integerProduct struct {
	*rewrite.Patch
	source   *graph.Node
	isConv   bool
	cols     int // 0 if not known
	operands [quant.IntegerOperands]*graph.Value
	limits   quant.Clamp
	result   *graph.Value // that it replaces
}

// newIntegerProduct starts the rewrite of n, whose factors x and w have known ranks.
func newIntegerProduct(e *rewrite.Editor, rule string, n *graph.Node, x, w *graph.Value) *integerProduct {
	p := &integerProduct{Patch: e.Patch(rule, n), source: n, limits: quant.NoClamp, result: n.Outputs[0]}
	p.isConv = slices.Contains([]string{"Conv", "ConvInteger", "QLinearConv"}, n.Kind())
	p.operands[quant.IntegerX], p.operands[quant.IntegerW] = x, w
	if shape := w.Type.Shape; p.isConv {
		p.cols, _ = shape[0].Int()
	} else if len(shape) > 1 {
		p.cols, _ = shape[len(shape)-1].Int()
	}
	return p
}

// absorb makes the reader of the result a part of the product.
func (p *integerProduct) absorb(n *graph.Node) {
	p.Also(n)
	p.result = n.Outputs[0]
}

// add returns the result of the product's node.
func (p *integerProduct) add() *graph.Value {
	n := &graph.Node{Name: p.source.Name, Domain: ops.KilnDomain, OpType: "IntegerMatMul", Opset: 1, Attrs: limitAttrs(p.limits), Inputs: p.operands[:]}
	if p.isConv {
		n.OpType = "IntegerConv"
		maps.Copy(n.Attrs, p.source.Attrs)
	}
	return p.Add(n, 1)[0]
}

func (p *integerProduct) apply() { p.Replace(p.result, p.add()).Apply() }

func limitAttrs(l quant.Clamp) graph.Attrs {
	if l == quant.NoClamp {
		return graph.Attrs{}
	}
	return graph.Attrs{"low": int64(l.Low), "high": int64(l.High)}
}

// isPerColumn reports whether v has a value for each column, on the axis that some others follow.
func (p *integerProduct) isPerColumn(v *graph.Value, following int) bool {
	if !query.IsRanked(v) || p.cols == 0 || v.Type.Rank() <= following {
		return false
	}
	return v.Type.Shape[v.Type.Rank()-1-following].Is(p.cols) && v.Type.Shape.Size().Is(p.cols)
}

// broadcastsByColumn is isPerColumn for a value that is broadcast to the result.
func (p *integerProduct) broadcastsByColumn(v *graph.Value) bool {
	if p.isConv {
		return p.isPerColumn(v, p.result.Type.Rank()-2)
	}
	return p.isPerColumn(v, 0)
}

// takesParameters reports whether the scales or zero points of the factors, if given, are as fine
// as the product's at most.
func (p *integerProduct) takesParameters(ofX, ofW *graph.Value) bool {
	return (ofX == nil || query.HasOneElement(ofX)) &&
		(ofW == nil || query.HasOneElement(ofW) || p.isPerColumn(ofW, 0) && (!p.isConv || query.HasRank(ofW, 1)))
}

// startProduct is newIntegerProduct for an operator that has its zero points as operands, or returns nil.
func startProduct(e *rewrite.Editor, rule string, n *graph.Node, x, w, xZero, wZero *graph.Value) *integerProduct {
	if !query.IsRanked(x) || !query.IsRanked(w) || !query.IsRanked(n.Outputs[0]) || !quant.IsByte(x.Type.DType) || !quant.IsByte(w.Type.DType) {
		e.Refuse(rule, n, "the factors are not int8 or uint8 of a known rank")
		return nil
	}
	p := newIntegerProduct(e, rule, n, x, w)
	if !p.takesParameters(xZero, wZero) {
		e.Refuse(rule, n, "the zero points may differ between rows or matrices")
		return nil
	}
	p.operands[quant.IntegerXZero], p.operands[quant.IntegerWZero] = xZero, wZero
	return p
}

// next returns the node that alone reads the result, if it is of a kind and keeps the shape.
func (p *integerProduct) next(kind string) *graph.Node {
	if n := query.SoleReader(p.result, kind); n != nil && n.Outputs[0] != nil && query.SameShape(n.Outputs[0].Type, p.result.Type) {
		return n
	}
	return nil
}

// lowerIntegerSums takes in as much of Add, Cast, Mul and QuantizeLinear as follows the sums.
func lowerIntegerSums(e *rewrite.Editor, n *graph.Node) {
	p := startProduct(e, "integer-sums", n, n.Inputs[0], n.Inputs[1], n.Inputs[2], n.Inputs[3])
	if p == nil {
		return
	}
	if add := p.next("Add"); add != nil {
		if bias := query.OtherOperand(add, p.result); p.broadcastsByColumn(bias) {
			p.operands[quant.IntegerBias] = bias
			p.absorb(add)
		}
	}
	if cast := p.next("Cast"); cast != nil && cast.Outputs[0].Type.DType == tensor.Float32 {
		p.absorb(cast)
		p.absorbScale()
		if n := p.next("QuantizeLinear"); n != nil {
			if to, ok := gridOf(n); ok && to.scale == 1 {
				p.operands[quant.IntegerYZero] = to.zeroPoint(p.Patch)
				p.absorb(n)
			}
		}
	}
	p.apply()
}

func (p *integerProduct) absorbScale() {
	fits := func(v *graph.Value) bool { return query.HasOneElement(v) || p.broadcastsByColumn(v) }
	mul := p.next("Mul")
	if mul == nil || !fits(query.OtherOperand(mul, p.result)) {
		p.operands[quant.IntegerScale] = p.Const(ops.Make(tensor.Float32, []float32{1}))
		return
	}
	scale := query.OtherOperand(mul, p.result)
	if both := query.Producer(scale, "Mul"); both != nil && query.Broadcasts(both) {
		if at := slices.IndexFunc(both.Inputs, query.HasOneElement); at >= 0 {
			p.operands[quant.IntegerXScale], scale = both.Inputs[at], both.Inputs[1-at]
			p.Also(both)
		}
	}
	p.operands[quant.IntegerScale] = scale
	p.absorb(mul)
}

func lowerQLinear(e *rewrite.Editor, n *graph.Node) {
	const rule = "qlinear"
	in := n.Inputs
	p := startProduct(e, rule, n, in[0], in[3], in[2], in[5])
	if p == nil {
		return
	}
	xScale, wScale, yScale := in[1], in[4], in[6]
	if !p.takesParameters(xScale, wScale) || !query.HasOneElement(yScale) || xScale.Type.DType != tensor.Float32 || !quant.IsByte(in[7].Type.DType) {
		e.Refuse(rule, n, "the scales may differ between rows or matrices, or are not float32, or the result is not int8 or uint8")
		return
	}
	if p.operands[quant.IntegerYZero] = in[7]; p.isConv {
		p.operands[quant.IntegerBias] = in[8]
	}
	if xScale.Const() == nil || wScale.Const() == nil || yScale.Const() == nil {
		p.operands[quant.IntegerScale] = p.Op("Div", nil, p.Op("Mul", nil, xScale, wScale), yScale)
	} else {
		p.setScales(float32s(xScale)[0], float32s(wScale), float32s(yScale)[0])
	}
	p.apply()
}

// setScales gives the product the multipliers that ONNX Runtime finds, in its order of rounding.
func (p *integerProduct) setScales(x float32, w []float32, y float32) {
	scales := make([]float32, len(w))
	for i := range scales {
		scales[i] = float32(x*w[i]) / y
	}
	p.operands[quant.IntegerScale] = p.Const(ops.Make(tensor.Float32, scales, len(scales)))
}

// float32s returns the values of a float32 constant, which must not be changed.
func float32s(v *graph.Value) []float32 { return ops.Must(tensor.Data[float32](v.Const())) }
