package text

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kiln/kiln/models/hub"
)

// settings are what the files of a language model say, whichever exporter wrote them.
type settings struct {
	heads, headSize int // of the cache
	context         int // the most tokens, or 0
	ends            []int
	sampling        Sampling
	template        string
	specials        map[string]any // such as bos_token, for the template
}

// idList is one id or several.
type idList []int

func (l *idList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int)(l))
}

type architecture struct {
	Heads     int    `json:"num_attention_heads"`
	OldHeads  int    `json:"n_head"`
	KeyHeads  int    `json:"num_key_value_heads"`
	Width     int    `json:"hidden_size"`
	OldWidth  int    `json:"n_embd"`
	HeadDim   int    `json:"head_dim"`
	HeadSize  int    `json:"head_size"`
	Positions int    `json:"max_position_embeddings"`
	Old       int    `json:"n_positions"`
	Context   int    `json:"context_length"`
	Ends      idList `json:"eos_token_id"`

	Text    *architecture `json:"text_config"`
	Decoder *architecture `json:"decoder"`
}

type search struct {
	Samples     bool     `json:"do_sample"`
	Temperature *float64 `json:"temperature"`
	TopK        *int     `json:"top_k"`
	TopP        float64  `json:"top_p"`
	Penalty     float64  `json:"repetition_penalty"`
	Ends        idList   `json:"eos_token_id"`
}

func readSettings(folder *hub.Folder) (s settings, err error) {
	var config architecture
	var genai struct {
		Model  architecture
		Search search
	}
	_, configErr := folder.Config("config.json", &config)
	_, genaiErr := folder.Config("genai_config.json", &genai)
	_, searchErr := folder.Config("generation_config.json", &genai.Search)
	a, d, search := cmp.Or(config.Text, &config), cmp.Or(genai.Model.Decoder, &architecture{}), genai.Search
	queryHeads := cmp.Or(a.Heads, a.OldHeads)
	s.heads = cmp.Or(d.KeyHeads, a.KeyHeads, queryHeads)
	s.headSize = cmp.Or(d.HeadSize, a.HeadDim, cmp.Or(a.Width, a.OldWidth)/max(queryHeads, 1))
	s.context = cmp.Or(genai.Model.Context, a.Positions, a.Old)
	for _, ends := range []idList{a.Ends, config.Ends, genai.Model.Ends, search.Ends} {
		if ends != nil {
			s.ends = ends
		}
	}
	s.sampling = Sampling{TopP: search.TopP, RepetitionPenalty: search.Penalty}
	if search.Samples { // with the defaults of transformers
		s.sampling.Temperature, s.sampling.TopK = *cmp.Or(search.Temperature, new(1.0)), *cmp.Or(search.TopK, new(50))
	}
	return s, errors.Join(configErr, genaiErr, searchErr, s.readTemplate(folder))
}

func (s *settings) readTemplate(folder *hub.Folder) error {
	s.specials = map[string]any{}
	for _, file := range []string{"special_tokens_map.json", "tokenizer_config.json"} {
		var config map[string]any
		if _, err := folder.Config(file, &config); err != nil {
			return err
		}
		for _, name := range []string{"bos_token", "eos_token", "unk_token", "pad_token", "sep_token"} {
			if token, isObject := config[name].(map[string]any); isObject {
				s.specials[name] = token["content"]
			} else if config[name] != nil {
				s.specials[name] = config[name]
			}
		}
		s.template, _ = config["chat_template"].(string)
		several, _ := config["chat_template"].([]any)
		for _, item := range several {
			if named, _ := item.(map[string]any); named["name"] == "default" {
				s.template = fmt.Sprint(named["template"])
			}
		}
	}
	path, err := folder.Path("chat_template.jinja")
	if err != nil {
		return nil //nolint:nilerr // the file is optional
	}
	source, err := os.ReadFile(path)
	s.template = strings.TrimPrefix(string(source), "\ufeff")
	return err
}
