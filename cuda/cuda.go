// Package cuda runs models on NVIDIA GPUs of compute capability 7.5 and up, with CUDA 12 or 13.
//
// It opens NVIDIA's libraries at run time, so a program that imports it builds without a C compiler
// and starts on a machine without a GPU. It needs the driver, and NVRTC unless the kernel cache was
// filled ahead; cuBLASLt is optional. docs/cuda.md says what to install.
//
//	gpu, err := cuda.Open(0)
//	defer gpu.Close()
//	model, err := kiln.Load("model.onnx", kiln.WithDevice(gpu))
package cuda

import (
	"fmt"
	"sync"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/exec/device"
)

// ErrOutOfMemory matches, through errors.Is, the error of a load, a run or an allocation that does
// not fit in the GPU's memory. The device and its models stay usable.
var ErrOutOfMemory = driver.ErrOutOfMemory

// handle keeps the embedded field out of the public API.
type handle = device.Handle

// Device is an open GPU, for kiln.WithDevice. It is safe for concurrent use, and any number of
// models may share it.
type Device struct {
	handle
	card    *gpu.Card
	release func() error
}

// Open opens the GPU with an ordinal, counting from 0. Its error says what is missing, and how to
// install it.
func Open(ordinal int) (*Device, error) {
	card, err := openCard(ordinal)
	if err != nil {
		return nil, fmt.Errorf("cuda:%d: %w", ordinal, err)
	}
	return &Device{device.NewHandle(kernels.Device{Card: card}), card, sync.OnceValue(card.Release)}, nil
}

func openCard(ordinal int) (*gpu.Card, error) {
	context, err := simulated(ordinal)
	switch {
	case err != nil:
		return nil, err
	case context != nil:
		return gpu.Open(context)
	}
	return gpu.OpenWith(func(d *driver.Driver) (*driver.Context, error) { return d.Open(ordinal) })
}

// Close lets go of the GPU. Models and tensors that are still open keep it until they are closed.
func (d *Device) Close() error { return d.release() }

// FreeMemory returns how many bytes of the GPU's memory no process is using.
func (d *Device) FreeMemory() (int, error) { return d.card.FreeMemory() }
