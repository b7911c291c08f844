package gpu

import (
	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
)

// Simulator is a Context that runs PTX in place of machine code, and knows which bytes were written.
type Simulator interface {
	Context
	// Discard queues the end of some bytes' meaning: it is a fault to read them before the next write.
	Discard(s driver.Stream, address uint64, bytes int) error
}

// Simulated reports whether the card's context is a Simulator.
func (c *Card) Simulated() bool {
	_, ok := c.context.(Simulator)
	return ok
}

// Overwriting returns a launch that tells a Simulator first that buffers hold garbage. What an
// earlier tensor left in the arena would otherwise pass for written. Buffers may be nil, and
// a cache with a Room keeps what it has.
func (s *Stream) Overwriting(buffers []*device.Buffer, launch device.Launch) device.Launch {
	simulator, ok := s.card.context.(Simulator)
	if !ok {
		return launch
	}
	return func(env *ops.Env) error {
		for _, b := range buffers {
			if b == nil || b.Size() == 0 || b.Room != nil {
				continue
			}
			if s.describing {
				s.describe(describesDiscard, b.Device, uint64(b.Size()))
			} else if err := simulator.Discard(s.handle, b.Device, b.Size()); err != nil {
				return err
			}
		}
		return launch(env)
	}
}
