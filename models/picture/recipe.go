package picture

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/image/draw"

	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/models/hub"
)

// Recipe is how a picture is prepared for a model: scaled, cropped about its centre, and normalised.
type Recipe struct {
	Size      image.Point // to scale to; zero for the picture's own
	Covers    bool        // keep the picture's shape, so that it only covers Size
	Longest   int         // unless a side would then pass this; 0 for no limit
	Crop      image.Point // zero for none
	Scaler    draw.Scaler // nil for bilinear
	Mean, Std []float64   // for levels from 0 to 1; nil for 0 and 1
	BGR       bool

	multiple int // that the sides which cover Size are rounded down to; 0 for any
}

// scaled returns the size that a picture is scaled to.
func (r *Recipe) scaled(own image.Point) image.Point {
	if !r.Covers {
		return cmp.Or(r.Size, own)
	}
	size := image.Pt(r.Size.X, own.Y*r.Size.X/own.X)
	if size.Y < r.Size.Y {
		size = image.Pt(own.X*r.Size.Y/own.Y, r.Size.Y)
	}
	if longest := max(own.X, own.Y); r.Longest > 0 && max(size.X, size.Y) > r.Longest {
		fit := func(side int) int { return max(int(math.RoundToEven(float64(side*r.Longest)/float64(longest))), 1) }
		size = image.Pt(fit(own.X), fit(own.Y))
	}
	if r.multiple > 0 {
		size = size.Div(r.multiple).Mul(r.multiple)
	}
	return size
}

// Paint scales and crops a picture. If the result is to be opaque, what shows through is white.
func (r *Recipe) Paint(picture image.Image, opaque bool) (*image.RGBA64, error) {
	const bytesPerPixel = 4 * 8 // of the scaler's buffer, which has the new width and the old height
	own := picture.Bounds()
	if err := checkSize(own.Size()); err != nil {
		return nil, err
	}
	size := r.scaled(own.Size())
	shown := cmp.Or(r.Crop, size)
	if err := cmp.Or(checkSize(size), checkSize(shown)); err != nil {
		return nil, err
	}
	if err := hostmem.Check(max(size.X, shown.X) * max(size.Y, shown.Y, own.Dy()) * bytesPerPixel); err != nil {
		return nil, fmt.Errorf("the picture is too large: %w", err)
	}
	canvas, place := image.NewRGBA64(image.Rectangle{Max: shown}), image.Rectangle{Max: size}.Sub(size.Sub(shown).Div(2))
	if opaque {
		draw.Draw(canvas, place, image.White, image.Point{}, draw.Src)
	}
	if size == own.Size() {
		draw.Draw(canvas, place, picture, own.Min, draw.Over)
	} else {
		cmp.Or(r.Scaler, draw.Scaler(draw.BiLinear)).Scale(canvas, place, picture, own, draw.Over, nil)
	}
	return canvas, nil
}

// Level normalises the level of a channel, counted from red.
func (r *Recipe) Level(level uint16, channel int) float32 {
	x := float64(level) / math.MaxUint16
	if len(r.Mean) > 0 {
		x -= r.Mean[channel%len(r.Mean)]
	}
	if len(r.Std) > 0 {
		x /= r.Std[channel%len(r.Std)]
	}
	return float32(x)
}

// sizeFile is a size as a number, a height and width, or an object.
type sizeFile struct {
	Height, Width int
	Shortest      int `json:"shortest_edge"`
	Longest       int `json:"longest_edge"`
	number        int
}

func (s *sizeFile) UnmarshalJSON(data []byte) error {
	type object sizeFile
	switch data[0] {
	case '{':
		return json.Unmarshal(data, (*object)(s))
	case '[':
		return json.Unmarshal(data, &[2]*int{&s.Height, &s.Width})
	default:
		return json.Unmarshal(data, &s.number)
	}
}

func (s *sizeFile) point() image.Point {
	return image.Pt(cmp.Or(s.Width, s.Shortest, s.number), cmp.Or(s.Height, s.Shortest, s.number))
}

// levels is a number for each channel, or one for all.
type levels []float64

func (l *levels) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	err := json.Unmarshal(data, (*[]float64)(l))
	if err == nil && *l != nil && (bytes.Contains(data, []byte("null")) || len(*l) != 1 && len(*l) != 3 && len(*l) != 4) {
		return errors.New("image_mean and image_std must be one number, or one for each channel")
	}
	return err
}

type processorFile struct {
	Type      string   `json:"image_processor_type"`
	OldType   string   `json:"feature_extractor_type"`
	Size      sizeFile `json:"size"`
	Crop      sizeFile `json:"crop_size"`
	Longest   int      `json:"max_size"`
	Share     float64  `json:"crop_pct"`
	Resample  int      `json:"resample"`
	Factor    float64  `json:"rescale_factor"`
	Mean      levels   `json:"image_mean"`
	Std       levels   `json:"image_std"`
	Resizes   bool     `json:"do_resize"`
	Crops     bool     `json:"do_center_crop"`
	Rescales  bool     `json:"do_rescale"`
	Normalize bool     `json:"do_normalize"`
	Flips     bool     `json:"do_flip_channel_order"`
}

// scalers are Pillow's filters, by their numbers.
var scalers = map[int]draw.Scaler{0: draw.NearestNeighbor, 2: draw.BiLinear, 3: draw.CatmullRom, 1: &draw.Kernel{Support: 3, At: func(t float64) float64 {
	if t == 0 {
		return 1
	}
	return 3 * math.Sin(math.Pi*t) * math.Sin(math.Pi*t/3) / (math.Pi * math.Pi * t * t)
}}}

// understood are the switches that a recipe follows, or that change nothing for one picture.
var understood = strings.Fields("do_resize do_center_crop do_rescale do_normalize do_flip_channel_order do_convert_rgb do_convert_annotations do_reduce_labels")

// otherSteps are the keys that ask for a step, without starting with do_.
var otherSteps = strings.Fields("keep_aspect_ratio rescale_offset include_top size_divisor pad_size crop_to_patches merge_size")

// ReadRecipe returns the recipe of a model's preprocessor_config.json, or nil if it has none.
func ReadRecipe(folder *hub.Folder) (*Recipe, error) {
	const name, part = "preprocessor_config.json", "image_processor"
	f := processorFile{Resample: 2, Factor: 1.0 / 255, Resizes: true, Rescales: true, Normalize: true}
	var all map[string]any
	if found, err := folder.Preprocessor(part, &f); !found || err != nil {
		return nil, err
	}
	if _, err := folder.Preprocessor(part, &all); err != nil {
		return nil, err
	}
	is := func(families ...string) bool {
		return slices.ContainsFunc(families, func(family string) bool { return strings.Contains(f.Type+f.OldType, family) })
	}
	detects := is("Detr", "Yolos") && !is("RTDetr")
	for _, key := range slices.Sorted(maps.Keys(all)) {
		isOn := all[key] != nil && all[key] != false
		isStep := strings.HasPrefix(key, "do_") && !slices.Contains(understood, key) && (key != "do_pad" || !detects) ||
			slices.Contains(otherSteps, key)
		if isOn && isStep {
			return nil, fmt.Errorf("%s: its %s asks for %s, which Kiln does not do: give the pixels as a .npy file", folder, name, key)
		}
	}
	if is("Perceiver") && f.Crops {
		return nil, fmt.Errorf("%s: its %s crops before it scales, which Kiln does not do: give the pixels as a .npy file", folder, name)
	}
	r := &Recipe{Scaler: scalers[f.Resample], BGR: f.Flips || is("MobileViT") && all["do_flip_channel_order"] == nil}
	if f.Resizes {
		r.Size, r.Longest = f.Size.point(), cmp.Or(f.Size.Longest, f.Longest)
		r.Covers = f.Size.Shortest > 0 || f.Size.number > 0 && (detects || is("CLIP", "Bit", "ConvNext", "MobileNet", "MobileViT", "PoolFormer"))
	}
	if f.Crops {
		r.Crop = f.Crop.point()
	}
	if is("ConvNext") && r.Covers {
		const stretchedFrom = 384
		if r.Covers = r.Size.X < stretchedFrom; r.Covers {
			f.Share, r.Crop = cmp.Or(f.Share, 0.875), r.Size
		} else {
			f.Share = 0
		}
	}
	if is("Levit") && (r.Covers || f.Size.number > 0) {
		f.Share, r.Covers = 224.0/256, true
	}
	if is("Yolos") {
		r.multiple = 16
	}
	if f.Share > 0 {
		r.Size = image.Pt(int(float64(r.Size.X)/f.Share), int(float64(r.Size.Y)/f.Share))
	}
	r.Mean, r.Std = []float64{0}, []float64{1}
	if f.Normalize && !is("MobileViT") {
		r.Mean, r.Std = f.Mean, f.Std
	}
	if f.Resizes && min(r.Size.X, r.Size.Y) < 1 || r.Scaler == nil || len(r.Mean) == 0 || len(r.Std) == 0 || slices.Contains(r.Std, 0) || f.Factor == 0 {
		return nil, fmt.Errorf("%s: its %s does not give the size, resample, image_mean and image_std of a picture", folder, name)
	}
	if !f.Rescales {
		f.Factor = 1
	}
	for _, list := range [][]float64{r.Mean, r.Std} {
		for i := range list {
			list[i] /= f.Factor * math.MaxUint8
		}
	}
	return r, nil
}
