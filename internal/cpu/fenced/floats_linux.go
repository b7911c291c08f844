package fenced

import (
	"os"
	"syscall"
	"testing"
	"unsafe"
)

// Floats returns n zeros that last until the test ends.
func Floats(tb testing.TB, n int) []float32 {
	tb.Helper()
	page := os.Getpagesize()
	fence := (4*n + page - 1) / page * page
	memory, err := syscall.Mmap(-1, 0, fence+page, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := syscall.Munmap(memory); err != nil {
			tb.Error(err)
		}
	})
	if err := syscall.Mprotect(memory[fence:], syscall.PROT_NONE); err != nil {
		tb.Fatal(err)
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(&memory[fence-4*n])), n)
}
