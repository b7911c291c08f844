package vision

import (
	"image"
	"image/color"
	"math"
)

// smoothed reads an image whose chroma may be halved, interpolating it as ONNX requires.
// The image package would repeat it, and would take WebP's video range for JPEG's full one.
type smoothed struct {
	*image.YCbCr
	webp bool
}

func (s smoothed) At(x, y int) color.Color {
	luma, blue, red := s.Y[s.YOffset(x, y)], s.chroma(s.Cb, x, y), s.chroma(s.Cr, x, y)
	if s.webp {
		return fromVideoRange(int(luma), int(blue), int(red))
	}
	u, v := float64(blue)-128, float64(red)-128
	shifted := func(by float64) uint8 { return clampByte(int(luma) + int(math.Floor(by+0.5))) }
	return color.NRGBA{R: shifted(1.402 * v), G: shifted(-0.34414*u - 0.71414*v), B: shifted(1.772 * u), A: math.MaxUint8}
}

// chroma weighs a pixel's own sample three to one against the next nearest, on each halved axis.
func (s smoothed) chroma(plane []uint8, x, y int) uint8 {
	nearX, nearY := neighbour(x, s.Rect.Dx()), neighbour(y, s.Rect.Dy())
	var half int // in sixteenths. JPEG rounds halves up and down in turn.
	switch s.SubsampleRatio {
	case image.YCbCrSubsampleRatio420:
		if half = 8; !s.webp {
			half -= x % 2
		}
	case image.YCbCrSubsampleRatio422:
		half, nearY = 4+x%2*4, y
	case image.YCbCrSubsampleRatio440:
		half, nearX = 4+y%2*4, x
	default:
		return plane[s.COffset(x, y)]
	}
	at := func(x, y int) int { return int(plane[s.COffset(x, y)]) }
	return uint8((9*at(x, y) + 3*at(nearX, y) + 3*at(x, nearY) + at(nearX, nearY) + half) / 16)
}

// neighbour returns the adjacent pixel that belongs to another pair, or the pixel itself at an edge.
func neighbour(i, size int) int { return min(max(i-1+i%2*2, 0), size-1) }

// fromVideoRange applies BT.601 in the fixed point of WebP's reference decoder.
func fromVideoRange(y, u, v int) color.NRGBA {
	times := func(sample, factor int) int { return sample * factor >> 8 }
	shifted := func(by int) uint8 { return clampByte((times(y, 19077) + by) >> 6) }
	return color.NRGBA{
		R: shifted(times(v, 26149) - 14234), G: shifted(8708 - times(u, 6419) - times(v, 13320)),
		B: shifted(times(u, 33050) - 17685), A: math.MaxUint8,
	}
}

func clampByte(n int) uint8 { return uint8(min(max(n, 0), math.MaxUint8)) }
