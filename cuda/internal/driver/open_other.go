//go:build !windows && !(linux && (amd64 || arm64))

package driver

import (
	"fmt"
	"runtime"
)

const driverFile, companions = "libcuda", "none"

var errPlatform = fmt.Errorf("CUDA does not exist for %s/%s", runtime.GOOS, runtime.GOARCH)

func libraryFile(name string, major int) string { return versioned(name, major, "") }

func openLibrary(string) (uintptr, error) { return 0, errPlatform }

func closeLibrary(uintptr) {}

func findSymbol(uintptr, string) (uintptr, error) { return 0, errPlatform }

func callC(uintptr, ...uintptr) uintptr { panic(errPlatform) }
