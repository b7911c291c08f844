package blend

import "github.com/kiln/kiln/internal/host/isa"

// assembly reports whether the level has any. The calls are direct, so that args stays on the stack.
func assembly(level isa.Level, op Op, args *call) bool {
	switch wide := level == isa.AVX512; {
	case level < isa.AVX2:
		return false
	case op == Sum && wide:
		sumAVX512(args)
	case op == Sum:
		sumAVX2(args)
	case op == Greatest && wide:
		greatestAVX512(args)
	case op == Greatest:
		greatestAVX2(args)
	case wide:
		distanceAVX512(args)
	default:
		distanceAVX2(args)
	}
	return true
}
