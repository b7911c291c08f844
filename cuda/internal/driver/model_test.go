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
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/models"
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

			decoded := s.Decoded()
			for _, want := range []string{"launch kiln_", "replay "} {
				if !slices.ContainsFunc(decoded, func(line string) bool { return strings.HasPrefix(line, want) }) {
					t.Errorf("card %d saw no %q", ordinal, want)
				}
			}
			s.Check(t)
		}
	})
}
