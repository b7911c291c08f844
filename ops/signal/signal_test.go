package signal

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestSignals(t *testing.T) {
	samples := func(components int, values ...float32) *tensor.Tensor {
		return optest.Of(values, 1, len(values)/components, components)
	}
	size, hertz := tensor.Scalar[int64], tensor.Scalar[float32]
	half, back := graph.Attrs{"onesided": int64(1)}, graph.Attrs{"onesided": int64(1), "inverse": int64(1)}
	ramp, spectrum := samples(1, 1, 2, 3), samples(2, 6, 0, -2, -2, 2, 0)
	for _, c := range []optest.Case{
		{Op: "DFT", Name: "padded", Attrs: half, In: optest.Values{ramp, size(4)}, Want: optest.Values{spectrum}},
		{Op: "DFT", Name: "cut to one", Opset: 17, In: optest.Values{ramp, size(1)}, Want: optest.Values{samples(2, 1, 0)}},
		{Op: "DFT", Name: "along the first axis", In: optest.Values{optest.Iota(2, 2, 1), nil, size(0)}, Want: optest.Values{optest.Of([]float32{2, 0, 4, 0, -2, 0, -2, 0}, 2, 2, 2)}},
		{Op: "DFT", Name: "back", Attrs: back, In: optest.Values{spectrum}, Want: optest.Values{samples(1, 1, 2, 3, 0)}},
		{Op: "DFT", Name: "back drops surplus bins", Attrs: back, In: optest.Values{samples(2, 3, 0, 3, 0, 99, 99), size(3)}, Want: optest.Values{samples(1, 3, 0, 0)}},
		{Op: "DFT", In: optest.Values{ramp, nil, size(-1)}, Err: "axis -1 is not"},
		{Op: "DFT", In: optest.Values{ramp, size(0)}, Err: "dft_length is 0"},
		{Op: "DFT", Attrs: half, In: optest.Values{spectrum}, Err: "needs a real input"},
		{Op: "STFT", Name: "without a last axis", In: optest.Values{optest.Iota(1, 5), size(2), optest.Floats(1, 10)},
			Want: optest.Values{optest.Of([]float32{10, 0, -10, 0, 32, 0, -28, 0}, 1, 2, 2, 2)}},
		{Op: "STFT", In: optest.Values{ramp, size(0)}, Err: "frame_step is 0"},
		{Op: "STFT", In: optest.Values{ramp, size(2), nil, size(4)}, Err: "shorter than a frame"},
		{Op: "STFT", In: optest.Values{ramp, size(1), optest.Floats(1), size(2)}, Err: "the window has shape"},
		{Op: "HannWindow", In: optest.Values{size(4)}, Want: optest.Values{optest.Floats(0, 0.5, 1, 0.5)}},
		{Op: "BlackmanWindow", Attrs: graph.Attrs{"periodic": int64(0)}, In: optest.Values{size(5)}, Want: optest.Values{optest.Floats(0, 0.34, 1, 0.34, 0)}},
		{Op: "HammingWindow", In: optest.Values{size(0)}, Want: optest.Values{optest.Floats()}},
		{Op: "HammingWindow", In: optest.Values{size(-1)}, Err: "negative"},
		// The corners are at 0, 700 and 2100 Hz: bins 0, 1 and 3.
		{Op: "MelWeightMatrix", In: optest.Values{size(1), size(14), size(10000), hertz(0), hertz(4900)},
			Want: optest.Values{optest.Of([]float32{0, 1, 0.5, 0, 0, 0, 0, 0}, 8, 1)}},
		{Op: "MelWeightMatrix", In: optest.Values{size(1), size(14), size(1000), hertz(0), hertz(4900)}, Err: "not within a spectrum"},
	} {
		c.Tol = compare.Tolerance{Absolute: 1e-6}
		optest.Run(t, c)
	}
}

func TestHammingCoefficients(t *testing.T) {
	const op = "HammingWindow"
	size, tol := optest.Values{tensor.Scalar[int64](2)}, compare.Tolerance{Relative: 1e-6}
	optest.Run(t, []optest.Case{
		{Op: op, Opset: 28, In: size, Want: optest.Values{optest.Floats(4.0/46, 1)}, Tol: tol},
		{Op: op, In: size, Want: optest.Values{optest.Floats(0.08, 1)}, Tol: tol},
		{Op: op, Attrs: graph.Attrs{"alpha": float32(3), "beta": float32(1)}, In: size, Want: optest.Values{optest.Floats(2, 4)}},
	}...)
}
