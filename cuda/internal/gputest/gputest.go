// Package gputest opens cards for tests, and skips the tests where that cannot be done.
// KILN_REQUIRE=gpu or KILN_REQUIRE=nvrtc turns such a skip into a failure.
package gputest

import (
	"os"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/cuda/internal/sim"
)

func need(t testing.TB, what string, err error) {
	t.Helper()
	switch {
	case err == nil:
	case os.Getenv("KILN_REQUIRE") == what:
		t.Fatalf("needs %s: %v", what, err)
	default:
		t.Skipf("skipped, needs %s: %v", what, err)
	}
}

// Simulating reports whether the environment puts a simulated card in place of a GPU.
func Simulating() bool { return sim.Chosen() != "" }

// Scaled returns how much to test: a simulated card is some 10,000 times slower than a GPU.
func Scaled(onGPU, simulated int) int {
	if Simulating() {
		return simulated
	}
	return onGPU
}

// NeedGPU skips a test unless the machine has a GPU.
func NeedGPU(t testing.TB) *driver.Driver {
	t.Helper()
	d, err := driver.Load()
	need(t, "gpu", err)
	return d
}

// NeedCompiler skips a test unless the machine has NVRTC.
func NeedCompiler(t testing.TB) *driver.Compiler {
	t.Helper()
	nvrtc, err := driver.LoadCompiler()
	need(t, "nvrtc", err)
	return nvrtc
}

// Card opens the first GPU, or the simulated card that the environment names, until the test ends.
func Card(t testing.TB) *gpu.Card {
	t.Helper()
	return open(t, connect(t))
}

func connect(t testing.TB) gpu.Context {
	t.Helper()
	if Simulating() {
		return simulate(t, sim.Chosen())
	}
	context, err := NeedGPU(t).Open(0)
	need(t, "gpu", err)
	return context
}

// Simulated opens a simulated card, such as "sm_90", until the test ends.
func Simulated(t testing.TB, name string) *gpu.Card {
	t.Helper()
	return open(t, simulate(t, name))
}

func simulate(t testing.TB, name string) gpu.Context {
	t.Helper()
	NeedCompiler(t)
	context, err := sim.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	return context
}

// Offline opens a card that only compiles, until the test ends.
func Offline(t testing.TB, context *offline.Context) *gpu.Card {
	t.Helper()
	NeedCompiler(t)
	return open(t, context)
}

func open(t testing.TB, context gpu.Context) *gpu.Card {
	t.Helper()
	card, err := gpu.Open(context)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := card.Release(); err != nil {
			t.Error(err)
		}
	})
	return card
}
