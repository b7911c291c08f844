package conv

import "github.com/kiln/kiln/internal/host/isa"

func slideStrip(level isa.Level, kind reduction, args *windowArgs) {
	switch wide := level == isa.AVX512; {
	case kind == depthwise && wide:
		depthwiseAVX512(args)
	case kind == depthwise:
		depthwiseAVX2(args)
	case kind == maximum && wide:
		maximumAVX512(args)
	case kind == maximum:
		maximumAVX2(args)
	case wide:
		averageAVX512(args)
	default:
		averageAVX2(args)
	}
}

func rollRow(level isa.Level, stride int, args *rollingArgs) {
	switch wide := level == isa.AVX512; {
	case stride == 1 && wide:
		roll1AVX512(args)
	case stride == 1:
		roll1AVX2(args)
	case wide:
		roll2AVX512(args)
	default:
		roll2AVX2(args)
	}
}

func widePart(level isa.Level, kind reduction, a Axis, args *wideArgs) {
	if level == isa.AVX512 {
		wideAVX512(args, wideKernel(kind, a))
	} else {
		wideAVX2(args, wideKernel(kind, a))
	}
}

func spread(level isa.Level, side int, args *transformArgs) {
	switch wide := level == isa.AVX512; {
	case side == 4 && wide:
		spread4AVX512(args)
	case side == 4:
		spread4AVX2(args)
	case wide:
		spread2AVX512(args)
	default:
		spread2AVX2(args)
	}
}

func gather(level isa.Level, side int, args *transformArgs) {
	switch wide := level == isa.AVX512; {
	case side == 4 && wide:
		gather4AVX512(args)
	case side == 4:
		gather4AVX2(args)
	case wide:
		gather2AVX512(args)
	default:
		gather2AVX2(args)
	}
}
