package gpu

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
)

// Stream is a queue on a card, with the pinned memory that its copies pass through. It has all of
// [device.RemoteStream] but BindView.
type Stream struct {
	card   *Card
	handle driver.Stream
	fault  faultRecord

	staging []byte
	staged  int        // bytes of staging that queued copies use
	pending []delivery // downloads that are still in staging

	describing  bool
	description []byte
	products    uint64 // that have been prepared for cuBLASLt
}

type delivery struct{ dst, staged []byte }

// Copies pass through staging in pieces, so that the host fills one while the card reads another.
// When staging is full the stream waits and starts again, with more of it up to maxStaging.
const (
	piece      = 1 << 20
	minStaging = 1 << 16
	maxStaging = 1 << 25
)

// NewStream returns an empty queue. The caller holds the card for as long as it is open.
func (c *Card) NewStream() (*Stream, error) {
	s := &Stream{card: c}
	err := c.within(func() (err error) {
		if s.handle, err = c.context.NewStream(); err != nil {
			return err
		}
		return s.openFaultRecord()
	})
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Card returns the card that the stream is on.
func (s *Stream) Card() *Card { return s.card }

// Enter makes the card's context current on the calling goroutine, until Leave.
func (s *Stream) Enter() error { return s.card.context.Enter() }

// Leave undoes Enter.
func (s *Stream) Leave() { s.card.context.Leave() }

// Close frees the stream.
func (s *Stream) Close() error {
	if s.handle == 0 {
		return nil
	}
	return s.card.within(func() error {
		return errors.Join(s.card.context.Synchronize(s.handle), s.freeStaging(), s.closeFaultRecord(), s.card.context.DestroyStream(s.handle))
	})
}

// Alloc returns device memory.
func (s *Stream) Alloc(bytes int) (device.Pointer, error) {
	address, err := s.card.context.Alloc(bytes)
	return device.Pointer{Device: address}, err
}

// Free returns memory from Alloc. It fails only on a broken context, which the next Wait reports.
func (s *Stream) Free(p device.Pointer) {
	_ = s.card.context.Synchronize(s.handle)
	_ = s.card.context.Free(p.Device)
}

// Upload queues a copy to the device.
func (s *Stream) Upload(dst device.Pointer, src []byte) error {
	return s.inPieces(src, func(offset int, part, staged []byte) error {
		if staged != nil {
			copy(staged, part)
			part = staged
		}
		return s.card.context.Upload(s.handle, dst.Add(offset).Device, part)
	})
}

// Download queues a copy to the host.
func (s *Stream) Download(dst []byte, src device.Pointer) error {
	return s.inPieces(dst, func(offset int, part, staged []byte) error {
		if staged != nil {
			s.pending = append(s.pending, delivery{part, staged})
			part = staged
		}
		return s.card.context.Download(s.handle, part, src.Add(offset).Device)
	})
}

// inPieces calls queue for each piece of host with room in staging, or once without if host is pinned.
func (s *Stream) inPieces(host []byte, queue func(offset int, part, staged []byte) error) error {
	if len(host) > 0 && s.card.pinned.contain(host) {
		return queue(0, host, nil)
	}
	for offset := 0; offset < len(host); offset += piece {
		part := host[offset:min(offset+piece, len(host))]
		if s.staged+len(part) > len(s.staging) {
			if err := s.makeRoom(s.staged + len(host) - offset); err != nil {
				return err
			}
		}
		staged := s.staging[s.staged:][:len(part)]
		s.staged += (len(part) + device.Alignment - 1) &^ (device.Alignment - 1)
		if err := queue(offset, part, staged); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) makeRoom(wanted int) (err error) {
	if err := s.Wait(); err != nil || len(s.staging) == maxStaging {
		return err
	}
	size := min(max(wanted, 2*len(s.staging), minStaging), maxStaging)
	if err = s.freeStaging(); err == nil {
		s.staging, err = s.card.context.AllocPinned(size)
	}
	return err
}

func (s *Stream) freeStaging() error {
	staging := s.staging
	if s.staging = nil; staging == nil {
		return nil
	}
	return s.card.context.FreePinned(staging)
}

// Copy queues a copy within the device.
func (s *Stream) Copy(dst, src device.Pointer, bytes int) error {
	return s.card.context.Copy(s.handle, dst.Device, src.Device, bytes)
}

// Wait blocks until the queue is empty, and returns any fault that a kernel reported.
func (s *Stream) Wait() error {
	err := s.card.context.Synchronize(s.handle)
	for _, d := range s.pending {
		copy(d.dst, d.staged)
	}
	clear(s.pending)
	s.pending, s.staged = s.pending[:0], 0
	return cmp.Or(err, s.takeFault())
}

type recording struct {
	stream *Stream
	graph  driver.Graph
}

// Record captures launches as a CUDA graph.
func (s *Stream) Record(launch func() error) (device.Recording, error) {
	graph, err := s.card.context.Capture(s.handle, launch)
	if err != nil {
		return nil, err
	}
	return recording{s, graph}, nil
}

func (r recording) Replay() error { return r.stream.card.context.Replay(r.stream.handle, r.graph) }

func (r recording) Close() { _ = r.stream.card.context.DestroyGraph(r.graph) } // as in Free

// Multiplier prepares a cuBLASLt product on the stream.
func (s *Stream) Multiplier(p driver.Product) (func(driver.Operands) error, error) {
	multiply, err := s.card.context.Multiplier(p)
	s.products++
	product := s.products
	return func(at driver.Operands) error {
		if s.describing {
			s.describe(describesProduct, product)
			s.description = ops.Must(binary.Append(s.description, binary.LittleEndian, at))
			return nil
		}
		return multiply(s.handle, at)
	}, err
}
