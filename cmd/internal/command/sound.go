package command

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/cmd/internal/render"
	"github.com/kiln/kiln/internal/host/outfile"
	"github.com/kiln/kiln/models/audio"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// saveSound writes the first output as a WAV file.
func (f *runFlags) saveSound(sources []string, out render.Output) error {
	recipe, err := audio.ReadRecipe(f.inputs.model)
	if err != nil {
		return err
	}
	sound := audio.Sound{Rate: cmp.Or(f.inputs.rate, recipe.Rate)}
	t, ok := out.Value.(*tensor.Tensor)
	switch {
	case !ok || !t.DType().IsFloat() || t.Rank() == 0 || slices.Max(t.Shape()) != t.Len():
		return fmt.Errorf("output %q is %v, which is not one row of samples: --output chooses another", out.Name, out.Value)
	case sound.Rate == 0:
		return errors.New("nothing gives the model's samples a second: add --rate")
	}
	sound.Samples = ops.Must(tensor.Data[float32](ops.Must(t.Convert(tensor.Float32))))
	return outfile.Write(f.out, sources, sound.Write)
}
