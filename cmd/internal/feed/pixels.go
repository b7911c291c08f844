package feed

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/models/picture"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// ImageOptions says how pictures become tensors. Floats start from 0 to 1, and integers from 0 to 255.
type ImageOptions struct {
	Mean, Std []float64   // subtracted from floats, then dividing them: none, one, or one for each channel, red first
	Size      image.Point // for dynamic dimensions; zero keeps the picture's own
	Crop      image.Point // the centre to take, once the picture covers Size; zero for none
	BGR       bool
	Layout    Layout // empty goes by the input's shape
}

func (o ImageOptions) isSet() bool {
	return o.Mean != nil || o.Std != nil || o.Size != image.Point{} || o.Crop != image.Point{} || o.BGR || o.Layout != ""
}

func (r Reader) decodePicture(data []byte, declared graph.Type) (_ tensor.Value, err error) {
	var recipe *picture.Recipe
	if r.Model != nil && !r.Model.Bare {
		if recipe, err = picture.ReadRecipe(r.Model); err != nil {
			return nil, err
		}
	}
	o, dtype := r.Image, elementType(declared)
	if recipe == nil {
		recipe = &picture.Recipe{}
	} else if declared.Rank() == 4 && mayBeChannels(declared.Shape[1]) {
		o.Layout = cmp.Or(o.Layout, ChannelsFirst)
	}
	l, err := axesOf(declared, o.Layout)
	if err == nil {
		err = o.check(l.channels, dtype)
	}
	if err != nil {
		return nil, err
	}
	upright, err := picture.Decode(data)
	if err == nil {
		err = o.amend(recipe, upright.Bounds().Size(), declared, l)
	}
	if err != nil {
		return nil, err
	}
	canvas, err := recipe.Paint(upright, l.channels != 4)
	if err != nil {
		return nil, err
	}
	return convert(pixels(recipe, canvas, l, dtype.IsFloat()), dtype)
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

// amend changes a model's recipe, or an empty one, by the options and by the input's fixed dimensions.
func (o ImageOptions) amend(recipe *picture.Recipe, own image.Point, declared graph.Type, l axes) error {
	var fixed, none image.Point
	if declared.Ranked {
		fixed.Y, _ = declared.Shape[l.heightAxis].Int()
		fixed.X, _ = declared.Shape[l.heightAxis+1].Int()
	}
	if recipe.BGR = recipe.BGR || o.BGR; o.Mean != nil {
		recipe.Mean = o.Mean
	}
	if o.Std != nil {
		recipe.Std = o.Std
	}
	asked := cmp.Or(o.Crop, o.Size)
	size := image.Pt(cmp.Or(fixed.X, asked.X, own.X), cmp.Or(fixed.Y, asked.Y, own.Y))
	switch {
	case asked != none && size != asked && o.Crop != none:
		return fmt.Errorf("--crop %dx%d disagrees with the input's fixed dimensions", asked.X, asked.Y)
	case asked != none && size != asked:
		return fmt.Errorf("--resize %dx%d disagrees with the input's fixed dimensions", asked.X, asked.Y)
	case o.Crop != none && o.Size != none && (o.Size.X < o.Crop.X || o.Size.Y < o.Crop.Y):
		return errors.New("--crop is larger than --resize")
	case o.Crop != none:
		recipe.Size, recipe.Covers, recipe.Longest, recipe.Crop = cmp.Or(o.Size, o.Crop), true, 0, o.Crop
	case asked != none || recipe.Size == none && recipe.Crop == none || recipe.Covers && recipe.Crop == none && fixed != none:
		recipe.Size, recipe.Covers, recipe.Crop = size, false, none
	}
	return nil
}

func pixels(recipe *picture.Recipe, canvas *image.RGBA64, l axes, floating bool) *tensor.Tensor {
	size := canvas.Rect.Size()
	places := [4]int{0, 1, 2, 3}
	if recipe.BGR && l.channels > 1 {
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
		levels := levelsOf(canvas.RGBA64At(i%size.X, i/size.X), l.channels)
		for channel, level := range levels[:l.channels] {
			x := recipe.Level(level, channel)
			if !floating {
				x = float32(math.Round(float64(level) / math.MaxUint16 * math.MaxUint8))
			}
			values[i*pixelStep+places[channel]*channelStep] = x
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
