//go:build cu && linux && (amd64 || arm64)

package gorgoniacu_test

import (
	"testing"

	"github.com/kiln/kiln/cuda/internal/standin"
)

func TestMain(m *testing.M) { standin.Main(m) }

func TestBreaksNoRuleInTheCallersContext(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		if s.Major != 12 {
			t.Skip("skipped, since cu does not build with CUDA 13")
		}
		runOnLentMemory(t)
	})
}
