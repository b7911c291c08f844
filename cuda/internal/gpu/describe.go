package gpu

import (
	"encoding/binary"

	"github.com/kiln/kiln/cuda/internal/driver"
)

// The kinds of work in a description.
const (
	describesKernel = iota
	describesProduct
	describesDiscard
)

// StartDescribing implements device.Describer.
func (s *Stream) StartDescribing(text []byte) { s.describing, s.description = true, text }

// StopDescribing implements device.Describer.
func (s *Stream) StopDescribing() (text []byte) {
	text, s.describing, s.description = s.description, false, nil
	return text
}

func (s *Stream) describe(words ...uint64) {
	for _, word := range words {
		s.description = binary.LittleEndian.AppendUint64(s.description, word)
	}
}

// launch queues a kernel, or describes it. The kernel decides its threads and the length of its parameter.
func (s *Stream) launch(l *driver.Launch) error {
	if !s.describing {
		return s.card.context.Launch(s.handle, l)
	}
	s.describe(describesKernel, uint64(l.Kernel), uint64(l.Shared))
	for axis := range l.Grid {
		s.describe(uint64(l.Grid[axis])<<32 | uint64(l.Cluster[axis]))
	}
	s.description = append(s.description, l.Parameter...)
	for i := 0; i < len(l.Operands) && s.card.Simulated(); i++ {
		s.describe(uint64(l.Operands[i].Bytes))
	}
	return nil
}
