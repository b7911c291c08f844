package conv

import (
	"github.com/kiln/kiln/internal/cpu/gemm"
	"github.com/kiln/kiln/internal/cpu/isa"
)

// windowArgs tells a window kernel to compute a strip. Steps are in bytes; a
// skip leads from the end of one row of taps to the start of the next.
type windowArgs struct {
	src, dst, weights, bias, residual *float32
	pixels, channelBytes              int
	srcStep, dstStep                  int // from one output pixel to the next
	rows, cols                        int // of taps; rows is zero for an empty window
	srcColStep, srcRowSkip            int
	weightColStep, weightRowSkip      int
	hasLow, hasHigh                   int
	low, high, divisor                float32
}

func (k *windows) slide(s *strip) {
	if k.level < isa.AVX2 {
		k.slidePortable(s)
		return
	}
	pixel, at := 4*k.channels, s.Row*k.channels+s.Col
	args := windowArgs{
		dst: &k.Y[at], pixels: s.Rows, channelBytes: 4 * s.Cols, srcStep: k.W.Stride * pixel, dstStep: pixel,
		rows: s.tapRows, cols: s.tapCols, divisor: s.divisor,
		srcColStep: k.W.Dilation * pixel, srcRowSkip: (k.H.Dilation*k.W.In - s.tapCols*k.W.Dilation) * pixel,
		weightColStep: pixel, weightRowSkip: (k.W.Kernel - s.tapCols) * pixel,
		hasLow: gemm.Flag(k.Clamp.HasLow), hasHigh: gemm.Flag(k.Clamp.HasHigh), low: k.Clamp.Low, high: k.Clamp.High,
	}
	if s.tapRows > 0 {
		if args.src = &k.X[s.src]; k.kind == depthwise {
			args.weights = &k.Filter[s.weight]
		}
	}
	if k.Bias != nil {
		args.bias = &k.Bias[s.Col]
	}
	if k.Residual != nil {
		args.residual = &k.Residual[at]
	}
	switch wide := k.level == isa.AVX512; {
	case k.kind == depthwise && wide:
		depthwiseAVX512(&args)
	case k.kind == depthwise:
		depthwiseAVX2(&args)
	case k.kind == maximum && wide:
		maximumAVX512(&args)
	case k.kind == maximum:
		maximumAVX2(&args)
	case wide:
		averageAVX512(&args)
	default:
		averageAVX2(&args)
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
