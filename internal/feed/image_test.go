package feed

import (
	"bytes"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"testing"

	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

// rowPNG returns a picture one pixel high.
func rowPNG(pixels ...color.Color) string {
	picture := image.NewNRGBA64(image.Rect(0, 0, len(pixels), 1))
	for x, pixel := range pixels {
		picture.Set(x, 0, pixel)
	}
	var file bytes.Buffer
	ops.Must0(png.Encode(&file, picture))
	return file.String()
}

func TestPicturesSuitTheInput(t *testing.T) {
	inFolder(t, map[string]string{"p.PNG": rowPNG(color.NRGBA{255, 51, 0, 255}, color.Transparent)})
	args := []string{"p.PNG"}
	planes := []float64{1, 1, 0.2, 1, 0, 1}
	wantValues(t, reader(input("x", tensor.Float32, -1, 3, -1, -1)), args, floats(planes, 1, 3, 1, 2))
	wantValues(t, reader(input("x", tensor.Float32, -1, -1, -1, -1)), args, floats(planes, 1, 3, 1, 2))
	wantValues(t, reader(input("x", tensor.Uint8, 1, -1, -1, 3)), args,
		ops.Make(tensor.Uint8, []uint8{255, 51, 0, 255, 255, 255}, 1, 1, 2, 3))
	wantValues(t, reader(input("x", tensor.Uint8, -1, -1, 4)), args,
		ops.Make(tensor.Uint8, []uint8{255, 51, 0, 255, 0, 0, 0, 0}, 1, 2, 4))
	wantValues(t, reader(input("x", tensor.Uint8, -1, 1, -1, -1)), args, ops.Make(tensor.Uint8, []uint8{106, 255}, 1, 1, 1, 2))

	r := reader(input("x", tensor.Float32, 3, -1, -1))
	r.Image = ImageOptions{Mean: []float64{1, 0.2, 0}, Std: []float64{0.5}}
	wantValues(t, r, args, floats([]float64{0, 0, 0, 1.6, 0, 2}, 3, 1, 2))
	r.Image.Mean = []float64{1, 2}
	wantError(t, r, "one number or 3", args...)
	wantError(t, reader(input("x", tensor.Float32, -1, 10)), "rank 3 or 4", args...)
}

func TestPicturesAreResized(t *testing.T) {
	grey := color.Gray16{Y: 0x1234}
	inFolder(t, map[string]string{"p.png": rowPNG(grey, grey, grey), "text.png": "not a picture"})
	level := 0x1234 / 65535.0
	r := reader(input("x", tensor.Float32, 1, 1, 2, -1))
	wantValues(t, r, []string{"p.png"}, floats([]float64{level, level, level, level, level, level}, 1, 1, 2, 3))
	r.Image.Size = image.Pt(1, 2)
	wantValues(t, r, []string{"p.png"}, floats([]float64{level, level}, 1, 1, 2, 1))
	r.Image.Size = image.Pt(2, 1)
	wantError(t, r, "disagrees with the input's fixed dimensions", "p.png")
	wantError(t, r, "not a PNG or JPEG", "text.png")
}

func TestPhotographsAreTurnedUpright(t *testing.T) {
	var file bytes.Buffer
	ops.Must0(jpeg.Encode(&file, image.NewGray(image.Rect(0, 0, 2, 1)), nil))
	const quarterTurn = "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08" +
		"\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x00\x00\x00\x00"
	inFolder(t, map[string]string{"p.jpg": file.String()[:2] + quarterTurn + file.String()[2:]})
	wantValues(t, reader(input("x", tensor.Float32, 1, 1, -1, -1)), []string{"p.jpg"}, floats([]float64{0, 0}, 1, 1, 2, 1))
}
