package audio

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Transcript spells the likeliest letter of each frame, for the logits of a model that was trained with CTC,
// such as wav2vec 2.0. It reports whether the model is one.
func Transcript(folder *hub.Folder, logits tensor.Value) (text string, spelled bool, err error) {
	var config struct {
		Architectures []string
		Blank         int `json:"pad_token_id"`
	}
	t, _ := logits.(*tensor.Tensor)
	if _, err := folder.Config("config.json", &config); err != nil || t == nil || t.Rank() != 3 || t.Len() == 0 || !t.DType().IsFloat() ||
		!slices.ContainsFunc(config.Architectures, func(name string) bool { return strings.HasSuffix(name, "ForCTC") }) {
		return "", false, err
	}
	var ids map[string]int
	if found, err := folder.Config("vocab.json", &ids); !found || err != nil {
		return "", false, err
	}
	letters := map[int]string{}
	for letter, id := range ids {
		if id != config.Blank {
			letters[id] = strings.ReplaceAll(letter, "|", " ")
		}
	}
	var all strings.Builder
	last := -1
	for scores := range slices.Chunk(ops.Floats(t), t.Dim(2)) {
		if best := slices.Index(scores, slices.Max(scores)); best != last {
			all.WriteString(letters[best])
			last = best
		}
	}
	return strings.TrimSpace(all.String()), true, nil
}
