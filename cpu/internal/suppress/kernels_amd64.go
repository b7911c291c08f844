package suppress

import "github.com/kiln/kiln/internal/host/isa"

// assembly reports whether the level has any.
func assembly(level isa.Level, q *query) bool {
	switch level {
	case isa.AVX512:
		overlapAVX512(q)
	case isa.AVX2:
		overlapAVX2(q)
	}
	return level >= isa.AVX2
}
