package blend

import "github.com/kiln/kiln/internal/host/isa"

// assembly reports whether the level has any. The calls are direct, so that args stays on the stack.
func assembly(level isa.Level, op Op, args *call) bool {
	switch {
	case level != isa.NEON:
		return false
	case op == Sum:
		sumNEON(args)
	case op == Greatest:
		greatestNEON(args)
	default:
		distanceNEON(args)
	}
	return true
}
