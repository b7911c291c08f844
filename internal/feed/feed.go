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

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/onnx"
	"github.com/kiln/kiln/tensor"
	"github.com/kiln/kiln/tensor/npy"
)

// Reader reads values for the inputs of one model.
type Reader struct {
	Inputs []graph.Input
	Image  ImageOptions
}

// part is one value in a source. It is decoded once its input is known, since that decides its type.
type part struct {
	name   string // of the input; "" if the source does not say
	decode func(declared graph.Type) (tensor.Value, error)
}

// Read reads arguments of the form [NAME=]VALUE, and converts each value to suit its input.
func (r Reader) Read(args []string) (map[string]tensor.Value, error) {
	values := map[string]tensor.Value{}
	var unnamed []func() error
	for _, arg := range args {
		name, source, err := r.split(arg)
		if err != nil {
			return nil, err
		}
		parts, err := r.parts(source, name)
		if err != nil {
			return nil, blame(source, err)
		}
		for _, p := range parts {
			if p.name == "" {
				unnamed = append(unnamed, func() error { return blame(source, r.assign(values, p)) })
			} else if err := r.assign(values, p); err != nil {
				return nil, blame(source, err)
			}
		}
	}
	for _, assign := range unnamed {
		if err := assign(); err != nil {
			return nil, err
		}
	}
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

// Required reports whether a run needs a value for an input.
func Required(in graph.Input) bool {
	return in.Default == nil && in.Declared.Kind != graph.OptionalKind
}

// assign decodes a part into values. One without a name goes to the only input that lacks a value.
func (r Reader) assign(values map[string]tensor.Value, p part) error {
	if p.name == "" {
		open := slices.DeleteFunc(slices.Clone(r.Inputs), func(in graph.Input) bool { return values[in.Value.Name] != nil })
		if slices.ContainsFunc(r.Inputs, Required) {
			open = slices.DeleteFunc(open, func(in graph.Input) bool { return !Required(in) })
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
	_, err := parseJSON([]byte(source))
	return err == nil || strings.ContainsAny(source[:1], `[{"`)
}

// parts reads a source. If name is not empty, the result is that input's part alone.
func (r Reader) parts(source, name string) ([]part, error) {
	if isLiteral(source) {
		return r.jsonParts([]byte(source), name)
	}
	data, err := os.ReadFile(source)
	if err != nil {
		return nil, err
	}
	switch strings.ToLower(filepath.Ext(source)) {
	case ".npy":
		t, err := npy.Read(bytes.NewReader(data))
		return []part{ready(name, t)}, err
	case ".npz":
		return r.archiveParts(data, name)
	case ".pb":
		return []part{r.protoPart(data, name)}, nil
	case ".png", ".jpg", ".jpeg":
		return []part{{name, func(declared graph.Type) (tensor.Value, error) { return r.Image.decode(data, declared) }}}, nil
	case ".json":
		return withText(data, name, r.jsonParts)
	case ".csv", ".tsv":
		return withText(data, name, r.tableParts)
	default:
		return nil, errors.New("the name must end in .npy, .npz, .pb, .json, .csv, .tsv, .png, .jpg or .jpeg")
	}
}

func withText(data []byte, name string, read func([]byte, string) ([]part, error)) ([]part, error) {
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	return read(text, name)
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
