package cuda

import (
	"fmt"
	"sync"

	"github.com/kiln/kiln/cuda/internal/precompile"
	"github.com/kiln/kiln/exec/device"
)

// Precompiler stands in for a GPU in kiln.WithDevice, and needs only NVRTC. A run on it is computed
// by the CPU, and puts the kernels that the GPU would need for it in the kernel cache. A machine
// that has that GPU and that cache needs no NVRTC for the same runs. It cannot hold a kiln.State.
type Precompiler struct {
	handle
	finish func() error
}

// OpenPrecompiler returns the Precompiler for a card: a name such as "h100", the numbers that
// [Describe] gives such as "9.0,132,227", or "" for this machine's first GPU.
func OpenPrecompiler(card string) (*Precompiler, error) {
	d, err := openPrecompiler(card)
	if err != nil {
		return nil, err
	}
	return &Precompiler{device.NewHandle(d), sync.OnceValue(d.Close)}, nil
}

func openPrecompiler(card string) (*precompile.Device, error) {
	if card != "" {
		properties, err := precompile.Card(card)
		if err != nil {
			return nil, err
		}
		simulator, err := simulated(0)
		if err != nil {
			return nil, err
		}
		return precompile.Open(properties, simulator != nil)
	}
	gpu, err := Open(0)
	if err != nil {
		return nil, fmt.Errorf("no card is named, and this machine's does not open: %w", err)
	}
	properties, isSimulated := gpu.card.Properties, gpu.card.Simulated()
	if err := gpu.Close(); err != nil {
		return nil, err
	}
	return precompile.Open(properties, isSimulated)
}

// Close waits for the compiler. The cache is complete only if it returns nil.
func (p *Precompiler) Close() error { return p.finish() }
