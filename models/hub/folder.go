// Package hub finds a model and the files that describe it: in a folder as Hugging Face lays it out,
// or on the hub. The names that docs/hub.md shows are promised.
package hub

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Prefix starts the names of models on the hub. No other name reaches the network.
const Prefix = "hf://"

// Folder is a model with the files around it.
type Folder struct {
	// Model is the path of the ONNX file.
	Model string
	// Bare says that the model was named by the path of its file.
	Bare bool

	name, root string
}

// Open finds the model that a name stands for: a folder, an ONNX file, or hf://owner/name[@revision][/file],
// which it downloads unless it is in the cache.
func Open(ctx context.Context, name string) (*Folder, error) { return Client{}.Open(ctx, name) }

// Open is the package's Open, with the client's settings.
func (c Client) Open(ctx context.Context, name string) (*Folder, error) {
	f, err := c.open(ctx, name)
	if pathError := (*fs.PathError)(nil); err != nil && (strings.HasPrefix(name, Prefix) || !errors.As(err, &pathError)) {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return f, err
}

func (c Client) open(ctx context.Context, name string) (*Folder, error) {
	if strings.HasPrefix(name, Prefix) {
		return c.fetch(ctx, name)
	}
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return c.inFolder(name, name, "")
	}
	root := filepath.Dir(name)
	if absolute, err := filepath.Abs(root); err == nil && filepath.Base(absolute) == "onnx" {
		root = filepath.Join(root, "..")
	}
	return &Folder{Model: name, Bare: true, name: name, root: root}, nil
}

// inFolder chooses among the files under root. wanted may name a model, or a subfolder to look in.
func (c Client) inFolder(name, root, wanted string) (*Folder, error) {
	f := &Folder{name: name, root: root}
	var files []string
	for _, folder := range []string{".", "onnx"} {
		entries, _ := os.ReadDir(filepath.Join(root, wanted, folder)) // either may be missing
		for _, entry := range entries {
			files = append(files, path.Join(wanted, folder, entry.Name()))
		}
	}
	if info, err := os.Stat(filepath.Join(root, wanted)); err == nil && !info.IsDir() {
		files = []string{wanted}
	}
	model, err := choose(files, wanted)
	if f.Model = filepath.Join(root, model); err != nil && c.WithoutModel {
		f.Model, err = filepath.Join(root, wanted, "model.onnx"), nil
	}
	return f, err
}

func isModel(file string) bool { return strings.EqualFold(path.Ext(file), ".onnx") }

// choose returns the file that is wanted, or else the plain model in that subfolder.
func choose(files []string, wanted string) (string, error) {
	if slices.Contains(files, wanted) {
		return wanted, nil
	}
	if isModel(wanted) {
		return "", fmt.Errorf("it has no file %s", wanted)
	}
	has := func(file string) (string, bool) {
		at := slices.IndexFunc(files, func(other string) bool {
			return strings.EqualFold(other, path.Join(wanted, file)) || strings.EqualFold(other, path.Join(wanted, "onnx", file))
		})
		if at < 0 {
			return "", false
		}
		return files[at], true
	}
	plain := []string{"model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx"}
	if _, inTwoParts := has("encoder_model.onnx"); inTwoParts {
		plain = plain[:1]
	}
	for _, name := range plain {
		if file, found := has(name); found {
			return file, nil
		}
	}
	models := slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		return !isModel(file) || wanted != "" && !strings.HasPrefix(file, wanted+"/")
	})
	switch {
	case len(models) == 0:
		return "", errors.New("it has no ONNX file: export one with `optimum-cli export onnx --model NAME FOLDER`, or look for it under onnx-community")
	case len(models) == 1 && !strings.HasPrefix(path.Base(models[0]), "model_"): // those are variants, such as quantised ones
		return models[0], nil
	default:
		return "", fmt.Errorf("it has no model.onnx, so add one of these to its name: /%s", strings.Join(models[:min(len(models), 12)], ", /"))
	}
}

// String returns the name by which the folder was opened.
func (f *Folder) String() string { return f.name }

// Path returns where a file is: beside the model, or in a folder above it up to the top one.
// Its error is then fs.ErrNotExist.
func (f *Folder) Path(file string) (string, error) {
	for folder := filepath.Dir(f.Model); filepath.IsLocal(file); folder = filepath.Join(folder, "..") {
		if _, err := os.Stat(filepath.Join(folder, file)); err == nil {
			return filepath.Join(folder, file), nil
		}
		if below, err := filepath.Rel(f.root, folder); err != nil || below == "." || !filepath.IsLocal(below) {
			break
		}
	}
	return "", missing{f, file}
}

type missing struct {
	folder *Folder
	file   string
}

func (m missing) Error() string {
	return fmt.Sprintf("%s: the model comes with no %s", m.folder, m.file)
}
func (missing) Is(err error) bool { return err == fs.ErrNotExist }

// Config decodes a JSON file into v, and reports whether there is such a file.
func (f *Folder) Config(file string, v any) (found bool, err error) {
	at, err := f.Path(file)
	if err != nil {
		return false, nil
	}
	data, err := os.ReadFile(at)
	if err != nil {
		return true, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), v); err != nil {
		return true, fmt.Errorf("%s: %w", at, err)
	}
	return true, nil
}

// Labels returns the name of each class that config.json has, or nil.
func (f *Folder) Labels() ([]string, error) {
	var config struct {
		ByID  map[string]string `json:"id2label"`
		Names []string          `json:"label_names"`
	}
	if _, err := f.Config("config.json", &config); err != nil || config.Names != nil {
		return config.Names, err
	}
	var labels []string
	for id := range len(config.ByID) {
		labels = append(labels, config.ByID[strconv.Itoa(id)])
	}
	return labels, nil
}
