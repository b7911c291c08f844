//go:build linux && (amd64 || arm64)

package driver_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Kernels do not execute on the stand-in, so the results mean nothing.
func TestAModelBreaksNoRuleAndLeaksNothing(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		_, err := driver.LoadCompiler()
		standin.Need(t, err)
		for ordinal, precision := range []kiln.Precision{hopper: kiln.FP32, ampere: kiln.FP16} {
			gpu := ops.Must(cuda.Open(ordinal))
			model := ops.Must(kiln.LoadFS(models.Demo, "digits.onnx", kiln.WithDevice(gpu), kiln.WithPrecision(precision)))
			var wg sync.WaitGroup
			for worker := range 4 {
				wg.Go(func() {
					for run := range 12 { // the batch grows, so arenas are replaced while other threads capture
						pixels := ops.Must(tensor.New(tensor.Float32, 2+(worker+run)/6*3, 1, 8, 8))
						if _, err := model.Run(t.Context(), kiln.Values{"pixels": pixels}); err != nil {
							t.Error(err)
							return
						}
					}
				})
			}
			wg.Wait()
			ops.Must0(gpu.Close())
			ops.Must0(model.Close())

			expectDecoded(t, s, "launch kiln_", "replay ")
			s.Check(t)
		}
	})
}

// The stand-in does compute products, so a model of nothing else has its true result.
func TestAModelsProductReachesBlasOrFallsBack(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		_, err := driver.LoadCompiler()
		standin.Need(t, err)
		const m, n, k = 192, 256, 128 // large enough for cuBLASLt to be chosen
		random := sample.New(1)
		in := kiln.Values{"a": random.Tensor(tensor.Float32, m, k), "b": random.Tensor(tensor.Float32, k, n)}
		run := func(cfg engine.Config, times int) kiln.Values {
			b := ops.NewBuilder()
			product := b.Op("MatMul", nil, b.Input("a", tensor.Float32, m, k), b.Input("b", tensor.Float32, k, n))
			e := ops.Must(engine.Prepare(&graph.Model{Graph: ops.Must(b.Finish(product))}, cfg))
			defer func() { ops.Must0(e.Close()) }()
			var out kiln.Values
			for range times {
				out = kiln.Values{}
				ops.Must0(e.Run(t.Context(), in, out, engine.RunOptions{}))
			}
			return out
		}
		onGPU := func() kiln.Values {
			gpu := ops.Must(cuda.Open(hopper))
			defer gpu.Close()
			return run(engine.Config{Device: device.From(gpu)}, 3)
		}

		got, want := onGPU(), run(engine.Config{}, 1)
		expectDecoded(t, s, "product")
		if err := compare.Values(got["y0"], want["y0"], compare.Tolerance{Relative: 1e-4, Absolute: 1e-4}); err != nil {
			t.Error(err)
		}
		for _, symbol := range []string{"cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmul"} {
			s.Refuse(symbol, "CUBLAS_STATUS_NOT_SUPPORTED", func() { onGPU() })
			expectDecoded(t, s, "launch kiln_")
		}
	})
}

func expectDecoded(t *testing.T, s *standin.StandIn, prefixes ...string) {
	t.Helper()
	decoded := s.Decoded()
	for _, want := range prefixes {
		if !slices.ContainsFunc(decoded, func(line string) bool { return strings.HasPrefix(line, want) }) {
			t.Errorf("no %q among %q", want, decoded)
		}
	}
}
