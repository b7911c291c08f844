package passes_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

func withHalfPrecision() []rewrite.Pass { return append(allPasses(), lower.HalfPrecision(acceptAll)) }

var halfTolerance = compare.Tolerance{Relative: 1e-2, Absolute: 1e-2}

// halved checks a graph of one input against its float32 results, and returns it converted.
func halved(t *testing.T, x *tensor.Tensor, build func(b *ops.Builder, x *graph.Value) *graph.Value) *graph.Graph {
	t.Helper()
	b := ops.NewBuilder()
	c := graphgen.Case{Graph: ops.Must(b.Finish(build(b, b.Input("x", tensor.Float32, x.Shape()...)))), Inputs: [][]tensor.Value{{x}}}
	if _, err := checkCase(c, withHalfPrecision(), rewrite.Options{}, halfTolerance); err != nil {
		t.Fatalf("%v\n%s", err, c.Graph)
	}
	return c.Graph
}

func TestHalfPrecisionConvertsOnlyAtTheEdges(t *testing.T) {
	s := sample.New(1)
	g := halved(t, s.Tensor(tensor.Float32, 3, 5, 16), func(b *ops.Builder, x *graph.Value) *graph.Value {
		weights := func(shape ...int) *graph.Value { return b.Const(s.Uniform(tensor.Float32, -0.3, 0.3, shape...)) }
		for range 2 {
			x = b.Op("LayerNormalization", nil, x, weights(16), weights(16))
			hidden := b.Op("Gelu", nil, b.Op("Add", nil, b.Op("MatMul", nil, x, weights(16, 32)), weights(32)))
			x = b.Op("Add", nil, b.Op("MatMul", nil, hidden, weights(32, 16)), x)
		}
		return x
	})
	for i, n := range g.Nodes {
		if isLast := i == len(g.Nodes)-1; n.OpType == "Cast" || (n.Outputs[0].Type.DType == tensor.Float32) != isLast {
			t.Fatalf("want no Cast, and float16 from every node but the last:\n%s", g)
		}
	}
}

func TestHalfPrecisionKeepsWhatWouldOverflow(t *testing.T) {
	s := sample.New(2)
	for _, shape := range [][]int64{{4, 6}, {2, 2, 6}} {
		halved(t, s.Tensor(tensor.Float32, 4, 8), func(b *ops.Builder, x *graph.Value) *graph.Value {
			masksEverything := b.Const(ops.Make(tensor.Float32, []float64{0, -math.MaxFloat32, 0, -1e9}, 4, 1))
			scores := b.Op("Add", nil, b.Op("MatMul", nil, x, b.Const(s.Tensor(tensor.Float32, 8, 6))), masksEverything)
			return b.Op("Softmax", nil, b.Op("Reshape", nil, scores, b.Ints(shape...)))
		})
	}
	g := halved(t, s.Uniform(tensor.Float32, 1, 2, 4, 8), func(b *ops.Builder, x *graph.Value) *graph.Value {
		return b.Op("MatMul", nil, x, b.Const(s.Uniform(tensor.Float32, 1e5, 1e6, 8, 6)))
	})
	if len(g.Nodes) != 1 || g.Nodes[0].Inputs[1].Type.DType != tensor.Float32 {
		t.Errorf("weights beyond float16 were converted:\n%s", g)
	}
}

// Random graphs compare and round, so a few flip on a value that float16 moved. All must stay valid.
func TestHalfPrecisionOnRandomGraphs(t *testing.T) {
	converted, apart := 0, 0
	for seed := range uint64(*graphs / 2) {
		c := graphgen.Generate(seed)
		want := ops.Must(c.Expected(testEnv))
		record, err := rewrite.Run(c.Graph, withHalfPrecision(), rewrite.Options{Verify: true})
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		got, err := c.Expected(testEnv)
		if err != nil {
			t.Fatalf("seed %d: %v\n%s", seed, err, c.Graph)
		}
		if len(record.Passes[len(record.Passes)-1].Rewrites) > 0 {
			converted++
		}
		if err := compare.Lists(got[0], want[0], compare.Tolerance{Relative: 0.05, Absolute: 0.05}); err != nil {
			t.Logf("seed %d: %v", seed, err)
			apart++
		}
	}
	if converted == 0 || apart*20 > converted {
		t.Errorf("%d of %d converted graphs gave other results", apart, converted)
	}
}
