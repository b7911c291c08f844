//go:build linux && (amd64 || arm64)

package standin

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

//go:embed testdata
var sources embed.FS

// toolkit is the headers of a CUDA release, and the folder of the stand-in that is built with them.
type toolkit struct {
	include, folder string
	version         int // CUDA_VERSION
}

func (k toolkit) name() string { return fmt.Sprintf("cuda%d.%d", k.major(), k.minor()) }
func (k toolkit) major() int   { return k.version / 1000 }
func (k toolkit) minor() int   { return k.version % 1000 / 10 }

// findToolkit reads the headers in a folder, or in the toolkit or conda environment at that prefix.
func findToolkit(prefix string) (toolkit, error) {
	prefix, err := filepath.Abs(prefix)
	if err != nil {
		return toolkit{}, err
	}
	for _, pattern := range []string{".", "include", "targets/*/include"} {
		headers, _ := filepath.Glob(filepath.Join(prefix, pattern, "cublasLt.h")) // a prefix that is no pattern matches nothing
		for _, header := range headers {
			k := toolkit{include: filepath.Dir(header)}
			text, _ := os.ReadFile(filepath.Join(k.include, "cuda.h"))
			if match := regexp.MustCompile(`#define CUDA_VERSION (\d+)`).FindSubmatch(text); match != nil {
				k.version, err = strconv.Atoi(string(match[1]))
				return k, err
			}
		}
	}
	return toolkit{}, fmt.Errorf("found no cuda.h and cublasLt.h in %s", prefix)
}

// cc runs the C compiler in the stand-in's folder, where the sources are.
func (k toolkit) cc(args ...string) error {
	cmd := exec.Command("cc", append([]string{"-std=gnu11", "-Wall", "-isystem", k.include}, args...)...)
	cmd.Dir = k.folder
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// link builds a shared library. Its own names bind within it, whatever else the process has loaded.
func (k toolkit) link(path string, args ...string) error {
	return k.cc(append([]string{"-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic,-z,defs,-soname," + filepath.Base(path), "-o", path}, args...)...)
}

func (k toolkit) build() error {
	files, err := fs.Sub(sources, "testdata")
	if err = errors.Join(err, os.CopyFS(k.folder, files)); err != nil {
		return err
	}
	if err := k.link(driverFile, "ledger.c", "status.c", "device.c", "context.c", "memory.c", "stream.c", "launch.c"); err != nil {
		return err
	}
	return k.link(fmt.Sprintf("libcublasLt.so.%d", k.major()), "blas_descriptors.c", "blas_matmul.c", driverFile)
}
