package hostmem

import (
	"syscall"
	"unsafe"
)

// adviseHuge covers the whole huge pages around data, since a page that is partly outside the
// advice stays small. The advice changes no contents, and a refusal costs only speed.
func adviseHuge(data []byte) {
	const hugePage = 2 << 20
	start := uintptr(unsafe.Pointer(unsafe.SliceData(data)))
	from, to := start&^(hugePage-1), (start+uintptr(len(data))+hugePage-1)&^(hugePage-1)
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, from, to-from, syscall.MADV_HUGEPAGE)
}
