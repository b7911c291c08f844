// Package picture reads pictures, and prepares them for a model. The names that docs/media.md shows
// are promised.
package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // the formats that image.Decode knows
	_ "image/jpeg"
	_ "image/png"
	"os"
	"slices"

	"github.com/bep/imagemeta"
	"github.com/gen2brain/jpegli"
	_ "golang.org/x/image/bmp"
	"golang.org/x/image/draw"
	"golang.org/x/image/math/f64"
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"

	"github.com/kiln/kiln/internal/host/hostmem"
)

// These keep a small file, or a slip in a size, from asking for all memory.
const (
	maxPixels = 1 << 28
	maxSide   = 1 << 16
	// Deflate shrinks 1032 bytes to one at best, and a pixel takes at least a bit. JPEG, GIF and BMP shrink less.
	maxPixelsPerByte = 1032 * 8
)

var exifFormats = map[string]imagemeta.ImageFormat{"png": imagemeta.PNG, "jpeg": imagemeta.JPEG, "webp": imagemeta.WebP, "tiff": imagemeta.TIFF}

// IsFile reports whether a path leads to a picture.
func IsFile(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, _, err = image.DecodeConfig(file)
	return err == nil
}

// orientation says how stored pixels become upright: first mirrored, then transposed.
type orientation struct{ mirrorX, mirrorY, transpose bool }

// orientations are the values of the EXIF tag. Any other means upright.
var orientations = map[string]orientation{
	"2": {mirrorX: true}, "3": {mirrorX: true, mirrorY: true}, "4": {mirrorY: true},
	"5": {transpose: true}, "6": {mirrorY: true, transpose: true},
	"7": {mirrorX: true, mirrorY: true, transpose: true}, "8": {mirrorX: true, transpose: true},
}

// upright returns a stored picture the right way up.
func (o orientation) upright(stored image.Image) image.Image {
	if o == (orientation{}) {
		return stored
	}
	area := stored.Bounds()
	x, y, size := [3]float64{1, 0, float64(-area.Min.X)}, [3]float64{0, 1, float64(-area.Min.Y)}, area.Size()
	if o.mirrorX {
		x = [3]float64{-1, 0, float64(area.Max.X)}
	}
	if o.mirrorY {
		y = [3]float64{0, -1, float64(area.Max.Y)}
	}
	if o.transpose {
		x, y, size = y, x, image.Pt(size.Y, size.X)
	}
	canvas := image.NewRGBA64(image.Rectangle{Max: size})
	draw.NearestNeighbor.Transform(canvas, f64.Aff3(slices.Concat(x[:], y[:])), stored, area, draw.Src, nil)
	return canvas
}

// Read reads a PNG, JPEG, WebP, BMP, GIF or TIFF file, and turns it upright.
func Read(path string) (image.Image, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	picture, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return picture, nil
}

// Decode is [Read] for the contents of a file.
func Decode(data []byte) (image.Image, error) {
	picture, o, err := decodePicture(data)
	if err == nil && o != (orientation{}) {
		err = hostmem.Check(8 * picture.Bounds().Dx() * picture.Bounds().Dy())
	}
	if err != nil {
		return nil, err
	}
	return o.upright(picture), nil
}

func decodePicture(data []byte) (picture image.Image, o orientation, err error) {
	config, name, err := image.DecodeConfig(bytes.NewReader(data))
	if errors.Is(err, image.ErrFormat) {
		return nil, o, errors.New("the file is not a PNG, JPEG, WebP, BMP, GIF or TIFF picture")
	} else if err != nil {
		return nil, o, fmt.Errorf("the picture cannot be read: %w", err)
	}
	if err := checkSize(image.Pt(config.Width, config.Height)); err != nil {
		return nil, o, err
	}
	if name != "webp" && name != "tiff" && config.Width*config.Height/maxPixelsPerByte > len(data) {
		return nil, o, fmt.Errorf("the file is truncated: %d bytes cannot hold %dx%d pixels", len(data), config.Width, config.Height)
	}
	if name == "jpeg" && isProgressiveWithRestarts(data) {
		picture, err = jpegli.Decode(bytes.NewReader(data))
	} else {
		picture, _, err = image.Decode(bytes.NewReader(data))
	}
	if err != nil {
		return nil, o, fmt.Errorf("the picture cannot be read: %w", err)
	}
	if name == "webp" {
		toFullRange(picture)
	}
	if format, hasEXIF := exifFormats[name]; hasEXIF {
		o, err = readOrientation(data, format)
	}
	return picture, o, err
}

// toFullRange stretches the video levels of a lossy WebP, which Go's colour model takes for JPEG's.
func toFullRange(picture image.Image) {
	planes, _ := picture.(*image.YCbCr)
	if translucent, ok := picture.(*image.NYCbCrA); ok {
		planes = &translucent.YCbCr
	}
	if planes == nil {
		return
	}
	stretch := func(plane []uint8, from, to, span float64) {
		for i, level := range plane {
			plane[i] = uint8(min(max((float64(level)-from)*255/span+to+0.5, 0), 255))
		}
	}
	stretch(planes.Y, 16, 0, 219)
	stretch(planes.Cb, 128, 128, 224)
	stretch(planes.Cr, 128, 128, 224)
}

// isProgressiveWithRestarts recognises by their markers the whole JPEG files whose restarts Go's decoder
// miscounts. jpegli gets no others, because it fills a truncated picture in.
func isProgressiveWithRestarts(data []byte) bool {
	last := func(marker byte) int { return bytes.LastIndex(data, []byte{0xff, marker}) }
	const progressive, restartInterval, scan, end = 0xc2, 0xdd, 0xda, 0xd9
	return last(progressive) >= 0 && last(restartInterval) >= 0 && last(end) > last(scan)
}

func readOrientation(data []byte, format imagemeta.ImageFormat) (o orientation, err error) {
	_, err = imagemeta.Decode(imagemeta.Options{
		R: bytes.NewReader(data), ImageFormat: format, Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			o = orientations[fmt.Sprint(tag.Value)] // a SHORT or a LONG
			return imagemeta.ErrStopWalking
		},
	})
	if err != nil {
		return o, fmt.Errorf("the EXIF data, which says which way is up, cannot be read: %w", err)
	}
	return o, nil
}

func checkSize(size image.Point) error {
	if min(size.X, size.Y) < 1 || max(size.X, size.Y) > maxSide || size.X > maxPixels/size.Y {
		return fmt.Errorf("a picture of %dx%d is outside the limits of 1 to %d pixels a side and %d in all", size.X, size.Y, maxSide, maxPixels)
	}
	return nil
}
