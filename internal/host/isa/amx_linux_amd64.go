package isa

import (
	"sync"
	"syscall"

	"golang.org/x/sys/cpu"
)

// HasAMX reports whether tiles may be multiplied, of bfloat16 at least. Linux makes a process ask first, and its
// signal frames then grow by 8 KB, so this is called only by code that will use them.
var HasAMX = sync.OnceValue(func() bool {
	const requestPermission, tileData = 0x1023, 18
	if x := &cpu.X86; !x.HasAMXTile || !x.HasAMXBF16 || !x.HasAVX512BF16 {
		return false
	}
	_, _, errno := syscall.RawSyscall(syscall.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
})
