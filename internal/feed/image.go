package feed

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"
	"strings"

	"github.com/disintegration/imaging"
	"golang.org/x/image/draw"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

// maxPixels keeps a small file, or a slip in --resize, from asking for all memory.
const maxPixels = 1 << 28

// ImageOptions says how pictures become tensors. Floats start from 0 to 1, and integers from 0 to 255.
type ImageOptions struct {
	Mean, Std []float64   // subtracted from floats, then dividing them: none, one, or one for each channel
	Size      image.Point // for dynamic dimensions; zero keeps the picture's own
}

// layout is where an input wants the parts of a picture.
type layout struct {
	rank        int
	channels    int
	channelAxis int // -1 if it has none
	heightAxis  int // the width follows
}

func layoutOf(declared graph.Type) (layout, error) {
	shape := declared.Shape
	if !declared.Ranked {
		shape = graph.UnknownShape(4)
	}
	rank := len(shape)
	if rank != 3 && rank != 4 {
		return layout{}, errors.New("a picture needs an input of rank 3 or 4")
	}
	first, last := shape[rank-3], shape[rank-1]
	for _, channels := range []int{3, 1, 4} {
		if first.Is(channels) {
			return layout{rank, channels, rank - 3, rank - 2}, nil
		} else if last.Is(channels) {
			return layout{rank, channels, rank - 1, rank - 3}, nil
		}
	}
	_, firstFixed := first.Int()
	_, lastFixed := last.Int()
	switch {
	case !lastFixed && (firstFixed || strings.Contains(strings.ToLower(last.String()), "chan")):
		return layout{rank, 3, rank - 1, rank - 3}, nil
	case !firstFixed && rank == 3 && lastFixed: // a batch of grey pictures
		return layout{rank, 1, -1, 1}, nil
	case !firstFixed:
		return layout{rank, 3, rank - 3, rank - 2}, nil
	default:
		return layout{}, errors.New("no dimension suits a picture's 1, 3 or 4 channels")
	}
}

func (o ImageOptions) decode(data []byte, declared graph.Type) (tensor.Value, error) {
	l, err := layoutOf(declared)
	if err != nil {
		return nil, err
	}
	dtype := elementType(declared)
	if err := o.check(l.channels, dtype); err != nil {
		return nil, err
	}
	picture, err := decodePicture(data)
	if err != nil {
		return nil, err
	}
	size, err := o.size(picture.Bounds().Size(), declared, l)
	if err != nil {
		return nil, err
	}
	canvas := image.NewRGBA64(image.Rectangle{Max: size})
	if l.channels != 4 {
		draw.Draw(canvas, canvas.Rect, image.White, image.Point{}, draw.Src)
	}
	if size == picture.Bounds().Size() {
		draw.Draw(canvas, canvas.Rect, picture, picture.Bounds().Min, draw.Over)
	} else {
		draw.BiLinear.Scale(canvas, canvas.Rect, picture, picture.Bounds(), draw.Over, nil)
	}
	return convert(o.pixels(canvas, l, dtype.IsFloat()), dtype)
}

func (o ImageOptions) check(channels int, dtype tensor.DType) error {
	for _, values := range [][]float64{o.Mean, o.Std} {
		if len(values) > 0 && !dtype.IsFloat() {
			return errors.New("--mean and --std apply only to floating-point inputs")
		}
		if len(values) > 1 && len(values) != channels {
			return fmt.Errorf("--mean and --std take one number or %d, one for each channel; got %d", channels, len(values))
		}
	}
	return nil
}

func decodePicture(data []byte) (image.Image, error) {
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || format != "png" && format != "jpeg" {
		return nil, errors.New("the file is not a PNG or JPEG picture")
	}
	if err := checkSize(image.Pt(config.Width, config.Height)); err != nil {
		return nil, err
	}
	return imaging.Decode(bytes.NewReader(data), imaging.AutoOrientation(true))
}

func checkSize(size image.Point) error {
	if size.X < 1 || size.Y < 1 || size.X > maxPixels/size.Y {
		return fmt.Errorf("a picture of %dx%d is outside the limits of 1 to %d pixels", size.X, size.Y, maxPixels)
	}
	return nil
}

// size returns the input's fixed dimensions, and for its dynamic ones the option or else own.
func (o ImageOptions) size(own image.Point, declared graph.Type, l layout) (image.Point, error) {
	var fixed image.Point
	if declared.Ranked {
		fixed.Y, _ = declared.Shape[l.heightAxis].Int()
		fixed.X, _ = declared.Shape[l.heightAxis+1].Int()
	}
	size := image.Pt(cmp.Or(fixed.X, o.Size.X, own.X), cmp.Or(fixed.Y, o.Size.Y, own.Y))
	if o.Size != (image.Point{}) && size != o.Size {
		return size, fmt.Errorf("--resize %dx%d disagrees with the input's fixed dimensions", o.Size.X, o.Size.Y)
	}
	return size, checkSize(size)
}

func (o ImageOptions) pixels(canvas *image.RGBA64, l layout, floating bool) *tensor.Tensor {
	shape := slices.Repeat([]int{1}, l.rank)
	shape[l.heightAxis], shape[l.heightAxis+1] = canvas.Rect.Dy(), canvas.Rect.Dx()
	pixelStep, channelStep := 1, canvas.Rect.Dx()*canvas.Rect.Dy()
	if l.channelAxis >= 0 {
		shape[l.channelAxis] = l.channels
	}
	if l.channelAxis == l.rank-1 {
		pixelStep, channelStep = l.channels, 1
	}
	values := make([]float32, ops.Product(shape))
	for i := range canvas.Rect.Dx() * canvas.Rect.Dy() {
		levels := levelsOf(canvas.RGBA64At(i%canvas.Rect.Dx(), i/canvas.Rect.Dx()), l.channels)
		for channel, level := range levels[:l.channels] {
			x := float64(level) / math.MaxUint16
			if floating {
				x = (x - ofChannel(o.Mean, channel, 0)) / ofChannel(o.Std, channel, 1)
			} else {
				x = math.Round(x * math.MaxUint8)
			}
			values[i*pixelStep+channel*channelStep] = float32(x)
		}
	}
	return ops.Must(tensor.FromSlice(values, shape...))
}

func levelsOf(pixel color.RGBA64, channels int) [4]uint16 {
	switch channels {
	case 1:
		return [4]uint16{color.Gray16Model.Convert(pixel).(color.Gray16).Y}
	case 3:
		return [4]uint16{pixel.R, pixel.G, pixel.B}
	default:
		straight := color.NRGBA64Model.Convert(pixel).(color.NRGBA64)
		return [4]uint16{straight.R, straight.G, straight.B, straight.A}
	}
}

func ofChannel(values []float64, channel int, fallback float64) float64 {
	if len(values) == 0 {
		return fallback
	}
	return values[channel%len(values)]
}
