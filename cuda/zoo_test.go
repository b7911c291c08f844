package cuda_test

import (
	"math"
	"os"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/tensor"
)

// TestZooMatchesTheCPU runs the test folders under KILN_ZOO at each precision.
func TestZooMatchesTheCPU(t *testing.T) {
	gpu, folder := openGPU(t), os.Getenv("KILN_ZOO")
	if folder == "" {
		t.Skip("skipped, needs KILN_ZOO to name a folder of models")
	}
	for _, c := range ops.Must(suite.Find(folder)) {
		t.Run(c.Name(), func(t *testing.T) {
			t.Parallel()
			onCPU := ops.Must(engine.Load(c.Model(), engine.Config{}))
			defer onCPU.Close()
			var inputs, wants []values
			for _, dataSet := range ops.Must(c.DataSets()) {
				in := ops.Must(suite.ReadInputs(dataSet, onCPU.Model.Graph.Inputs))
				inputs, wants = append(inputs, in), append(wants, run(t, onCPU, in))
			}
			for _, p := range []struct {
				name      string
				precision device.Precision
				maxError  float64
			}{{"fp32", device.FP32, 1e-4}, {"tf32", device.TF32, 2e-3}, {"fp16", device.FP16, 1e-2}} {
				cfg := on(gpu)
				cfg.Options.Precision = p.precision
				e := ops.Must(engine.Load(c.Model(), cfg))
				for _, node := range e.Plan.Report().Nodes {
					if node.Fallback != "" {
						t.Errorf("%s: %s left the GPU: %s", p.name, node.Node, node.Fallback)
					}
				}
				worst := 0.0
				for i := range 3 * len(inputs) { // the third run of each is a replay
					got, want := run(t, e, inputs[i/3]), wants[i/3]
					if p.precision == device.FP32 {
						expect(t, got, want, closeEnough)
					}
					for name := range want {
						worst = max(worst, relativeError(got[name], want[name]))
					}
				}
				if t.Logf("%s %s: relative L2 error %.1e", c.Name(), p.name, worst); worst > p.maxError || math.IsNaN(worst) {
					t.Errorf("%s: the error is above %g", p.name, p.maxError)
				}
				ops.Must0(e.Close())
			}
		})
	}
}

func relativeError(got, want tensor.Value) float64 {
	a, b := ops.Floats(got.(*tensor.Tensor)), ops.Floats(want.(*tensor.Tensor))
	return floats.Distance(a, b, 2) / floats.Norm(b, 2)
}
