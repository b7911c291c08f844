//go:build !amd64 && !arm64

package integer

import "github.com/kiln/kiln/internal/cpu/isa"

func vectorKernels(isa.Level) []*Kernels { return []*Kernels{&portable} }
