package cpu

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// invertedResidual widens an image of any size and filters each channel. miss is a reason not to chain the two.
func invertedResidual(r sample.Source, axes, channels int, miss string) *graph.Graph {
	b := ops.NewBuilder()
	list := func(n, low, high int) (values []int64) {
		for range n {
			values = append(values, int64(r.Between(low, high)))
		}
		return values
	}
	weights := func(shape ...int) *graph.Value {
		return b.Const(r.Uniform(tensor.Float32, -0.5, 0.5, shape[:min(len(shape), 2+axes)]...))
	}
	activate := func(x *graph.Value) *graph.Value {
		switch r.IntN(3) {
		case 0:
			return b.Op("Relu", nil, x)
		case 1:
			return b.Op("PRelu", nil, b.Op("HardSwish", nil, x), weights(1, channels, 1, 1))
		}
		return x
	}
	x, attrs := b.Input("x", tensor.Float32, []int{-1, 3, -1, -1}[:2+axes]...), graph.Attrs{}
	switch miss {
	case "strides":
		attrs["strides"] = list(axes, 2, 2)
	case "padding":
		attrs["pads"] = list(2*axes, 1, 1)
	}
	wide := activate(b.Op("Conv", attrs, x, weights(channels, 3, 1, 1), weights(channels)))
	if miss == "by pixel" {
		wide = b.Op("Mul", nil, wide, b.Op("ReduceMean", nil, x, b.Ints(1)))
	}
	side := sample.Pick(r, 3, 3, 5, 2)
	attrs = graph.Attrs{"group": int64(channels), "strides": list(axes, 1, 2), "pads": list(2*axes, 0, 1)}
	if r.Chance(3) {
		attrs["strides"], attrs["dilations"], attrs["pads"] = list(axes, 1, 4), list(axes, 1, 2), list(2*axes, 0, 9)
	}
	outputs := []*graph.Value{activate(b.Op("Conv", attrs, wide, weights(channels, 1, side, side), weights(channels)))}
	if miss == "read elsewhere" {
		outputs = append(outputs, wide)
	}
	return ops.Must(b.Finish(outputs...))
}

func TestChainedConvolutionsMatchTheReference(t *testing.T) {
	tolerance := compare.Tolerance{Relative: 1e-5, Absolute: 1e-5}
	misses := []string{"strides", "padding", "by pixel", "read elsewhere"}
	for seed := range 16 {
		r, axes, miss := sample.New(uint64(seed)), 2-seed%8/7, ""
		if seed < len(misses) {
			miss = misses[seed]
		}
		channels, threads := r.Between(30, 70), 1+seed%2
		// The small image is stored between the layers, and the large one is cut into bands.
		images := [][]int{{2, 3, 9, 11}}
		if batch, width := r.Between(1, 2), r.Between(40, 120); miss == "" {
			images = append(images, []int{batch, 3, threads<<17/(batch*channels*width) + r.Between(9, 20), width})
		}
		var inputs, wants [][]tensor.Value
		original := invertedResidual(sample.New(uint64(seed)), axes, channels, miss)
		for _, image := range images {
			if axes == 1 {
				image = []int{image[0], 3, image[2] * image[3]}
			}
			in := []tensor.Value{r.Uniform(tensor.Float32, -1, 1, image...)}
			inputs, wants = append(inputs, in), append(wants, ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, original, in)))
		}
		level := isa.Available()[seed/2%len(isa.Available())]
		g, s := invertedResidual(sample.New(uint64(seed)), axes, channels, miss), ops.Must(At(level).Open(device.Options{Threads: threads}))
		ops.Must(rewrite.Run(g, passes.With(s.Passes()...), rewrite.Options{Verify: true}))
		text := g.String()
		if strings.Contains(text, "ChainedConv") != (miss == "") {
			t.Errorf("seed %d, near miss %q:\n%s", seed, miss, text)
		}
		if err := compare.Lists(ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, g, inputs[0])), wants[0], tolerance); err != nil {
			t.Errorf("seed %d, on the reference kernels: %v", seed, err)
		}
		plan := ops.Must(exec.New(g, exec.Target{Name: "cpu", Session: fenced.Session(s)}, exec.Target{}))
		for i, in := range inputs {
			got := make([]tensor.Value, len(wants[i]))
			for range 2 { // fenced at each end
				ops.Must0(plan.Run(t.Context(), in, got, exec.RunOptions{}))
			}
			if err := compare.Lists(got, wants[i], tolerance); err != nil {
				t.Errorf("seed %d, %s, image %v: %v\n%s", seed, level, images[i], err, text)
			}
		}
		ops.Must0(plan.Close())
	}
}
