package attention

import (
	"maps"
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Queries of zero attend evenly to the keys that they see, so each result is a mean of values.

// tokens returns [1,S,1].
func tokens(values ...float32) *tensor.Tensor { return optest.Of(values, 1, len(values), 1) }

// head returns [1,1,S,1].
func head(values ...float32) *tensor.Tensor { return optest.Of(values, 1, 1, len(values), 1) }

func int32s(values ...int32) *tensor.Tensor { return optest.Of(values) }

func runAll(t *testing.T, domain, op string, common graph.Attrs, cases []optest.Case) {
	t.Helper()
	for _, c := range cases {
		attrs := graph.Attrs{}
		maps.Copy(attrs, common)
		maps.Copy(attrs, c.Attrs)
		c.Domain, c.Op, c.Attrs, c.Tol = domain, op, attrs, compare.Tolerance{Relative: 1e-6}
		optest.Run(t, c)
	}
}

func TestAttention(t *testing.T) {
	q, kv, causal := head(0, 0), head(2, 4, 9), graph.Attrs{"is_causal": int64(1)}
	shortMask := optest.Of([]bool{true, false}, 2, 1)
	runAll(t, "", "Attention", nil, []optest.Case{
		{Name: "causal from the top left", Attrs: causal, In: optest.Values{q, kv, kv}, Want: optest.Values{head(2, 3)}},
		{Name: "causal after a cache", Attrs: causal, In: optest.Values{q, head(4, 9), head(4, 9), nil, head(2), head(2)}, Want: optest.Values{head(3, 5), kv, kv}},
		{Name: "causal up to the padding", Attrs: causal, In: optest.Values{head(0), kv, kv, nil, nil, nil, optest.Ints(2)}, Want: optest.Values{head(3)}},
		{Name: "a short mask broadcasts", Opset: 23, In: optest.Values{q, kv, kv, shortMask}, Want: optest.Values{head(5, 0)}},
		{Name: "a short mask is padded", Opset: 24, In: optest.Values{q, kv, kv, shortMask}, Want: optest.Values{head(2, 0)}},
		{In: optest.Values{q, kv, q}, Err: "do not suit keys"},
		{In: optest.Values{q, kv, kv, nil, kv}, Err: "given together"},
		{In: optest.Values{tokens(0), kv, kv}, Err: "number of heads"},
		{In: optest.Values{q, kv, kv, nil, nil, nil, optest.Ints(4)}, Err: "holds 4"},
	})
}

func TestAttentionWindows(t *testing.T) {
	window := func(left, right, causal int64) graph.Attrs {
		return graph.Attrs{"left_window_size": left, "right_window_size": right, "is_causal": causal}
	}
	q, kv, nan := head(0, 0, 0), head(2, 4, 9), float32(math.NaN())
	in := optest.Values{q, kv, kv}
	runAll(t, "", "Attention", nil, []optest.Case{
		{Name: "both sides", Attrs: window(0, 1, 0), In: in, Want: optest.Values{head(3, 6.5, 9)}},
		{Name: "causal wins", Attrs: window(1, 1, 1), In: in, Want: optest.Values{head(2, 3, 6.5)}},
		{Name: "huge", Attrs: window(1<<63-1, 1<<63-1, 0), In: in, Want: optest.Values{head(5, 5, 5)}},
		{Name: "after a cache", Attrs: window(1, 0, 0), In: optest.Values{head(0), head(9), head(9), nil, head(2, 4), head(2, 4)}, Want: optest.Values{head(6.5)}},
		{Name: "up to the padding", Attrs: window(0, -1, 0), In: optest.Values{head(0), kv, kv, nil, nil, nil, optest.Ints(2)}, Want: optest.Values{head(4)}},
		{Name: "beyond the keys", Attrs: window(1, -1, 0), In: optest.Values{q, head(2), head(2)}, Want: optest.Values{head(2, 2, 0)}},
		{Name: "a NaN key outside", Attrs: window(1, 0, 0), In: optest.Values{q, head(nan, 0, 0), kv}, Want: optest.Values{head(nan, nan, 6.5)}},
		{Name: "no key at all", Attrs: window(0, -1, 0), In: optest.Values{head(0, 0), head(nan), head(nan)}, Want: optest.Values{head(nan, 0)}},
		{Attrs: window(-2, 0, 0), In: in, Err: "left_window_size is -2"},
		{Opset: 24, Attrs: window(1, 0, 0), In: in, Err: "not understood at opset 24"},
	})
}

func TestLinearAttentionWithMoreValueHeads(t *testing.T) {
	heads := func(queries, values int64) graph.Attrs {
		return graph.Attrs{"q_num_heads": queries, "kv_num_heads": int64(2), "v_num_heads": values, "update_rule": "linear"}
	}
	in := optest.Values{optest.Of([]float32{1, 10, 1, 10}, 1, 2, 2), optest.Of([]float32{1, 2, 3, 4}, 1, 2, 2), optest.Iota(1, 2, 4)}
	runAll(t, "", "LinearAttention", nil, []optest.Case{
		{Attrs: heads(2, 4), In: in, Want: optest.Values{
			optest.Of([]float32{0, 1, 40, 60, 12, 16, 280, 340}, 1, 2, 4), optest.Of([]float32{12, 16, 28, 34}, 1, 4, 1, 1),
			optest.Of([]float32{0, 1, 4, 6, 12, 16, 28, 34}, 1, 2, 4, 1, 1),
		}},
		{Attrs: heads(2, 3), In: in, Err: "v_num_heads must be a multiple"},
		{Attrs: heads(4, 4), In: in, Err: "q_num_heads equal"},
	})
}

func TestOutputsOfAnotherType(t *testing.T) {
	half := func(x *tensor.Tensor) *tensor.Tensor { return ops.Must(x.Convert(tensor.Float16)) }
	x := half(tokens(2))
	optest.Run(t,
		optest.Case{Op: "Attention", In: optest.Values{head(0), head(1), half(head(2))}, Want: optest.Values{head(2), head(1), half(head(2))}},
		optest.Case{Op: "LinearAttention", Attrs: graph.Attrs{"q_num_heads": int64(1), "kv_num_heads": int64(1), "update_rule": "linear"},
			In: optest.Values{x, x, x, head(1)}, Want: optest.Values{half(tokens(10)), head(5)}},
	)
}

func TestMultiHeadAttention(t *testing.T) {
	q, kv, one := tokens(0), tokens(2, 4, 9), graph.Attrs{"num_heads": int64(1)}
	runAll(t, ops.MicrosoftDomain, "MultiHeadAttention", one, []optest.Case{
		{Name: "bias and a length", In: optest.Values{q, kv, kv, optest.Floats(0, 0, 10), int32s(2)}, Want: optest.Values{tokens(13)}},
		{Name: "heads take no bias", In: optest.Values{q, head(2, 4), head(2, 4), optest.Floats(0, 0, 10)}, Want: optest.Values{tokens(3)}},
		{Name: "flags", In: optest.Values{q, kv, kv, nil, optest.Of([]int32{1, 0, 1}, 1, 3)}, Want: optest.Values{tokens(5.5)}},
		{Name: "packed", In: optest.Values{optest.Of([]float32{0, 1, 2, 0, 3, 4}, 1, 2, 1, 3, 1)}, Want: optest.Values{tokens(3, 3), head(1, 3), head(2, 4)}},
		{Name: "packed keys and values", In: optest.Values{q, optest.Iota(1, 2, 1, 2, 1)}, Want: optest.Values{tokens(2), head(0, 2), head(1, 3)}},
		{In: optest.Values{q, kv}, Err: "value must be given"},
		{In: optest.Values{q, kv, kv, nil, nil, nil, head(0, 0), head(0, 0), int32s(2)}, Err: "but past_key holds 2"},
	})
	weights := optest.Of([]float32{0, 1, 2}, 1, 3)
	runAll(t, ops.MicrosoftDomain, "Attention", one, []optest.Case{
		{Name: "an end and a start", In: optest.Values{kv, weights, nil, int32s(3, 1)}, Want: optest.Values{tokens(13, 13, 13)}},
		{Name: "causal after a cache", Attrs: graph.Attrs{"unidirectional": int64(1)},
			In:   optest.Values{tokens(1, 3), weights, nil, nil, optest.Of([]float32{7, 4}, 2, 1, 1, 1, 1)},
			Want: optest.Values{tokens(3, 4), optest.Of([]float32{7, 1, 3, 4, 2, 6}, 2, 1, 1, 3, 1)}},
		{In: optest.Values{kv, optest.Iota(1, 4)}, Err: "not a multiple of 3"},
	})
}

func TestGroupQueryAttention(t *testing.T) {
	q, fresh, cache := optest.Of([]float32{0, 0}, 1, 1, 2), tokens(9), head(2, 4, -1, -1)
	step := optest.Values{q, fresh, fresh, cache, cache, int32s(2), int32s(3)}
	twice := func(v float32) optest.Values { return optest.Values{optest.Of([]float32{v, v}, 1, 1, 2)} }
	runAll(t, ops.MicrosoftDomain, "GroupQueryAttention", graph.Attrs{"num_heads": int64(2), "kv_num_heads": int64(1)}, []optest.Case{
		{Name: "a cache with room", In: step, Want: append(twice(5), head(2, 4, 9, 0), head(2, 4, 9, 0))},
		{Name: "window", Attrs: graph.Attrs{"local_window_size": int64(2)}, In: step, Want: twice(6.5)},
		{Name: "smooth", Attrs: graph.Attrs{"smooth_softmax": int64(1)}, In: step, Want: twice(3.75)},
		{Name: "packed", In: optest.Values{optest.Of([]float32{0, 0, 1, 2}, 1, 1, 4), nil, nil, nil, nil, int32s(0), int32s(1)}, Want: append(twice(2), head(1), head(2))},
		{In: optest.Values{q, fresh, fresh, cache, cache, int32s(3), int32s(3)}, Err: "seqlens_k holds 3"},
		{In: optest.Values{q, fresh, fresh, cache, cache, int32s(5), int32s(6)}, Err: "past_key holds 4"},
		{Attrs: graph.Attrs{"do_rotary": int64(1)}, In: step, Err: "needs cos_cache"},
	})
}

func TestRotaryEmbedding(t *testing.T) {
	// Position 1 is a quarter turn.
	cos, sin := optest.Of([]float32{1, 1, 0, 0}, 2, 2), optest.Of([]float32{0, 0, 1, 1}, 2, 2)
	token := func(values ...float32) *tensor.Tensor { return optest.Of(values, 1, 1, len(values)) }
	x := token(1, 2, 3, 4)
	runAll(t, ops.MicrosoftDomain, "RotaryEmbedding", nil, []optest.Case{
		{Name: "an offset", In: optest.Values{x, optest.Ints(1), cos, sin}, Want: optest.Values{token(-3, -4, 1, 2)}},
		{Name: "interleaved", Attrs: graph.Attrs{"interleaved": int64(1)}, In: optest.Values{x, optest.Ints(1), cos, sin}, Want: optest.Values{token(-2, 1, -4, 3)}},
		{In: optest.Values{x, optest.Ints(2), cos, sin}, Err: "position 2 is out of range"},
		{Attrs: graph.Attrs{"num_heads": int64(2)}, In: optest.Values{x, optest.Ints(0), cos, sin}, Err: "too many for heads of size 2"},
	})
}

func TestLinearAttention(t *testing.T) {
	ones, v := tokens(1, 1), tokens(4, 8)
	runAll(t, "", "LinearAttention", graph.Attrs{"q_num_heads": int64(1), "kv_num_heads": int64(1)}, []optest.Case{
		{Name: "delta", Attrs: graph.Attrs{"update_rule": "delta"}, In: optest.Values{ones, ones, v, nil, nil, tokens(0.5, 0.5)}, Want: optest.Values{tokens(2, 5), head(5)}},
		{In: optest.Values{ones, ones, v}, Err: "decay goes with the gated rules"},
	})
}

func TestFlexAttention(t *testing.T) {
	modifier := func(op string) *graph.Graph {
		b := ops.NewBuilder()
		x := b.Input("x", tensor.Float32, -1, -1, -1, -1)
		return ops.Must(b.Finish(b.Op(op, nil, x, b.Const(optest.Of([]float32{1, 3}, 2, 1)))))
	}
	runAll(t, "ai.onnx.preview", "FlexAttention", nil, []optest.Case{
		{Attrs: graph.Attrs{"prob_mod": modifier("Mul")}, In: optest.Values{head(0, 0), head(2, 4), head(2, 4)}, Want: optest.Values{head(3, 9)}},
		{Attrs: graph.Attrs{"score_mod": modifier("Mul")}, In: optest.Values{head(0), head(2, 4), head(2, 4)}, Err: "returned float32[1,1,2,2]"},
	})
}
