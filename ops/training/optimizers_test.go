package training

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestSteps(t *testing.T) {
	rate, first, later, list := tensor.Scalar(float32(0.5)), tensor.Scalar(int64(0)), tensor.Scalar(int64(1)), optest.Floats
	momentum := func(mode string) graph.Attrs {
		return graph.Attrs{"mode": mode, "alpha": float32(0.5), "beta": float32(0.25), "norm_coefficient": float32(1)}
	}
	for _, c := range []optest.Case{
		{Op: "Adagrad", Name: "a broadcast state", Attrs: graph.Attrs{"decay_factor": float32(1), "epsilon": float32(0)},
			In: optest.Values{rate, later, list(1, 1), list(3, 0), list(16)}, Want: optest.Values{list(0.85, 1), list(25, 16)}},
		{Op: "Adam", Attrs: graph.Attrs{"alpha": float32(0.75), "beta": float32(0.75), "epsilon": float32(0), "norm_coefficient_post": float32(0.5)},
			In: optest.Values{rate, later, list(1), list(4), list(0), list(0)}, Want: optest.Values{list(0.25), list(1), list(4)}},
		{Op: "Momentum", Name: "the first step ignores beta", Attrs: momentum("standard"),
			In: optest.Values{rate, first, list(1), list(3), list(2)}, Want: optest.Values{list(-1.5), list(5)}},
		{Op: "Momentum", Name: "two tensors", Attrs: momentum("nesterov"),
			In: optest.Values{rate, later, list(1), list(0), list(3), list(0), list(2), list(8)}, Want: optest.Values{list(-1.5), list(-1), list(2), list(4)}},
		{Op: "Adam", In: optest.Values{rate, later, list(1), list(1), list(1)}, Err: "4 operands for each tensor"},
		{Op: "Adagrad", In: optest.Values{rate, later, list(1), list(1, 2), list(1)}, Err: "does not broadcast"},
	} {
		c.Domain, c.Tol = "ai.onnx.preview.training", compare.Tolerance{Absolute: 1e-6}
		optest.Run(t, c)
	}
}
