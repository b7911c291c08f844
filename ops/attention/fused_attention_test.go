package attention_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestFusedAttention(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	column := func(values ...float32) *tensor.Tensor { return optest.Of(values, 1, 1, len(values), 1) }
	q, k, v := column(1), column(0, float32(math.Log(3))), column(4, 8) // probabilities of 1/4 and 3/4
	masks := optest.Of([]float32{0, 0, 0, -inf, -1e9, -1e9, -inf, -inf, nan, 0}, 5, 2)
	half := func(t *tensor.Tensor) *tensor.Tensor { return ops.Must(t.Convert(tensor.Float16)) }
	cases := []optest.Case{
		{Name: "a float32 mask on float16", In: optest.Values{half(column(0)), half(k), half(v), masks}, Want: optest.Values{half(column(6, 4, 6, nan, nan))}},
		{In: optest.Values{q, k, v, half(masks)}, Err: "float16"},
		{Name: "a mask adds rows", In: optest.Values{q, k, v, masks}, Want: optest.Values{column(7, 4, 6, nan, nan)}},
		{Name: "zeroed rows", Attrs: graph.Attrs{"zero_masked_rows": int64(1)}, In: optest.Values{q, k, v, masks}, Want: optest.Values{column(7, 4, 6, 0, 0)}},
		{Name: "scale", Attrs: graph.Attrs{"scale": float32(-1)}, In: optest.Values{q, k, v}, Want: optest.Values{column(5)}},
		{Name: "no keys", In: optest.Values{q, optest.Iota(1, 1, 0, 1), optest.Iota(1, 1, 0, 1)}, Want: optest.Values{column(0)}},
		{Name: "values add heads", Attrs: graph.Attrs{"out_perm": []int64{1, 2, 3, 0}},
			In: optest.Values{q, k, optest.Iota(1, 2, 2, 2)}, Want: optest.Values{optest.Of([]float32{1.5, 2.5, 5.5, 6.5}, 2, 1, 2, 1)}},
		{Name: "a mask widens one key", In: optest.Values{q, column(1), v, masks}, Want: optest.Values{column(6, 4, 6, nan, nan)}},
		{In: optest.Values{q, column(1), column(1), masks}, Err: "inner dimensions"},
		{In: optest.Values{q, k, v, optest.Iota(1, 1, 1, 1, 2)}, Err: "the mask must"},
		{In: optest.Values{q, k, column(1)}, Err: "inner dimensions"},
		{Attrs: graph.Attrs{"k_heads": []int64{1, 1}}, In: optest.Values{q, k, v}, Err: "cannot take 1 heads"},
		{Attrs: graph.Attrs{"q_perm": []int64{0, 0, 1, 2}}, In: optest.Values{q, k, v}, Err: "permutation"},
	}
	for _, c := range cases {
		c.Domain, c.Op, c.Tol = ops.KilnDomain, "FusedAttention", compare.Tolerance{Relative: 1e-6}
		optest.Run(t, c)
	}
}

func TestFusedAttentionReadsOnePackedTensor(t *testing.T) {
	packed, swap := sample.New(1).Tensor(tensor.Float32, 2, 5, 9, 4), []int{0, 2, 1, 3}
	c := optest.Case{Domain: ops.KilnDomain, Op: "FusedAttention"}
	attrs := graph.Attrs{"out_perm": []int64{0, 2, 1, 3}}
	for i, name := range []string{"q", "k", "v"} {
		c.In = append(c.In, ops.Transposed(ops.Must(packed.Slice(2, 3*i, 3*i+3)), swap))
		attrs[name+"_perm"], attrs[name+"_heads"] = attrs["out_perm"], []int64{int64(3 * i), 3}
	}
	apart := ops.Must(c.Eval())[0].(*tensor.Tensor)
	c.Attrs, c.In, c.Want = attrs, optest.Values{packed, packed, packed}, optest.Values{ops.Transposed(apart, swap)}
	optest.Run(t, c)
}
