package suppress

import "github.com/kiln/kiln/internal/host/isa"

// assembly reports whether the level has any.
func assembly(level isa.Level, q *query) bool {
	if level == isa.NEON {
		overlapNEON(q)
	}
	return level == isa.NEON
}
