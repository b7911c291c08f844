package fusedproduct

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
)

func TestFusedProducts(t *testing.T) {
	x, two := optest.Of([]float32{-3, 0, 1}, 1, 1, 3), optest.Of([]float32{2}, 1, 1, 1)
	cases := []optest.Case{
		{Op: "FusedConv", Name: "Z comes before the activation", Attrs: graph.Attrs{"activation": "Clip", "activation_params": []float32{-1, 4}},
			In: optest.Values{x, two, optest.Floats(1), optest.Iota(1, 1, 3)}, Want: optest.Values{optest.Of([]float32{-1, 2, 4}, 1, 1, 3)}},
		{Op: "FusedConv", Attrs: graph.Attrs{"activation": "LeakyRelu"}, In: optest.Values{x, two}, Err: "activation_params has 0 values"},
		{Op: "FusedConv", Attrs: graph.Attrs{"activation": "Wobble"}, In: optest.Values{x, two}, Err: "not known"},
		{Op: "FusedGemm", Attrs: graph.Attrs{"activation": "LeakyRelu", "activation_alpha": float32(0.5), "transA": int64(1)},
			In: optest.Values{optest.Shaped(x, 1, 3), optest.Shaped(two, 1, 1)}, Want: optest.Values{optest.Of([]float32{-3, 0, 2}, 3, 1)}},
		{Op: "FusedMatMul", Attrs: graph.Attrs{"alpha": float32(2), "transBatchA": int64(1), "transB": int64(1)},
			In: optest.Values{optest.Iota(2, 3, 1), optest.Of([]float32{1}, 1, 1)}, Want: optest.Values{optest.Of([]float32{0, 6, 2, 8, 4, 10}, 3, 2, 1)}},
	}
	for _, c := range cases {
		c.Domain = ops.MicrosoftDomain
		optest.Run(t, c)
	}
}
