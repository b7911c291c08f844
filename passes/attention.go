package passes

import (
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/passes/internal/query"
	. "github.com/kiln/kiln/passes/rewrite" //nolint:staticcheck // so that patterns read like formulas
	"github.com/kiln/kiln/tensor"
)

// Attention is the pass that makes one node of the products and Softmax of an attention.
var Attention = Pass{
	Name:    "attention",
	Summary: "recognises scaled dot-product attention, with the Transposes around it",
	Run: func(e *Editor) error {
		for n := range e.Nodes() {
			if n.Kind() == "Softmax" {
				mergeWindowMask(e, n)
			}
		}
		if err := e.Settle(); err != nil {
			return err
		}
		for n := range e.Nodes() {
			if n.Kind() == "MatMul" {
				recogniseAttention(e, n)
			}
		}
		if err := e.Settle(); err != nil {
			return err
		}
		for n := range e.Nodes() {
			// One layer's shape is the next one's, so each is inferred again in turn.
			if ops.InferNode(n) == nil && n.Kind() == "Reshape" {
				joinHeads(e, n)
			}
		}
		return nil
	},
}

var attentionFormula = func() Pattern {
	product := Op("MatMul", Any("q"), Any("k")).As("product")
	scaled := Either(Op("Mul", product, Scalar("factor")), Op("Div", product, Scalar("divisor")), product)
	fill := Scalar("fill").Where(fitsFloat32)
	chosen := Either(Op("Where", Any("seen"), scaled, fill), Op("Where", Any("hidden"), fill, scaled), scaled)
	masked := Either(Op("Add", chosen, Any("mask")), chosen)
	rounded := Op("Cast", Op("Cast", masked.Where(query.IsFloat32)).Where(query.IsNarrow).As("rounded")).Where(query.IsFloat32)
	weights := Op("Softmax", Either(rounded, masked)).As("weights")
	guarded := Op("Where", Op("IsNaN", weights), Number(0), Any("weights")).As("guarded")
	return Op("MatMul", Either(guarded, weights), Any("v"))
}()

func fitsFloat32(constant *graph.Value) bool {
	number, _ := ScalarOf(constant)
	return float64(float32(number)) == number
}

// maskOf returns what a match adds to the scores, or nil.
func maskOf(m *Match) *graph.Value {
	mask := m.Value("mask")
	if mask != nil && query.IsZeros(mask) && query.FitsIn(mask.Type.Shape, m.Value("product").Type.Shape) {
		return nil
	}
	return mask
}

// seenOf returns flags that are 0 where a match replaces a score, or nil.
func seenOf(p *Patch, m *Match) *graph.Value {
	seen := m.Value("seen")
	if hidden := m.Value("hidden"); hidden != nil {
		seen = p.OpAt(ops.MaxOpset, "Not", nil, hidden)
	}
	if seen == nil {
		return nil
	}
	return p.OpAt(ops.MaxOpset, "Cast", graph.Attrs{"to": int64(tensor.Float32)}, seen)
}

func recogniseAttention(e *Editor, n *graph.Node) {
	const rule = "fuse-attention"
	m := e.Match(rule, attentionFormula, n)
	if m == nil {
		if softmax := softmaxBefore(n); softmax != nil && readsScores(softmax) &&
			!attentionFormula(&Match{}, n.Outputs[0], func() bool { return true }) {
			e.RefusePair(rule, softmax, n, "the nodes around it are not those of an attention: a product, one scale, a mask, the Softmax and a product")
		}
		return
	}
	if reason := checkAttention(m); reason != "" {
		e.Refuse(rule, n, "%s", reason)
		return
	}
	p, out := e.Patch(rule, m.Node("weights"), m.Nodes...), n.Outputs[0]
	if mask := m.Value("mask"); mask != nil && query.IsZeros(mask) { // it may be dropped, and must still broadcast
		p.Require(m.Node("weights").Inputs[0].Producer)
	}
	rank := out.Type.Rank()
	q := peel(p, m.Value("q"), query.Sequence(0, rank), true)
	k := peel(p, m.Value("k"), query.SwapLast(rank), true)
	v := peel(p, m.Value("v"), query.Sequence(0, rank), false)
	scale := q.scale * k.scale
	if factor, ok := ScalarOf(m.Value("factor")); ok {
		scale *= factor
	}
	if divisor, ok := ScalarOf(m.Value("divisor")); ok {
		scale /= divisor
	}
	if !(scale > 1e-18 && scale < 1e18) || out.Type.DType == tensor.Float64 && float64(float32(scale)) != scale {
		e.Refuse(rule, n, "the scale, %g, is not a positive float32", scale)
		return
	}
	attrs := graph.Attrs{"scale": float32(scale), "q_perm": q.perm4(), "k_perm": k.perm4(), "v_perm": v.perm4()}
	if m.Value("guarded") != nil {
		attrs["zero_masked_rows"] = int64(1)
	}
	if fill, ok := ScalarOf(m.Value("fill")); ok {
		attrs["fill"] = float32(fill)
	}
	if rounded := m.Value("rounded"); rounded != nil {
		attrs["score_type"] = int64(rounded.Type.DType)
	}
	if after := query.SoleReader(out, "Transpose"); after != nil {
		p.Also(after)
		out, attrs["out_perm"] = after.Outputs[0], strided{perm: query.Permutation(after)}.perm4()
	}
	inputs := []*graph.Value{q.value, k.value, v.value, maskOf(m), seenOf(p, m)}
	if rank == 3 {
		for i, operand := range inputs[:3] {
			inputs[i] = p.OpAt(13, "Unsqueeze", nil, operand, p.Ints(0))
		}
	}
	y := p.Add(&graph.Node{Domain: ops.KilnDomain, OpType: "FusedAttention", Opset: 1, Attrs: attrs, Inputs: inputs}, 1)[0]
	if rank == 3 {
		y = p.OpAt(13, "Squeeze", nil, y, p.Ints(0))
	}
	p.Replace(out, y).Apply()
}

// softmaxBefore returns the Softmax whose result, perhaps reshaped or cast, is the first factor of a product.
func softmaxBefore(product *graph.Node) *graph.Node {
	n := product.Inputs[0].Producer
	for range query.MaxChain {
		if !Understood(n) || !query.IsReshape(n) && n.Kind() != "Cast" {
			break
		}
		n = n.Inputs[0].Producer
	}
	if !Understood(n) || n.Kind() != "Softmax" {
		return nil
	}
	return n
}

// readsScores reports whether a product of two computed values leads to n, past elementwise nodes and views.
func readsScores(n *graph.Node) bool {
	const mostVisited = 32
	pending := []*graph.Node{n.Inputs[0].Producer}
	for i := 0; i < min(len(pending), mostVisited); i++ {
		if n = pending[i]; !Understood(n) {
			continue
		}
		if n.Kind() == "MatMul" && n.Inputs[0].Const() == nil && n.Inputs[1].Const() == nil {
			return true
		}
		if _, elementwise := n.Op.(ops.Elementwise); elementwise || query.IsReshape(n) {
			for _, v := range n.Reads() {
				pending = append(pending, v.Producer)
			}
		}
	}
	return false
}

// checkAttention says why a match is not what FusedAttention computes, if it is not.
func checkAttention(m *Match) string {
	out, softmax := m.Nodes[0].Outputs[0], m.Node("weights")
	rank := out.Type.Rank()
	if rank != 3 && rank != 4 || slices.ContainsFunc([]string{"q", "k", "v"}, func(name string) bool { return !query.HasRank(m.Value(name), rank) }) {
		return "Q, K, V and the result do not all have rank 3, or all rank 4"
	}
	if !softmax.Op.(*norm.Softmax).OnLastAxis(rank) {
		return "the Softmax is not over the last axis alone"
	}
	return ""
}

// strided is a value that is to be read transposed and scaled.
type strided struct {
	value *graph.Value
	perm  []int
	scale float64
}

// perm4 returns the permutation as an attribute, for the value with axes of size 1 in front up to rank 4.
func (s strided) perm4() []int64 {
	added := 4 - len(s.perm)
	perm := query.Sequence(0, added)
	for _, axis := range s.perm {
		perm = append(perm, axis+added)
	}
	return Int64s(perm)
}

// peel looks through the Transposes, and if asked the constant scales, that make v.
func peel(p *Patch, v *graph.Value, perm []int, scales bool) strided {
	s := strided{v, perm, 1}
	for range query.MaxChain {
		n := s.value.Producer
		if operand, factor := scaledOperand(s.value); scales && operand != nil {
			s.value, s.scale = operand, s.scale*factor
		} else if query.Permutation(query.Producer(s.value, "Transpose")) != nil {
			s.value, s.perm = query.Untransposed(s.value, s.perm)
		} else {
			break
		}
		p.Also(n)
	}
	return s
}

// scaledOperand returns the value of the same shape that v is a constant multiple of, or nil.
func scaledOperand(v *graph.Value) (*graph.Value, float64) {
	if query.Producer(v, "Mul") == nil && query.Producer(v, "Div") == nil || !query.Broadcasts(v.Producer) {
		return nil, 0
	}
	x, by := v.Producer.Inputs[0], v.Producer.Inputs[1]
	divides := v.Producer.Kind() == "Div"
	if !divides && query.IsSingle(x) {
		x, by = by, x
	}
	factor, ok := ScalarOf(by)
	switch {
	case !ok || !query.SameShape(x.Type, v.Type):
		return nil, 0
	case divides:
		return x, 1 / factor
	default:
		return x, factor
	}
}

// joinHeads gives a constant target to the Reshape of [B,S,H,D] to [b,s,-1] before a product whose
// inner dimension is H*D. If b is B or 1, and s is S or 1, that product runs only if they are B and S.
// This shows that the residual which follows has the shape of the product.
func joinHeads(e *Editor, n *graph.Node) {
	x, out := n.Inputs[0], n.Outputs[0]
	width, known := query.ProjectedWidth(out)
	if known && hasComputedTarget(n) && query.InferredAxis(n) == 2 && query.HasRank(x, 4) && query.HasRank(out, 3) &&
		x.Type.Shape[2:].Size().Is(width) && query.NeverExceeds(query.AskedShape(n)[:2], x.Type.Shape[:2]) {
		p := e.Patch("join-heads", n).Require(n, query.ProductAfter(out))
		y := p.Op("Reshape", nil, x, p.Ints(0, 0, width))
		if p.Replace(out, y).Apply() {
			_ = ops.InferNode(y.Producer) // it succeeded just now; this drops the symbols taken over from out
			e.NeverEmpty(y.Graph, x)
		}
	}
}
