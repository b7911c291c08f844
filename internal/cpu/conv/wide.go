//go:build amd64 || arm64

package conv

import "github.com/kiln/kiln/internal/cpu/gemm"

// widePixels is the most pixels of a line that one call of a wide kernel computes.
const widePixels = 8

// wideArgs tells a wide kernel to compute a few pixels of a depthwise convolution.
type wideArgs struct {
	src, weights       *float32 // at the first row and, for src, the first column inside the image
	dst, bias          *float32
	pixels, pixelBytes int
	rows               int // of taps inside the image
	inside             int // a bit for each column of the windows that is inside the image
	rowSkip            int // bytes from the end of those columns to their start in the next row of taps
	lastVector         int // where a pixel's last whole vector starts, in bytes
	hasLow, hasHigh    int
	low, high          float32
}

// sweepWide computes pixels of line y, from column x on.
func (k *windows) sweepWide(image, y, x, pixels int) {
	pixelBytes := 4 * k.channels
	args := wideArgs{
		bias: &k.zeros[0], pixelBytes: pixelBytes, lastVector: pixelBytes - 4*gemm.Lanes(k.level),
		hasLow: gemm.Flag(k.Clamp.HasLow), hasHigh: gemm.Flag(k.Clamp.HasHigh), low: k.Clamp.Low, high: k.Clamp.High,
	}
	if k.Bias != nil {
		args.bias = &k.Bias[0]
	}
	top, rows := k.H.taps(y, 0, k.H.In)
	line := image*k.H.In + y*k.H.Stride - k.H.Pad + top*k.H.Dilation
	step := gemm.EvenPart(pixels, widePixels, 1)
	for end := x + pixels; x < end; x += step {
		args.pixels, args.dst = min(step, end-x), &k.Y[((image*k.H.Out+y)*k.W.Out+x)*k.channels]
		first := x*k.W.Stride - k.W.Pad
		from, to := max(first, 0), min(first+(args.pixels-1)*k.W.Stride+k.W.Kernel, k.W.In)
		if args.rows = 0; rows > 0 && from < to {
			args.src, args.weights = &k.X[(line*k.W.In+from-k.origin)*k.channels], &k.Filter[top*k.W.Kernel*k.channels]
			args.rows, args.inside = rows, 1<<(to-first)-1<<(from-first)
			args.rowSkip = (k.H.Dilation*k.W.In - (to - from)) * pixelBytes
		}
		widePart(k.level, k.W, &args)
	}
}
