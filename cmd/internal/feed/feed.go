// Package feed turns the files and literals that people give the command into a model's inputs.
package feed

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/picture"
	"github.com/kiln/kiln/tensor"
	"github.com/kiln/kiln/tensor/npy"
)

// Reader reads values for the inputs of one model.
type Reader struct {
	Inputs    []graph.Input
	Model     *hub.Folder // says how to prepare text, pictures and sound; may be nil
	Rate      int         // of the model's sound; 0 goes by its files
	Image     ImageOptions
	Header    Header
	Columns   []string // the headings of the columns to take from a table, in order; nil for all
	EmptyRows EmptyRows
	Note      func(error) // is told how a table was read, where that is a guess; may be nil

	firstHeadings *[]string // of a folder's first table; nil outside a folder
}

// part is one value in a source. It is decoded once its input is known, since that decides its type.
type part struct {
	name   string // of the input; "" if the source does not say
	decode func(declared graph.Type) (tensor.Value, error)
}

// source is a file or a literal that has been split into parts.
type source struct {
	name  string
	parts []part
}

// Read reads arguments of the form [NAME=]VALUE, and converts each value to suit its input.
func (r Reader) Read(args []string) (map[string]tensor.Value, error) {
	sources, err := r.loadAll(args)
	if err != nil {
		return nil, err
	}
	return r.decode(sources)
}

func (r Reader) loadAll(args []string) ([]source, error) {
	var sources []source
	var texts []string
	for _, arg := range args {
		if s, isText, err := r.asText(arg); err != nil {
			return nil, r.orText(arg, err)
		} else if isText {
			texts = append(texts, s)
			continue
		}
		name, value, err := r.split(arg)
		if err != nil {
			return nil, r.orText(arg, err)
		}
		var parts []part
		if isLiteral(value) {
			parts, err = r.jsonParts(contents{data: []byte(value)}, false, name)
		} else {
			parts, err = r.fileParts(value, name)
		}
		if err != nil {
			return nil, r.orText(arg, blame(value, err))
		}
		sources = append(sources, source{value, parts})
	}
	if texts == nil {
		return sources, nil
	}
	encoded, err := r.textSource(texts)
	return append(sources, encoded), err
}

var errColumns = errors.New("--columns applies only to tables and to JSON records, and no input is one")

// decode takes the named parts first, so that the others get the inputs that remain.
func (r Reader) decode(sources []source) (map[string]tensor.Value, error) {
	has := func(f format) bool {
		return slices.ContainsFunc(sources, func(s source) bool { return formatOf(s.name) == f })
	}
	if r.Image.isSet() && !has(pictureFormat) {
		return nil, errors.New("--mean, --std, --resize, --crop, --bgr and --layout apply only to pictures, and no input is one")
	}
	if r.Columns != nil && !slices.ContainsFunc(sources, func(s source) bool { return formatOf(s.name) >= jsonFormat || isLiteral(s.name) }) {
		return nil, errColumns
	}
	values := map[string]tensor.Value{}
	for _, named := range []bool{true, false} {
		for _, s := range sources {
			for _, p := range s.parts {
				if (p.name != "") != named {
					continue
				}
				if err := r.assign(values, p); err != nil {
					return nil, blame(s.name, err)
				}
			}
		}
	}
	r.fillMasks(values)
	return values, nil
}

func blame(source string, err error) error {
	if pathError := (*os.PathError)(nil); err == nil || errors.As(err, &pathError) {
		return err
	}
	if isLiteral(source) && len(source) > 40 {
		source = fmt.Sprintf("%.37s...", source)
	}
	return fmt.Errorf("%s: %w", source, err)
}

// split separates NAME from VALUE. Both may contain "=".
func (r Reader) split(arg string) (name, source string, err error) {
	for at, char := range arg {
		if char == '=' && r.find(arg[:at]) != nil {
			return arg[:at], arg[at+1:], nil
		}
	}
	if name, _, found := strings.Cut(arg, "="); found && !isLiteral(arg) && !exists(arg) {
		return "", "", r.noSuchInput(name)
	}
	return "", arg, nil
}

func (r Reader) find(name string) *graph.Input {
	if at := slices.IndexFunc(r.Inputs, func(in graph.Input) bool { return in.Value.Name == name }); at >= 0 {
		return &r.Inputs[at]
	}
	return nil
}

func (r Reader) noSuchInput(name string) error {
	return fmt.Errorf("the model has no input %q: its inputs are %s", name, describe(r.Inputs))
}

func describe(inputs []graph.Input) string {
	var list []string
	for _, in := range inputs {
		list = append(list, fmt.Sprintf("%q (%s)", in.Value.Name, in.Declared))
	}
	if list == nil {
		return "none"
	}
	return strings.Join(list, ", ")
}

// assign decodes a part into values. One without a name goes to the only input that lacks a value.
func (r Reader) assign(values map[string]tensor.Value, p part) error {
	if p.name == "" {
		open := slices.DeleteFunc(slices.Clone(r.Inputs), func(in graph.Input) bool { return values[in.Value.Name] != nil || r.isMask(in) })
		if slices.ContainsFunc(r.Inputs, graph.Input.Required) {
			open = slices.DeleteFunc(open, func(in graph.Input) bool { return !in.Required() })
		}
		if len(open) != 1 {
			return fmt.Errorf("say which input this is, as NAME=VALUE: the model's inputs are %s", describe(r.Inputs))
		}
		p.name = open[0].Value.Name
	}
	in := r.find(p.name)
	if in == nil {
		return r.noSuchInput(p.name)
	}
	if values[p.name] != nil {
		return fmt.Errorf("input %q is given twice", p.name)
	}
	v, err := p.decode(in.Declared)
	if err == nil {
		v, err = fit(v, in.Declared)
	}
	if err != nil {
		return fmt.Errorf("input %q (%s): %w", p.name, in.Declared, err)
	}
	values[p.name] = v
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// isLiteral tells JSON from a path. What starts like a list, an object or a string counts even if
// it is malformed, so that the error is about its syntax.
func isLiteral(source string) bool {
	if source = strings.TrimSpace(source); source == "" || exists(source) {
		return false
	}
	return isJSON(source) || strings.ContainsAny(source[:1], `[{"`)
}

type format int

const (
	unknownFormat format = iota
	arrayFormat
	archiveFormat
	protoFormat
	pictureFormat
	soundFormat
	jsonFormat // this and the rest are text
	linesFormat
	tableFormat
)

const extensions = ".npy, .npz, .pb, .wav, .json, .jsonl, .csv or .tsv"

// formats has the pictures' extensions too, so that a damaged one is an error and not another kind of file.
var formats = map[string]format{
	".npy": arrayFormat, ".npz": archiveFormat, ".pb": protoFormat, ".csv": tableFormat, ".tsv": tableFormat,
	".wav": soundFormat, ".json": jsonFormat, ".jsonl": linesFormat, ".ndjson": linesFormat,
	".png": pictureFormat, ".jpg": pictureFormat, ".jpeg": pictureFormat, ".jfif": pictureFormat, ".webp": pictureFormat,
	".bmp": pictureFormat, ".gif": pictureFormat, ".tif": pictureFormat, ".tiff": pictureFormat,
}

func formatOf(path string) format {
	f := formats[strings.ToLower(filepath.Ext(path))]
	if f == unknownFormat && picture.IsFile(path) {
		return pictureFormat
	}
	return f
}

// fileParts reads a file. If name is not empty, the result is that input's part alone.
func (r Reader) fileParts(path, name string) ([]part, error) {
	file, err := openContents(path)
	if err != nil {
		return nil, err
	}
	return r.parts(path, file, name)
}

func (r Reader) parts(path string, file contents, name string) ([]part, error) {
	f := formatOf(path)
	if f == tableFormat {
		return r.tableParts(path, file, name)
	} else if f >= jsonFormat {
		return r.jsonParts(file, f == linesFormat, name)
	}
	data, err := file.bytes()
	switch {
	case err != nil:
		return nil, err
	case f == unknownFormat:
		return nil, errors.New("it is no picture, and its name does not end in " + extensions)
	case f == arrayFormat:
		return arrayParts(data, name)
	case f == archiveFormat:
		return r.archiveParts(data, name)
	case f == protoFormat:
		return []part{r.protoPart(data, name)}, nil
	case f == soundFormat:
		return []part{{name, func(declared graph.Type) (tensor.Value, error) { return r.decodeSound(data, declared) }}}, nil
	default:
		return []part{{name, func(declared graph.Type) (tensor.Value, error) { return r.decodePicture(data, declared) }}}, nil
	}
}

func arrayParts(data []byte, name string) ([]part, error) {
	file := bytes.NewReader(data)
	t, err := npy.Read(file)
	if err == nil && file.Len() > 0 {
		err = fmt.Errorf("%d bytes follow the array: save one array in a .npy file, or several in a .npz", file.Len())
	}
	return []part{ready(name, t)}, err
}

func ready(name string, t *tensor.Tensor) part {
	return part{name, func(graph.Type) (tensor.Value, error) { return t, nil }}
}

func (r Reader) archiveParts(data []byte, name string) ([]part, error) {
	arrays, err := npy.ReadArchive(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	keys := slices.Sorted(maps.Keys(arrays))
	if len(keys) == 1 && (name != "" || r.find(keys[0]) == nil) {
		return []part{ready(name, arrays[keys[0]])}, nil
	}
	return byName(arrays, name, ready)
}

// byName makes a part of each entry, or only of the named one.
func byName[T any](entries map[string]T, name string, makePart func(string, T) part) ([]part, error) {
	keys := slices.Sorted(maps.Keys(entries))
	if name != "" {
		if !slices.Contains(keys, name) {
			return nil, fmt.Errorf("it has nothing named %q, only %q", name, keys)
		}
		keys = []string{name}
	}
	parts := make([]part, len(keys))
	for i, key := range keys {
		parts[i] = makePart(key, entries[key])
	}
	return parts, nil
}

func (r Reader) protoPart(data []byte, name string) part {
	if name == "" {
		declared := map[string]graph.Type{}
		for _, in := range r.Inputs {
			declared[in.Value.Name] = in.Declared
		}
		name, _ = onnx.ReadNamedValue(data, declared)
	}
	return part{name, func(declared graph.Type) (tensor.Value, error) {
		_, v, err := onnx.ReadValue(data, declared)
		return v, err
	}}
}
