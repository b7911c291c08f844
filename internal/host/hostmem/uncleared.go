package hostmem

import "unsafe"

// mallocgc is the allocator behind make. Without a type, its block holds no pointers. Go has no
// other way to memory that is not cleared, and keeps this signature: see go.dev/issue/67401.
//
//go:linkname mallocgc runtime.mallocgc
func mallocgc(size uintptr, elementType unsafe.Pointer, cleared bool) unsafe.Pointer

// uncleared returns a block that only the caller refers to. A large one starts on a page.
func uncleared(size int) []byte {
	return unsafe.Slice((*byte)(mallocgc(uintptr(size), nil, false)), size)
}
