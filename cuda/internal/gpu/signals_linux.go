//go:build amd64 || arm64

package gpu

import (
	"syscall"
	"unsafe"
)

// signalAction is the kernel's struct sigaction.
type signalAction [4]uint64

// swapAction reads a signal's action, and replaces it unless next is nil. It cannot fail for a valid signal.
func swapAction(signal syscall.Signal, next *signalAction) (previous signalAction) {
	const maskBytes = 8
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&previous)), maskBytes, 0, 0)
	return previous
}

// keepingSignals runs f, and then undoes what NVRTC does to signals. Its first compilation borrows
// three, and puts their handlers back without SA_ONSTACK, so that Go would crash on the next one.
func keepingSignals(f func()) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ} {
		defer swapAction(signal, new(swapAction(signal, nil)))
	}
	f()
}
