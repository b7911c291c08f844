package picture

import (
	"cmp"
	"context"
	"fmt"
	"image"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Pixels returns a picture as float32 of the shape [1,3,height,width].
func (r *Recipe) Pixels(picture image.Image) (*tensor.Tensor, error) {
	canvas, err := r.Paint(picture, true)
	if err != nil {
		return nil, err
	}
	size := canvas.Rect.Size()
	values := make([]float32, 3*size.X*size.Y)
	for i := range size.X * size.Y {
		pixel := canvas.RGBA64At(i%size.X, i/size.X)
		for channel, level := range [3]uint16{pixel.R, pixel.G, pixel.B} {
			plane := channel
			if r.BGR {
				plane = 2 - channel
			}
			values[plane*size.X*size.Y+i] = r.Level(level, channel)
		}
	}
	return tensor.FromSlice(values, 1, 3, size.Y, size.X)
}

// Classifier names what is in pictures. It is safe for any number of goroutines.
type Classifier struct {
	model  *kiln.Model
	recipe *Recipe
	labels []string
}

// NewClassifier loads a model that has a preprocessor_config.json.
func NewClassifier(folder *hub.Folder, options ...kiln.Option) (*Classifier, error) {
	recipe, recipeErr := ReadRecipe(folder)
	labels, err := folder.Labels()
	if err = cmp.Or(recipeErr, err); err != nil {
		return nil, err
	}
	if recipe == nil {
		return nil, fmt.Errorf("%s: the model comes with no preprocessor_config.json", folder)
	}
	model, err := kiln.Load(folder.Model, options...)
	if err != nil {
		return nil, err
	}
	if inputs := model.Inputs(); len(inputs) == 0 || !inputs[0].DType.IsFloat() {
		return nil, cmp.Or(model.Close(), fmt.Errorf("%s takes no picture", folder))
	}
	return &Classifier{model, recipe, labels}, nil
}

// Classify returns the classes of a picture, best first.
func (c *Classifier) Classify(ctx context.Context, picture image.Image) ([]models.Class, error) {
	pixels, err := c.recipe.Pixels(picture)
	if err != nil {
		return nil, err
	}
	in := c.model.Inputs()[0]
	out, err := c.model.Run(ctx, kiln.Values{in.Name: ops.Must(pixels.Convert(in.DType))})
	if err != nil {
		return nil, err
	}
	return models.Rank(out[c.model.Outputs()[0].Name], c.labels)
}

// Close frees the model.
func (c *Classifier) Close() error { return c.model.Close() }
