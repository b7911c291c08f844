package passes

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// QDQ returns the pass that runs on integers what a model has between DequantizeLinear and
// QuantizeLinear. It is for a device with integer kernels. Run it before [ChannelsLast].
//
// Products are then exact where they were summed in float32, so a value within a rounding error
// of a half may be quantised to the next integer. The other rules change no bit.
func QDQ() rewrite.Pass {
	return rewrite.Pass{
		Name:    "qdq",
		Summary: "runs on integers what lies between DequantizeLinear and QuantizeLinear",
		Run: func(e *rewrite.Editor) error {
			addedBias := false
			for n := range e.Nodes() {
				switch n.Kind() {
				case "Conv", "MatMul", "Gemm":
					addedBias = lowerDequantizedProduct(e, n) || addedBias
				case "Gather":
					gatherBeforeDequantizing(e, n)
				case "QuantizeLinear":
					if to, ok := gridOf(n); ok && !moveBytes(e, n, to) {
						addBytes(e, n, to)
					}
				}
			}
			if err := e.Settle(); err != nil || !addedBias {
				return err
			}
			return elementwiseFusion.Run(e) // so that a bias and what follows it become one epilogue
		},
	}
}

// quantizedWeights is the dequantised constant that a product reads.
type quantizedWeights struct {
	node       *graph.Node
	transposed bool
}

func quantizedWeightsOf(n *graph.Node) (w quantizedWeights) {
	v := n.Inputs[1]
	w.transposed = n.Kind() == "Gemm" && n.Op.(*linalg.Gemm).TransB
	if swap := query.Producer(v, "Transpose"); slices.Equal(query.Permutation(swap), []int{1, 0}) {
		v, w.transposed = swap.Inputs[0], !w.transposed
	}
	w.node = query.Producer(v, "DequantizeLinear")
	return w
}

func (w quantizedWeights) columnAxis(isConv bool) int {
	if isConv || w.transposed {
		return 0
	}
	return 1
}

// suit reports whether the weights are 8-bit constants whose scale is the same over each sum.
func (w quantizedWeights) suit(isConv bool) bool {
	stored := w.node.Inputs[0].Const()
	if stored == nil || !quant.IsByte(stored.DType()) || !hasConstantScales(w.node) || !isConv && stored.Rank() != 2 {
		return false
	}
	axis, err := ops.Axis(w.node.Op.(*quant.Dequantize).Axis, stored.Rank())
	return (query.IsSingle(w.node.Inputs[1]) || err == nil && axis == w.columnAxis(isConv)) &&
		!slices.ContainsFunc(float32s(w.node.Inputs[1]), func(scale float32) bool { return !isTame(scale) })
}

// largestSum bounds the magnitude of the integer sums, for weights that suit.
func (w quantizedWeights) largestSum(isConv bool) float64 {
	const widest = math.MaxUint8 // of a byte less its zero point
	stored, columnAxis := w.node.Inputs[0].Const(), w.columnAxis(isConv)
	cols := stored.Dim(columnAxis)
	depth := stored.Len() / max(cols, 1)
	if rough := float64(depth) * widest * widest; rough <= math.MaxInt32 {
		return rough
	}
	zeros, largest := []float64{0}, 0.0
	if zero := w.node.Inputs[2]; zero != nil {
		zeros = ops.Floats(zero.Const())
	}
	for col := range cols {
		total := 0.0
		for _, weight := range ops.Floats(ops.Must(stored.Slice(columnAxis, col, col+1))) {
			total += math.Abs(weight - zeros[col%len(zeros)])
		}
		largest = max(largest, total*widest)
	}
	return largest
}

// lowerDequantizedProduct reports whether it left the bias to a new Add.
func lowerDequantizedProduct(e *rewrite.Editor, n *graph.Node) bool {
	const rule = "integer-product"
	w, isConv := quantizedWeightsOf(n), n.Kind() == "Conv"
	x, from := dequantized(n.Inputs[0])
	gemm, _ := n.Op.(*linalg.Gemm)
	bias := append(slices.Clip(n.Inputs), nil)[2]
	reason := ""
	switch {
	case w.node == nil:
		return false
	case x == nil || !query.IsRanked(n.Outputs[0]):
		reason = "the input is not dequantised from 8 bits with one constant scale"
	case n.Kind() == "MatMul" && w.node.Inputs[0].Const() == nil:
		reason = multiplyActivations(e, rule, n, x, from)
		if reason == "" {
			return false
		}
	case !w.suit(isConv):
		reason = "the weights are not 8-bit constants with a scale for all columns or for each"
	case isConv && x.Type.Rank() > 4:
		reason = "integer convolutions have one or two spatial axes"
	case gemm != nil && (gemm.TransA || gemm.Alpha != 1 || bias != nil && gemm.Beta != 1):
		reason = "it scales an operand, or transposes the input"
	}
	if reason != "" {
		e.Refuse(rule, n, "%s", reason)
		return false
	}
	headroom := math.MaxInt32 - w.largestSum(isConv)
	if headroom < 0 {
		e.Refuse(rule, n, "its sums may not fit int32")
		return false
	}
	weights, scales := w.node.Inputs[0], float32s(w.node.Inputs[1])
	if w.transposed {
		weights = graph.Constant(weights.Name+"/transposed", ops.Transposed(weights.Const(), []int{1, 0}))
	}
	p := newIntegerProduct(e, rule, n, x, weights)
	p.Also(w.node)
	p.operands[quant.IntegerXZero], p.operands[quant.IntegerWZero] = from.zeroPoint(p.Patch), w.node.Inputs[2]
	if bias != nil && !p.absorbBias(bias, from.scale, scales, headroom) {
		p.setScales(from.scale, scales, 1)
		return p.Replace(p.result, p.OpAt(ops.MaxOpset, "Add", nil, p.add(), p.aligned(bias))).Apply()
	}
	p.setScales(from.scale, scales, p.absorbQuantize())
	p.apply()
	return false
}

// multiplyActivations lowers a product of two values that are computed, as in an attention, or says why not.
func multiplyActivations(e *rewrite.Editor, rule string, n *graph.Node, x *graph.Value, from grid) (reason string) {
	w, columns := dequantized(n.Inputs[1])
	if w == nil || !query.IsRanked(w) || w.Type.Rank() < 2 {
		return "the second factor is not dequantised from 8 bits with one constant scale"
	}
	if largestRow(x, from)*math.MaxUint8 > math.MaxInt32 {
		return "its sums may not fit int32"
	}
	p := newIntegerProduct(e, rule, n, x, w)
	p.operands[quant.IntegerXZero], p.operands[quant.IntegerWZero] = from.zeroPoint(p.Patch), columns.zeroPoint(p.Patch)
	p.setScales(from.scale, []float32{columns.scale}, p.absorbQuantize())
	p.apply()
	return ""
}

// largestRow bounds the sum of the magnitudes of a row of bytes, less their zero point.
func largestRow(x *graph.Value, on grid) float64 {
	last := x.Type.Rank() - 1
	if depth, known := x.Type.Shape[last].Int(); known {
		return float64(depth) * math.MaxUint8
	}
	if to, ok := gridOf(query.Producer(x, "QuantizeLinear")); ok && to == on {
		softmax := query.Producer(x.Producer.Inputs[0], "Softmax")
		if softmax != nil && softmax.Op.(*norm.Softmax).OnLastAxis(last+1) {
			return 2.1 / float64(on.scale) // the row sums to 1, and rounding at most doubles an element
		}
	}
	return math.Inf(1)
}

// absorbBias adds a bias to the sums, if it is dequantised from int32 with their scale and cannot
// make them wrap. Quantisers take the bias of a channel with tiny weights right up to int32's limits.
func (p *integerProduct) absorbBias(bias *graph.Value, xScale float32, wScales []float32, headroom float64) bool {
	const rounding = 0x1p-22 // quantisers find the product in other precisions
	n := query.Producer(bias, "DequantizeLinear")
	if !hasConstantScales(n) || n.Inputs[0].Type.DType != tensor.Int32 || !query.HasRank(bias, 1) || !p.isPerColumn(bias, 0) ||
		n.Inputs[2] != nil && !query.IsZeros(n.Inputs[2]) {
		return false
	}
	if t := n.Inputs[0].Const(); t == nil || slices.ContainsFunc(ops.Floats(t), func(b float64) bool { return math.Abs(b) > headroom }) {
		return false
	}
	scales := float32s(n.Inputs[1])
	for col := range p.cols {
		if ratio := scales[col%len(scales)] / (xScale * wScales[col%len(wScales)]); !(math.Abs(float64(ratio)-1) <= rounding) {
			return false
		}
	}
	p.operands[quant.IntegerBias] = n.Inputs[0]
	p.Also(n)
	return true
}

// aligned returns a bias in the shape that broadcasts to the result.
func (p *integerProduct) aligned(bias *graph.Value) *graph.Value {
	if !p.isConv {
		return bias
	}
	shape := append([]int{p.cols}, slices.Repeat([]int{1}, p.result.Type.Rank()-2)...)
	if t := bias.Const(); t != nil {
		return p.Const(ops.Must(t.Reshape(shape...)))
	}
	return p.Op("Reshape", nil, bias, p.Ints(shape...))
}

// absorbQuantize takes in the QuantizeLinear that follows, perhaps after a clamp, and returns its scale, or 1.
func (p *integerProduct) absorbQuantize() float32 {
	v, within := p.result, unbounded
	if c, ok := asClamped(rewrite.SoleReader(v)); ok && c.function == region.Input && c.operands[0] == v {
		v, within = rewrite.SoleReader(v).Outputs[0], c.bounds
	}
	n := query.SoleReader(v, "QuantizeLinear")
	to, ok := gridOf(n)
	if !ok {
		return 1
	}
	p.operands[quant.IntegerYZero], p.limits = to.zeroPoint(p.Patch), within.on(to)
	p.Also(v.Producer)
	p.absorb(n)
	return to.scale
}

// movedOperands returns how many operands n only picks or moves the elements of.
func movedOperands(n *graph.Node) int {
	if count, exactly := ops.Carries(n.Op, len(n.Inputs)); exactly {
		return count
	}
	return 0
}

// moveBytes drops a QuantizeLinear that gives back the bytes that were dequantised, in some order.
func moveBytes(e *rewrite.Editor, q *graph.Node, to grid) bool {
	if x, from := dequantized(q.Inputs[0]); x != nil {
		return from == to && e.Forward("cancel", q, x)
	}
	n := q.Inputs[0].Producer
	if !rewrite.Understood(n) || movedOperands(n) == 0 || rewrite.SoleReader(q.Inputs[0]) != q ||
		slices.ContainsFunc(n.Outputs[1:], (*graph.Value).IsUsed) {
		return false
	}
	inputs := slices.Clone(n.Inputs)
	for i := range movedOperands(n) {
		x, from := dequantized(inputs[i])
		if inputs[i] = x; x == nil || from != to {
			return false
		}
	}
	p := e.Patch("move-bytes", n, q)
	return p.Replace(q.Outputs[0], p.Copy(n, inputs...)[0]).Apply()
}

func addBytes(e *rewrite.Editor, q *graph.Node, to grid) {
	n := q.Inputs[0].Producer
	sum, ok := asClamped(n)
	if !ok || sum.function != region.Add || rewrite.SoleReader(q.Inputs[0]) != q {
		return
	}
	a, aGrid := dequantized(sum.operands[0])
	b, bGrid := dequantized(sum.operands[1])
	if a == nil || b == nil {
		return
	}
	p := e.Patch("integer-add", n, q)
	p.Replace(q.Outputs[0], p.Add(&graph.Node{
		Name: n.Name, Domain: ops.KilnDomain, OpType: "IntegerAdd", Opset: 1, Attrs: limitAttrs(sum.on(to)),
		Inputs: slices.Concat([]*graph.Value{a, b}, aGrid.operands(p), bGrid.operands(p), to.operands(p)),
	}, 1)[0]).Apply()
}

// gatherBeforeDequantizing keeps a table from being dequantised whole on every run.
func gatherBeforeDequantizing(e *rewrite.Editor, n *graph.Node) {
	if table, _ := dequantized(n.Inputs[0]); table != nil && table.Const() != nil {
		dq := n.Inputs[0].Producer
		p := e.Patch("gather-bytes", n, dq)
		rows := p.Copy(n, query.WithFirst(n, table)...)[0]
		p.Replace(n.Outputs[0], p.Add(&graph.Node{OpType: dq.OpType, Opset: dq.Opset, Attrs: dq.Attrs, Inputs: query.WithFirst(dq, rows)}, 1)[0]).Apply()
	}
}
