//go:build linux && (amd64 || arm64)

// Package standin runs tests on stand-ins for libcuda and cuBLASLt, which it compiles from the C in
// testdata with NVIDIA's own headers. They hold their caller to the documented rules. Copies and
// products are computed, and kernels are not. Card 0 has compute capability 9.0, and card 1 has 8.6.
//
// KILN_CUDA_HEADERS lists the headers' folders, one for each release. Without it, tests use those of
// /usr/local/cuda, and skip if anything is missing; with it, they fail.
package standin

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

const (
	driverFile      = "libcuda.so.1"
	headersVariable = "KILN_CUDA_HEADERS"
	builtVariable   = "STANDIN_FOLDER" // set in the process that runs a test's body
)

var scratch string

// Main is the TestMain of a package that calls Run.
func Main(m *testing.M) {
	m.Run()
	os.RemoveAll(scratch)
}

var toolkits = sync.OnceValues(func() (built []toolkit, err error) {
	if scratch, err = os.MkdirTemp("", "standin"); err != nil {
		return nil, err
	}
	for i, prefix := range prefixes() {
		k, err := findToolkit(prefix)
		if err != nil {
			return nil, err
		}
		k.folder = filepath.Join(scratch, fmt.Sprint(i))
		if err := k.build(); err != nil {
			return nil, err
		}
		built = append(built, k)
	}
	return built, nil
})

func prefixes() []string {
	return filepath.SplitList(cmp.Or(os.Getenv(headersVariable), "/usr/local/cuda"))
}

// Need ends a test if err says that something is not installed.
func Need(t *testing.T, err error) {
	t.Helper()
	if err != nil && os.Getenv(headersVariable) != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("skipped, since %s is not set: %v", headersVariable, err)
	}
}

// Run runs body for each release of the headers, and fails if it breaks a rule or leaks. A process
// loads its libraries once, so each run is a new one of the test binary.
func Run(t *testing.T, body func(t *testing.T, s *StandIn)) {
	t.Helper()
	if folder := os.Getenv(builtVariable); folder != "" {
		k, err := findToolkit(os.Getenv(builtVariable + "_HEADERS"))
		Need(t, err)
		k.folder = folder
		t.Run(k.name(), func(t *testing.T) {
			s := attach(t, k)
			t.Cleanup(func() { s.Check(t) })
			body(t, s)
		})
		return
	}
	_, err := exec.LookPath("cc")
	Need(t, err)
	for _, prefix := range prefixes() {
		_, err := findToolkit(prefix)
		Need(t, err)
	}
	built, err := toolkits()
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range built {
		t.Run(k.name(), func(t *testing.T) { runAgain(t, k) })
	}
}

func runAgain(t *testing.T, k toolkit) {
	first := func(variable string) string {
		return variable + "=" + strings.TrimSuffix(k.folder+":"+os.Getenv(variable), ":")
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run="+pattern)
	cmd.Env = append(os.Environ(), builtVariable+"="+k.folder, builtVariable+"_HEADERS="+k.include,
		first("LD_LIBRARY_PATH"), first("KILN_CUDA_PATH"))
	output, err := cmd.CombinedOutput()
	ended := func(verdict string) bool { return bytes.Contains(output, []byte("--- "+verdict+": "+t.Name()+" ")) }
	if err == nil && ended("SKIP") {
		t.Skipf("%s", output)
	} else if err != nil || !ended("PASS") {
		t.Fatalf("%v\n%s", err, output)
	}
}
