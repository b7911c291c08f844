//go:build !linux

package fenced

import (
	"unsafe"

	"github.com/kiln/kiln/exec/device"
)

// allocate returns zeros. Only Linux has the fence.
func allocate(size int, _ bool) (data []byte, free func()) {
	return unsafe.Slice((*byte)(device.AllocHost(size).Host), size), func() {}
}
