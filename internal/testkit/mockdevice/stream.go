package mockdevice

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/exec/device"
)

type stream struct {
	*Device
	entered   bool
	queue     []func() error
	recording *recording // while Record runs
}

var _ device.RemoteStream = (*stream)(nil)

func (s *stream) Enter() error {
	if s.entered {
		return s.misused("the stream is entered twice")
	}
	s.entered = true
	return nil
}

func (s *stream) Leave() {
	_ = s.checkEntered() // Misuse reports it
	s.entered = false
}

func (s *stream) checkEntered() error {
	if !s.entered {
		return s.misused("the stream is used outside Enter and Leave")
	}
	return nil
}

func (s *stream) enqueue(counter *int, work func() error) error {
	if s.recording != nil {
		s.recording.work = append(s.recording.work, work)
	} else {
		s.count(counter, 1)
		s.queue = append(s.queue, work)
	}
	return s.checkEntered()
}

func (s *stream) Alloc(bytes int) (device.Pointer, error) {
	if err := s.checkEntered(); err != nil {
		return device.Pointer{}, err
	}
	return s.alloc(bytes)
}

func (s *stream) Free(p device.Pointer) {
	_ = s.enqueue(new(int), func() error { return s.free(p) }) // Misuse reports it
}

func (s *stream) Upload(dst device.Pointer, src []byte) error {
	staged := slices.Clone(src)
	return s.enqueue(&s.counts.Uploads, func() error {
		data, err := s.at(dst, len(staged))
		copy(data, staged)
		return err
	})
}

func (s *stream) Download(dst []byte, src device.Pointer) error {
	spoil(dst)
	return s.enqueue(&s.counts.Downloads, func() error {
		data, err := s.at(src, len(dst))
		copy(dst, data)
		return err
	})
}

func (s *stream) Copy(dst, src device.Pointer, bytes int) error {
	return s.enqueue(&s.counts.Copies, func() error {
		to, errTo := s.at(dst, bytes)
		from, errFrom := s.at(src, bytes)
		copy(to, from)
		return cmp.Or(errTo, errFrom)
	})
}

func (s *stream) Wait() error {
	if s.recording != nil {
		return s.misused("a wait is recorded")
	}
	return cmp.Or(s.checkEntered(), s.drain())
}

// drain goes on after a fault, as the kernels of a real device do, and returns the first.
func (s *stream) drain() (err error) {
	for _, work := range s.queue {
		err = cmp.Or(err, work())
	}
	s.queue = nil
	return err
}

func (s *stream) Close() error {
	s.count(&s.counts.LiveObjects, -1)
	return s.drain()
}

func (s *stream) Record(launch func() error) (device.Recording, error) {
	r := &recording{stream: s}
	s.recording = r
	defer func() { s.recording = nil }()
	if err := launch(); err != nil {
		return nil, err
	}
	s.count(&s.counts.Records, 1)
	s.count(&s.counts.LiveObjects, 1)
	return r, nil
}

type recording struct {
	stream *stream
	work   []func() error
	closed bool
}

func (r *recording) Replay() error {
	s := r.stream
	if r.closed {
		return s.misused("a closed recording is replayed")
	}
	s.count(&s.counts.Replays, 1)
	s.queue = append(s.queue, r.work...)
	return s.checkEntered()
}

func (r *recording) Close() {
	r.closed = true
	r.stream.count(&r.stream.counts.LiveObjects, -1)
}
