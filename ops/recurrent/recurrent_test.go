package recurrent

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

// The cells have one unit and Relu throughout, so that their results are whole numbers.
func TestLayers(t *testing.T) {
	relus := func(n int) []string { return slices.Repeat([]string{"Relu"}, n) }
	gates := func(values ...float32) *tensor.Tensor { return optest.Of(values, 1, len(values), 1) }
	both := func(a, b float32) *tensor.Tensor { return optest.Of([]float32{a, b}, 2, 1, 1) }
	steps, one := optest.Of([]float32{1, 2, 3}, 3, 1, 1), gates(1)
	lastOnly := func(h float32) optest.Values { return optest.Values{optest.Of([]float32{h}, 1, 1, 1, 1), gates(h)} }
	gru := optest.Values{one, gates(0, 2, 1), gates(0, 0, 3), optest.Of([]float32{0, 0, 0, 0, 0, 5}, 1, 6), nil, one}
	optest.Run(t, []optest.Case{
		{Op: "RNN", Name: "both ways over a short sequence", Attrs: graph.Attrs{"direction": "bidirectional", "activations": relus(2)},
			In:   optest.Values{steps, both(1, 1), both(10, 10), nil, optest.Of([]int32{2})},
			Want: optest.Values{optest.Of([]float32{1, 21, 12, 2, 0, 0}, 3, 2, 1, 1), both(12, 21)}},
		{Op: "RNN", Name: "batch first with a clip", Attrs: graph.Attrs{"layout": int64(1), "clip": float32(4), "activations": relus(1)},
			In: optest.Values{gates(1, 2, 3), one, one}, Want: optest.Values{optest.Of([]float32{1, 3, 4}, 1, 3, 1, 1), gates(4)}},
		{Op: "RNN", Name: "no steps", In: optest.Values{optest.Iota(0, 1, 1), one, one}, Want: optest.Values{optest.Iota(0, 1, 1, 1), gates(0)}},
		{Op: "GRU", Attrs: graph.Attrs{"activations": relus(2)}, In: gru, Want: lastOnly(1 + 3*2 + 5)},
		{Op: "GRU", Name: "linear before reset", Attrs: graph.Attrs{"activations": relus(2), "linear_before_reset": int64(1)}, In: gru, Want: lastOnly(1 + 2*(3+5))},
		{Op: "GRU", Name: "alpha goes to the function that takes one", In: gru, Want: lastOnly(24),
			Attrs: graph.Attrs{"activations": []string{"Relu", "Affine"}, "activation_alpha": []float32{2}}},
		{Op: "LSTM", Name: "the output gate peeps at the new memory", Attrs: graph.Attrs{"activations": relus(3)},
			In:   optest.Values{one, gates(1, 2, 3, 4), gates(0, 0, 0, 0), nil, nil, nil, one, optest.Of([]float32{1, 1, 0}, 1, 3)},
			Want: append(lastOnly((2+11)*11), gates(3*1+2*4))},
		{Op: "LSTM", Name: "coupled gates", Attrs: graph.Attrs{"activations": relus(3), "input_forget": int64(1)},
			In: optest.Values{one, gates(2, 2, 3, 4), gates(0, 0, 0, 0), nil, nil, nil, one}, Want: append(lastOnly(2*7), gates(-1+2*4))},
		{Op: "RNN", In: optest.Values{steps, one, one, nil, optest.Of([]int32{4})}, Err: "sequence_lens[0] is 4"},
		{Op: "LSTM", In: optest.Values{steps, one, one}, Err: "W has shape [1,1,1], want [1,4,1]"},
		{Op: "GRU", Attrs: graph.Attrs{"activations": relus(1)}, In: gru, Err: "has 1 activations"},
	}...)
}
