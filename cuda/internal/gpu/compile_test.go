package gpu

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/internal/ops"
)

func TestDamagedCacheIsRebuilt(t *testing.T) {
	nvrtc, err := driver.LoadCompiler()
	if err != nil {
		t.Skipf("skipped, needs nvrtc: %v", err)
	}
	t.Setenv("KILN_CACHE", t.TempDir())
	c := newCompiler(nvrtc, 75)
	const source = `extern "C" __global__ void k(int* p) { *p = 1; }`
	want := ops.Must(c.image("k", source))
	stored := ops.Must(filepath.Glob(filepath.Join(c.folder, "cuda", "*")))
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
	if _, err := c.image("k", "nonsense"); err == nil || !strings.Contains(err.Error(), "nonsense") {
		t.Errorf("got %v, want the compiler's log", err)
	}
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
