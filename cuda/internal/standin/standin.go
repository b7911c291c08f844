//go:build linux && (amd64 || arm64)

package standin

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebitengine/purego"
)

// StandIn controls the libraries that a test runs on.
type StandIn struct {
	Major, Minor int // of the headers, and so of the driver

	// CreateContext is cuCtxCreate, as another library would call it, and DestroyContext is cuCtxDestroy.
	CreateContext  func(ordinal int32) uintptr
	DestroyContext func(handle uintptr) int32

	toolkit               toolkit
	broken, decoded, live func() string
	refuse                func(call, status string) bool
	setVersion            func(int32)
}

func attach(t *testing.T, k toolkit) *StandIn {
	library, err := purego.Dlopen(driverFile, purego.RTLD_NOW)
	if err != nil {
		t.Fatal(err)
	}
	s := &StandIn{Major: k.major(), Minor: k.minor(), toolkit: k}
	for name, function := range map[string]any{
		"standin_broken": &s.broken, "standin_decoded": &s.decoded, "standin_live": &s.live, "standin_refuse": &s.refuse,
		"standin_create_context": &s.CreateContext, "cuCtxDestroy_v2": &s.DestroyContext, "standin_set_version": &s.setVersion,
	} {
		purego.RegisterLibFunc(function, library, name)
	}
	return s
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// Broken returns the rules that were broken since it was last called, and forgives them.
func (s *StandIn) Broken() []string { return lines(s.broken()) }

// Decoded returns, since it was last called, how the libraries read their calls. Queued work has its
// line when it runs, which is when its stream is waited for.
func (s *StandIn) Decoded() []string { return lines(s.decoded()) }

// Live returns the kind of everything that is not yet freed, in alphabetical order.
func (s *StandIn) Live() []string { return slices.Sorted(slices.Values(lines(s.live()))) }

// Check fails a test if a rule was broken, or if anything is live.
func (s *StandIn) Check(t *testing.T) {
	t.Helper()
	// cuBLASLt's descriptors are freed in the background, after a collection.
	for deadline := time.Now().Add(5 * time.Second); len(s.Live()) > 0 && !t.Failed() && time.Now().Before(deadline); {
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
	if live := s.Live(); len(live) > 0 {
		t.Errorf("leaked %q", live)
	}
	for _, rule := range slices.Compact(s.Broken()) {
		t.Errorf("broke a rule in %s", rule)
	}
}

// Refuse makes the entry point with a symbol return the status with a name, while during runs.
func (s *StandIn) Refuse(symbol, status string, during func()) {
	defer s.refuse("", "")
	if !s.refuse(symbol, status) {
		panic("the stand-in does not know " + status)
	}
	during()
}

// SetDriverVersion has the driver claim another release. Call it before the driver is loaded.
func (s *StandIn) SetDriverVersion(major, minor int) { s.setVersion(int32(major*1000 + minor*10)) }

// NVRTC returns a new folder with an NVRTC that claims a release, and compiles nothing.
func (s *StandIn) NVRTC(t *testing.T, major, minor int) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), fmt.Sprintf("libnvrtc.so.%d", major))
	if err := s.toolkit.link(path, fmt.Sprint("-DMAJOR=", major), fmt.Sprint("-DMINOR=", minor), "nvrtc.c"); err != nil {
		t.Fatal(err)
	}
	return filepath.Dir(path)
}

// Assert returns an error unless constant expressions in C are all true of the headers.
func (s *StandIn) Assert(t *testing.T, expressions ...string) error {
	source := "#include <stddef.h>\n#include <cuda.h>\n#include <cublasLt.h>\n#include <nvrtc.h>\n"
	for _, e := range expressions {
		source += fmt.Sprintf("_Static_assert(%s, %q);\n", e, e)
	}
	path := filepath.Join(t.TempDir(), "assert.c")
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	return s.toolkit.cc("-fsyntax-only", path)
}
