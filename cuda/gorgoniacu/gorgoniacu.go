//go:build cu

package gorgoniacu

import (
	"errors"
	"fmt"
	"strconv"

	"gorgonia.org/cu"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/tensor"
)

// handle keeps the embedded field out of the public API.
type handle = device.Handle

// Device is a cu context as a device for kiln.WithDevice.
//
// Kiln works on streams of its own. So finish what writes an input, with cu.Synchronize, before a
// run; when the run returns, its outputs are complete.
type Device struct {
	handle
	card *gpu.Card
	open bool
}

// Open returns the device of a context, which stays the caller's. Close the device and its models
// before destroying the context.
func Open(context cu.CUContext) (*Device, error) {
	address, err := strconv.ParseUint(context.String(), 0, 64) // the only form in which cu gives the handle
	if err != nil {
		return nil, fmt.Errorf("reading the handle of the context: %w", err)
	}
	card, err := gpu.OpenWith(func(d *driver.Driver) (*driver.Context, error) { return d.Adopt(uintptr(address)) })
	if err != nil {
		return nil, err
	}
	return &Device{device.NewHandle(kernels.Device{Card: card}), card, true}, nil
}

// Tensor returns a tensor over a buffer of the context, for an input, or for an output of
// kiln.Model.RunInto. The buffer must be large enough, and stays the caller's to free.
func (d *Device) Tensor(buffer cu.DevicePtr, dtype tensor.DType, shape ...int) (*tensor.Tensor, error) {
	bytes, err := gpu.SizeOf(dtype, shape)
	if err != nil {
		return nil, err
	}
	if buffer == 0 {
		return nil, errors.New("the buffer is nil")
	}
	return tensor.FromDevice(dtype, d.card.Borrow(uint64(buffer), bytes), shape...)
}

// Close frees what Kiln keeps in the context, once the device's models are closed too.
func (d *Device) Close() error {
	if !d.open {
		return nil
	}
	d.open = false
	return d.card.Release()
}
