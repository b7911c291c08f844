package sampling

import (
	"math"
	"testing"
)

func TestPortableExpAndLog(t *testing.T) {
	if PortableExp(0) != 1 || PortableExp(math.Inf(-1)) != 0 {
		t.Errorf("exp(0) = %v and exp(-Inf) = %v", PortableExp(0), PortableExp(math.Inf(-1)))
	}
	for x := 0x1p-53; x < 64; x *= 1.003 {
		for name, pair := range map[string][2]float64{
			"exp(-x)":  {PortableExp(-x), math.Exp(-x)},
			"log(x)":   {portableLog(x), math.Log(x)},
			"log|1-x|": {portableLog(math.Abs(1 - x)), math.Log(math.Abs(1 - x))},
		} {
			if !(math.Abs(pair[0]-pair[1]) <= 1e-14*math.Abs(pair[1])) {
				t.Fatalf("%s at %v: got %v, want %v", name, x, pair[0], pair[1])
			}
		}
	}
}
