package picture

import (
	"image"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/ops"
)

func recipeOf(t *testing.T, settings string) (*Recipe, error) {
	dir := t.TempDir()
	config := `{"image_processor": {"image_mean": [0], "image_std": [1], ` + settings + `}}`
	ops.Must0(os.WriteFile(filepath.Join(dir, "processor_config.json"), []byte(config), 0o666))
	ops.Must0(os.WriteFile(filepath.Join(dir, "model.onnx"), nil, 0o666))
	return ReadRecipe(ops.Must(hub.Open(t.Context(), dir)))
}

func TestEachFamilyScalesInItsOwnWay(t *testing.T) {
	for settings, want := range map[string]image.Point{
		`"size": [20, 30]`: {30, 20},
		`"image_processor_type": "LevitImageProcessor", "size": {"shortest_edge": 224}`:                       {379, 256},
		`"image_processor_type": "YolosImageProcessor", "size": {"shortest_edge": 800, "longest_edge": 1333}`: {1184, 800},
	} {
		if got := ops.Must(recipeOf(t, settings)).scaled(image.Pt(301, 203)); got != want {
			t.Errorf("%s: got %v, want %v", settings, got, want)
		}
	}
}

func TestAStepThatIsLackingIsAnError(t *testing.T) {
	for _, settings := range []string{`"merge_size": 2`, `"crop_to_patches": true`, `"image_processor_type": "PerceiverImageProcessor", "do_center_crop": true`} {
		if _, err := recipeOf(t, `"size": 8, `+settings); err == nil || !strings.Contains(err.Error(), "Kiln does not do") {
			t.Errorf("%s: got %v", settings, err)
		}
	}
}

func TestLevelsAreNumbers(t *testing.T) {
	if got := ops.Must(recipeOf(t, `"size": 8, "image_mean": 0.25`)).Level(0, 2); got != -0.25 {
		t.Errorf("black is %v", got)
	}
	for _, mean := range []string{"[NaN, 0, 0]", "[0, null, 0]", "[0, 0]"} {
		if _, err := recipeOf(t, `"size": 8, "image_mean": `+mean); err == nil {
			t.Errorf("%s is no error", mean)
		}
	}
}
