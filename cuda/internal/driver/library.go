// Package driver calls NVIDIA's driver, NVRTC and cuBLASLt. It opens them at run time, so building
// needs no C compiler or toolkit, and a program starts on a machine that has none of them.
package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// The CUDA releases whose interfaces this package follows.
const oldestMajor, newestMajor = 12, 13

// Library is a shared library that was found.
type Library struct {
	Path    string
	Version string
	handle  uintptr
}

// function is an entry point that returns a status, with 0 for success.
type function struct {
	name     string
	address  uintptr
	describe func(status int32) string
}

// Error is a failed call.
type Error struct {
	Call    string
	Status  int32
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s", e.Call, e.Message) }

//go:uintptrescapes
func (f *function) call(args ...uintptr) error {
	if status := int32(callC(f.address, args...)); status != 0 {
		return &Error{f.name, status, f.describe(status)}
	}
	return nil
}

// resolve looks up each function by the name that it is listed under.
func (l *Library) resolve(describe func(int32) string, functions map[string]*function) error {
	for name, f := range functions {
		address, err := findSymbol(l.handle, name)
		if err != nil {
			return fmt.Errorf("%s is too old: %w", l.Path, err)
		}
		*f = function{name, address, describe}
	}
	return nil
}

// cString copies a C string whose address a library returned.
func cString(address uintptr) string {
	start := *(*unsafe.Pointer)(unsafe.Pointer(&address))
	n := 0
	for start != nil && *(*byte)(unsafe.Add(start, n)) != 0 {
		n++
	}
	return string(unsafe.Slice((*byte)(start), n))
}

func terminated(s string) *byte { return &append([]byte(s), 0)[0] }

func versioned(prefix string, major int, suffix string) string {
	return prefix + strconv.Itoa(major) + suffix
}

// findLibrary opens the newest release of a toolkit library that is no newer than major, and that
// prepare accepts. install names the packages that have it, for the error.
func findLibrary(name string, major int, install string, prepare func(*Library) error) (Library, error) {
	var failures []string
	var files []string
	for _, folder := range searchFolders() {
		files = nil
		for release := min(major, newestMajor); release >= oldestMajor; release-- {
			files = append(files, libraryFile(name, release))
			path := filepath.Join(folder, libraryFile(name, release))
			if _, err := os.Stat(path); folder != "" && err != nil {
				continue
			}
			handle, err := openLibrary(path)
			if err != nil && folder == "" {
				continue
			}
			if err == nil {
				library := Library{Path: path, handle: handle}
				if err = prepare(&library); err == nil {
					return library, nil
				}
				closeLibrary(handle) // or the system's search would find it again by its name
			}
			if !slices.Contains(failures, err.Error()) {
				failures = append(failures, err.Error())
			}
		}
	}
	wanted := strings.Join(files, " or ")
	if failures != nil {
		wanted = "usable " + wanted
	}
	missing := fmt.Sprintf("found no %s: install it with %s, or set KILN_CUDA_PATH to its folder", wanted, install)
	return Library{}, errors.New(strings.Join(slices.Insert(failures, 0, missing), "\n"))
}

// searchFolders lists where the toolkit, conda and pip put libraries. The system's own search, "",
// comes after what the user named or activated.
func searchFolders() []string {
	chosen := filepath.SplitList(os.Getenv("KILN_CUDA_PATH"))
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME"} {
		chosen = append(chosen, os.Getenv(variable))
	}
	usual, _ := filepath.Glob("/usr/local/cuda*") // the pattern is well formed
	usual = append(usual, "/opt/cuda")
	for _, bin := range filepath.SplitList(os.Getenv("PATH")) {
		usual = append(usual, filepath.Dir(bin)) // the prefix of a Python or a toolkit on the path
	}
	if home, err := os.UserHomeDir(); err == nil {
		usual = append(usual, filepath.Join(home, ".local"))
	}
	usual = slices.DeleteFunc(usual, func(prefix string) bool { return !filepath.IsAbs(prefix) })
	return slices.Concat(foldersUnder(chosen), []string{""}, foldersUnder(usual))
}

func foldersUnder(prefixes []string) []string {
	var folders []string
	for _, prefix := range prefixes {
		absolute, err := filepath.Abs(prefix)
		if prefix == "" || err != nil {
			continue
		}
		for _, pattern := range []string{
			".", "lib64", "lib", "bin", "bin/x64", "Library/bin",
			"lib/python3*/*-packages/nvidia/*/lib", "Lib/site-packages/nvidia/*/bin", "Lib/site-packages/nvidia/*/bin/x86_64",
		} {
			matches, _ := filepath.Glob(filepath.Join(absolute, pattern)) // a prefix that is no pattern matches nothing
			folders = append(folders, matches...)
		}
	}
	return folders
}
