// Package text runs the models that take text: it embeds, classifies and generates. The names that
// docs/text.md shows are promised.
package text

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/tokenizer"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// The usual names of a model's inputs.
const (
	tokensInput    = "input_ids"
	maskInput      = "attention_mask"
	typesInput     = "token_type_ids"
	positionsInput = "position_ids"
)

// LoadTokenizer reads the tokenizer.json of a model.
func LoadTokenizer(folder *hub.Folder) (*tokenizer.Tokenizer, error) {
	path, err := folder.Path("tokenizer.json")
	if err != nil {
		return nil, fmt.Errorf("%w: transformers writes one with AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)", err)
	}
	return tokenizer.Load(path)
}

// Encoder makes the inputs of a model that reads a whole text at once.
type Encoder struct {
	// MaxLength is the most tokens that the model takes, or 0 if nothing says.
	MaxLength int

	tokenizer     *tokenizer.Tokenizer
	inputs        []graph.Input // those that it makes
	width         int           // of the inputs, if that is fixed
	padding       int
	firstPosition int
}

// TakesText reports whether a model has an input for tokens.
func TakesText(inputs []graph.Input) bool {
	return slices.ContainsFunc(inputs, func(in graph.Input) bool { return in.Value.Name == tokensInput })
}

// NewEncoder returns the encoder of a model that has some inputs.
func NewEncoder(folder *hub.Folder, inputs []graph.Input) (*Encoder, error) {
	if !TakesText(inputs) {
		return nil, fmt.Errorf("%s takes no text: it has no input %q", folder, tokensInput)
	}
	var config struct {
		Type      string  `json:"model_type"`
		Padding   int     `json:"pad_token_id"`
		Positions int     `json:"max_position_embeddings"`
		Longest   float64 `json:"model_max_length"` // 1e30 stands for none
	}
	_, configErr := folder.Config("config.json", &config)
	_, tokenizerErr := folder.Config("tokenizer_config.json", &config)
	t, err := LoadTokenizer(folder)
	if err = errors.Join(err, configErr, tokenizerErr); err != nil {
		return nil, err
	}
	e := &Encoder{tokenizer: t, padding: max(config.Padding, 0)}
	if strings.Contains(config.Type, "roberta") || config.Type == "camembert" || config.Type == "mpnet" {
		e.firstPosition = 2 // these count from after their padding token
	}
	e.Limit(config.Positions - e.firstPosition)
	if config.Longest < 1e9 {
		e.Limit(int(config.Longest))
	}
	for _, in := range inputs {
		if slices.Contains([]string{tokensInput, maskInput, typesInput, positionsInput}, in.Value.Name) {
			if e.inputs = append(e.inputs, in); in.Declared.Rank() == 2 {
				width, _ := in.Declared.Shape[1].Int()
				e.width = cmp.Or(e.width, width)
			}
		}
	}
	e.Limit(e.width)
	return e, nil
}

// Limit lowers MaxLength, unless length is not positive.
func (e *Encoder) Limit(length int) {
	if length > 0 && (e.MaxLength == 0 || length < e.MaxLength) {
		e.MaxLength = length
	}
}

// Encode encodes one text or a pair, cut to the model's length.
func (e *Encoder) Encode(texts ...string) (encoding tokenizer.Encoding, err error) {
	switch options := (tokenizer.Options{MaxLength: e.MaxLength}); len(texts) {
	case 1:
		encoding, err = e.tokenizer.Encode(texts[0], options)
	case 2:
		encoding, err = e.tokenizer.EncodePair(texts[0], texts[1], options)
	default:
		err = fmt.Errorf("a model reads one text or a pair, not %d", len(texts))
	}
	if err == nil && len(encoding.IDs) == 0 {
		err = errors.New("the text has no tokens")
	}
	return encoding, err
}

// Values returns a batch of encodings that have one length.
func (e *Encoder) Values(batch ...tokenizer.Encoding) kiln.Values {
	values, width := kiln.Values{}, cmp.Or(e.width, len(batch[0].IDs))
	for _, in := range e.inputs {
		all := make([]int64, 0, len(batch)*width)
		for _, encoding := range batch {
			for i := range width {
				all = append(all, int64(e.element(in.Value.Name, encoding, i)))
			}
		}
		values[in.Value.Name] = ops.Make(cmp.Or(in.Declared.DType, tensor.Int64), all, len(batch), width)
	}
	return values
}

func (e *Encoder) element(input string, encoding tokenizer.Encoding, at int) int {
	switch padded := at >= len(encoding.IDs); {
	case input == positionsInput:
		return e.firstPosition + at
	case input == tokensInput && padded:
		return e.padding
	case padded:
		return 0
	case input == tokensInput:
		return encoding.IDs[at]
	case input == typesInput:
		return encoding.TypeIDs[at]
	default:
		return 1
	}
}

// floatsOf returns the elements of an output as float32.
func floatsOf(v tensor.Value) (data []float32, shape []int, err error) {
	t, ok := v.(*tensor.Tensor)
	if !ok || !t.DType().IsFloat() {
		return nil, nil, fmt.Errorf("the model gives %v, where floats are wanted", v)
	}
	if t.DType() != tensor.Float32 {
		t = ops.Must(t.Convert(tensor.Float32))
	}
	data, err = tensor.Data[float32](t)
	return data, t.Shape(), err
}

// outputNamed returns the first of some names that a model has as an output, or else its first output.
func outputNamed(model *kiln.Model, names ...string) string {
	outputs := model.Outputs()
	for _, name := range names {
		if slices.ContainsFunc(outputs, func(info kiln.ValueInfo) bool { return info.Name == name }) {
			return name
		}
	}
	return outputs[0].Name
}
