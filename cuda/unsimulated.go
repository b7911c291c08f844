//go:build !cudasim

package cuda

import "github.com/kiln/kiln/cuda/internal/gpu"

func simulated(int) (gpu.Context, error) { return nil, nil }
