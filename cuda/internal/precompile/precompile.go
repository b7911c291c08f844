// Package precompile fills the kernel cache for a card that need not be there. Its device plans a
// model and binds kernels as the card would, and computes on the CPU, so that branches and shapes
// that depend on results go the way that they would on the card.
package precompile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Device implements device.Device.
type Device struct{ card *gpu.Card }

// Open returns the device for a card, which may be a simulated one. It needs NVRTC.
func Open(card driver.Properties, simulated bool) (*Device, error) {
	if _, err := driver.LoadCompiler(); err != nil {
		return nil, err
	}
	card.Memory = math.MaxInt
	// It accepts every product for cuBLASLt, so the kernels for both with and without that are bound.
	var context gpu.Context = &offline.Context{Card: card}
	if simulated {
		context = asSimulator{context}
	}
	opened, err := gpu.Open(context)
	if err != nil {
		return nil, err
	}
	return &Device{opened}, nil
}

// asSimulator has kernels compiled to PTX.
type asSimulator struct{ gpu.Context }

func (asSimulator) Discard(driver.Stream, uint64, int) error { return nil }

// Blind returns a device that binds the same kernels and computes nothing. Its results are garbage,
// so it serves only where the host reads none.
func (d *Device) Blind() device.Device { return kernels.Device{Card: d.card} }

// Finish waits until the kernels so far are in the cache, and says for people what they are.
func (d *Device) Finish() (string, error) {
	done, err := d.card.Precompile()
	if err != nil {
		return "", err
	}
	major, _, _ := strings.Cut(done.NVRTC, ".")
	return fmt.Sprintf("Kernels for %s (%s): %d, in %s\nThey are from NVRTC %s, and need a driver for CUDA %s or later\n",
		d.card.Name, gpu.Numbers(d.card.Properties), done.Kernels, done.Folder, done.NVRTC, major), nil
}

// Close is Finish for the last time.
func (d *Device) Close() error {
	_, err := d.Finish()
	return errors.Join(err, d.card.Release())
}

// Name implements device.Device.
func (*Device) Name() string { return "precompiler" }

// Open implements device.Device.
func (d *Device) Open(options device.Options) (device.Session, error) {
	processor, err := cpu.New()
	if err != nil {
		return nil, err
	}
	host, err := processor.Open(options)
	if err != nil {
		return nil, err
	}
	card, err := d.Blind().Open(options)
	if err != nil {
		return nil, errors.Join(err, host.Close())
	}
	return &session{card, host}, nil
}

// session has the passes of the card, and does everything else on both sides.
type session struct {
	device.Session
	host device.Session
}

var _ device.RemoteSession = (*session)(nil)

func (s *session) Compile(n *graph.Node) (*device.Kernel, error) {
	onCard, err := s.Session.Compile(n)
	if err != nil {
		return nil, err
	}
	onHost, err := s.host.Compile(n)
	if _, refused := errors.AsType[*device.Unsupported](err); refused {
		onHost = exec.Reference(n)
	} else if err != nil {
		return nil, err
	}
	absorbed := slices.DeleteFunc(slices.Clone(onCard.Absorbed), func(i int) bool { return !slices.Contains(onHost.Absorbed, i) })
	return &device.Kernel{Name: onCard.Name, Absorbed: absorbed, Bind: func(args *device.Args) (device.Launch, error) {
		st := args.Stream.(*stream)
		if _, err := onCard.Bind(&device.Args{Stream: st.card, Types: args.Types, In: args.In, Out: args.Out}); err != nil {
			return nil, err
		}
		args.Stream = st.host
		return onHost.Bind(args)
	}}, nil
}

func (*session) Constant(t *tensor.Tensor) (device.Pointer, error) {
	data, err := t.Bytes()
	at := device.AllocHost(len(data))
	copy(bytesAt(at, len(data)), data)
	return at, err
}

func (*session) Alloc(int) (tensor.DeviceMemory, error) {
	return nil, errors.New("a precompiler keeps no state: give the carried values as inputs")
}

func (s *session) NewStream() (device.Stream, error) {
	card, err := s.Session.NewStream()
	if err != nil {
		return nil, err
	}
	host, err := s.host.NewStream()
	if err != nil {
		return nil, errors.Join(err, card.Close())
	}
	return &stream{card, host}, nil
}

func (s *session) Close() error { return errors.Join(s.Session.Close(), s.host.Close()) }

// stream is a remote one whose memory is the host's, and whose work is done at once.
type stream struct{ card, host device.Stream }

var _ device.RemoteStream = (*stream)(nil)

func (s *stream) BindView(dst, src *device.Buffer, view ops.View) (device.Launch, error) {
	if _, err := s.card.BindView(dst, src, view); err != nil {
		return nil, err
	}
	return s.host.BindView(dst, src, view)
}

func (s *stream) Close() error                          { return errors.Join(s.card.Close(), s.host.Close()) }
func (*stream) Enter() error                            { return nil }
func (*stream) Leave()                                  {}
func (*stream) Wait() error                             { return nil }
func (*stream) Alloc(bytes int) (device.Pointer, error) { return device.AllocHost(bytes), nil }
func (*stream) Free(device.Pointer)                     {}

func bytesAt(p device.Pointer, n int) []byte {
	return device.Slice[byte](&device.Buffer{Pointer: p, DType: tensor.Uint8, Shape: []int{n}})
}

func (*stream) Upload(dst device.Pointer, src []byte) error {
	copy(bytesAt(dst, len(src)), src)
	return nil
}

func (*stream) Download(dst []byte, src device.Pointer) error {
	copy(dst, bytesAt(src, len(dst)))
	return nil
}

func (s *stream) Copy(dst, src device.Pointer, bytes int) error {
	return s.Upload(dst, bytesAt(src, bytes))
}

func (*stream) Record(launch func() error) (device.Recording, error) { return recording(launch), nil }

type recording func() error

func (r recording) Replay() error { return r() }
func (recording) Close()          {}
