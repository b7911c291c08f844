package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
)

var flattenedTranspose = rewrite.Op("Reshape", rewrite.Op("Transpose", rewrite.Op("Reshape", rewrite.Any("x"))).As("swapped"))

// unflattenTranspose finds a swap of the last two axes that was done with the others flattened.
func unflattenTranspose(e *rewrite.Editor, n *graph.Node) bool {
	const rule = "unflatten-transpose"
	swapsMatrices := func(*graph.Value) bool {
		swap := n.Inputs[0].Producer
		flat, x := e.ShapeOf(swap.Inputs[0].Producer), swap.Inputs[0].Producer.Inputs[0].Type
		return x.Rank() >= 2 && len(flat) >= 2 && slices.Equal(query.Permutation(swap), query.SwapLast(len(flat))) &&
			flat[len(flat)-2:].Equal(x.Shape[x.Rank()-2:]) &&
			e.ShapeOf(n).Equal(ops.Permute(x.Shape, query.SwapLast(x.Rank())))
	}
	m := e.Match(rule, flattenedTranspose.Where(swapsMatrices), n)
	if m == nil {
		return false
	}
	p, x := e.Patch(rule, n, m.Nodes...).Require(n.Inputs[0].Producer.Inputs[0].Producer, n), m.Value("x")
	return p.Replace(n.Outputs[0], query.Transpose(p, x, query.SwapLast(x.Type.Rank()))).Apply()
}

var flattenedGemm = rewrite.Op("Reshape", rewrite.Op("Gemm", rewrite.Op("Reshape", rewrite.Any("x"))).As("product"))

// unflattenGemm turns a linear layer that was applied to flattened rows into MatMul and Add, so
// that no Reshape stands between it and what follows.
func unflattenGemm(e *rewrite.Editor, n *graph.Node) bool {
	const rule = "unflatten-gemm"
	restoresRows := func(*graph.Value) bool {
		gemm := n.Inputs[0].Producer
		op, w, bias := gemm.Op.(*linalg.Gemm), gemm.Inputs[1], gemm.Inputs[2]
		flat, x, out := gemm.Inputs[0].Type, gemm.Inputs[0].Producer.Inputs[0].Type, e.ShapeOf(n)
		last := x.Rank() - 1
		return op.Alpha == 1 && op.Beta == 1 && !op.TransA && (!op.TransB || w.Const() != nil) &&
			(bias == nil || query.HasRank(bias, 1)) && last > 0 && flat.Rank() == 2 && len(out) == x.Rank() &&
			flat.Shape[1].Equal(x.Shape[last]) && out[:last].Equal(x.Shape[:last]) &&
			gemm.Outputs[0].Type.Ranked && out[last].Equal(gemm.Outputs[0].Type.Shape[1])
	}
	m := e.Match(rule, flattenedGemm.Where(restoresRows), n)
	if m == nil {
		return false
	}
	gemm := m.Node("product")
	p, w := e.Patch(rule, gemm, m.Nodes...).Require(gemm.Inputs[0].Producer, n), gemm.Inputs[1]
	if gemm.Op.(*linalg.Gemm).TransB {
		w = p.Const(ops.Transposed(w.Const(), []int{1, 0}))
	}
	y := p.Op("MatMul", nil, m.Value("x"), w)
	if bias := gemm.Inputs[2]; bias != nil {
		y = p.Op("Add", nil, y, bias)
	}
	return p.Replace(n.Outputs[0], y).Apply()
}
