package cuda

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/tensor"
)

// NewTensor returns a tensor on the GPU, with unspecified contents, for an output of
// kiln.Model.RunInto. The garbage collector cannot see its memory: call its Close.
func (d *Device) NewTensor(dtype tensor.DType, shape ...int) (*tensor.Tensor, error) {
	bytes, err := gpu.SizeOf(dtype, shape)
	if err != nil {
		return nil, err
	}
	memory, err := d.card.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	return tensor.FromDevice(dtype, memory, shape...)
}

// Upload returns a copy on the GPU of a host tensor. Call its Close.
func (d *Device) Upload(t *tensor.Tensor) (_ *tensor.Tensor, err error) {
	if !t.IsContiguous() {
		if t, err = t.Clone(); err != nil {
			return nil, err
		}
	}
	data, err := t.Bytes()
	if err != nil {
		return nil, err
	}
	uploaded, err := d.NewTensor(t.DType(), t.Shape()...)
	if err != nil {
		return nil, err
	}
	memory, _ := uploaded.DeviceMemory()
	if err := d.card.Transfer(func(s *gpu.Stream) error { return s.Upload(device.Pointer{Device: memory.Address()}, data) }); err != nil {
		return nil, errors.Join(err, uploaded.Close())
	}
	return uploaded, nil
}

// Download returns a copy on the host of a contiguous tensor on this GPU.
func (d *Device) Download(t *tensor.Tensor) (*tensor.Tensor, error) {
	memory, offset := t.DeviceMemory()
	if memory == nil || memory.Device() != d.String() || memory.Address() == 0 || !t.IsContiguous() {
		return nil, fmt.Errorf("%s is not an open, contiguous tensor on %s", t, d)
	}
	host, err := tensor.New(t.DType(), t.Shape()...)
	if err != nil {
		return nil, err
	}
	data, err := host.Bytes()
	if err == nil {
		err = d.card.Transfer(func(s *gpu.Stream) error {
			return s.Download(data, device.Pointer{Device: memory.Address()}.Add(offset))
		})
	}
	if err != nil {
		return nil, err
	}
	return host, nil
}

// NewPinned returns a host tensor of zeros that the GPU reads and writes directly, which spares a
// run one copy of each input or output that is one. Call free when done with it; after that, touching
// the tensor or a slice of its data crashes the program.
func (d *Device) NewPinned(dtype tensor.DType, shape ...int) (t *tensor.Tensor, free func() error, err error) {
	bytes, err := gpu.SizeOf(dtype, shape)
	if err != nil {
		return nil, nil, err
	}
	memory, free, err := d.card.AllocPinned(bytes)
	if err != nil {
		return nil, nil, err
	}
	t, err = tensor.FromBytes(dtype, memory, shape...)
	return t, free, err
}
