package norm

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

type values = optest.Values

func row(elements ...float32) *tensor.Tensor { return optest.Of(elements, 1, len(elements)) }

func TestStandardOperators(t *testing.T) {
	near := compare.Tolerance{Relative: 1e-6}
	lrn := graph.Attrs{"size": int64(2), "alpha": float32(2), "beta": float32(1), "bias": float32(0)}
	optest.Run(t, []optest.Case{
		{Op: "LRN", Name: "even size reaches up", Attrs: lrn, In: values{row(1, 2, 4)}, Want: values{row(0.2, 0.1, 0.25)}, Tol: near},
		{Op: "LRN", Name: "rank 1", Attrs: lrn, In: values{optest.Floats(1)}, Err: "channel axis"},
		{Op: "LpNormalization", In: values{row(3, -4)}, Want: values{row(0.6, -0.8)}, Tol: near},
		{Op: "LpNormalization", Name: "zeros", Attrs: graph.Attrs{"p": int64(1), "axis": int64(0)}, In: values{row(0, -4)}, Want: values{row(0, -1)}},
		{Op: "LpNormalization", Name: "p", Attrs: graph.Attrs{"p": int64(3)}, In: values{row(1)}, Err: "1 or 2"},
		{Op: "MeanVarianceNormalization", Attrs: graph.Attrs{"axes": []int64{-1}}, In: values{row(1, 5)}, Want: values{row(-1, 1)}, Tol: near},
		{Op: "MeanVarianceNormalization", Name: "old", Opset: 8, Attrs: graph.Attrs{"across_channels": int64(1)}, In: values{row(1, 5)}, Want: values{row(-1, 1)}},
		{Op: "MeanVarianceNormalization", Name: "old, only centring", Opset: 8, Attrs: graph.Attrs{"normalize_variance": int64(0)},
			In: values{ops.Make(tensor.Float32, []float64{1, 5, 2, 2}, 1, 2, 1, 2)}, Want: values{ops.Make(tensor.Float32, []float64{-2, 2, 0, 0}, 1, 2, 1, 2)}},
		{Op: "MeanVarianceNormalization", Name: "default axes", In: values{row(1)}, Err: "out of range"},
	}...)
}

func TestSkipNorms(t *testing.T) {
	f, ms := optest.Floats, ops.MicrosoftDomain
	optest.Run(t, []optest.Case{
		{
			Domain: ms, Op: "SkipLayerNormalization", In: values{row(1, 2), row(0, 2), f(2, 3), f(10, 20), f(0, 1)},
			Want: values{row(8, 23), row(3), row(0.5), row(1, 5)},
		},
		{
			Domain: ms, Op: "SkipSimplifiedLayerNormalization", In: values{row(1, 1), row(1, -6), f(2, 3), f(2, 1)},
			Want: values{row(2, -3), row(0), row(0.25), row(4, -4)},
		},
		{Domain: ms, Op: "SkipLayerNormalization", Name: "enlarging", In: values{row(1, 2), optest.Iota(2, 2), f(1, 1)}, Err: "the skip"},
	}...)
}

func TestEmbedNorm(t *testing.T) {
	ids := func(elements ...int32) *tensor.Tensor { return optest.Of(elements, 1, 2) }
	table := func(elements ...float32) *tensor.Tensor { return optest.Of(elements, 2, 2) }
	tokens := func(elements ...float32) *tensor.Tensor { return optest.Of(elements, 1, 2, 2) }
	words, positions, gain, shift := table(8, 0, 0, 8), table(1, 1, 2, 2), optest.Floats(2, 3), optest.Floats(0, 10)
	cases := []optest.Case{
		{
			Name: "all operands", In: values{ids(1, 0), ids(0, 1), words, positions, table(0, 0, 0, 16), gain, shift, ids(1, 0), ids(1, 1)},
			Want: values{tokens(-2, 13, -2, 13), optest.Of([]int32{1}), tokens(2, 10, 10, 18)},
		},
		{
			Name: "fewest operands", In: values{ids(1, 0), nil, words, positions, nil, gain, shift},
			Want: values{tokens(-2, 13, 2, 7), optest.Of([]int32{0}), tokens(1, 9, 10, 2)},
		},
		{Name: "unknown word", In: values{ids(0, 2), nil, words, positions, nil, gain, shift}, Err: "word 2 is out of range"},
		{Name: "too long", In: values{ids(0, 0), nil, words, row(1, 1), nil, gain, shift}, Err: "position 1 is out of range"},
		{Name: "widths", In: values{ids(0, 0), nil, words, row(1), nil, gain, shift}, Err: "position_embedding has shape"},
	}
	for _, c := range cases {
		c.Domain, c.Op = ops.MicrosoftDomain, "EmbedLayerNormalization"
		optest.Run(t, c)
	}
}

func TestMeanVarianceEpsilon(t *testing.T) {
	optest.Run(t, optest.Case{
		Op: "MeanVarianceNormalization", Attrs: graph.Attrs{"axes": []int64{-1}, "epsilon": float32(2)},
		In: values{row(1, 5)}, Want: values{row(-0.5, 0.5)},
	})
}
