package inspect

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// troubled has a missed epilogue, a large layout copy, and an attention that Kiln does not recognise.
func troubled() *graph.Model {
	return modelOf(func(b *ops.Builder) *graph.Value {
		x := b.Input("x", tensor.Float32, 8, 8)
		product := named("product", b.Op("MatMul", nil, x, b.Const(sample.New(1).Tensor(tensor.Float32, 8, 8))))
		scores := b.Op("Tanh", nil, b.Op("MatMul", nil, named("relu", b.Op("Relu", nil, product)), x))
		mixed := b.Op("MatMul", nil, named("softmax", b.Op("Softmax", nil, scores)), product)
		b.Output("wide", named("spread", b.Op("Expand", nil, mixed, b.Ints(64, 8, 8))))
		whole := b.Input("n", tensor.Int32, 8)
		b.Output("ratio", named("divide", b.Op("Div", nil, named("negate", b.Op("Neg", nil, whole)), whole)))
		return named("exp", b.Op("Exp", nil, named("norm", b.Op("LpNormalization", nil, mixed))))
	})
}

func TestALoneNodeSaysWhy(t *testing.T) {
	r, _ := load(t, troubled(), Sizing{})
	checkProvenance(t, r)
	for name, want := range map[string][]string{
		"product": {"After it,", "relu (Relu) stays apart", "attach-epilogue declined", "is also read elsewhere"},
		"relu":    {"Before it, product (MatMul) stays apart", "is also read elsewhere", "After it,", "is not elementwise"},
		"softmax": {"fuse-attention declined", "not those of an attention"},
		"negate":  {"reads only inputs", "divide (Div) may divide integers by zero"},
		"divide":  {"It may divide integers by zero"},
		"exp":     {"norm (LpNormalization) takes no epilogue", "is an output"},
		"spread":  {"only rearranges"},
	} {
		wantInOrder(t, stepOfOrigin(r, name).Alone, want...)
		wantInOrder(t, why(r, name), append([]string{"It runs alone."}, want...)...)
	}
	r, _ = load(t, digits(), Sizing{}, kiln.WithoutPass("elementwise-fusion"), kiln.WithoutPass("epilogues"))
	wantInOrder(t, stepOfOrigin(r, "gelu_tanh").Alone, "pass elementwise-fusion did not run")
	wantInOrder(t, stepOfOrigin(r, "relu1").Alone, "pass epilogues did not run")
}

func TestFindingsAreRanked(t *testing.T) {
	summary := func(f Finding) string { return f.Kind + " " + f.Nodes[0] }
	r, model := load(t, troubled(), Sizing{})
	if got := mapped(r.Findings, summary); got[0] != "layout-copy spread" || r.Findings[0].Bytes != 4*64*8*8 ||
		!slices.Contains(got, "missed-fusion relu") || !slices.Contains(got, "missed-fusion softmax") {
		t.Errorf("got %+v", r.Findings)
	}
	wantInOrder(t, written(r.WriteText), "Findings, by estimated cost", "1. layout-copy: Expand at spread, 16 KiB written", "missed-fusion", "Inputs")

	random := sample.New(1)
	ops.Must0(r.profile(t.Context(), model, kiln.Values{"x": random.Tensor(tensor.Float32, 8, 8), "n": random.Integers(tensor.Int32, 1, 9, 8)}, 2))
	for i, f := range r.Findings {
		if f.Millis != r.Placement[f.Steps[0]].OwnMillis || i > 0 && f.Millis > r.Findings[i-1].Millis {
			t.Errorf("after a profile, got %+v", r.Findings)
		}
	}

	r, _ = load(t, troubled(), Sizing{}, on(&mockdevice.Device{Refused: []string{"Softmax"}})...)
	if !slices.Contains(mapped(r.Findings, summary), "fallback softmax") {
		t.Errorf("with a device, got %+v", r.Findings)
	}
	r, _ = load(t, modelOf(func(b *ops.Builder) *graph.Value {
		return named("window", b.Op("BlackmanWindow", nil, b.Input("size", tensor.Int64)))
	}), Sizing{})
	if got := mapped(r.Findings, summary); !slices.Equal(got, []string{"reference window"}) {
		t.Errorf("got %q", got)
	}
}
