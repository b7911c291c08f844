package conv

import "github.com/kiln/kiln/internal/host/isa"

func slideStrip(_ isa.Level, kind reduction, args *windowArgs) {
	switch kind {
	case depthwise:
		depthwiseNEON(args)
	case maximum:
		maximumNEON(args)
	default:
		averageNEON(args)
	}
}

func rollRow(_ isa.Level, stride int, args *rollingArgs) {
	if stride == 1 {
		roll1NEON(args)
	} else {
		roll2NEON(args)
	}
}

func widePart(_ isa.Level, kind reduction, a Axis, args *wideArgs) {
	wideNEON(args, wideKernel(kind, a))
}

func spread(_ isa.Level, side int, args *transformArgs) {
	if side == 4 {
		spread4NEON(args)
	} else {
		spread2NEON(args)
	}
}

func gather(_ isa.Level, side int, args *transformArgs) {
	if side == 4 {
		gather4NEON(args)
	} else {
		gather2NEON(args)
	}
}
