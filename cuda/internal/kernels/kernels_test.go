package kernels_test

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/testkit/devicetest"
	"github.com/kiln/kiln/tensor"
)

// modes are the ways in which floats can reach the kernels.
var modes = map[string]devicetest.Options{
	"fp32":    {},
	"tf32":    {Device: device.Options{Precision: device.TF32}},
	"fp16":    {Device: device.Options{Precision: device.FP16}},
	"float16": {Float: tensor.Float16},
}

// seeds returns how many cases of each family to try: KILN_TEST_SEEDS, or a default.
func seeds(fallback int) int {
	if n, err := strconv.Atoi(os.Getenv("KILN_TEST_SEEDS")); err == nil {
		return n
	}
	return fallback
}

// excuses are the reasons for which a generated case may leave the GPU.
var excuses = []string{"the kernel takes floats"}

func TestKernelsMatchTheReference(t *testing.T) {
	d := kernels.Device{Card: gputest.Card(t)}
	for name, opts := range modes {
		t.Run(name, func(t *testing.T) {
			for _, family := range devicetest.Families() {
				t.Run(family, func(t *testing.T) {
					t.Parallel()
					opts := opts
					opts.Families, opts.Seeds, opts.NoFallback, opts.Excuses = []string{family}, seeds(gputest.Scaled(40, 4)), true, excuses
					devicetest.Run(t, d, opts)
				})
			}
		})
	}
}

func TestErrorsStayLocal(t *testing.T) {
	devicetest.RunLocality(t, kernels.Device{Card: gputest.Card(t)}, devicetest.Options{Seeds: seeds(gputest.Scaled(20, 2))})
}

func TestEdgesOfTheSemantics(t *testing.T) {
	devicetest.RunEdges(t, kernels.Device{Card: gputest.Card(t)})
}

func TestKernelsCompile(t *testing.T) {
	for _, context := range []*offline.Context{offline.Turing(), offline.Hopper()} {
		card := gputest.Offline(t, context)
		for name, opts := range modes {
			for _, family := range devicetest.Families() {
				t.Run(fmt.Sprintf("sm_%d/%s/%s", card.Capability, name, family), func(t *testing.T) {
					t.Parallel()
					opts := opts
					opts.Families, opts.Seeds = []string{family}, seeds(2)
					for c := range devicetest.Cases(opts) {
						if err := launch(t, card, c, opts); err != nil {
							t.Fatalf("%v: %v", c, err)
						}
					}
				})
			}
		}
	}
}

// launch loads a case and runs it once, which compiles its kernels and checks their launches.
func launch(t *testing.T, card *gpu.Card, c devicetest.Case, opts devicetest.Options) error {
	model := c.Model()
	e, err := engine.Prepare(model, engine.Config{Device: kernels.Device{Card: card}, Options: opts.Device, Verify: true})
	if err != nil {
		return err
	}
	defer e.Close()
	in := map[string]tensor.Value{}
	for i, input := range model.Graph.Inputs {
		in[input.Value.Name] = c.Inputs[0][i]
	}
	return e.Run(t.Context(), in, map[string]tensor.Value{}, engine.RunOptions{})
}
