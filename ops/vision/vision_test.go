package vision

import (
	"image"
	"image/png"
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestDetection(t *testing.T) {
	// The first two overlap by exactly a half; the second has its corners the other way round.
	boxes, scores := optest.Of([]float32{0, 0, 1, 2, 1, 1, 0, 0, 5, 5, 6, 6}, 1, 3, 4), optest.Of([]float32{1, 1, 0}, 1, 1, 3)
	selected := func(triples ...int64) optest.Values { return optest.Values{optest.Of(triples, len(triples)/3, 3)} }
	all, region := optest.Ints(math.MaxInt64), func(corners ...float32) *tensor.Tensor { return optest.Of(corners, 1, 4) }
	x, first := optest.Iota(1, 1, 3, 3), optest.Ints(0)
	pooled := func(value float32) optest.Values { return optest.Values{optest.Of([]float32{value}, 1, 1, 1, 1)} }
	optest.Run(t, []optest.Case{
		{Op: "NonMaxSuppression", Name: "at both thresholds", In: optest.Values{boxes, scores, all, optest.Floats(0.5), optest.Floats(0)}, Want: selected(0, 0, 0, 0, 0, 1)},
		{Op: "NonMaxSuppression", Name: "a tie goes to the first", In: optest.Values{boxes, scores, all, optest.Floats()}, Want: selected(0, 0, 0, 0, 0, 2)},
		{Op: "NonMaxSuppression", Name: "no limit given", In: optest.Values{boxes, scores}, Want: selected()},
		{Op: "NonMaxSuppression", Name: "no boxes", In: optest.Values{optest.Iota(1, 0, 4), optest.Iota(1, 2, 0), all}, Want: selected()},
		{Op: "NonMaxSuppression", In: optest.Values{boxes, optest.Iota(1, 1, 2)}, Err: "boxes has shape"},
		{Op: "NonMaxSuppression", In: optest.Values{boxes, scores, all, optest.Floats(2)}, Err: "want 0 to 1"},
		{Op: "RoiAlign", In: optest.Values{x, region(0, 0, 2, 2), first}, Want: pooled(2)},
		{Op: "RoiAlign", Name: "unshifted", Opset: 10, In: optest.Values{x, region(0, 0, 2, 2), first}, Want: pooled(4)},
		{Op: "RoiAlign", Name: "outside", Attrs: graph.Attrs{"mode": "max"}, In: optest.Values{x, region(8, 8, 9, 9), first}, Want: pooled(0)},
		{Op: "RoiAlign", Name: "reversed", In: optest.Values{x, region(2, 2, 0, 0), first}, Want: pooled(0)},
		{Op: "RoiAlign", In: optest.Values{x, region(0, 0, 1e30, 1), first}, Err: "samples along each bin"},
		{Op: "RoiAlign", In: optest.Values{x, region(0, 0, 1, 1), optest.Ints(1)}, Err: "names image 1 of 1"},
	}...)
}

func TestImageDecoder(t *testing.T) {
	decodes := func(name, file, format string, pixels []uint8, shape ...int) optest.Case {
		return optest.Case{Op: "ImageDecoder", Name: name, Attrs: graph.Attrs{"pixel_format": format},
			In: optest.Values{optest.Of([]uint8(file))}, Want: optest.Values{optest.Of(pixels, shape...)}}
	}
	var transparent strings.Builder
	if err := png.Encode(&transparent, &image.NRGBA{Pix: []uint8{10, 20, 30, 0}, Stride: 4, Rect: image.Rect(0, 0, 1, 1)}); err != nil {
		t.Fatal(err)
	}
	optest.Run(t,
		decodes("drops alpha", transparent.String(), "BGR", []uint8{30, 20, 10}, 1, 1, 3),
		decodes("truncated PNG", transparent.String()[:40], "RGB", nil, 0, 0, 3),
		decodes("plain bits", "P1 # note\n2 1 01", "Grayscale", []uint8{255, 0}, 1, 2, 1),
		decodes("packed bits", "P4 2 2\n\x80\x40", "Grayscale", []uint8{0, 255, 255, 0}, 2, 2, 1),
		decodes("plain colours", "P3 1 1 5 5 0 1", "RGB", []uint8{255, 0, 51}, 1, 1, 3),
		decodes("wide greys", "P5 1 1 1000\n\x00\xc8", "RGB", []uint8{51, 51, 51}, 1, 1, 3),
		decodes("luma", "P6 1 1 255\n\xff\x00\x00", "Grayscale", []uint8{76}, 1, 1, 1),
		decodes("truncated PPM", "P6 1 1 255\n\xff", "RGB", nil, 0, 0, 3),
		decodes("a size that the file cannot hold", "P5 99999 99999 255\n\x00", "RGB", nil, 0, 0, 3),
		optest.Case{Op: "ImageDecoder", In: optest.Values{optest.Of([]uint8("\xff\x4f\xff\x51"))}, Err: "JPEG 2000"},
	)
}

func TestChroma(t *testing.T) {
	planes := image.NewYCbCr(image.Rect(0, 0, 4, 1), image.YCbCrSubsampleRatio422)
	planes.Cb = []uint8{2, 4}
	for x, want := range []uint8{2, 3, 3, 4} { // 2.5 rounds up and 3.5 down
		if got := (smoothed{YCbCr: planes}).chroma(planes.Cb, x, 0); got != want {
			t.Errorf("chroma at %d is %d, want %d", x, got, want)
		}
	}
	if black, white := fromVideoRange(16, 128, 128), fromVideoRange(235, 128, 128); luma(black) != 0 || luma(white) != 255 {
		t.Errorf("the ends of the video range are %v and %v", black, white)
	}
}
