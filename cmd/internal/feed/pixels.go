package feed

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"

	"golang.org/x/image/draw"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// ImageOptions says how pictures become tensors. Floats start from 0 to 1, and integers from 0 to 255.
type ImageOptions struct {
	Mean, Std []float64   // subtracted from floats, then dividing them: none, one, or one for each channel, red first
	Size      image.Point // for dynamic dimensions; zero keeps the picture's own
	BGR       bool
	Layout    Layout // empty goes by the input's shape
}

func (o ImageOptions) isSet() bool {
	return o.Mean != nil || o.Std != nil || o.Size != image.Point{} || o.BGR || o.Layout != ""
}

func (o ImageOptions) decode(data []byte, declared graph.Type) (tensor.Value, error) {
	l, err := axesOf(declared, o.Layout)
	if err != nil {
		return nil, err
	}
	dtype := elementType(declared)
	if err := o.check(l.channels, dtype); err != nil {
		return nil, err
	}
	picture, turned, err := decodePicture(data)
	if err != nil {
		return nil, err
	}
	size, err := o.size(turned.turn(picture.Bounds().Size()), declared, l)
	if err != nil {
		return nil, err
	}
	canvas, err := paint(picture, turned.turn(size), l.channels != 4)
	if err != nil {
		return nil, err
	}
	return convert(o.pixels(canvas, turned, l, dtype.IsFloat()), dtype)
}

// paint scales a picture onto a canvas, which is white if it is to be opaque.
func paint(picture image.Image, size image.Point, opaque bool) (*image.RGBA64, error) {
	const bytesPerPixel = 4 * 8 // of the scaler's buffer, which has the new width and the old height
	if err := hostmem.Check(size.X * max(size.Y, picture.Bounds().Dy()) * bytesPerPixel); err != nil {
		return nil, fmt.Errorf("the picture is too large: %w", err)
	}
	canvas := image.NewRGBA64(image.Rectangle{Max: size})
	if opaque {
		draw.Draw(canvas, canvas.Rect, image.White, image.Point{}, draw.Src)
	}
	if size == picture.Bounds().Size() {
		draw.Draw(canvas, canvas.Rect, picture, picture.Bounds().Min, draw.Over)
	} else {
		draw.BiLinear.Scale(canvas, canvas.Rect, picture, picture.Bounds(), draw.Over, nil)
	}
	return canvas, nil
}

func (o ImageOptions) check(channels int, dtype tensor.DType) error {
	if o.BGR && channels == 1 {
		return errors.New("--bgr does not apply to an input with one channel")
	}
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

// size returns the input's fixed dimensions, and for its dynamic ones the option or else own.
func (o ImageOptions) size(own image.Point, declared graph.Type, l axes) (image.Point, error) {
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

func (o ImageOptions) pixels(canvas *image.RGBA64, turned orientation, l axes, floating bool) *tensor.Tensor {
	size := turned.turn(canvas.Rect.Size())
	places := [4]int{0, 1, 2, 3}
	if o.BGR {
		places = [4]int{2, 1, 0, 3}
	}
	shape := slices.Repeat([]int{1}, l.rank)
	shape[l.heightAxis], shape[l.heightAxis+1] = size.Y, size.X
	pixelStep, channelStep := 1, size.X*size.Y
	if l.channelAxis >= 0 {
		shape[l.channelAxis] = l.channels
	}
	if l.channelAxis == l.rank-1 {
		pixelStep, channelStep = l.channels, 1
	}
	values := make([]float32, ops.Product(shape))
	for i := range size.X * size.Y {
		at := turned.stored(image.Pt(i%size.X, i/size.X), canvas.Rect.Size())
		levels := levelsOf(canvas.RGBA64At(at.X, at.Y), l.channels)
		for channel, level := range levels[:l.channels] {
			x := float64(level) / math.MaxUint16
			if floating {
				x = (x - ofChannel(o.Mean, channel, 0)) / ofChannel(o.Std, channel, 1)
			} else {
				x = math.Round(x * math.MaxUint8)
			}
			values[i*pixelStep+places[channel]*channelStep] = float32(x)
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
