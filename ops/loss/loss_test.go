package loss

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestLosses(t *testing.T) {
	type values = optest.Values
	const nll, sce = "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"
	scores, one := optest.Iota(3, 2), tensor.Scalar[float32]
	optest.Run(t, []optest.Case{
		{Op: nll, Name: "weighted mean", In: values{scores, optest.Ints(1, 0, 1), optest.Floats(2, 1)}, Want: values{one(-2.5)}},
		{
			Op: nll, Name: "ignored", Attrs: graph.Attrs{"reduction": "none", "ignore_index": int64(-100)},
			In: values{scores, optest.Ints(1, -100, 0)}, Want: values{optest.Floats(-1, 0, -4)},
		},
		{
			Op: nll, Name: "extra axis", Attrs: graph.Attrs{"reduction": "sum"},
			In: values{optest.Iota(1, 2, 2), optest.Of([]int32{1, 0}, 1, 2)}, Want: values{one(-3)},
		},
		{Op: nll, Name: "bad label", In: values{scores, optest.Ints(0, 2, 0)}, Err: "label 2 is out of range"},
		{Op: nll, Name: "too few labels", In: values{scores, optest.Ints(0)}, Err: "the labels"},
		{
			Op: sce, In: values{optest.Of([]float32{500, 500}, 1, 2), optest.Ints(1)}, Tol: compare.Tolerance{Relative: 1e-6},
			Want: values{one(math.Ln2), optest.Of([]float32{-math.Ln2, -math.Ln2}, 1, 2)},
		},
	}...)
}
