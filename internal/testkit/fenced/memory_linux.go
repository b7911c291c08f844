package fenced

import (
	"os"
	"syscall"

	"github.com/kiln/kiln/ops"
)

// allocate returns zeros that end at an unreadable page, or start after one.
func allocate(size int, atStart bool) (data []byte, free func()) {
	page := os.Getpagesize()
	inside := (size/page + 1) * page
	memory := ops.Must(syscall.Mmap(-1, 0, inside+2*page, syscall.PROT_NONE, syscall.MAP_ANON|syscall.MAP_PRIVATE))
	ops.Must0(syscall.Mprotect(memory[page:page+inside], syscall.PROT_READ|syscall.PROT_WRITE))
	start := page + inside - size
	if atStart {
		start = page
	}
	return memory[start : start+size], func() { ops.Must0(syscall.Munmap(memory)) }
}
