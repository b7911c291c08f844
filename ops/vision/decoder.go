package vision

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/jpeg" // each registers its format
	_ "image/png"

	_ "golang.org/x/image/bmp" // likewise
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "ImageDecoder", Since: 20, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
		format := a.Choice("pixel_format", "RGB", "BGR", "Grayscale")
		if format == "Grayscale" {
			return &decoder{channels: 1}
		}
		return &decoder{channels: 3, reversed: format == "BGR"}
	}})
}

// maxPixels keeps a small file from claiming all memory.
const maxPixels = 1 << 28

// decoder gives [height,width,channels] without alpha. A corrupt file gives no pixels, as ONNX says.
type decoder struct {
	ops.AnyRank
	channels int
	reversed bool
}

func (op *decoder) Infer(in []graph.Type) ([]graph.Type, error) {
	if in[0].Kind != graph.TensorKind || in[0].DType != tensor.Uint8 {
		return nil, errors.New("the input must be a tensor of uint8")
	}
	return ops.Types(graph.TensorOf(tensor.Uint8, append(graph.UnknownShape(2), graph.Known(op.channels))))
}

func (op *decoder) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	picture, err := decode(env, ops.Must(tensor.Data[uint8](in[0])))
	if err != nil {
		return nil, err
	}
	bounds := picture.Bounds()
	pixels := make([]uint8, 0, bounds.Dx()*bounds.Dy()*op.channels)
	for y := bounds.Min.Y; y < bounds.Max.Y; y++ {
		for x := bounds.Min.X; x < bounds.Max.X; x++ {
			switch c := opaque(picture.At(x, y)); {
			case op.channels == 1:
				pixels = append(pixels, luma(c))
			case op.reversed:
				pixels = append(pixels, c.B, c.G, c.R)
			default:
				pixels = append(pixels, c.R, c.G, c.B)
			}
		}
	}
	return []tensor.Value{ops.Must(tensor.FromSlice(pixels, bounds.Dy(), bounds.Dx(), op.channels))}, nil
}

// opaque returns a colour as it is stored, even where it is transparent.
func opaque(c color.Color) color.NRGBA {
	if wide, ok := c.(color.NRGBA64); ok {
		return color.NRGBA{R: uint8(wide.R >> 8), G: uint8(wide.G >> 8), B: uint8(wide.B >> 8)}
	}
	return color.NRGBAModel.Convert(c).(color.NRGBA)
}

func luma(c color.NRGBA) uint8 {
	y, _, _ := color.RGBToYCbCr(c.R, c.G, c.B)
	return y
}

// decode returns an empty image for a corrupt file, and an error for a sound one that it cannot read.
func decode(env *ops.Env, file []byte) (image.Image, error) {
	if bytes.HasPrefix(file, []byte("\x00\x00\x00\x0cjP  ")) || bytes.HasPrefix(file, []byte("\xff\x4f\xff\x51")) {
		return nil, errors.New("JPEG 2000 is not supported")
	}
	if picture := decodeNetpbm(file); picture != nil {
		return picture, nil
	}
	config, _, err := image.DecodeConfig(bytes.NewReader(file))
	if err == nil && int64(config.Width)*int64(config.Height) > maxPixels {
		return nil, fmt.Errorf("the image has %d×%d pixels, more than the limit of %d", config.Width, config.Height, maxPixels)
	}
	env.Need(16, config.Width, config.Height)
	picture, format, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return image.Rectangle{}, nil
	}
	switch planes := picture.(type) {
	case *image.YCbCr:
		return smoothed{planes, format == "webp"}, nil
	case *image.NYCbCrA:
		return smoothed{&planes.YCbCr, format == "webp"}, nil
	default:
		return picture, nil
	}
}
