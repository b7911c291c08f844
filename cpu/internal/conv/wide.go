//go:build amd64 || arm64

package conv

import "github.com/kiln/kiln/cpu/internal/gemm"

// wideArgs tells a wide kernel to compute a few pixels, a vector of channels at a time. Steps are in bytes.
type wideArgs struct {
	src, weights                  *float32 // at the first row and, for src, the first column inside the image
	dst, bias                     *float32
	pixels                        int
	srcStep, dstStep, tapStep     int // to the next column
	planes, rows                  int // of taps inside the image
	inside                        int // a bit for each column of the windows that is inside the image
	srcRowSkip, weightRowSkip     int // to the next row of taps, from past a group's inputs if there are groups
	srcPlaneSkip, weightPlaneSkip int // from past a plane's last row of taps
	lastVector                    int // where a pixel's last whole vector starts
	hasLow, hasHigh               int
	low, high                     float32

	// Only the grouped and the mixed kernels read these.
	residual                       *float32
	inputs                         int // of a group
	srcGroupStep, weightsGroupStep int
	picks                          *int32
}

// sweepWide computes pixels of a line, from column x on.
func (k *windows) sweepWide(line, x, pixels int) {
	vector := 4 * gemm.Lanes(k.level)
	args := wideArgs{
		bias: &k.zeros[0], srcStep: 4 * k.inChannels, dstStep: 4 * k.channels, tapStep: 4 * k.channels,
		srcRowSkip: 4 * k.H.Dilation * k.W.In * k.inChannels, weightRowSkip: 4 * k.W.Kernel * k.channels, lastVector: 4*k.channels - vector,
		hasLow: gemm.Flag(k.Clamp.HasLow), hasHigh: gemm.Flag(k.Clamp.HasHigh), low: k.Clamp.Low, high: k.Clamp.High,
	}
	t := k.lineTaps(line)
	switch k.kind {
	case mixed:
		args.inputs, args.picks, args.tapStep = k.inputs, &k.picks[0], k.inputs*args.dstStep
		args.weightRowSkip = (k.W.Kernel - 1) * args.tapStep
	case grouped:
		args.inputs, args.srcGroupStep, args.tapStep = k.inputs, 4*k.inputs, k.inputs*vector
		args.weightsGroupStep = k.taps() * args.tapStep
		args.srcRowSkip, args.weightRowSkip = args.srcRowSkip-args.srcGroupStep, (k.W.Kernel-1)*args.tapStep
	}
	if k.Bias != nil {
		args.bias = &k.Bias[0]
	}
	args.rows, args.srcPlaneSkip, args.weightPlaneSkip = t.rows, k.planeSkip(t)*k.W.In*args.srcStep, (k.H.Kernel-t.rows)*k.W.Kernel*args.tapStep
	step := gemm.EvenPart(pixels, widePixels, 1)
	for end := x + pixels; x < end; x += step {
		at := (line*k.W.Out + x) * k.channels
		if args.pixels, args.dst = min(step, end-x), &k.Y[at]; k.Residual != nil {
			args.residual = &k.Residual[at]
		}
		first := x*k.W.Stride - k.W.Pad
		from, to := max(first, 0), min(first+(args.pixels-1)*k.W.Stride+k.W.Kernel, k.W.In)
		if args.planes = 0; t.planes > 0 && from < to {
			args.src, args.weights = &k.X[(t.line*k.W.In+from-k.origin)*k.inChannels], &k.Filter[t.row*k.W.Kernel*args.tapStep/4]
			args.planes, args.inside = t.planes, 1<<(to-first)-1<<(from-first)
		}
		widePart(k.level, k.kind, k.W, &args)
	}
}

// wideKernel returns a kernel's place in the generator's list.
func wideKernel(kind reduction, a Axis) int {
	if kind == depthwise {
		return a.Kernel - 3 + a.Stride - 1
	}
	return 6 + 2*int(kind-grouped) + a.Stride - 1
}
