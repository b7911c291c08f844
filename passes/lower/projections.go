package lower

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/rearrange"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// MergeProjections returns the pass that makes one product of those that turn one input into the
// Q, K and V of an attention, or into its K and V. Where the model has one product already, the
// nodes that take it apart go. accept is asked about the FusedAttention that would read the
// product through ranges of heads. Run it before [Epilogues].
func MergeProjections(accept func(*graph.Node) bool) rewrite.Pass {
	return rewrite.Pass{
		Name:    "merge-projections",
		Summary: "computes the Q, K and V of an attention in one product",
		Run: func(e *rewrite.Editor) error {
			for n := range e.Nodes() {
				if op, ok := n.Op.(*attention.FusedAttention); ok && !readInPlace(e, n, op, accept) {
					mergeProjections(e, n, op, accept)
				}
			}
			if err := e.Settle(); err != nil {
				return err
			}
			return passes.CommonSubexpressions.Run(e) // the layers' new targets are all alike
		},
	}
}

var operandNames = [3]string{"q", "k", "v"}

// projection is Reshape(x·weights + bias) to [B,S,heads,D].
type projection struct {
	x, weights, bias *graph.Value
	reshape          *graph.Node
	integer          *graph.Node // the product, if it is of integers
	nodes            []*graph.Node
	heads, depth     int
}

// projectionOf returns the projection that makes an operand for the attention n alone, or nil.
func projectionOf(n *graph.Node, v *graph.Value, operand attention.AttentionOperand) *projection {
	reshape := query.Producer(v, "Reshape")
	if len(query.TargetOf(reshape)) != 4 || len(v.Uses()) != 1 || rewrite.SoleReader(v) != n || operand.Heads != nil || operand.Perm[1] != 2 {
		return nil
	}
	pr := &projection{reshape: reshape, nodes: []*graph.Node{reshape}}
	product := reshape.Inputs[0]
	if add := query.Producer(product, "Add"); add != nil && rewrite.SoleReader(product) == reshape {
		at := slices.IndexFunc(add.Inputs, func(v *graph.Value) bool { return v.Const() != nil && query.HasRank(v, 1) })
		if at < 0 || !query.Broadcasts(add) {
			return nil
		}
		pr.bias, product, pr.nodes = add.Inputs[at], add.Inputs[1-at], append(pr.nodes, add)
	}
	matmul := cmp.Or(query.Producer(product, "MatMul"), scaledIntegerProduct(product))
	if matmul == nil || rewrite.SoleReader(product) != pr.nodes[len(pr.nodes)-1] || matmul.Inputs[1].Const() == nil || !query.HasRank(matmul.Inputs[1], 2) {
		return nil
	}
	pr.x, pr.weights, pr.nodes = matmul.Inputs[0], matmul.Inputs[1], append(pr.nodes, matmul)
	if matmul.Kind() != "MatMul" {
		pr.integer = matmul
	}
	width := pr.weights.Const().Dim(1)
	if pr.depth, _ = v.Type.Shape[3].Int(); pr.depth == 0 || width%pr.depth != 0 || pr.bias != nil && pr.bias.Const().Len() != width {
		return nil
	}
	pr.heads = width / pr.depth
	return pr
}

// columnOperands are those of an integer product that may have an element for each column.
var columnOperands = []int{quant.IntegerWZero, quant.IntegerBias, quant.IntegerScale}

// scaledIntegerProduct returns the integer product that makes v as floats, if its columns' operands are constant.
func scaledIntegerProduct(v *graph.Value) *graph.Node {
	n := query.Producer(v, "ai.kiln.IntegerMatMul")
	if n == nil || !query.IsFloat32(v) || slices.ContainsFunc(columnOperands, func(at int) bool { return n.Inputs[at] != nil && n.Inputs[at].Const() == nil }) {
		return nil
	}
	return n
}

// sameInput reports whether two integer products of one input give it the same meaning, and have weights of one type.
func sameInput(a, b *graph.Node) bool {
	return a.Inputs[quant.IntegerXZero] == b.Inputs[quant.IntegerXZero] && a.Inputs[quant.IntegerXScale] == b.Inputs[quant.IntegerXScale] &&
		a.Inputs[quant.IntegerW].Type.DType == b.Inputs[quant.IntegerW].Type.DType
}

// joins reports whether two projections split the same rows in the same way.
func (pr *projection) joins(other *projection) bool {
	if pr == nil || other == nil || pr.x != other.x || pr.depth != other.depth || pr.integer != nil && !sameInput(pr.integer, other.integer) {
		return false
	}
	return pr.reshape.Op.(*rearrange.Reshape).AllowZero == other.reshape.Op.(*rearrange.Reshape).AllowZero &&
		graph.Shape(query.TargetOf(pr.reshape)[:2]).Equal(query.TargetOf(other.reshape)[:2])
}

func mergeProjections(e *rewrite.Editor, n *graph.Node, op *attention.FusedAttention, accept func(*graph.Node) bool) {
	const rule = "one-product"
	var all [3]*projection
	for i, operand := range []attention.AttentionOperand{op.Q, op.K, op.V} {
		all[i] = projectionOf(n, n.Inputs[i], operand)
	}
	first := 0
	if !all[0].joins(all[2]) {
		first = 1
	}
	merged := all[first:]
	if !all[1].joins(all[2]) {
		e.Refuse(rule, n, "K and V are not products of one input by constants, which nothing else reads")
		return
	}
	spread := slices.ContainsFunc(merged, func(pr *projection) bool { return !keepsRows(pr, all[2], n, op) })
	if spread && slices.ContainsFunc(merged, func(pr *projection) bool { return !spreads(pr, n, op) }) {
		e.Refuse(rule, n, "the number of heads is not known")
		return
	}
	p := e.Patch(rule, merged[0].nodes[len(merged[0].nodes)-1])
	attrs, heads := attrsOf(n), 0
	for i, pr := range merged {
		p.Require(pr.reshape).Also(pr.nodes...)
		attrs[operandNames[first+i]+"_heads"] = []int64{int64(heads), int64(pr.heads)}
		heads += pr.heads
	}
	stacked := project(p, merged, heads, spread)
	inputs := slices.Clone(n.Inputs)
	for i := range merged {
		inputs[first+i] = stacked
	}
	y := p.Vary(n, n.Opset, attrs, inputs...)[0]
	p.Replace(n.Outputs[0], y).ApplyIf(accept, y.Producer)
}

// keepsRows reports whether the Reshape of a projection splits each row into its heads. Where it
// leaves their number to a -1, the product after the attention tells: it takes rows as wide as V's.
// That holds only if nothing broadcasts V's heads, batch or rows, which could make up for too few.
// The merged Reshape states the number, so it fails for just the inputs for which that product does.
func keepsRows(pr, v *projection, n *graph.Node, op *attention.FusedAttention) bool {
	if pr.reshape.Outputs[0].Type.Shape[2].Is(pr.heads) {
		return true
	}
	join := query.SoleReader(n.Outputs[0], "Reshape")
	if join == nil || query.InferredAxis(pr.reshape) != 2 || !slices.Equal(op.OutPerm, []int{0, 2, 1, 3}) || !query.HasRank(join.Outputs[0], 3) {
		return false
	}
	width, known := query.ProjectedWidth(join.Outputs[0])
	split := v.reshape.Outputs[0].Type.Shape
	return known && width == v.heads*v.depth && n.Outputs[0].Type.Shape.Equal(split) &&
		(join.Outputs[0].Type.Shape[:2].Equal(split[:2]) || query.AskedShape(join)[:2].Equal(query.AskedShape(v.reshape)[:2]))
}

// spreads reports whether the attention is known to have as many heads as a projection that leaves
// their number to a -1, as it is from a bias for each. Then the -1 is that number, or 1.
func spreads(pr *projection, n *graph.Node, op *attention.FusedAttention) bool {
	return query.HasRank(pr.x, 3) && len(pr.reshape.Inputs) == 2 && query.InferredAxis(pr.reshape) == 2 &&
		query.HasRank(n.Outputs[0], 4) && n.Outputs[0].Type.Shape[slices.Index(op.OutPerm, 1)].Is(pr.heads)
}

// joined returns some constants as one, along an axis on which they have some widths. A nil one
// counts as zeros, and if all are nil so is the result.
func joined(p *rewrite.Patch, axis int, parts []*tensor.Tensor, widths []int) *graph.Value {
	at := slices.IndexFunc(parts, func(part *tensor.Tensor) bool { return part != nil })
	if at < 0 {
		return nil
	}
	shape := parts[at].Shape()
	shape[axis] = 0
	for _, width := range widths {
		shape[axis] += width
	}
	return p.Const(ops.Must(tensor.Derived(parts[at].DType(), shape, func(all *tensor.Tensor) {
		for i, start := 0, 0; i < len(parts); i, start = i+1, start+widths[i] {
			if parts[i] != nil {
				ops.Must0(ops.Must(all.Slice(axis, start, start+widths[i])).CopyFrom(parts[i]))
			}
		}
	}, parts...)))
}

// project adds the product that does the work of several, and returns it split into heads.
func project(p *rewrite.Patch, merged []*projection, heads int, spread bool) *graph.Value {
	first := merged[0]
	// side returns an operand of each projection side by side, with zeros for those that have none.
	side := func(operand func(*projection) *graph.Value, outer ...int) *graph.Value {
		parts, widths := make([]*tensor.Tensor, len(merged)), make([]int, len(merged))
		for i, pr := range merged {
			parts[i], widths[i] = operand(pr).Const(), pr.heads*pr.depth
			if parts[i] != nil && outer == nil {
				parts[i] = ops.BroadcastTo(ops.Must(parts[i].Reshape(parts[i].Len())), widths[i:i+1])
			}
		}
		return joined(p, len(outer), parts, widths)
	}
	var y *graph.Value
	weights := side(func(pr *projection) *graph.Value { return pr.weights }, first.weights.Const().Dim(0))
	if first.integer == nil {
		y = p.Op("MatMul", nil, first.x, weights)
	} else {
		operands := slices.Clone(first.integer.Inputs)
		operands[quant.IntegerW] = weights
		for _, at := range columnOperands {
			operands[at] = side(func(pr *projection) *graph.Value { return pr.integer.Inputs[at] })
		}
		y = p.Copy(first.integer, operands...)[0]
	}
	if bias := side(func(pr *projection) *graph.Value { return pr.bias }); bias != nil {
		y = p.Op("Add", nil, y, bias)
	}
	if spread {
		op := &rearrange.SpreadHeads{Reshape: first.reshape.Op.(*rearrange.Reshape), Parts: len(merged), Heads: first.heads, Depth: first.depth}
		y = p.Add(&graph.Node{Domain: ops.KilnDomain, OpType: "SpreadHeads", Opset: 1, Op: op, Inputs: []*graph.Value{y, first.reshape.Inputs[1]}}, 1)[0]
	}
	var target *graph.Value
	if rows, known := graph.Shape(query.TargetOf(first.reshape)[:2]).Ints(); known {
		target = p.Ints(rows[0], rows[1], heads, first.depth)
	} else {
		rows := p.Op("Gather", nil, first.reshape.Inputs[1], p.Ints(0, 1))
		target = p.Op("Concat", graph.Attrs{"axis": int64(0)}, rows, p.Ints(heads, first.depth))
	}
	return p.Copy(first.reshape, y, target)[0]
}
