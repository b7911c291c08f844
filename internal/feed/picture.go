package feed

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // the formats that image.Decode knows
	_ "image/png"

	"github.com/bep/imagemeta"
)

// These keep a small file, or a slip in --resize, from asking for all memory.
const (
	maxPixels = 1 << 28
	maxSide   = 1 << 16
	// Deflate shrinks 1032 bytes to one at best, and a pixel takes at least a bit. JPEG shrinks less.
	maxPixelsPerByte = 1032 * 8
)

var pictureFormats = map[string]imagemeta.ImageFormat{"png": imagemeta.PNG, "jpeg": imagemeta.JPEG}

// orientation says how stored pixels become upright: first mirrored, then transposed.
type orientation struct{ mirrorX, mirrorY, transpose bool }

// orientations are the values of the EXIF tag. Any other means upright.
var orientations = map[uint16]orientation{
	2: {mirrorX: true}, 3: {mirrorX: true, mirrorY: true}, 4: {mirrorY: true},
	5: {transpose: true}, 6: {mirrorY: true, transpose: true},
	7: {mirrorX: true, mirrorY: true, transpose: true}, 8: {mirrorX: true, transpose: true},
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
	format, known := pictureFormats[name]
	if !known {
		return nil, o, errors.New("the file is not a PNG or JPEG picture")
	} else if err != nil {
		return nil, o, fmt.Errorf("the picture cannot be read: %w", err)
	}
	if err := checkSize(image.Pt(config.Width, config.Height)); err != nil {
		return nil, o, err
	}
	if config.Width*config.Height/maxPixelsPerByte > len(data) {
		return nil, o, fmt.Errorf("the file is truncated: %d bytes cannot hold %dx%d pixels", len(data), config.Width, config.Height)
	}
	if picture, _, err = image.Decode(bytes.NewReader(data)); err != nil {
		return nil, o, fmt.Errorf("the picture cannot be read: %w", err)
	}
	o, err = readOrientation(data, format)
	return picture, o, err
}

func readOrientation(data []byte, format imagemeta.ImageFormat) (o orientation, err error) {
	_, err = imagemeta.Decode(imagemeta.Options{
		R: bytes.NewReader(data), ImageFormat: format, Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			value, _ := tag.Value.(uint16)
			o = orientations[value]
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
