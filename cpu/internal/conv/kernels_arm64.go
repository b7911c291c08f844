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

func widePart(_ isa.Level, a Axis, args *wideArgs) {
	switch {
	case a.Kernel == 3 && a.Stride == 1:
		grouped3Stride1NEON(args)
	case a.Kernel == 3:
		grouped3Stride2NEON(args)
	case a.Kernel == 5 && a.Stride == 1:
		wide5Stride1NEON(args)
	case a.Kernel == 5:
		wide5Stride2NEON(args)
	case a.Stride == 1:
		wide7Stride1NEON(args)
	default:
		wide7Stride2NEON(args)
	}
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
