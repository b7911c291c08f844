// Package mockdevice is a remote device for tests, on the reference kernels. It is as awkward as the
// contract allows: it has its own address space, fresh memory is garbage, and no work is done until
// something waits for it. It also checks that it is used as the contract says.
package mockdevice

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Name is the device's name.
const Name = "mock"

// ErrOutOfMemory is returned for an allocation beyond [Device.Capacity].
var ErrOutOfMemory = errors.New("out of device memory")

// Device is one mock device. Its zero value is ready to use.
type Device struct {
	Refused  []string // the operators that it has no kernel for
	Lower    bool     // whether it asks for channels last and epilogues
	Literals bool     // whether every kernel asks for a literal, and checks it
	Capacity int      // in bytes; 0 for no limit

	mu          sync.Mutex
	counts      Counts
	allocations map[uint64][]byte // by the upper half of an address
	misuse      error
}

// Counts says what a device has done, and what it holds.
type Counts struct {
	Uploads, Downloads, Copies int
	Constants, Allocations     int
	Binds, Launches            int // a launch inside a replay is not counted
	Records, Replays           int

	LiveBytes   int
	LiveObjects int // sessions, streams and recordings
}

// Counts returns the counts so far.
func (d *Device) Counts() Counts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts
}

// Misuse returns the first breach of the contract, even if its caller dropped the error.
func (d *Device) Misuse() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.misuse
}

func (d *Device) count(counter *int, by int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*counter += by
}

func (d *Device) misused(format string, args ...any) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := fmt.Errorf("misuse of the device: "+format, args...)
	if d.misuse == nil {
		d.misuse = err
	}
	return err
}

const (
	offsetBits = 32
	garbage    = 0xff // NaN as a float, and -1 as an integer
)

func spoil(data []byte) {
	for i := range data {
		data[i] = garbage
	}
}

// alloc never gives an address twice, so that any use after free shows.
func (d *Device) alloc(size int) (device.Pointer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Capacity > 0 && d.counts.LiveBytes+size > d.Capacity {
		return device.Pointer{}, ErrOutOfMemory
	}
	if d.allocations == nil {
		d.allocations = map[uint64][]byte{}
	}
	d.counts.Allocations++
	d.counts.LiveBytes += size
	id := uint64(d.counts.Allocations)
	d.allocations[id] = bytes.Repeat([]byte{garbage}, size)
	return device.Pointer{Device: id << offsetBits}, nil
}

func (d *Device) free(p device.Pointer) error {
	id := p.Device >> offsetBits
	d.mu.Lock()
	data, live := d.allocations[id]
	delete(d.allocations, id)
	d.counts.LiveBytes -= len(data)
	d.mu.Unlock()
	if !live || p.Device != id<<offsetBits {
		return d.misused("freeing %#x, which is not allocated", p.Device)
	}
	return nil
}

// at returns the memory at an address.
func (d *Device) at(p device.Pointer, size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	d.mu.Lock()
	data, offset := d.allocations[p.Device>>offsetBits], int(uint32(p.Device))
	d.mu.Unlock()
	if p.Host != nil || offset+size > len(data) {
		return nil, d.misused("%d bytes at %v are not inside an allocation", size, p)
	}
	return data[offset : offset+size], nil
}

func (d *Device) store(t *tensor.Tensor) (device.Pointer, error) {
	data := ops.Must(t.Bytes())
	p, err := d.alloc(len(data))
	if err == nil {
		copy(ops.Must(d.at(p, len(data))), data)
	}
	return p, err
}

// Tensor copies a contiguous host tensor to the device.
func (d *Device) Tensor(t *tensor.Tensor) *tensor.Tensor {
	m := &memory{d, ops.Must(d.store(t)), t.Len() * t.DType().Size()}
	return ops.Must(tensor.FromDevice(t.DType(), m, t.Shape()...))
}

// Read copies a contiguous device tensor to the host, without waiting for any stream.
func (d *Device) Read(t *tensor.Tensor) *tensor.Tensor {
	m, offset := t.DeviceMemory()
	data := ops.Must(d.at(device.Pointer{Device: m.Address()}.Add(offset), t.Len()*t.DType().Size()))
	return ops.Must(tensor.FromBytes(t.DType(), slices.Clone(data), t.Shape()...))
}

type memory struct {
	owner   *Device
	pointer device.Pointer
	size    int
}

func (m *memory) Device() string  { return Name }
func (m *memory) Address() uint64 { return m.pointer.Device }
func (m *memory) Size() int       { return m.size }

func (m *memory) Close() error {
	p := m.pointer
	m.pointer = device.Pointer{}
	return m.owner.free(p)
}

// Name implements device.Device.
func (*Device) Name() string { return Name }

// Open implements device.Device.
func (d *Device) Open(device.Options) (device.Session, error) {
	d.count(&d.counts.LiveObjects, 1)
	return &session{Device: d}, nil
}

type session struct {
	*Device
	constants []device.Pointer
}

func (s *session) accepts(n *graph.Node) bool { return !slices.Contains(s.Refused, n.OpType) }

func (s *session) Passes() []rewrite.Pass {
	if !s.Lower {
		return nil
	}
	return []rewrite.Pass{lower.ChannelsLast(s.accepts), lower.MergeProjections(s.accepts), lower.Epilogues(s.accepts)}
}

func (s *session) Constant(t *tensor.Tensor) (device.Pointer, error) {
	p, err := s.store(t)
	if err == nil {
		s.count(&s.counts.Constants, 1)
		s.constants = append(s.constants, p)
	}
	return p, err
}

func (s *session) Alloc(bytes int) (tensor.DeviceMemory, error) {
	p, err := s.alloc(bytes)
	if err != nil {
		return nil, err
	}
	return &memory{s.Device, p, bytes}, nil
}

func (s *session) NewStream() (device.Stream, error) {
	s.count(&s.counts.LiveObjects, 1)
	return &stream{Device: s.Device}, nil
}

func (s *session) Close() (err error) {
	s.count(&s.counts.LiveObjects, -1)
	for _, p := range s.constants {
		err = errors.Join(err, s.free(p))
	}
	return err
}
