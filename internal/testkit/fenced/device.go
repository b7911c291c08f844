package fenced

import (
	"slices"
	"unsafe"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// Device returns a host device whose launches find each operand, result and scratch buffer against an
// unreadable page: after its end on one run, and before its start on the next. Packed weights have none.
func Device(d device.Device) device.Device { return fencedDevice{d} }

type fencedDevice struct{ device.Device }

func (d fencedDevice) Open(options device.Options) (device.Session, error) {
	inner, err := d.Device.Open(options)
	return session{inner}, err
}

// Session fences a session as [Device] does.
func Session(s device.Session) device.Session { return session{s} }

type session struct{ device.Session }

func (s session) Compile(n *graph.Node) (*device.Kernel, error) {
	inner, err := s.Session.Compile(n)
	if err != nil {
		return nil, err
	}
	kernel := *inner
	kernel.Bind = func(args *device.Args) (device.Launch, error) {
		launch, err := inner.Bind(args)
		read := slices.Clone(args.In)
		for _, i := range inner.Absorbed {
			if i < len(read) {
				read[i] = nil
			}
		}
		return fence(launch, read, args.Out, args.Scratches), err
	}
	return &kernel, nil
}

func (s session) NewStream() (device.Stream, error) {
	inner, err := s.Session.NewStream()
	return stream{inner}, err
}

type stream struct{ device.Stream }

func (s stream) BindView(dst, src *device.Buffer, view ops.View) (device.Launch, error) {
	launch, err := s.Stream.BindView(dst, src, view)
	return fence(launch, []*device.Buffer{src}, []*device.Buffer{dst}, nil), err
}

// moved is memory that has a fenced copy while a launch runs.
type moved struct {
	home, copy []byte
	buffers    []*device.Buffer
	written    bool
}

func fence(launch device.Launch, in, out, scratches []*device.Buffer) device.Launch {
	atStart := true
	return func(env *ops.Env) error {
		atStart = !atStart
		all := map[unsafe.Pointer]*moved{} // a cache and its extension share their start
		for i, b := range slices.Concat(in, out, scratches) {
			data := device.Slice[byte](b)
			if len(data) == 0 {
				continue
			}
			if all[b.Host] == nil {
				all[b.Host] = &moved{}
			}
			m := all[b.Host]
			if len(data) > len(m.home) {
				m.home = data
			}
			m.buffers, m.written = append(m.buffers, b), m.written || i >= len(in)
		}
		for _, m := range all {
			size := len(m.home)
			if slices.Contains(scratches, m.buffers[0]) {
				size += -size & (device.Alignment - 1)
			}
			var free func()
			m.copy, free = allocate(size, atStart)
			defer free()
			defer m.moveBack()
			copy(m.copy, m.home)
			m.point(m.copy)
		}
		return launch(env)
	}
}

func (m *moved) moveBack() {
	if m.point(m.home); m.written {
		copy(m.home, m.copy)
	}
}

func (m *moved) point(at []byte) {
	for _, b := range m.buffers {
		b.Pointer = device.HostPointer(at)
	}
}
