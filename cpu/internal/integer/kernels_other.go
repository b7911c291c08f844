//go:build !amd64 && !arm64

package integer

import "github.com/kiln/kiln/internal/host/isa"

func vectorKernels(isa.Level) []*Kernels { return []*Kernels{&portable} }
