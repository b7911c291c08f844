package conv

import "github.com/kiln/kiln/internal/host/isa"

// separated is a large max pool as one along the rows and one across them.
type separated struct {
	along, across Kernel
	size          int
}

// separates reports whether two passes take under half the comparisons.
func (s Shape) separates() bool {
	rows := s.D.Out * s.H.Out * s.D.Kernel * s.H.Kernel
	return 2*(s.D.In*s.H.In*s.W.Kernel+rows) < rows*s.W.Kernel
}

func newSeparated(level isa.Level, s Shape, channels, threads int) *separated {
	along := Shape{Batch: s.Batch * s.D.In * s.H.In, D: Flat, H: Flat, W: s.W}
	s.W = Axis{In: s.W.Out, Out: s.W.Out, Kernel: 1, Stride: 1, Dilation: 1}
	return &separated{
		along: newWindows(level, maximum, along, channels, threads), across: newWindows(level, maximum, s, channels, threads),
		size: along.outPixels() * channels,
	}
}

func (k *separated) Scratch() int { return k.size }

func (k *separated) Run(o Operands) {
	k.along.Run(Operands{X: o.X, Y: o.Scratch, Stop: o.Stop})
	o.X = o.Scratch
	k.across.Run(o)
}
