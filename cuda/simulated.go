//go:build cudasim

package cuda

import (
	"errors"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/sim"
)

// simulated returns the card that the environment puts in place of the machine's, or nil.
func simulated(ordinal int) (gpu.Context, error) {
	if sim.Chosen() == "" {
		return nil, nil
	}
	if ordinal != 0 {
		return nil, errors.New("the simulator has only cuda:0")
	}
	context, err := sim.Open(sim.Chosen())
	if err != nil {
		return nil, err
	}
	return context, nil
}
