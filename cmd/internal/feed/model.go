package feed

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/models/audio"
	"github.com/kiln/kiln/models/text"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// textName marks an argument as text, whatever it looks like.
const textName = "text"

// asText returns the text that an argument is or names, if the model takes text.
func (r Reader) asText(arg string) (s string, isText bool, err error) {
	if r.Model == nil || !text.TakesText(r.Inputs) {
		return "", false, nil
	}
	if s, marked := strings.CutPrefix(arg, textName+"="); marked && r.find(textName) == nil {
		return s, true, nil
	}
	name, value, named := strings.Cut(arg, "=")
	extension := strings.ToLower(filepath.Ext(arg))
	isWord := func(s string) bool { return !strings.ContainsAny(s, " \t\n") }
	hasSlash, isData := strings.ContainsAny(arg, `/\`), formats[extension] != unknownFormat
	switch {
	case named && (r.find(name) != nil || isWord(name) && (isWord(value) || isLiteral(value) || isData)):
		return "", false, nil
	case extension == ".txt" && (isWord(arg) || hasSlash || exists(arg)):
		s, err = ReadText(arg)
		return strings.TrimRight(s, "\n"), true, err
	case exists(arg), isWord(arg) && (isData || hasSlash), isData && hasSlash:
		return "", false, nil // a misspelt path is no text
	}
	_, missing := r.Model.Path("tokenizer.json")
	if missing != nil && (r.Model.Bare || isLiteral(arg)) {
		return "", false, nil
	}
	return arg, !isJSON(arg) || !strings.ContainsAny(strings.TrimSpace(arg)[:1], "[{"), nil
}

// orText adds to the error of an argument that names no file or input how to give it as text.
func (r Reader) orText(arg string, err error) error {
	name, _, _ := strings.Cut(arg, "=")
	if r.Model == nil || r.Model.Bare || !text.TakesText(r.Inputs) || r.find(name) != nil || exists(arg) || isLiteral(arg) {
		return err
	}
	return fmt.Errorf("%w; if it is a text, put %s= before it", err, textName)
}

// textSource encodes one text or a pair.
func (r Reader) textSource(texts []string) (source, error) {
	encoder, err := text.NewEncoder(r.Model, r.Inputs)
	if err != nil {
		return source{}, err
	}
	encoding, err := encoder.Encode(texts...)
	if err != nil {
		return source{}, fmt.Errorf("%w; quote a text that has spaces", err)
	}
	if encoding.Truncated && r.Note != nil {
		r.Note(fmt.Errorf("the text is cut to the model's %d tokens", encoder.MaxLength))
	}
	s := source{name: "the text"}
	for name, v := range encoder.Values(encoding) {
		s.parts = append(s.parts, ready(name, v.(*tensor.Tensor)))
	}
	return s, nil
}

func (r Reader) decodeSound(data []byte, declared graph.Type) (tensor.Value, error) {
	sound, err := audio.Decode(data)
	recipe := &audio.Recipe{}
	if err == nil && r.Model != nil {
		recipe, err = audio.ReadRecipe(r.Model)
	}
	if err != nil {
		return nil, err
	}
	if !elementType(declared).IsFloat() {
		return nil, errors.New("sound needs an input of floats")
	}
	if recipe.Rate = cmp.Or(r.Rate, recipe.Rate); recipe.Rate == 0 && r.Note != nil {
		r.Note(fmt.Errorf("nothing gives the model's rate, so the sound keeps its %d samples a second: --rate resamples it", sound.Rate))
	}
	t, err := recipe.Tensor(sound)
	if err != nil {
		return nil, err
	}
	return reshapeToFirst(t, declared, t.Shape(), batched(t.Shape()), []int{t.Len()}), nil
}

// isMask reports whether an input only says which parts of a padded picture or sound are real.
func (r Reader) isMask(in graph.Input) bool {
	return r.Model != nil && !r.Model.Bare && !text.TakesText(r.Inputs) && (in.Value.Name == "pixel_mask" || in.Value.Name == "attention_mask")
}

// fillMasks says that all of a picture or a sound is real.
func (r Reader) fillMasks(values map[string]tensor.Value) {
	data, _ := cmp.Or(values["pixel_values"], values["input_values"]).(*tensor.Tensor)
	for _, in := range r.Inputs {
		if rank := in.Declared.Rank(); r.isMask(in) && values[in.Value.Name] == nil && data != nil && rank > 0 && rank <= data.Rank() {
			shape := slices.Concat(data.Shape()[:1], data.Shape()[data.Rank()-rank+1:])
			for axis, d := range in.Declared.Shape {
				if size, known := d.Int(); known {
					shape[axis] = size
				}
			}
			values[in.Value.Name] = ops.BroadcastTo(ops.Make(in.Declared.DType, []int64{1}), shape)
		}
	}
}

// ReadText reads a file of text, with Unix line ends.
func ReadText(path string) (string, error) {
	var data []byte
	file, err := openContents(path)
	if err == nil {
		err = file.read(func(r io.Reader) (err error) {
			data, err = io.ReadAll(r)
			return err
		})
	}
	return string(data), blame(path, err)
}
