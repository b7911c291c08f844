package text

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
)

// adapt edits a language model for the way in which a reader runs it.
func adapt(model *graph.Model) {
	b := ops.Edit(model)
	for _, n := range slices.Clone(model.Graph.Nodes) {
		if _, grouped := n.Op.(*attention.GroupQuery); grouped {
			letCacheGrow(n)
			normaliseApart(b, n)
		}
	}
	for _, out := range model.Graph.Outputs {
		if out.Name == logitsOutput {
			scoreLastToken(b, out.Value)
		}
	}
}

// letCacheGrow makes a sliding cache of open length a plain one, which starts empty and is not copied at each step.
// The attention's window still hides the old keys.
func letCacheGrow(n *graph.Node) {
	if len(n.Inputs) <= attention.GQAPastKey || n.Inputs[attention.GQAPastKey] == nil {
		return
	}
	if past := n.Inputs[attention.GQAPastKey].Type; past.Rank() == 4 {
		if _, fixed := past.Shape[2].Int(); fixed {
			return
		}
	}
	delete(n.Attrs, "sliding_window_cache")
}

// normaliseApart gives the norms of queries and keys their own nodes. Exports for GPUs leave them to the attention.
func normaliseApart(b *ops.Builder, n *graph.Node) {
	if len(n.Inputs) <= attention.GQAKeyNorm || n.Inputs[attention.GQAKey] == nil {
		return
	}
	for i, name := range []string{"q_norm_epsilon", "k_norm_epsilon"} {
		x, weight := n.Inputs[attention.GQAQuery+i], n.Inputs[attention.GQAQueryNorm+i]
		if weight == nil || x == nil {
			continue
		}
		heads := b.Op("Reshape", nil, x, b.Op("Concat", graph.Attrs{"axis": 0}, b.Ints(0, 0, -1), b.Op("Shape", nil, weight)))
		epsilon := cmp.Or(n.Attrs[name], n.Attrs["qk_norm_epsilon"], any(1e-6))
		normal := b.Op("SimplifiedLayerNormalization", graph.Attrs{"axis": -1, "epsilon": epsilon}, heads, weight)
		n.SetInput(attention.GQAQuery+i, b.Op("Reshape", nil, normal, b.Ints(0, 0, -1)))
		n.SetInput(attention.GQAQueryNorm+i, nil)
	}
}

// scoreLastToken gives the product that makes the logits only the last token, whose scores alone are read.
func scoreLastToken(b *ops.Builder, logits *graph.Value) {
	const firstWithOperands = 10 // the opset from which Slice has this form
	n := finalProduct(logits)
	if n == nil || b.Opset < firstWithOperands {
		return
	}
	n.SetInput(0, b.Op("Slice", nil, n.Inputs[0], b.Ints(-1), b.Ints(math.MaxInt64), b.Ints(-2)))
}

// finalProduct returns the product by a matrix that the logits come of, each token's on their own, or nil.
func finalProduct(logits *graph.Value) *graph.Node {
	for v, readers := logits, 0; v.Producer != nil && len(v.Uses()) == readers && (v == logits || !v.IsOutput()); readers = 1 {
		n := v.Producer
		if len(n.Inputs) == 0 || slices.Contains(n.Inputs[:min(len(n.Inputs), 2)], nil) {
			return nil
		}
		if n.OpType == "MatMulNBits" || n.OpType == "MatMul" && len(n.Inputs) == 2 && isMatrix(n.Inputs[1]) {
			return n
		}
		varying := slices.DeleteFunc(slices.Clone(n.Inputs), isSameForAllTokens)
		if _, elementwise := n.Op.(ops.Elementwise); !elementwise || len(varying) != 1 {
			return nil
		}
		v = varying[0]
	}
	return nil
}

// isMatrix also knows a weight that is tied to the embedding.
func isMatrix(v *graph.Value) bool {
	if n := v.Producer; n != nil && n.OpType == "Transpose" && len(n.Inputs) == 1 && n.Inputs[0] != nil {
		v = n.Inputs[0]
	}
	return v.Const() != nil && v.Const().Rank() == 2
}

func isSameForAllTokens(v *graph.Value) bool {
	return v == nil || v.Const() != nil && v.Const().Rank() <= 1
}
