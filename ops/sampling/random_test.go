package sampling_test

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/ops/sampling"
	"github.com/kiln/kiln/tensor"
)

const randomDraws = 40000

func drawFloats(t *testing.T, c optest.Case) []float64 {
	t.Helper()
	out, err := c.Eval()
	if err != nil {
		t.Fatal(err)
	}
	return ops.Floats(out[0].(*tensor.Tensor))
}

// checkShares applies the chi-squared test to class indices. A class without a share may not occur.
func checkShares(t *testing.T, classes []float64, shares ...float64) {
	t.Helper()
	counts := make([]float64, len(shares))
	for _, c := range classes {
		counts[int(c)]++
	}
	var observed, expected []float64
	for c, share := range shares {
		if share > 0 || counts[c] > 0 {
			observed, expected = append(observed, counts[c]), append(expected, share*float64(len(classes)))
		}
	}
	if score := stat.ChiSquare(observed, expected); score > (distuv.ChiSquared{K: float64(len(observed) - 1)}).Quantile(0.9999) {
		t.Errorf("got counts %v, want about %v", observed, expected)
	}
}

func TestRandomFillDistributions(t *testing.T) {
	for _, c := range []struct {
		node optest.Case
		cdf  func(float64) float64
	}{
		{
			optest.Case{Op: "RandomNormal", Attrs: graph.Attrs{"shape": []int64{randomDraws}, "mean": float32(3), "scale": float32(2)}},
			distuv.Normal{Mu: 3, Sigma: 2}.CDF,
		},
		{
			optest.Case{Op: "RandomUniformLike", Attrs: graph.Attrs{"low": float32(-2)}, In: optest.List(optest.Iota(randomDraws))},
			distuv.Uniform{Min: -2, Max: 1}.CDF,
		},
	} {
		values := drawFloats(t, c.node)
		if r := stat.Correlation(values[1:], values[:len(values)-1], nil); math.Abs(r) > 4/math.Sqrt(randomDraws) {
			t.Errorf("%s: neighbours correlate by %v", c.node.Op, r)
		}
		for i, x := range values {
			values[i] = 50 * c.cdf(x)
		}
		checkShares(t, values, slices.Repeat([]float64{0.02}, 50)...)
	}
	narrow := optest.Case{Op: "RandomUniform", Attrs: graph.Attrs{"shape": []int64{randomDraws}, "dtype": int64(tensor.BFloat16)}}
	if values := drawFloats(t, narrow); slices.Min(values) < 0 || slices.Max(values) >= 1 {
		t.Errorf("bfloat16 values reach from %v to %v", slices.Min(values), slices.Max(values))
	}
}

func TestRandomSeedsAndStreams(t *testing.T) {
	b := ops.NewBuilder()
	plain, seeded := graph.Attrs{"shape": []int64{4}}, graph.Attrs{"shape": []int64{4}, "seed": float32(0)}
	g := ops.Must(b.Finish(b.Op("RandomNormal", plain), b.Op("RandomNormal", plain), b.Op("RandomNormal", seeded), b.Op("RandomNormal", seeded)))
	draw := func(output int, seed, run uint64) []float64 {
		return ops.Floats(ops.Must(ops.Interpret(ops.Env{Context: t.Context(), Seed: seed, Nonce: run}, g, nil))[output].(*tensor.Tensor))
	}
	for name, c := range map[string]struct {
		a, b []float64
		same bool
	}{
		"again":                   {draw(0, 1, 0), draw(0, 1, 0), true},
		"another node":            {draw(0, 1, 0), draw(1, 1, 0), false},
		"another seed":            {draw(0, 1, 0), draw(0, 2, 0), false},
		"another run":             {draw(0, 1, 0), draw(0, 1, 1), false},
		"own seed, another model": {draw(2, 1, 0), draw(3, 2, 0), true},
		"own seed, another run":   {draw(2, 1, 0), draw(2, 1, 1), false},
	} {
		if slices.Equal(c.a, c.b) != c.same {
			t.Errorf("%s: got %v and %v", name, c.a, c.b)
		}
	}
}

func repeatedRows(rows int, row ...float32) *tensor.Tensor {
	return optest.Of(slices.Repeat(row, rows), rows, len(row))
}

func TestBernoulliDistribution(t *testing.T) {
	for p, shares := range map[float32][]float64{0: {1, 0}, 0.25: {0.75, 0.25}, 1: {0, 1}} {
		drawn := drawFloats(t, optest.Case{Op: "Bernoulli", In: optest.List(repeatedRows(randomDraws, p))})
		if mean := stat.Mean(drawn, nil); math.Abs(mean-shares[1]) > 4*math.Sqrt(shares[0]*shares[1]/randomDraws) {
			t.Errorf("p=%v: the mean is %v", p, mean)
		}
	}
}

func TestDropoutDrops(t *testing.T) {
	x := sample.New(1).Tensor(tensor.Float32, randomDraws)
	out := ops.Must(optest.Case{Op: "Dropout", In: optest.List(x, tensor.Scalar(0.25), tensor.Scalar(true)), Outputs: 2}.Eval())
	y, mask := ops.Must(tensor.Data[float32](out[0])), ops.Floats(out[1].(*tensor.Tensor))
	checkShares(t, mask, 0.25, 0.75)
	for i, v := range ops.Must(tensor.Data[float32](x)) {
		if want := v * (4.0 / 3) * float32(mask[i]); y[i] != want {
			t.Fatalf("element %d: got %v, want %v", i, y[i], want)
		}
	}
}

func TestDropoutModes(t *testing.T) {
	x, v := optest.Floats(float32(math.NaN()), 2), optest.List
	yes, all := tensor.Scalar(true), optest.Row(true, true)
	optest.Run(t, []optest.Case{
		{Op: "Dropout", Name: "evaluation ignores the ratio", In: v(x, tensor.Scalar(7.0), tensor.Scalar(false)), Want: v(x, all)},
		{Op: "Dropout", Name: "empty operands", In: v(x, optest.Floats(), optest.Of([]bool{})), Want: v(x, all)},
		{Op: "Dropout", Name: "numeric mask", Opset: 7, In: v(x), Want: v(x, optest.Floats(1, 1))},
		{Op: "Dropout", Name: "ratio 0", In: v(x, tensor.Scalar(0.0), yes), Want: v(x, all)},
		{Op: "Dropout", Name: "ratio 1", In: v(x, tensor.Scalar(1.0), yes), Err: "less than 1"},
		{Op: "Dropout", Name: "two modes", In: v(x, nil, all), Err: "one boolean"},
	}...)

	b := ops.NewBuilder()
	data := b.Input("x", tensor.Float32, 2)
	old := func(isTest int64) *graph.Value {
		return b.Add(&graph.Node{OpType: "Dropout", Opset: 6, Attrs: graph.Attrs{"is_test": isTest}, Inputs: []*graph.Value{data}}, 1)[0]
	}
	for y, want := range map[*graph.Value]sampling.DropoutMode{
		b.Op("Dropout", nil, data):                                    sampling.DropoutEvaluation,
		b.Op("Dropout", nil, data, nil, b.Const(yes)):                 sampling.DropoutTraining,
		b.Op("Dropout", nil, data, nil, b.Input("mode", tensor.Bool)): sampling.DropoutUndecided,
		old(0): sampling.DropoutTraining,
		old(1): sampling.DropoutEvaluation,
	} {
		n := y.Producer
		if got := n.Op.(*sampling.Dropout).Mode(n.InputTypes()); got != want || ops.IsRandom(n) == (want == sampling.DropoutEvaluation) {
			t.Errorf("%s: got mode %d and random %t, want mode %d", n, got, ops.IsRandom(n), want)
		}
	}
}

func multinomialCase(samples, replacement int64, logits *tensor.Tensor) optest.Case {
	attrs := graph.Attrs{"sample_size": samples, "replacement": replacement}
	return optest.Case{Domain: ops.KilnDomain, Op: "Multinomial", Attrs: attrs, In: optest.List(logits)}
}

func TestMultinomialDistributions(t *testing.T) {
	logits := []float32{-inf32, 100, 100 + math.Ln2, -inf32, 100 + math.Ln10 - math.Ln2, -inf32} // weights 1, 2 and 5
	standard := optest.Case{Op: "Multinomial", Attrs: graph.Attrs{"sample_size": int64(200)}, In: optest.List(repeatedRows(200, logits...))}
	checkShares(t, drawFloats(t, standard), 0, 1.0/8, 2.0/8, 0, 5.0/8, 0)
	checkShares(t, drawFloats(t, multinomialCase(1000, 1, repeatedRows(1, inf32, 1e30, inf32))), 0.5, 0, 0.5)

	var pairs []float64
	for row := range slices.Chunk(drawFloats(t, multinomialCase(6, 0, repeatedRows(randomDraws, logits...))), 6) {
		if !slices.Equal(slices.Sorted(slices.Values(row[:3])), []float64{1, 2, 4}) || !slices.Equal(row[3:], []float64{0, 3, 5}) {
			t.Fatalf("drew %v", row)
		}
		pairs = append(pairs, 6*row[0]+row[1])
	}
	weights, shares := []float64{0, 1, 2, 0, 5, 0}, make([]float64, 36)
	for i := range shares {
		if first, second := weights[i/6], weights[i%6]; i/6 != i%6 {
			shares[i] = first / 8 * second / (8 - first)
		}
	}
	checkShares(t, pairs, shares...)
}

func TestMultinomialErrors(t *testing.T) {
	failing := func(c optest.Case, message string) optest.Case {
		c.Err = message
		return c
	}
	rows := func(values ...float32) *tensor.Tensor { return optest.Of(values, 3, 2) }
	optest.Run(t,
		failing(multinomialCase(1, 1, rows(0, 0, 0, float32(math.NaN()), -inf32, -inf32)), sampling.MultinomialRowError(1).Error()),
		failing(multinomialCase(1, 0, rows(0, 0, 0, 0, -inf32, -inf32)), sampling.MultinomialRowError(2).Error()),
		failing(multinomialCase(1, 1, optest.Iota(1, 0)), sampling.MultinomialRowError(0).Error()),
		failing(multinomialCase(3, 0, optest.Iota(1, 2)), "3 of 2 classes"),
		failing(multinomialCase(1, 1, optest.Iota(2)), "rank 1"),
		optest.Case{Op: "Multinomial", Name: "no rows", In: optest.List(optest.Iota(0, 2)), Want: optest.List(optest.Of([]int32{}, 0, 1))},
	)
}

var inf32 = float32(math.Inf(1))
