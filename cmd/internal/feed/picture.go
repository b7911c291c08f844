package feed

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // the formats that image.Decode knows
	_ "image/jpeg"
	_ "image/png"
	"os"

	"github.com/bep/imagemeta"
	"github.com/gen2brain/jpegli"
	_ "golang.org/x/image/bmp"
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"
)

// These keep a small file, or a slip in --resize, from asking for all memory.
const (
	maxPixels = 1 << 28
	maxSide   = 1 << 16
	// Deflate shrinks 1032 bytes to one at best, and a pixel takes at least a bit. JPEG, GIF and BMP shrink less.
	maxPixelsPerByte = 1032 * 8
)

var exifFormats = map[string]imagemeta.ImageFormat{"png": imagemeta.PNG, "jpeg": imagemeta.JPEG, "webp": imagemeta.WebP, "tiff": imagemeta.TIFF}

func isPicture(path string) bool {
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

// turn converts a stored size to an upright one, or back.
func (o orientation) turn(p image.Point) image.Point {
	if o.transpose {
		return image.Pt(p.Y, p.X)
	}
	return p
}

// stored returns where an upright pixel is in a stored picture of this size.
func (o orientation) stored(upright, size image.Point) image.Point {
	p := o.turn(upright)
	if o.mirrorX {
		p.X = size.X - 1 - p.X
	}
	if o.mirrorY {
		p.Y = size.Y - 1 - p.Y
	}
	return p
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
