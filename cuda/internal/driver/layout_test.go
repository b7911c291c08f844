//go:build linux && (amd64 || arm64)

package driver

import (
	"fmt"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/cuda/internal/standin"
)

// The other tests see a misplaced field in what the stand-in decodes, but not a struct that is too
// short for what C writes into it.
func TestLayoutsAreThoseOfTheHeaders(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		var config launchConfig
		var claims []string
		for expression, value := range map[string]uintptr{
			"sizeof(cublasLtMatmulHeuristicResult_t)":         unsafe.Sizeof(algorithm{}),
			"offsetof(cublasLtMatmulHeuristicResult_t, algo)": 0,
			"sizeof(CUlaunchConfig)":                          unsafe.Offsetof(config.list),
			"sizeof(CUlaunchAttribute)":                       unsafe.Sizeof(config.list[0]),
			"sizeof(size_t)":                                  unsafe.Sizeof(Properties{}.Memory),
			"sizeof(nvrtcResult)":                             unsafe.Sizeof(Error{}.Status),
			"NVRTC_SUCCESS":                                   0,
		} {
			claims = append(claims, fmt.Sprintf("%s == %d", expression, value))
		}
		if err := s.Assert(t, claims...); err != nil {
			t.Error(err)
		}
		if s.Assert(t, "sizeof(CUlaunchConfig) == 1") == nil {
			t.Error("a false claim passed")
		}
	})
}
