//go:build amd64 || arm64

package driver

import "github.com/ebitengine/purego"

const driverFile = "libcuda.so.1"

func libraryFile(name string, major int) string { return versioned("lib"+name+".so.", major, "") }

// companions matches the files that a library opens by name, which the system finds only if they
// are already loaded.
const companions = "libnvrtc-builtins.so.*"

func openLibrary(path string) (uintptr, error) {
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func closeLibrary(handle uintptr) { _ = purego.Dlclose(handle) } // the handle is valid

func findSymbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }

//go:uintptrescapes
func callC(address uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(address, args...)
	return result
}
