package tensor

import (
	"errors"
	"fmt"
)

// DeviceMemory is storage that the host cannot address. Device packages implement it.
type DeviceMemory interface {
	// Device names the device, such as "cuda:0".
	Device() string
	// Address is the location of the first byte on the device, or 0 once closed.
	Address() uint64
	// Size is the length in bytes.
	Size() int
	// Close frees the memory.
	Close() error
}

// FromDevice returns a tensor over device memory.
func FromDevice(dtype DType, memory DeviceMemory, shape ...int) (*Tensor, error) {
	t, n, err := header(dtype, shape)
	if err != nil {
		return nil, err
	}
	if dtype == String {
		return nil, errors.New("strings cannot live on a device")
	}
	if n*dtype.Size() > memory.Size() {
		return nil, fmt.Errorf("%s needs %d bytes, got %d", t, n*dtype.Size(), memory.Size())
	}
	t.device = memory
	return t, nil
}

// DeviceMemory returns the storage of a device tensor and the offset in bytes of its first
// element. For a host tensor the storage is nil.
func (t *Tensor) DeviceMemory() (memory DeviceMemory, offset int) {
	return t.device, t.offset * t.dtype.Size()
}

// Close frees the device memory under t and every view of it. A host tensor needs no closing.
func (t *Tensor) Close() error {
	if t.device == nil {
		return nil
	}
	return t.device.Close()
}

func (t *Tensor) checkHost() error {
	if !t.dtype.Valid() {
		return errors.New("the zero Tensor has no elements: make one with New or FromSlice")
	}
	if t.device != nil {
		return fmt.Errorf("%s is on %s: copy it to the host first", t, t.device.Device())
	}
	return t.checkHeld()
}
