//go:build amd64 || arm64

package conv

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/internal/host/isa"
)

// windowArgs tells a window kernel to compute a strip. Steps are in bytes; a
// skip leads from the end of one row or plane of taps to the start of the next.
type windowArgs struct {
	src, dst, weights, bias, residual             *float32
	pixels, channelBytes                          int
	srcStep, dstStep                              int // from one output pixel to the next
	planes, rows, cols                            int // of taps; planes is zero for an empty window
	srcColStep, srcRowSkip, srcPlaneSkip          int
	weightColStep, weightRowSkip, weightPlaneSkip int
	hasLow, hasHigh                               int
	low, high, divisor                            float32
}

func (k *windows) slide(s *strip) {
	if k.level == isa.Generic {
		k.slidePortable(s)
		return
	}
	pixel, inPixel, at := 4*k.channels, 4*k.inChannels, s.Row*k.channels+s.Col
	var args windowArgs // a literal would be built elsewhere, and copied
	args.dst, args.pixels, args.channelBytes, args.srcStep, args.dstStep = &k.Y[at], s.Rows, 4*s.Cols, k.W.Stride*inPixel, pixel
	args.planes, args.rows, args.cols, args.divisor = s.planes, s.rows, s.cols, s.divisor
	args.weightColStep, args.weightRowSkip, args.weightPlaneSkip = pixel, (k.W.Kernel-s.cols)*pixel, (k.H.Kernel-s.rows)*k.W.Kernel*pixel
	args.srcColStep = k.W.Dilation*inPixel + k.byTaps*args.weightColStep
	args.srcRowSkip = (k.H.Dilation*k.W.In-s.cols*k.W.Dilation)*inPixel + k.byTaps*args.weightRowSkip
	args.srcPlaneSkip = k.planeSkip(s.lineTaps)*k.W.In*inPixel + k.byTaps*args.weightPlaneSkip
	args.hasLow, args.hasHigh, args.low, args.high = gemm.Flag(k.Clamp.HasLow), gemm.Flag(k.Clamp.HasHigh), k.Clamp.Low, k.Clamp.High
	if s.planes > 0 {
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
	if k.together > 0 && s.Rows > 1 && s.planes > 0 {
		k.slideTogether(s, &args)
		return
	}
	slideStrip(k.level, k.kind, &args)
}

// slideTogether computes a strip with vectors along the line, as if it had fewer pixels of more channels.
func (k *windows) slideTogether(s *strip, args *windowArgs) {
	values := k.together * k.channels
	if args.srcStep, args.dstStep = 4*values, 4*values; k.kind == depthwise {
		args.weights, args.weightColStep = &k.repeated[s.weight*k.together], 4*values
		args.weightRowSkip, args.weightPlaneSkip = args.weightRowSkip*k.together, args.weightPlaneSkip*k.together
		if k.Bias != nil {
			args.bias = &k.repeated[k.taps()*values]
		}
	}
	args.pixels, args.channelBytes = s.Rows/k.together, 4*values
	slideStrip(k.level, k.kind, args)
	if done, at := args.pixels*values, s.Row*k.channels; done < s.Rows*k.channels {
		args.src, args.dst, args.pixels, args.channelBytes = &k.X[s.src+done], &k.Y[at+done], 1, 4*(s.Rows*k.channels-done)
		if k.Residual != nil {
			args.residual = &k.Residual[at+done]
		}
		slideStrip(k.level, k.kind, args)
	}
}

// rollingArgs tells a rolling kernel to compute part of a row of a 3x3 depthwise convolution.
type rollingArgs struct {
	rows               [3]*float32 // the first column inside the image, or zeros for a row of padding
	steps              [3]int      // bytes to the next column
	dst, weights, bias *float32
	pixels, pixelBytes int
	lastVector         int // where a pixel's last whole vector starts, in bytes
	ahead              int // bytes to the rows that the next call will read
	hasFirst, hasLast  int // whether the outer columns are inside the image
	low, high          float32
}

func (k *windows) roll(image, y, x, pixels int) {
	pixelBytes := 4 * k.channels
	args := rollingArgs{
		weights: &k.Filter[0], bias: &k.zeros[0], pixelBytes: pixelBytes,
		lastVector: pixelBytes - 4*gemm.Lanes(k.level), ahead: k.H.Stride * k.W.In * pixelBytes,
	}
	args.low, args.high = k.Clamp.Bounds()
	if k.Bias != nil {
		args.bias = &k.Bias[0]
	}
	// Each vector of channels is a pass over the pixels, so those of one call should stay in the cache.
	step := gemm.EvenPart(pixels, 64, 1)
	for end := x + pixels; x < end; x += step {
		args.pixels, args.dst = min(step, end-x), &k.Y[((image*k.H.Out+y)*k.W.Out+x)*k.channels]
		first := x*k.W.Stride - k.W.Pad
		args.hasFirst, args.hasLast = gemm.Flag(first >= 0), gemm.Flag(first+(args.pixels-1)*k.W.Stride+2 < k.W.In)
		for r := range args.rows {
			args.rows[r], args.steps[r] = &k.zeros[0], 0
			if row := y*k.H.Stride - k.H.Pad + r*k.H.Dilation; row >= 0 && row < k.H.In {
				args.rows[r], args.steps[r] = &k.X[((image*k.H.In+row)*k.W.In+max(first, 0)-k.origin)*k.channels], pixelBytes
			}
		}
		rollRow(k.level, k.W.Stride, &args)
	}
}
