package driver

import (
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

const driverFile = "nvcuda.dll"

func libraryFile(name string, major int) string {
	if name == "nvrtc" {
		return versioned("nvrtc64_", major, "0_0.dll")
	}
	return versioned(name+"64_", major, ".dll")
}

const companions = "nvrtc-builtins64_*.dll"

// openLibrary never searches the current folder.
func openLibrary(path string) (uintptr, error) {
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.IsAbs(path) {
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	handle, err := windows.LoadLibraryEx(path, 0, flags)
	return uintptr(handle), err
}

func closeLibrary(handle uintptr) { _ = windows.FreeLibrary(windows.Handle(handle)) } // the handle is valid

func findSymbol(library uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), name)
}

//go:uintptrescapes
func callC(address uintptr, args ...uintptr) uintptr {
	result, _, _ := syscall.SyscallN(address, args...)
	return result
}
