//go:build linux && (amd64 || arm64)

package driver_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/ops"
)

func TestNVRTC120IsRefused(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		s.SetDriverVersion(12, 0)
		old := s.NVRTC(t, 12, 0)
		t.Setenv("KILN_CUDA_PATH", old)
		compiler, err := driver.LoadCompiler()
		if err == nil && compiler.Version != "12.0" {
			t.Skipf("skipped, since this machine has NVRTC %s in %s", compiler.Version, compiler.Path)
		}
		expectText(t, err, filepath.Join(old, "libnvrtc.so.12")+" is NVRTC 12.0, and Kiln needs 12.1 or later",
			"pip install 'nvidia-cuda-nvrtc-cu12>=12.1,<13'", "conda-forge 'cuda-nvrtc>=12.1,<13'")
	})
}

func TestTheSearchPassesOverNVRTC120(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		old, newer := s.NVRTC(t, 12, 0), s.NVRTC(t, 12, 1)
		t.Setenv("KILN_CUDA_PATH", old+":"+newer)
		compiler := ops.Must(driver.LoadCompiler())
		if compiler.Version != "12.1" || !strings.HasPrefix(compiler.Path, newer) {
			t.Errorf("got NVRTC %s in %s, want 12.1 in %s", compiler.Version, compiler.Path, newer)
		}
		// While it is loaded, the system's search for that name would find nothing else.
		if maps := string(ops.Must(os.ReadFile("/proc/self/maps"))); strings.Contains(maps, old) {
			t.Error("NVRTC 12.0 is still loaded")
		}
		expectLines(t, []string{compiler.Target(80), compiler.Target(90), compiler.Target(120)}, "sm_80", "sm_90a", "compute_90")
	})
}

func TestNVRTCIsNoNewerThanTheDriver(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		t.Setenv("KILN_CUDA_PATH", s.NVRTC(t, 13, 0)+":"+s.NVRTC(t, 12, 4))
		expectLines(t, []string{ops.Must(driver.LoadCompiler()).Version}, map[int]string{12: "12.4", 13: "13.0"}[s.Major])
	})
}
