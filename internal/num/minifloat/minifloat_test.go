package minifloat

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/x448/float16"
)

func TestEveryPatternRoundTrips(t *testing.T) {
	for f, largest := range map[Format]float64{
		Float16: 65504, BFloat16: 0x1.fep127, E4M3FN: 448, E4M3FNUZ: 240, E5M2: 57344, E5M2FNUZ: 57344, E2M1: 6,
		E2M3: 7.5, E3M2: 28,
	} {
		for pattern := range 2 * f.signBit() {
			x := f.Decode(uint16(pattern))
			if got := f.Encode(x, false); int(got) != pattern && (!math.IsNaN(x) || !math.IsNaN(f.Decode(got))) {
				t.Fatalf("%v: pattern %#x is %v, which encodes as %#x", f, pattern, x, got)
			}
		}
		if got := f.Decode(f.Encode(math.Inf(-1), true)); got != -largest {
			t.Errorf("%v: -Inf saturates to %v, want %v", f, got, -largest)
		}
	}
}

func TestFloat16AgreesWithAnIndependentLibrary(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 200000 {
		x := math.Float32frombits(rng.Uint32() &^ (rng.Uint32N(2) * 0xFFF))
		if got, want := Float16.Encode(float64(x), false), float16.Fromfloat32(x); got != want.Bits() && !want.IsNaN() {
			t.Fatalf("%v: got %#x, want %#x", x, got, want.Bits())
		}
	}
}

func TestE8M0Rounding(t *testing.T) {
	for mode, want := range map[Rounding][2]float64{Up: {4, 4}, Down: {2, 2}, Nearest: {2, 4}} {
		for i, x := range []float64{2.5, 3} {
			if got := DecodeE8M0(EncodeE8M0(x, true, mode)); got != want[i] {
				t.Errorf("mode %d of %v: got %v, want %v", mode, x, got, want[i])
			}
		}
	}
}
