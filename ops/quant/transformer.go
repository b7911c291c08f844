package quant

import (
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/attention" // QAttention ends in its MultiHeadAttention
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		microsoft("QAttention", ops.Range{Min: 5, Max: 9}, 2, buildAttention),
		microsoft("QEmbedLayerNormalization", ops.Range{Min: 1, Max: 18}, 2, buildEmbedNorm),
	)
}

// buildAttention is com.microsoft's Attention with a quantised projection. Its operands are input,
// weight, bias, their two scales, mask_index, their two zero points, and past.
func buildAttention(a *ops.Attrs) steps {
	a.Require("num_heads")
	for _, name := range []string{"do_rotary", "past_present_share_buffer"} {
		if a.Bool(name, false) {
			a.Failf("%s is not supported", name)
		}
	}
	attrs, present := forward(a, "num_heads", "scale", "mask_filter_value", "unidirectional"), a.Outputs > 1
	return func(x *writer, in []value) []value {
		x.single(in[3], in[6])
		if input, weight := in[0].Type, in[1].Type; input.Ranked && weight.Ranked {
			x.Dims("input", input, 3)
			x.Divide("the width of the weight", x.Dims("weight", weight, 2)[1], graph.Known(3))
		}
		projected := x.scaledMatMul(factor{in[0], in[3], in[6]}, factor{in[1], in[4], in[7]}, in[2])
		operands := x.Add(&graph.Node{
			OpType: "Split", Opset: ops.MaxOpset, Attrs: graph.Attrs{"axis": int64(2), "num_outputs": int64(3)}, Inputs: []value{projected},
		}, 3)
		operands = []value{operands[0], operands[1], operands[2], nil, in[5], nil}
		if past := in[8]; past != nil {
			x.That(!past.Type.Ranked || past.Type.Rank() == 5 && !past.Type.Shape[0].Differs(graph.Known(2)), "past must hold keys and values, with rank 5")
			operands = append(operands, x.Op("Gather", nil, past, x.Number(tensor.Int64, 0)), x.Op("Gather", nil, past, x.Number(tensor.Int64, 1)))
		}
		heads := &graph.Node{Domain: ops.MicrosoftDomain, OpType: "MultiHeadAttention", Opset: 1, Attrs: attrs, Inputs: operands}
		if !present {
			return x.Add(heads, 1)
		}
		out := x.Add(heads, 3)
		keys, values := x.Op("Unsqueeze", nil, out[1], x.Ints(0)), x.Op("Unsqueeze", nil, out[2], x.Ints(0))
		return []value{out[0], x.Op("Concat", graph.Attrs{"axis": int64(0)}, keys, values)}
	}
}

// buildEmbedNorm is EmbedLayerNormalization with its three tables, gamma and beta quantised. Those
// five follow the ids and are followed by the mask, their five scales and their five zero points.
func buildEmbedNorm(a *ops.Attrs) steps {
	const words, positions, segments, gamma, beta = 0, 1, 2, 3, 4
	attrs := graph.Attrs{"epsilon": float32(a.Float("epsilon", 1e-12))}
	return func(x *writer, in []value) []value {
		ids, segmentIDs, weights, mask, scales, zeros := in[0], in[1], in[2:7], in[7], in[8:13], in[13:]
		for i := range weights {
			if i != segments || segmentIDs != nil {
				x.present("each table, gamma and beta, with its scale,", weights[i], scales[i])
			}
		}
		x.That(segmentIDs != nil || weights[segments] == nil, "segment_embedding needs segment_ids")
		for _, v := range []value{ids, segmentIDs, mask} {
			if v != nil && v.Type.Ranked && ids.Type.Ranked {
				x.Integer("each of the ids and the mask", v.Type)
				x.Shape("segment_ids or mask", v.Type, x.Dims("input_ids", ids.Type, 2)...)
			}
		}
		if x.Err() != nil {
			return nil
		}
		// Only the rows that are looked up are widened.
		rows := func(table int, ids value) value {
			x.That(!weights[table].Type.Ranked || weights[table].Type.Rank() == 2, "each table must have rank 2")
			return x.dequantize(x.Op("Gather", nil, weights[table], ids), scales[table], zeros[table])
		}
		sum := x.Sum(rows(words, x.fromStart(ids)), rows(positions, x.Positions(ids, 1)))
		if segmentIDs != nil {
			sum = x.Sum(sum, rows(segments, x.fromStart(segmentIDs)))
		}
		y := x.Op("LayerNormalization", attrs, sum,
			x.dequantize(weights[gamma], scales[gamma], zeros[gamma]), x.dequantize(weights[beta], scales[beta], zeros[beta]))
		if mask == nil {
			mask = x.Op("Sub", nil, ids, ids)
		}
		ones := x.Cast(x.Op("Equal", nil, x.Cast(mask, tensor.Int64), x.Number(tensor.Int64, 1)), tensor.Float32)
		return []value{y, x.Cast(x.Op("ReduceSum", graph.Attrs{"keepdims": int64(0)}, ones, x.Ints(1)), tensor.Int32)}
	}
}

// fromStart puts negative ids out of any table's range. Gather would count them from the end.
func (x *writer) fromStart(ids value) value {
	ids = x.Cast(ids, tensor.Int64)
	return x.Op("Where", nil, x.Op("Less", nil, ids, x.Number(tensor.Int64, 0)), x.Number(tensor.Int64, math.MinInt32), ids)
}
