package feed

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/picture"
	"github.com/kiln/kiln/ops"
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
	wantError(t, r, "not a PNG, JPEG", "text.png")
}

// turnedJPEG returns a black picture that is stored 2x1, and is 1x2 when upright.
func turnedJPEG() string {
	var file bytes.Buffer
	ops.Must0(jpeg.Encode(&file, image.NewGray(image.Rect(0, 0, 2, 1)), nil))
	const quarterTurn = "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08" +
		"\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x00\x00\x00\x00"
	return file.String()[:2] + quarterTurn + file.String()[2:]
}

func TestPhotographsAreTurnedUpright(t *testing.T) {
	const short, long = "\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00", "\x00\x04\x00\x00\x00\x01\x00\x00\x00\x06"
	for _, tag := range []string{short, long} {
		inFolder(t, map[string]string{"p.jpg": strings.Replace(turnedJPEG(), short, tag, 1)})
		wantValues(t, reader(input("x", tensor.Float32, 1, 1, -1, -1)), []string{"p.jpg"}, floats([]float64{0, 0}, 1, 1, 2, 1))
	}
}

// Pillow wrote the files. Its ImageOps.exif_transpose makes the same picture of each.
func TestReadsWhatPillowWrites(t *testing.T) {
	files := ops.Must(filepath.Glob("testdata/*.png"))
	if len(files) == 0 {
		t.Fatal("no pictures")
	}
	want := ops.Make(tensor.Uint8, []uint8{0, 50, 100, 150, 200, 250}, 1, 1, 2, 3)
	for _, file := range files {
		for _, width := range []int{-1, 3} {
			r := reader(input("x", tensor.Uint8, 1, 1, -1, width))
			r.Image.Layout = ChannelsFirst
			wantValues(t, r, []string{file}, want)
		}
	}
}

func TestLayoutAndChannelOrder(t *testing.T) {
	inFolder(t, map[string]string{"p.png": rowPNG(color.NRGBA{255, 51, 0, 255}, color.White)})
	args := []string{"p.png"}
	planes, pixels := floats([]float64{1, 1, 0.2, 1, 0, 1}, 1, 3, 1, 2), floats([]float64{1, 0.2, 0, 1, 1, 1}, 1, 1, 2, 3)
	for _, dims := range [][]int{{1, 3, 8, 3}, {1, 4, 4, 3}, {1, 28, 3}, {-1, -1, -1, -1}} {
		wantError(t, reader(input("x", tensor.Float32, dims...)), "give --layout", args...)
	}
	r := reader(input("x", tensor.Float32, -1, -1, -1, -1))
	r.Inputs[0].Declared.Shape[1] = graph.Named("num_channels")
	wantValues(t, r, args, planes)
	r.Image.Layout = ChannelsLast
	wantValues(t, r, args, pixels)
	r.Image = ImageOptions{BGR: true, Mean: []float64{0.5, 0, 0}}
	wantValues(t, r, args, floats([]float64{0, 1, 0.2, 1, 0.5, 0.5}, 1, 3, 1, 2))
	wantError(t, r, "apply only to pictures", "[[[[1]]]]")

	r = reader(input("x", tensor.Float32, 1, 1, 8, 8))
	r.Image.Layout = ChannelsLast
	wantError(t, r, "--layout nhwc does not suit", args...)
	r.Image = ImageOptions{BGR: true}
	wantError(t, r, "one channel", args...)
}

func TestTinyPicturesCannotClaimMuch(t *testing.T) {
	for side, want := range map[uint32]string{1 << 20: "outside the limits", 1 << 14: "cannot hold 16384x16384"} {
		file := []byte(rowPNG(color.White))
		binary.BigEndian.PutUint32(file[16:], side)
		binary.BigEndian.PutUint32(file[20:], side)
		binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
		inFolder(t, map[string]string{"p.png": string(file)})
		wantError(t, reader(input("x", tensor.Float32, 1, 3, 8, 8)), want, "p.png")
	}
}

// Pillow wrote the files, from one smooth picture.
func TestEveryFormatGivesThePicture(t *testing.T) {
	r := reader(input("x", tensor.Uint8, 1, -1, -1, 3))
	want := ops.Must(r.Read([]string{"testdata/formats/picture.png"}))["x"].(*tensor.Tensor)
	for _, file := range ops.Must(filepath.Glob("testdata/formats/*")) {
		got, err := r.Read([]string{file})
		if err == nil {
			err = compare.Values(ops.Must(got["x"].(*tensor.Tensor).Convert(tensor.Float32)), ops.Must(want.Convert(tensor.Float32)), compare.Tolerance{Absolute: 8})
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
		data := ops.Must(os.ReadFile(file))
		if _, err := picture.Decode(data[:len(data)-len(data)/8]); err == nil {
			t.Errorf("%s is read although truncated", file)
		}
	}
}

func TestCroppingKeepsTheShape(t *testing.T) {
	wide, folder := image.NewGray(image.Rect(0, 0, 12, 4)), t.TempDir()
	draw.Draw(wide, image.Rect(2, 0, 10, 4), image.White, image.Point{}, draw.Src)
	var file bytes.Buffer
	ops.Must0(png.Encode(&file, wide))
	for name, data := range map[string]string{
		"wide.png": file.String(), "model.onnx": "",
		"preprocessor_config.json": `{"size": {"shortest_edge": 2}, "do_center_crop": true, "crop_size": 2, "image_mean": [0.5], "image_std": [0.25]}`,
	} {
		ops.Must0(os.WriteFile(filepath.Join(folder, name), []byte(data), 0o666))
	}
	g := &graph.Graph{}
	g.AddInput("x", graph.TensorOf(tensor.Float32, graph.KnownShape(1, 3, 2, 2)))
	for want, r := range map[float64]Reader{
		1: {Image: ImageOptions{Crop: image.Pt(2, 2)}, Model: ops.Must(hub.Open(t.Context(), filepath.Join(folder, "model.onnx")))},
		2: {Model: ops.Must(hub.Open(t.Context(), folder))},
	} {
		r.Inputs = g.Inputs
		got := ops.Floats(ops.Must(r.Read([]string{filepath.Join(folder, "wide.png")}))["x"].(*tensor.Tensor))
		if slices.Min(got) != want || slices.Max(got) != want {
			t.Errorf("got %v, want %v throughout", got, want)
		}
	}
}
