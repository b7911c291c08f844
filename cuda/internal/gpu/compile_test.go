package gpu

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/ops"
)

const source = `extern "C" __global__ void k(int* p) { *p = 1; }`

var turing = driver.Properties{Capability: 75, Multiprocessors: 40, SharedPerBlock: 64 << 10}

func TestDamagedCacheIsRebuilt(t *testing.T) {
	t.Setenv("KILN_CACHE", t.TempDir())
	c := newCompiler(turing, false)
	if c.missing != nil {
		t.Skipf("skipped, needs nvrtc: %v", c.missing)
	}
	want := ops.Must(c.image("k", source))
	stored := ops.Must(filepath.Glob(filepath.Join(c.folder, "cuda", "*", "*")))
	if len(stored) != 1 {
		t.Fatalf("the cache holds %q, want one file", stored)
	}
	whole := ops.Must(os.ReadFile(stored[0]))
	flipped := bytes.Clone(whole)
	flipped[len(flipped)/2] ^= 1
	for name, damaged := range map[string][]byte{"empty": nil, "cut short": whole[:len(whole)/2], "one bit": flipped} {
		ops.Must0(os.WriteFile(stored[0], damaged, 0o600))
		if got := ops.Must(c.image("k", source)); !bytes.Equal(got, want) || !bytes.Equal(ops.Must(os.ReadFile(stored[0])), whole) {
			t.Errorf("%s: the kernel or its file was not restored", name)
		}
	}

	c.folder = stored[0] // a file, so nothing can be written under it
	if got, err := c.image("k", source); err != nil || !bytes.Equal(got, want) {
		t.Errorf("without a usable cache: %v", err)
	}
	if _, err := (&Card{compiler: c}).Precompile(); err == nil {
		t.Error("a kernel that was not stored passes for precompiled")
	}
	if _, err := c.image("k", "nonsense"); err == nil || !strings.Contains(err.Error(), "nonsense") {
		t.Errorf("got %v, want the compiler's log", err)
	}
}

func TestWithoutNVRTCTheDriverDecidesWhichReleaseIsLoaded(t *testing.T) {
	c := &compiler{card: turing, folder: t.TempDir(), missing: errors.New("install it")}
	check := func(driverMajor int, want string, complaints ...string) {
		t.Helper()
		c.driverMajor = driverMajor
		got, err := c.precompiled("k-0")
		if string(got) != want || (err == nil) != (want != "") {
			t.Fatalf("a driver for CUDA %d got %q and %v, want %q", driverMajor, got, err, want)
		}
		for _, complaint := range complaints {
			if !strings.Contains(err.Error(), complaint) {
				t.Errorf("%q lacks %q", err, complaint)
			}
		}
	}
	check(13, "", "k-0 is not in the cache", "kiln precompile MODEL --card 7.5,40,64", "install it")
	ops.Must0(c.write("13.0", "k-0", []byte("13.0")))
	check(13, "13.0")
	check(12, "", "NVRTC 13.0 compiled it, and the driver is for CUDA 12")
	for _, release := range []string{"12.9", "12.10"} {
		ops.Must0(c.write(release, "k-0", []byte(release)))
	}
	check(13, "13.0")
	check(12, "12.10")
	ops.Must0(os.Truncate(filepath.Join(c.folder, "cuda", "12.10", "k-0"), 35))
	check(12, "12.9")
	ops.Must0(os.RemoveAll(filepath.Join(c.folder, "cuda", "12.9")))
	check(12, "", "damaged")
}

func TestDivisorDividesEvery31BitNumber(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 200000 {
		value := 1 + rng.Uint32()>>(1+rng.IntN(31))
		d := newDivisor(int(value))
		random := rng.Uint32() >> 1
		for _, n := range []uint32{0, value - 1, random, random / value * value, 1<<31 - 1} {
			if got := (uint32(uint64(n)*uint64(d.Multiplier)>>32) + n) >> d.Shift; got != n/value {
				t.Fatalf("%d/%d: got %d", n, value, got)
			}
		}
	}
}
