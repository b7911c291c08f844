package text

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kiln/kiln/models/hub"
)

// recipe is what sentence-transformers does around a model.
type recipe struct {
	MaxLength int  `json:"max_seq_length"`
	Lowercase bool `json:"do_lower_case"`

	prompt      string
	modes       []string // their vectors are put side by side
	normalizes  bool
	unsupported string
}

// modeKeys are the poolings in the order of their vectors, each with the switch that older files have for it.
var modeKeys = [][2]string{
	{"cls", "cls_token"}, {"max", "max_tokens"}, {"mean", "mean_tokens"},
	{"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"}, {"weightedmean", "weightedmean_tokens"}, {"lasttoken", "lasttoken"},
}

func readRecipe(folder *hub.Folder) (recipe, error) {
	var modules []struct{ Path, Type string }
	var prompts struct {
		Prompts map[string]string
		Default string `json:"default_prompt_name"`
	}
	r, pooling := recipe{modes: []string{"mean"}}, "1_Pooling"
	listed, modulesErr := folder.Config("modules.json", &modules)
	_, lengthErr := folder.Config("sentence_bert_config.json", &r)
	_, promptErr := folder.Config("config_sentence_transformers.json", &prompts)
	r.prompt, r.normalizes = prompts.Prompts[prompts.Default], !listed
	for _, module := range modules {
		switch kind := path.Ext(module.Type); kind {
		case ".Transformer":
		case ".Pooling":
			pooling = module.Path
		case ".Normalize":
			r.normalizes = true
		default:
			r.unsupported = "the module " + module.Type
		}
	}
	var settings map[string]json.RawMessage
	found, err := folder.Config(path.Join(pooling, "config.json"), &settings)
	if found && err == nil {
		r.readPooling(settings)
	} else if listed && !found {
		r.unsupported = "a pooling, but has no " + path.Join(pooling, "config.json")
	}
	return r, errors.Join(err, modulesErr, lengthErr, promptErr)
}

func (r *recipe) readPooling(settings map[string]json.RawMessage) {
	var one string
	if r.modes = nil; json.Unmarshal(settings["pooling_mode"], &one) == nil && one != "" {
		r.modes = []string{one}
	} else if json.Unmarshal(settings["pooling_mode"], &r.modes) != nil || r.modes == nil {
		for _, mode := range modeKeys {
			if string(settings["pooling_mode_"+mode[1]]) == "true" {
				r.modes = append(r.modes, mode[0])
			}
		}
	}
	unknown := func(name string) bool {
		return !slices.ContainsFunc(modeKeys, func(mode [2]string) bool { return mode[0] == name })
	}
	if len(r.modes) == 0 || slices.ContainsFunc(r.modes, unknown) {
		r.unsupported = fmt.Sprintf("the pooling %q", r.modes)
	}
	if r.prompt != "" && string(settings["include_prompt"]) == "false" {
		r.unsupported = "a pooling that leaves its prompt out"
	}
}

// pool makes one vector of those of a text's tokens.
func (r *recipe) pool(states []float32, width int) (vector []float32) {
	count := float32(len(states) / width)
	for _, mode := range r.modes {
		part := make([]float32, width)
		for i := 0; i < len(states); i += width {
			state, weight := states[i:i+width], 1/count
			switch mode {
			case "cls", "lasttoken", "max":
				if i == 0 || mode == "lasttoken" {
					copy(part, state)
				}
				for j := 0; mode == "max" && j < width; j++ {
					part[j] = max(part[j], state[j])
				}
				continue
			case "mean_sqrt_len_tokens":
				weight = 1 / float32(math.Sqrt(float64(count)))
			case "weightedmean":
				weight = float32(i/width+1) / (count * (count + 1) / 2)
			}
			blas32.Axpy(weight, asVector(state), asVector(part))
		}
		vector = append(vector, part...)
	}
	return vector
}

func asVector(x []float32) blas32.Vector { return blas32.Vector{N: len(x), Inc: 1, Data: x} }

func normalize(vector []float32) {
	blas32.Scal(1/max(blas32.Nrm2(asVector(vector)), 1e-12), asVector(vector))
}
